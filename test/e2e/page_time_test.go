package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/target"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func drag(page *testkit.Browser, from, to, y float64, keys input.Modifier) {
	button := []chromedp.MouseOption{chromedp.ButtonLeft, chromedp.ButtonModifiers(keys)}
	page.Do(chromedp.MouseEvent(input.MousePressed, from, y, button...), chromedp.MouseEvent(input.MouseMoved, to, y, button...),
		chromedp.MouseEvent(input.MouseReleased, to, y, button...), chromedp.MouseEvent(input.MouseMoved, 1, 1))
}

// swipe moves a finger from a point. With no movement it is a tap.
func swipe(page *testkit.Browser, x, y, right, down float64) {
	page.Do(input.DispatchTouchEvent(input.TouchStart, []*input.TouchPoint{{X: x, Y: y}}))
	for step := 1.0; step <= 5 && (right != 0 || down != 0); step++ {
		page.Do(input.DispatchTouchEvent(input.TouchMove, []*input.TouchPoint{{X: x + right*step/5, Y: y + down*step/5}}))
	}
	page.Do(input.DispatchTouchEvent(input.TouchEnd, []*input.TouchPoint{}))
}

func theControls(t *testing.T, open opener) {
	host, address := testkit.NewHost(t, "h100"), testkit.Address(t)
	const odd = `<img src=x onerror=window.ran=1>`
	host.Change(func(w *sim.World) { w.GPUs[0].Name += odd })
	big, second := host.Run("python3", "<b>big.py").On(0, 40960, training), host.Run("python3", `@"second".py`).On(0, 2048, sim.Load{})
	host.Run("c").On(0, 100, sim.Load{})
	host.Run("d").On(0, 200, sim.Load{})
	server := monitor(t, host, address, "--top-n", "2")
	page := open(address, 1280, 900)
	page.Await(vramLegend, `^<b>big\.py \(\d+\) 40 GiB @"second"\.py \(\d+\) 2 GiB Other 300 MiB In use 42.3 GiB$`)
	assert.Contains(t, page.Text("#gpus .heading"), odd)
	assert.Equal(t, "0", page.Eval(`document.querySelectorAll("main img, tbody b, .identity b").length`))

	colour := `[...document.querySelectorAll("` + vramLegend + ` > span")]
		.find((e) => e.innerText.includes("second")).firstChild.style.background`
	before := page.Eval(colour)
	// It must last longer than the cursor's step, which will be 3 s.
	testkit.AwaitText(t, `[gx]{16}`, func() string { return inkOf(page, vramChart, 100) })
	big.Exit()
	page.Await(vramLegend, `^@"second"`)
	page.Await("tr.gone", `big\.py .* \d\d:\d\d:\d\d \d\d:\d\d:\d\d`)
	second.On(0, 4096, sim.Load{})
	page.Await(vramLegend, `\) 4 GiB`)
	assert.Equal(t, before, page.Eval(colour))

	page.Do(chromedp.KeyEvent("3"), chromedp.KeyEvent("p"))
	page.Await("#status", "Paused")
	second.On(0, 8192, sim.Load{})
	testkit.Eventually(t, "the cursor to reach the past", func() bool {
		page.Do(chromedp.KeyEvent(kb.ArrowLeft))
		awaitDrawing(page)
		return strings.Contains(page.Text(vramLegend), ") 40 GiB")
	})
	assert.Contains(t, page.Text("tbody tr:first-child"), "40 GiB", "one cursor moves all")
	page.Do(chromedp.KeyEvent(kb.Escape))
	page.Await(vramLegend, `\) 8 GiB`)

	chart := boxOf(t, page, vramChart)
	drag(page, chart.X+chart.Width-200, chart.X+chart.Width-10, chart.Y+60, input.ModifierNone)
	page.Await("#status", "Paused")
	assert.Empty(t, page.Text(`#spans [aria-pressed="true"]`), "the span is the dragged one")
	click(t, page, "#pause")
	page.Await(`#spans [aria-pressed="true"]`, "5m")

	require.NoError(t, server.Cmd.Process.Signal(syscall.SIGSTOP))
	page.Await("#status", "Stale: no data for")
	require.NoError(t, server.Cmd.Process.Signal(syscall.SIGCONT))
	page.Await("#status", "Live")
	require.NoError(t, server.Stop())
	page.Await("#status", "Disconnected")
	monitor(t, host, address)
	page.Await("#status", "Live")

	downloads := t.TempDir()
	page.Do(chromedp.ActionFunc(func(ctx context.Context) error {
		window, err := target.GetTargetInfo().Do(ctx)
		if err != nil {
			return err
		}
		allow := browser.SetDownloadBehavior(browser.SetDownloadBehaviorBehaviorAllow).WithDownloadPath(downloads)
		return allow.WithBrowserContextID(window.BrowserContextID).Do(cdp.WithExecutor(ctx, chromedp.FromContext(ctx).Browser))
	}))
	second.On(0, 16384, sim.Load{})
	page.Await(vramLegend, `\) 16 GiB`)
	click(t, page, "#download")
	var files []string
	testkit.Eventually(t, "the download", func() bool { files, _ = filepath.Glob(downloads + "/*.csv"); return len(files) == 1 })
	saved, err := os.ReadFile(files[0])
	require.NoError(t, err)
	rows := rowsOf(t, string(saved))
	held := strings.Join(changesOf(t, rows, "process "+second.ID+` @"second".py on gpu 0 vram_mib`), ",")
	assert.Regexp(t, `2048,.*4096,.*8192,,.*16384`, held, "the history is whole, and its gap is a gap")
	assert.Contains(t, changesOf(t, rows, "process "+second.ID+` @"second".py title`), `'@"second".py`, "no cell is a formula")
}

