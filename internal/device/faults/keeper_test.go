package faults

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

type fields = map[gpu.Field]float64

// host is a source that gives what it is told to, and the directories of its collector.
type host struct {
	t            *testing.T
	options      Options
	readings     []device.Reading
	unidentified []int
	keeper       *Keeper
	logs         *observer.ObservedLogs
	now          time.Time
}

func (h *host) Read(context.Context, device.Round) []device.Reading { return h.readings }
func (h *host) Close(context.Context)                               {}
func (h *host) FailedUnidentified() []int                           { return slices.Clone(h.unidentified) }

func newHost(t *testing.T) *host {
	t.Helper()
	h := &host{t: t, options: Options{Directory: t.TempDir(), RootPath: t.TempDir()}, now: time.Now()}
	h.boot("first")
	return h
}

func (h *host) boot(id string) {
	directory := filepath.Join(h.options.RootPath, "proc/sys/kernel/random")
	require.NoError(h.t, os.MkdirAll(directory, 0o700))
	require.NoError(h.t, os.WriteFile(directory+"/boot_id", []byte(id+"\n"), 0o600))
	h.restart()
}

// restart does not close the keeper, as a kill would not.
func (h *host) restart() {
	core, logs := observer.New(zap.WarnLevel)
	h.keeper, h.logs = Keep(h, h.options, notice.NewBoard(zap.New(core))), logs
}

func (h *host) read(readings ...device.Reading) []device.Reading {
	h.readings, h.now = readings, h.now.Add(time.Minute)
	defer h.keeper.file.fetch(time.Minute)
	return h.keeper.Read(h.t.Context(), device.Round{Now: h.now})
}

func reading(index int, values fields, xids ...int) device.Reading {
	r := device.Reading{Device: gpu.Device{ID: "GPU-" + string(rune('a'+index)), Index: index, Model: "H100"}, Xids: xids}
	r.Values.SetStatus(gpu.StatusOK)
	for f, v := range values {
		r.Values.Set(f, opt.Some(v))
	}
	return r
}

func has(r device.Reading, f gpu.Field) bool { return r.Values.Get(f).AtLeast(1) }

func TestAFaultLastsUntilAResetOrAReboot(t *testing.T) {
	sound := func(energy float64) fields {
		return fields{gpu.Energy: energy, gpu.ECCUncorrected: 0, gpu.NVLinksUp: 18}
	}
	for fault, c := range map[gpu.Field]struct {
		at, later fields
		xid       int
		status    gpu.Field
	}{
		gpu.FaultXid: {sound(200), sound(900), 48, gpu.StatusDegraded},
		gpu.FaultECC: {
			fields{gpu.Energy: 200, gpu.ECCUncorrected: 1}, fields{gpu.Energy: 900, gpu.ECCUncorrected: 1}, 0, gpu.StatusDegraded,
		},
		gpu.FaultNVLinkDown: {fields{gpu.Energy: 200, gpu.NVLinksUp: 14}, fields{gpu.Energy: 900, gpu.NVLinksUp: 14}, 0, gpu.StatusOK},
		gpu.RowRemapPending: {fields{gpu.Energy: 200, gpu.RowRemapPending: 1}, fields{gpu.Energy: 900}, 0, gpu.StatusDegraded},
	} {
		for _, reboots := range []bool{false, true} {
			h := newHost(t)
			require.False(t, has(h.read(reading(0, sound(100)))[0], fault))
			require.True(t, has(h.read(reading(0, c.at, c.xid))[0], fault))
			h.restart()
			got := h.read(reading(0, c.later))[0]
			assert.True(t, has(got, fault) && has(got, c.status), gpu.Specs[fault].Value)

			// The counter is above its value at the fault, and so shows the reset only against a later one.
			after := sound(500)
			h.restart()
			if reboots {
				h.boot("second")
				after = fields{gpu.Energy: 5000, gpu.ECCUncorrected: 1, gpu.NVLinksUp: 14}
			}
			got = h.read(reading(0, after))[0]
			assert.True(t, !has(got, fault) && has(got, gpu.StatusOK), gpu.Specs[fault].Value)
			assert.Empty(t, h.logs.All())
		}
	}
}

