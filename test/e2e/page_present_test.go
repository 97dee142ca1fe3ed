package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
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

func troubleComesAndGoesInBothViews(t *testing.T, open opener) {
	const recoveryAction = 230
	host, address := testkit.NewHost(t, "h100", "rtx4090"), testkit.Address(t)
	host.Run("python3", "train.py").On(0, 2048, training)
	monitor(t, host, address)
	page := open(address, 1280, 700)
	term := testkit.NewTerminal(t, 100, 24, gpuproc(t, host, "top", "--poll", "0.2", "--discover=false"))
	both := func(sentence string) {
		page.Await("#sentences", "^"+sentence)
		term.Await(`\A.*\n.*\n! ` + sentence)
	}
	calm := func() {
		page.Await("#problems", "^$")
		term.Await(`\A.*\n.*\n[^!]`)
	}
	page.Await("#overview .tile:nth-child(2)", "fan 30%")
	term.Await(`(?i)fan(?s:.*) 30%`)

	for sentence, calls := range map[string][]string{
		"GPU 0 .*dmesg":                     {"GetTemperature", "GetUtilizationRates", "GetClockInfo"},
		"GPU 0 does not list its processes": {"GetComputeRunningProcesses", "GetGraphicsRunningProcesses", "GetMPSComputeRunningProcesses"},
	} {
		for _, failing := range []bool{true, false} {
			host.Change(func(w *sim.World) {
				for _, call := range calls {
					w.GPUs[0].Returns[call] = sim.UnknownError
					if !failing {
						delete(w.GPUs[0].Returns, call)
					}
				}
			})
			if failing {
				both(strings.Replace(sentence, ".*", "(?s:.*)", 1))
			}
		}
		calm()
	}

	host.Change(func(w *sim.World) { w.GPUs[0].Fields[recoveryAction] = 1 })
	both(`GPU 0 needs a reset\. Drain it`)
	host.Change(func(w *sim.World) { w.GPUs[0].Fields[recoveryAction], w.Generation = 0, w.Generation+1 })
	calm()
}

func anUnwritableHistoryIsSaidWhileItLasts(t *testing.T, open opener) {
	address, blocker := testkit.Address(t), file(t, "a file where a directory should be")
	monitor(t, testkit.NewHost(t, "h100"), address, "--history-file", filepath.Join(blocker, "history"))
	page := open(address, 1280, 700)
	page.Await("#problems", "history cannot be saved.* Choose a writable")
	require.NoError(t, os.Remove(blocker))
	page.Await("#problems", "^$")
}

func aPausedViewReachesWhatCameAfterARestart(t *testing.T, open opener) {
	host, address := testkit.NewHost(t, "h100"), testkit.Address(t)
	job := host.Run("python3", "train.py").On(0, 2048, training)
	flags := []string{"--history-file", filepath.Join(t.TempDir(), "history")}
	server := monitor(t, host, address, flags...)
	page := open(address, 1280, 900)
	page.Await("#overview", "2.0 / 80 GiB")
	page.Do(chromedp.KeyEvent("p"))
	page.Await("#status", "^Paused at")
	require.NoError(t, server.Stop())
	job.On(0, 8192, training)
	monitor(t, host, address, flags...)
	testkit.AwaitText(t, "8.0 / 80 GiB", func() string {
		page.Do(chromedp.KeyEvent(kb.ArrowRight, chromedp.KeyModifiers(input.ModifierShift)))
		return page.Text("#overview")
	})
	assert.Regexp(t, "^Paused at", page.Text("#status"))
}