func touchAndKeysSayWhenTheyPause(t *testing.T, open opener) {
	host, address := testkit.NewHost(t, "h100"), testkit.Address(t)
	job := host.Run("python3", "train.py").On(0, 1024, training)
	monitor(t, host, address)
	page := open(address, 390, 700)
	page.Do(chromedp.EmulateViewport(390, 700, chromedp.EmulateMobile, chromedp.EmulateTouch))
	page.Await("#overview", "1.0 / 80 GiB")
	assert.Equal(t, "390", page.Eval("document.documentElement.scrollWidth"))
	isLive := func(gib uint64) {
		t.Helper()
		job.On(0, gib<<10, training)
		page.Await("#overview", fmt.Sprintf(`%d\.0 / 80 GiB`, gib))
		assert.Equal(t, "Live", page.Text("#status"))
	}

	chart := boxOf(t, page, vramChart)
	swipe(page, 250, chart.Y+60, 20, -120)
	testkit.Eventually(t, "the page to scroll", func() bool { return page.Eval("scrollY > 60") == "true" })
	isLive(2)

	testkit.Eventually(t, "a tap, which a page that still glides swallows", func() bool {
		page.Eval("scrollTo(0, 150)")
		chart = boxOf(t, page, vramChart)
		swipe(page, chart.X+chart.Width-9, chart.Y+60, 0, 0)
		awaitDrawing(page)
		return strings.HasPrefix(page.Text("#status"), "Paused at ")
	})
	leave := boxOf(t, page, "#pause")
	assert.Equal(t, "Go live", page.Text("#pause"))
	assert.GreaterOrEqual(t, min(leave.Y, boxOf(t, page, "#status").Y), 0.0, "both stay in sight")
	page.Picture("phone-paused")
	swipe(page, leave.X+20, leave.Y+10, 0, 0)
	isLive(3)

	page.Do(chromedp.KeyEvent(kb.ArrowLeft))
	page.Await("#status", `^Paused at \d\d:\d\d:\d\d$`)
	page.Do(chromedp.KeyEvent(kb.Escape))
	isLive(4)

	page.Do(chromedp.EmulateViewport(1280, 900))
	page.Eval("scrollTo(0, 0)")
	chart = boxOf(t, page, vramChart)
	page.Do(chromedp.MouseEvent(input.MouseMoved, chart.X+300, chart.Y+60))
	page.Await("#status", `^Showing \d\d:\d\d:\d\d$`)
	page.Do(chromedp.MouseEvent(input.MouseMoved, 1, 1))
	isLive(5)
}

