package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// inked counts the coloured pixels in a part of the first GPU's VRAM chart, given as shares of its width.
const inked = `((from, to) => {
	const canvas = document.querySelector("#gpus canvas");
	const data = canvas.getContext("2d").getImageData(canvas.width * from, 14, canvas.width * (to - from), 100).data;
	return data.filter((v, i) => i % 4 === 3 && v === 255 && Math.max(...data.slice(i - 3, i)) - Math.min(...data.slice(i - 3, i)) > 50).length;
})`

// This test discovers engines, so no other may run beside it.
func TestThePageShowsAnEngineStartingUp(t *testing.T) {
	address := testkit.Address(t)
	monitor(t, testkit.Play(t, "engine-startup"), address, "--discover")
	page := testkit.NewBrowser(t, 1280, 960, "http://"+address)
	page.Do(chromedp.KeyEvent("1"))
	page.Await("header", "Simulated GPUs Live")
	page.Await("tbody tr", `vllm \d+ \S+ sim/chat-8b – `) // before it has touched a GPU
	page.Await("#system figure", `Disk per process.*VLLM::EngineCore \d+ \d+(\.\d)? MiB/s`)
	page.Await("#gpus", `vllm · sim/chat-8b · loading.*Class I/O or data-loading`)
	page.Await("#gpus", `2\d\d\d tokens/s · queue 3 · KV cache 41% · first token 60 ms.*VLLM::EngineCore \d+ 71.7 GiB.*Class memory-bound`)
	assert.NotEqual(t, "0", page.Eval(inked+"(0.95, 0.98)"))
	assert.Equal(t, "0", page.Eval(inked+"(0.15, 0.3)"), "nothing is drawn before the first frame")
	assert.NotContains(t, page.Text("body"), "abc123")
	assert.Equal(t, "true", page.Eval(`performance.getEntriesByType("resource").every((r) => r.name.startsWith(location.origin))`))
	page.Picture("light")

	light := page.Eval("getComputedStyle(document.body).backgroundColor")
	page.Do(chromedp.Focus("#theme"), chromedp.KeyEvent(kb.Enter), chromedp.Reload())
	page.Await("#gpus", "tokens/s")
	assert.NotEqual(t, light, page.Eval("getComputedStyle(document.body).backgroundColor"))
	page.Do(chromedp.KeyEvent("1"), chromedp.Sleep(500e6))
	page.Picture("dark")

	page.Do(chromedp.EmulateViewport(360, 1400), chromedp.Sleep(500e6))
	assert.Equal(t, "360", page.Eval("document.documentElement.scrollWidth"))
	page.Picture("phone")
}

func TestThePagesControls(t *testing.T) {
	t.Parallel()
	host, address := testkit.NewHost(t, "h100"), testkit.Address(t)
	const odd = `<img src=x onerror=window.ran=1>`
	host.Change(func(w *sim.World) { w.GPUs[0].Name += odd })
	big, second := host.Run("python3", "<b>big.py").On(0, 40960, training), host.Run("python3", `@"second".py`).On(0, 2048, sim.Load{})
	host.Run("c").On(0, 100, sim.Load{})
	host.Run("d").On(0, 200, sim.Load{})
	server := monitor(t, host, address, "--top-n", "2")
	page := testkit.NewBrowser(t, 1280, 900, "http://"+address)
	const legend = "#gpus figure:first-child figcaption"
	page.Await(legend, `^<b>big\.py \d+ 40 GiB @"second"\.py \d+ 2 GiB Other 300 MiB$`)
	assert.Contains(t, page.Text("#gpus .heading"), odd)
	assert.Equal(t, "0", page.Eval(`document.querySelectorAll("main img, tbody b").length`))

	colour := `[...document.querySelectorAll("` + legend + ` > span")].find((e) => e.innerText.includes("second")).firstChild.style.background`
	before := page.Eval(colour)
	big.Exit()
	page.Await(legend, `big\.py \d+ – `)
	page.Await("tr.gone", `big\.py .* \d\d:\d\d:\d\d \d\d:\d\d:\d\d`)
	second.On(0, 4096, sim.Load{})
	page.Await(legend, "4 GiB")
	assert.Equal(t, before, page.Eval(colour))

	page.Do(chromedp.KeyEvent("1"), chromedp.KeyEvent("p"))
	page.Await("#status", "Paused")
	second.On(0, 8192, sim.Load{})
	testkit.Eventually(t, "the cursor to reach the past", func() bool {
		page.Do(chromedp.KeyEvent(kb.ArrowLeft), chromedp.Sleep(100e6))
		return strings.Contains(page.Text(legend), "40 GiB")
	})
	assert.Contains(t, page.Text("tbody tr:first-child"), "40 GiB", "one cursor moves all")
	page.Do(chromedp.KeyEvent(kb.Escape))
	page.Await(legend, "8 GiB")

	page.Do(chromedp.MouseEvent(input.MousePressed, 300, 170, chromedp.ButtonLeft), chromedp.MouseEvent(input.MouseMoved, 500, 170, chromedp.ButtonLeft),
		chromedp.MouseEvent(input.MouseReleased, 500, 170, chromedp.ButtonLeft))
	page.Await("#status", "Paused")
	assert.Empty(t, page.Text(`#spans [aria-pressed="true"]`), "the span is the dragged one")
	page.Do(chromedp.Click("#pause"))
	page.Await(`#spans [aria-pressed="true"]`, "1m")

	require.NoError(t, server.Cmd.Process.Signal(syscall.SIGSTOP))
	page.Await("#status", "Stale: no data for")
	require.NoError(t, server.Cmd.Process.Signal(syscall.SIGCONT))
	page.Await("#status", "Live")
	require.NoError(t, server.Stop())
	page.Await("#status", "Disconnected")
	monitor(t, host, address)
	page.Await("#status", "Live")

	downloads := t.TempDir()
	page.Do(browser.SetDownloadBehavior(browser.SetDownloadBehaviorBehaviorAllow).WithDownloadPath(downloads), chromedp.Click("#download"))
	var files []string
	testkit.Eventually(t, "the download", func() bool { files, _ = filepath.Glob(downloads + "/*.csv"); return len(files) == 1 })
	saved, err := os.ReadFile(files[0])
	require.NoError(t, err)
	rows := rowsOf(t, string(saved))
	column := slices.Index(rows[0], "process "+second.ID+` @"second".py on gpu 0 vram_mib`)
	require.Positive(t, column, rows[0])
	var held []string
	for _, row := range rows[1:] {
		held = append(held, row[column])
	}
	assert.Regexp(t, `2048,4096,8192,,8192`, strings.Join(slices.Compact(held), ","), "the history is whole, and its gap is a gap")
}
