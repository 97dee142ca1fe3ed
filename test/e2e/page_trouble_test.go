package e2e

import (
	"bytes"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func aMissingDriverIsExplained(t *testing.T, open opener) {
	host, address := testkit.NewHost(t, "h100"), testkit.Address(t)
	server := monitor(t, host, address)
	page := open(address, 1280, 700)
	page.Await("#overview", "Healthy")
	require.NoError(t, server.Stop())
	host.Change(func(w *sim.World) { w.Init = sim.DriverNotLoaded })
	monitor(t, host, address)
	page.Await("#problems", "^No GPU can be read: .*not loaded")
	page.Await("#overview", "^GPU 0 .* Not measured – not measured Utilization – Real – VRAM – ")
	page.Picture("no-driver")

	host.Change(func(w *sim.World) { w.Init = 0 })
	page.Await("#overview, #problems", "^\n.*Healthy")
}

func gpusThatFailedEarlierAreShown(t *testing.T, open opener) {
	host, address := testkit.NewHost(t, "h100", "h100", "h100", "h100"), testkit.Address(t)
	host.Change(func(w *sim.World) {
		w.GPUs[0].Fault, w.GPUs[1].Fault, w.GPUs[3].Fault = sim.GPUIsLost, sim.UnknownError, sim.Hang
	})
	monitor(t, host, address)
	page := open(address, 1280, 700)
	page.Await("#overview .tile", `^GPU 0 Failed .*\nGPU 1 Failed .*\nGPU 2 .* Healthy .*\nGPU 3 Failed – not measured Utilization – `)
	page.Await("#problems", "^Each of GPUs 0, 1, 3 does not answer.*dmesg.* GPU 0: Failed GPU 1: Failed GPU 3: Failed$")
	page.Picture("failed")

	host.Change(func(w *sim.World) { w.GPUs[0].Fault, w.GPUs[1].Fault, w.GPUs[3].Fault = 0, 0, 0 })
	page.Await("#overview .tile", `^(GPU \d H100.* Healthy .*\n?){4}$`)
	page.Await("#problems", "^$")
}

func aFailedGPUIsNotMeasured(t *testing.T, open opener) {
	host, address := testkit.NewHost(t, "h100"), testkit.Address(t)
	host.Run("python3", "train.py").On(0, 20480, training)
	monitor(t, host, address)
	page := open(address, 1280, 900)
	// 20 of 79.6 GiB reach up to 91 pixels from the top, and the axis is at 118.
	const below, above, atZero = 100, 80, 117
	testkit.AwaitText(t, `[gx]{5}`, func() string { return inkOf(page, vramChart, below) })
	host.Change(func(w *sim.World) { w.GPUs[0].Fault = sim.GPUIsLost })
	page.Await("#gpus .heading, "+vramLegend, "^GPU 0 Failed .*\nNot measured$")
	page.Await("#problems", "GPU 0 does not answer")
	testkit.AwaitText(t, `[gx]{5}\.{20,}$`, func() string { return inkOf(page, vramChart, below) })
	assert.Regexp(t, `^\.+$`, inkOf(page, vramChart, above), "the scale is still the card's")
	assert.Regexp(t, `[gx]\.{18,}$`, inkOf(page, vramChart, atZero), "no line is drawn at 0")
	assert.NotContains(t, changesOf(t, csvOf(t, page), "gpu 0 (Simulated H100 80GB HBM3) vram_mib"), "0")
}

func aGapIsAGapInTheClassStrip(t *testing.T, open opener) {
	host, address := testkit.NewHost(t, "h100"), testkit.Address(t)
	job := host.Run("python3", "train.py").On(0, 2048, training)
	server := monitor(t, host, address)
	page := open(address, 1280, 900)
	testkit.AwaitText(t, `ggg`, func() string { return inkOf(page, utilizationChart, stripY) })
	require.NoError(t, server.Stop())
	job.On(0, 2048, sim.Load{})
	time.Sleep(4 * time.Second) // the gap, which is 17 pixels wide
	monitor(t, host, address)
	testkit.AwaitText(t, `g\.{15,}x{5}[x.]*$`, func() string { return inkOf(page, utilizationChart, stripY) })
}

func aMissedFrameIsNoGap(t *testing.T, open opener) {
	// The GPU misses every tenth collection, and from second 30 on six in a row.
	var read time.Time
	path := historyOf(t, 45, func(second int, s *live.Snapshot) {
		g := live.GPU{Device: gpu.Device{ID: "GPU-a"}, Fresh: second%10 != 5 && (second < 30 || second > 35)}
		if g.Fresh {
			read = s.At
		}
		g.At = read
		g.Set(gpu.MemoryUsed, opt.Some(40<<30))
		g.Set(gpu.MemoryLimit, opt.Some(80<<30))
		s.GPUs, s.Processes = []live.GPU{g}, []live.Process{{PID: 7, Uses: []live.Use{{GPU: g.ID, Memory: g.Get(gpu.MemoryUsed)}}}}
	})
	address := testkit.Address(t)
	monitor(t, testkit.NewHost(t), address, "--history-file", path)
	page := open(address, 1280, 900)
	page.Await("#status", "Live")
	page.Do(chromedp.KeyEvent("3"))
	testkit.AwaitText(t, `^\.+[gx]{50,60}\.{5,9}[gx]{12,16}\.+$`, func() string { return inkOf(page, vramChart, 100) })
	assert.Equal(t, "40960,,40960,,40960,,40960,,40960,", strings.Join(changesOf(t, csvOf(t, page), "gpu 0 vram_mib"), ","),
		"the CSV has only what was read")
}

func anotherHostsHistoryIsLeftAlone(t *testing.T, open opener) {
	path := historyOf(t, 5, func(_ int, s *live.Snapshot) {
		s.Host, s.GPUs = "faraway", []live.GPU{{Device: gpu.Device{ID: "GPU-far", Index: 5}, Fresh: true}}
	})
	before, err := os.ReadFile(path)
	require.NoError(t, err)
	address := testkit.Address(t)
	server := monitor(t, testkit.NewHost(t, "h100"), address, "--history-file", path)
	page := open(address, 1280, 700)
	page.Await("#problems", "The history file is that of faraway")
	page.Await("#overview h2", "^GPU 0$")
	require.NoError(t, server.Stop())
	assert.Contains(t, server.Output(), "The history file is that of faraway")
	after, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(before, after))
}

func aBrowserTooManyIsToldWhy(t *testing.T, open opener) {
	address := testkit.Address(t)
	monitor(t, testkit.NewHost(t, "h100"), address, "--main-interval", "1000")
	var others []*websocket.Conn
	for range 32 {
		conn, _ := dial(t, address, nil)
		others = append(others, conn)
		go func() {
			for err := error(nil); err == nil; {
				_, _, err = conn.Read(t.Context())
			}
		}()
	}
	page := open(address, 1280, 700)
	page.Await("#status, #problems", "^Turned away, trying again\nThe dashboard has reached its limit of 32 browsers. Close one.$")
	require.NoError(t, others[0].CloseNow())
	page.Await("#status, #problems", "^Live\n$")
}