func aZoomedViewPans(t *testing.T, open opener) {
	// The GPU's power is the number of its second.
	path := historyOf(t, 600, func(second int, s *live.Snapshot) {
		s.GPUs = []live.GPU{{Device: gpu.Device{ID: testkit.UUID(0)}, Fresh: true}}
		s.GPUs[0].Set(gpu.Power, opt.Some(float64(second)))
	})
	address := testkit.Address(t)
	monitor(t, testkit.NewHost(t, "h100"), address, "--history-file", path)
	page := open(address, 1280, 900)
	page.Await("#status", "Live")
	page.Do(chromedp.KeyEvent("5"))
	page.Await(`#spans [aria-pressed="true"], #download:enabled`, "15m\nCSV")
	chart := boxOf(t, page, vramChart)
	x, y := chart.X+350, chart.Y+60
	drag(page, x, x+30, y, input.ModifierNone)
	page.Await("#status", "Paused")
	lastSecond := func() (second int) {
		_, _ = fmt.Sscanf(page.Text("#overview .sensors"), "– · %d W", &second)
		return second
	}
	testkit.Eventually(t, "the zoomed view", func() bool { return lastSecond() > 0 })
	pans := func(how string, direction int, gesture func()) {
		before := lastSecond()
		gesture()
		testkit.Eventually(t, "a pan by "+how, func() bool { return direction*(lastSecond()-before) >= 5 })
	}
	pans("the button", -1, func() { click(t, page, "#earlier") })
	pans("a drag with Shift", 1, func() { drag(page, x, x-200, y, input.ModifierShift) })
	pans("the wheel", -1, func() {
		page.Do(input.DispatchMouseEvent(input.MouseWheel, x, y).WithDeltaX(-200), chromedp.MouseEvent(input.MouseMoved, 1, 1))
	})
	pans("the cursor at the edge", 1, func() { page.Do(chromedp.KeyEvent(strings.Repeat(kb.ArrowRight, 30))) })
	page.Do(chromedp.EmulateViewport(1280, 900, chromedp.EmulateTouch))
	pans("a finger", -1, func() { swipe(page, x, y, 200, 0) })
	for range 50 {
		page.Do(chromedp.KeyEvent(kb.ArrowLeft, chromedp.KeyModifiers(input.ModifierShift)))
	}
	assert.Equal(t, "0", changesOf(t, csvOf(t, page), "gpu 0 (Simulated H100 80GB HBM3) power_w")[0], "it stops at the first frame")
	testkit.Eventually(t, "the start of the data", func() bool { return lastSecond() > 0 && lastSecond() < 60 })
}

func thePastHasItsOwnHolder(t *testing.T, open opener) {
	host, address := testkit.NewHost(t, "h100"), testkit.Address(t)
	run := func(id int, user string) *testkit.Job {
		require.NoError(t, host.SetSlurmJobs(sim.SlurmJob{ID: id, User: user, GPUs: []int{0}}))
		spec := sim.Spec{Command: []string{"python3", user + ".py"}, Env: []string{fmt.Sprint("SLURM_JOB_ID=", id)}}
		return host.RunSpec(spec).On(0, 2048, training)
	}
	first := run(11, "alice")
	monitor(t, host, address)
	page, present := open(address, 1280, 900), open(address, 600, 300)
	const then, now = `Healthy alice job 11 alice\.py`, `Too hot bob job 22 bob\.py`
	page.Await("#overview", then)
	page.Do(chromedp.KeyEvent("p"))
	page.Await("#status", "Paused")
	first.Exit()
	run(22, "bob")
	host.Change(func(w *sim.World) { w.GPUs[0].Celsius = 99 })
	present.Await("#overview", now)

	page.Do(chromedp.KeyEvent("3"))
	page.Await(`#spans [aria-pressed="true"]`, "5m")
	assert.Regexp(t, then, page.Text("#overview"))
	assert.Regexp(t, "Healthy .* alice job 11$", page.Text("#gpus .heading"))
	assert.Empty(t, page.Text("#flags"))
	const card = "gpu 0 (Simulated H100 80GB HBM3) "
	assert.NotContains(t, changesOf(t, csvOf(t, page), card+"holder"), "bob job 22")

	page.Do(chromedp.KeyEvent(kb.Escape))
	page.Await("#overview", now)
	rows := csvOf(t, page)
	assert.Regexp(t, "alice job 11;.*bob job 22$", strings.Join(changesOf(t, rows, card+"holder"), ";"))
	assert.Regexp(t, "ok;.*hot$", strings.Join(changesOf(t, rows, card+"health"), ";"))
}

func thePastHasItsOwnProcesses(t *testing.T, open opener) {
	host, address := testkit.NewHost(t, "h100"), testkit.Address(t)
	early := host.Run("python3", "early.py").On(0, 40960, training)
	monitor(t, host, address)
	page := open(address, 1280, 900)
	page.Do(chromedp.KeyEvent("1"))
	page.Await("tbody", `early\.py .* 40 GiB`)
	// It must last longer than the cursor's step.
	testkit.AwaitText(t, `[gx]{16}`, func() string { return inkOf(page, vramChart, 100) })
	early.Exit()
	page.Await("tr.exited", `early\.py`)
	host.Run("python3", "late.py").On(0, 4096, training)
	page.Await("tbody", `late\.py`)
	page.Do(chromedp.KeyEvent("p"))
	page.Await("#status", "Paused")

	phone := open(address, 360, 740)
	phone.Await("tbody", `(?s)late\.py.*early\.py`)
	phone.Eval(`document.querySelector("tbody").scrollIntoView()`)
	phone.Picture("processes-narrow")
	assert.Equal(t, "0", phone.Eval(`[...document.querySelectorAll("td")].filter((e) => e.getBoundingClientRect().right > 360).length`))
	assert.Contains(t, phone.Eval(`getComputedStyle(document.querySelector(".exited [data-title]"), "::before").content`), "exited")

	testkit.Eventually(t, "the cursor to reach the past", func() bool {
		page.Do(chromedp.KeyEvent(kb.ArrowLeft))
		awaitDrawing(page)
		return strings.Contains(page.Text("tbody"), "40 GiB")
	})
	assert.NotContains(t, page.Text("tbody"), "late.py")
	assert.Equal(t, []string{""}, cellsOf(page, early, "Exited"))
}