// Neither a card without an energy counter nor one that has since used more than before shows the reset itself.
func TestAFaultEndsWithAReloadOfTheDriverAndNotWithTime(t *testing.T) {
	for _, values := range []fields{nil, {gpu.Energy: 5}} {
		h := newHost(t)
		module := filepath.Join(h.options.RootPath, "sys/module/nvidia")
		require.NoError(t, os.MkdirAll(module, 0o700))
		h.read(reading(0, values, 48))
		h.now = h.now.Add(24 * time.Hour)
		h.restart()
		assert.True(t, has(h.read(reading(0, values))[0], gpu.FaultXid))
		require.NoError(t, os.Rename(module, module+".old"))
		assert.True(t, has(h.read(reading(0, values))[0], gpu.FaultXid), "a module that cannot be seen says nothing")

		require.NoError(t, os.Mkdir(module, 0o700))
		h.restart()
		got := h.read(reading(0, values))[0]
		assert.True(t, !has(got, gpu.FaultXid) && has(got, gpu.StatusOK))
		h.read(reading(0, values, 48))
		assert.True(t, has(h.read(reading(0, values))[0], gpu.FaultXid))
	}
}

func TestAnECCErrorWhileNoCollectorRanCounts(t *testing.T) {
	h := newHost(t)
	h.read(reading(0, fields{gpu.Energy: 1, gpu.ECCUncorrected: 0}))
	h.restart()
	assert.True(t, has(h.read(reading(0, fields{gpu.Energy: 2, gpu.ECCUncorrected: 1}))[0], gpu.FaultECC))
}

func TestALostGPUKeepsItsName(t *testing.T) {
	h := newHost(t)
	h.read(reading(0, fields{gpu.Energy: 1}), reading(1, fields{gpu.Energy: 1}, 79))
	for _, h.unidentified = range [][]int{{1}, nil} { // The driver counts it at first, and then no longer.
		h.restart()
		got := h.read(reading(0, fields{gpu.Energy: 2}))
		require.Len(t, got, 2)
		assert.Equal(t, reading(1, nil).Device, got[1].Device)
		assert.True(t, has(got[1], gpu.StatusFailed))
		assert.Equal(t, opt.Some(79), got[1].Values.Get(gpu.FaultXidCode))
		assert.Empty(t, h.keeper.FailedUnidentified())
	}
	assert.True(t, has(h.read(reading(0, nil), reading(1, fields{gpu.Energy: 0}))[1], gpu.StatusOK))
}

func TestABadStateIsSaidOnceAndStopsNothing(t *testing.T) {
	write := func(content string) func(string) error {
		return func(path string) error { return os.WriteFile(path, []byte(content), 0o600) }
	}
	for name, spoil := range map[string]func(path string) error{
		"empty": write(""), "cut": write(`{"boot_id": "fi`), "other": write(`{}`), "wrong type": write(`{"gpus": {"a": 1}}`),
		"unwritable": func(path string) error { return os.Mkdir(path+".new", 0o700) },
	} {
		h := newHost(t)
		require.NoError(t, spoil(filepath.Join(h.options.Directory, FileName)))
		h.restart()
		h.read(reading(0, fields{gpu.Energy: 1}, 48))
		for range 3 {
			assert.True(t, has(h.read(reading(0, fields{gpu.Energy: 2}))[0], gpu.FaultXid), name)
		}
		assert.Len(t, h.logs.All(), 1, name)
	}
}

func TestACommandReadsThePublicCopyAndWritesNothing(t *testing.T) {
	h := newHost(t)
	h.options.PublicDirectory = t.TempDir()
	h.restart()
	h.read(reading(0, fields{gpu.Energy: 5}, 48))
	h.options.Directory, h.options.PublicDirectory, h.options.ReadOnly = h.options.PublicDirectory, "", true
	for _, energy := range []float64{6, 1, 6} {
		h.restart()
		assert.Equal(t, energy > 5, has(h.read(reading(0, fields{gpu.Energy: energy}))[0], gpu.FaultXid))
	}
}

// Later releases must read this too.
func TestTheFileOfTheFirstFormatIsRead(t *testing.T) {
	h := newHost(t)
	const saved = `{"boot_id":"first","gpus":{"GPU-a":{"index":0,"status":{"energy":{"Value":9,"OK":true},"xid_at":"2020-01-01T00:00:00Z"}}}}`
	require.NoError(t, os.WriteFile(filepath.Join(h.options.Directory, FileName), []byte(saved), 0o600))
	h.restart()
	assert.True(t, has(h.read(reading(0, fields{gpu.Energy: 10}))[0], gpu.FaultXid))
}

func TestACommandFindsTheStateOfACollectorThatWasStartedByHand(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("STATE_DIRECTORY", "")
	h := newHost(t)
	h.options.Directory = ".gpuproc"
	h.restart()
	h.read(reading(0, fields{gpu.Energy: 5}, 48))
	h.options.Directory, h.options.ReadOnly = ServiceDirectory(), true
	h.restart()
	assert.True(t, has(h.read(reading(0, fields{gpu.Energy: 6}))[0], gpu.FaultXid))
}