func oneGPUsPageHasOnlyItsOwn(t *testing.T, open opener) {
	// The view of one minute begins in a gap.
	path := historyOf(t, 20, func(second int, s *live.Snapshot) {
		if second < 10 {
			s.At = s.At.Add(-2 * time.Minute)
		}
		for index, name := range []string{"near", "far"} {
			g := live.GPU{Device: gpu.Device{ID: name, Index: index}, Fresh: true}
			server, worker := live.Process{PID: 10 + index}, live.Process{PID: 20 + index, Uses: []live.Use{{GPU: name, Memory: opt.Some(1 << 30)}}}
			server.Title, server.ServerPID, worker.Title, worker.ServerPID = name+"-server", server.PID, name+"-worker", server.PID
			s.GPUs, s.Processes = append(s.GPUs, g), append(s.Processes, server, worker)
		}
	})
	address := testkit.Address(t)
	monitor(t, testkit.NewHost(t), address, "--history-file", path)
	page := open(address+"/#gpu=0", 1280, 900)
	page.Await("#status", "Live")
	assert.NotContains(t, page.Await("tbody", "near-worker.*near-server|near-server.*near-worker"), "far")
	began := time.Now()
	page.Do(chromedp.KeyEvent("1"))
	rows := csvOf(t, page)
	assert.Regexp(t, "gpu 0 util_pct.*near-server", strings.Join(rows[0], ","))
	assert.NotRegexp(t, "gpu 1|far", strings.Join(rows[0], ","))
	first, err := strconv.ParseFloat(rows[1][0], 64)
	require.NoError(t, err)
	assert.Greater(t, first, float64(began.Add(-100*time.Second).Unix()))
}

func keysAndFingersReachEverything(t *testing.T, open opener) {
	address := testkit.Address(t)
	monitor(t, testkit.Play(t, "cluster-node"), address)
	page := open(address, 1280, 500)
	const focus = "document.activeElement.textContent"
	page.Await("#overview .tile:nth-child(3) .holder", "job .*, .* job")
	assert.Equal(t, "true", page.Eval(`[...document.querySelectorAll(".holder")].every((e) => e.scrollWidth <= e.clientWidth)`))
	page.Eval(`document.querySelector("#overview .tile:nth-child(3)").focus()`)
	page.Do(chromedp.KeyEvent(kb.Enter))
	testkit.AwaitText(t, "^GPU 2$", func() string { return page.Eval(focus) })
	page.Do(chromedp.KeyEvent(kb.Tab))
	assert.Equal(t, "GPU 3", page.Eval(focus))
	page.Eval(`scrollBy(0, document.activeElement.getBoundingClientRect().top - 5)`) // under the header
	page.Do(chromedp.KeyEvent(kb.Tab, chromedp.KeyModifiers(input.ModifierShift)))
	assert.GreaterOrEqual(t, boxOf(t, page, ":focus").Y, boxOf(t, page, "header").Bottom)

	for _, width := range []int64{360, 700} {
		page.Do(chromedp.EmulateViewport(width, 800))
		awaitDrawing(page)
		assert.Empty(t, page.Eval(`[...document.querySelectorAll("button, #chooser a, #flags a")].filter((e) => e.checkVisibility())
			.filter((e) => Math.min(e.offsetWidth, e.offsetHeight) < 44).map((e) => e.textContent).join()`))
		assert.Equal(t, fmt.Sprint(width), page.Eval("document.documentElement.scrollWidth"))
	}
}

func everyCommandHasTheFaultThatOnlyTheServiceSaw(t *testing.T, open opener) {
	host, service, address := testkit.NewHost(t, "h100"), testkit.Address(t), testkit.Address(t)
	testkit.Shipped(t, host, "default.yaml", []string{"GPUPROC_LISTEN=" + service})
	listed := func(args ...string) string {
		cmd := gpuproc(t, host, args...)
		cmd.Env = append(cmd.Env, "GPUPROC_SERVICE="+service)
		out, _ := cmd.Output() // doctor fails on such a host
		return string(out)
	}
	testkit.AwaitText(t, "free", func() string { return listed("gpus", "--connect", service) })
	host.Change(func(w *sim.World) { w.GPUs[0].Xids = []uint32{48} })
	testkit.AwaitText(t, "Xid 48", func() string { return listed("gpus", "--connect", service) })

	assert.Regexp(t, `critical health +GPU 0 has had an Xid(?s:.*)\(Xid\s+48\)`, listed("doctor"))
	_, port, _ := strings.Cut(address, ":")
	cmd := gpuproc(t, host, "monitor", "--port", port, "--discover=false", "--history-file", "none")
	cmd.Env = append(cmd.Env, "GPUPROC_SERVICE="+service)
	testkit.Start(t, cmd).Await("The dashboard is at")
	open(address, 1280, 700).Await("#sentences", `^GPU 0 has had an Xid.*\(Xid 48\)`)
}