func aRenamedProcessHasNotExited(t *testing.T, open opener) {
	host, address := testkit.NewHost(t, "h100"), testkit.Address(t)
	worker := host.Run("python3", "-c", "from multiprocessing.spawn import spawn_main").On(0, 2048, training)
	monitor(t, host, address)
	page := open(address, 1280, 900)
	page.Do(chromedp.KeyEvent("1"))
	testkit.AwaitText(t, `[gx]{16}`, func() string { return inkOf(page, vramChart, 116) })
	started := cellsOf(page, worker, "Started")
	require.Len(t, started, 1)

	require.NoError(t, worker.SetTitle("trainer-0"))
	page.Await("tbody", "trainer-0")
	assert.Equal(t, started, cellsOf(page, worker, "Started"))
	assert.Equal(t, []string{""}, cellsOf(page, worker, "Exited"))
}

func aPausedViewStays(t *testing.T, open opener) {
	host, address := testkit.NewHost(t, "h100"), testkit.Address(t)
	job := host.Run("python3", "train.py").On(0, 2048, training)
	flags := []string{"--window", "10", "--history-file", "none"}
	server := monitor(t, host, address, flags...)
	page := open(address, 1280, 900)
	pause := func(shown string) (rows [][]string) {
		page.Await("#overview", shown)
		page.Do(chromedp.KeyEvent("p"))
		page.Await("#status", "^Paused at [0-9:]+$")
		return csvOf(t, page)
	}
	stays := func(shown string, rows [][]string) {
		now := csvOf(t, page)
		require.Len(t, now, len(rows))
		assert.Equal(t, rows[1][:10], now[1][:10])
		assert.Regexp(t, shown, page.Text("#overview"))
		page.Do(chromedp.KeyEvent(kb.Escape))
	}

	rows := pause("2.0 / 80 GiB")
	job.On(0, 4096, training)
	conn, _ := dial(t, address, nil)
	paused := frameTimes(t, conn, 1)
	testkit.Eventually(t, "more than two windows to pass", func() bool { return frameTimes(t, conn, 1)[0] > paused[len(paused)-1]+24_000 })
	stays("2.0 / 80 GiB", rows)

	rows = pause("4.0 / 80 GiB")
	require.NoError(t, server.Stop())
	page.Await("#status", "Paused at .* Disconnected")
	job.On(0, 8192, training)
	monitor(t, host, address, flags...)
	page.Await("#status", "^Paused at [0-9:]+$")
	stays("4.0 / 80 GiB", rows)
	page.Await("#overview", "8.0 / 80 GiB")
}

func theStoreGrowsBothWaysAndForgets(t *testing.T, open opener) {
	address := testkit.Address(t)
	monitor(t, testkit.NewHost(t), address)
	got := open(address, 300, 300).Eval(`import("./store.js").then(({ Store, noHello }) => {
		const store = new Store({ ...noHello, columns: { p: ["cpu_pct", "title"] }, texts: ["title"] });
		// Each 100 frames have a process with a title, and follow a gap.
		const row = (i) => [1 + Math.floor(i / 100), i, 11 + Math.floor(i / 100)];
		const frame = (i) => ({ t: 10 * i, gap: i % 100 === 0, p: [row(i)], g: [], u: [], n: [], e: [], s: [] });
		const frames = (from, to) => Array.from({ length: to - from }, (_, i) => frame(from + i));
		store.apply({ frames: frames(300, 350), subjects: [1, 2, 3, 4, 5, 11, 12, 13, 14, 15].map((id) => ({ id, key: "text " + id })) });
		store.apply({ frames: frames(150, 300), subjects: [], earlier: true });
		store.apply({ frames: frames(350, 500), subjects: [] });
		store.apply({ frames: frames(0, 150), subjects: [], earlier: true });
		const valueAt = (time) =>
			[...store.table("p").values()].map((track) => track.column("cpu_pct")(store.frameAt(time))).find((value) => value >= 0);
		const beforeGap = (t) => t % 1000 === 990 && t < 4990;
		const whole = frames(0, 500).every(({ t }) => valueAt(t) === t / 10 && valueAt(t + 5) === (beforeGap(t) ? undefined : t / 10));
		store.trim(3200);
		return [whole, valueAt(3200), store.times[0], [...store.entities.keys()].join(" ")];
	})`)
	assert.Equal(t, "true,320,3200,4 5 14 15", got)
}
