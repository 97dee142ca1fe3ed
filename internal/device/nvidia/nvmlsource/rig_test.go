package nvmlsource

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
)

var training = sim.Load{Utilization: 90, SM: 72, Tensor: 55, DRAM: 40, PCIeRx: 100, PCIeTx: 10, NVLink: 500}

// rig is a source on the simulated driver. A process holds one driver, so these tests do not run in parallel.
type rig struct {
	*sim.Host
	t      *testing.T
	source *Source
	logs   *observer.ObservedLogs
	// skipped is added to the rounds' time, which makes slow readings due without waiting for them.
	skipped time.Duration
}

// newRig starts GPUs that each run one process. prepare changes the world before the source sees it.
func newRig(t *testing.T, interval time.Duration, prepare func(*sim.World), models ...string) *rig {
	t.Helper()
	world, err := sim.NewWorld(models...)
	require.NoError(t, err)
	for i, g := range world.GPUs {
		g.Place(sim.Process{PID: 100 + i, Memory: sim.GiB, Load: training})
	}
	if prepare != nil {
		prepare(world)
	}
	host, err := sim.Start(world)
	require.NoError(t, err)
	t.Setenv(sim.StateVariable, host.StateFile())
	r := &rig{Host: host, t: t, skipped: -time.Hour}
	t.Cleanup(func() { require.NoError(t, host.Close()) })
	r.source, r.logs = r.newSource(interval)
	return r
}

func (r *rig) newSource(interval time.Duration) (*Source, *observer.ObservedLogs) {
	core, logs := observer.New(zap.WarnLevel)
	source := New(Options{LibraryPath: r.Library, Interval: interval}, notice.NewBoard(zap.New(core)))
	r.t.Cleanup(func() {
		r.change(func(w *sim.World) { w.Init = sim.DriverNotLoaded }) // This ends calls that hang.
		source.Close(context.Background())
	})
	return source, logs
}

func (r *rig) change(change func(*sim.World)) { require.NoError(r.t, r.Update(change)) }

// read makes a full round, a second later than the last and with enough real time in between for GPM.
func (r *rig) read() []device.Reading {
	time.Sleep(gpmSpacing)
	r.skipped += time.Second
	ctx, cancel := context.WithTimeout(r.t.Context(), 500*time.Millisecond)
	defer cancel()
	return r.source.Read(ctx, device.Round{Now: time.Now().Add(r.skipped), Full: true})
}

func (r *rig) until(what string, holds func([]device.Reading) bool) []device.Reading {
	r.t.Helper()
	for began := time.Now(); time.Since(began) < time.Minute; {
		readings := r.read()
		if len(readings) > 0 && holds(readings) {
			return readings
		}
	}
	require.FailNow(r.t, "never saw "+what)
	return nil
}

// with waits until every GPU has all of the fields.
func (r *rig) with(fields ...gpu.Field) []device.Reading {
	r.t.Helper()
	return r.until("the fields", func(readings []device.Reading) bool {
		return !slices.ContainsFunc(readings, func(reading device.Reading) bool { return !has(&reading, fields...) })
	})
}

func has(r *device.Reading, fields ...gpu.Field) bool {
	return !slices.ContainsFunc(fields, func(f gpu.Field) bool { return !r.Values.Get(f).OK })
}

func raised(r *device.Reading, f gpu.Field) bool { return r.Values.Get(f).AtLeast(1) }

func eightHoppers() []string { return slices.Repeat([]string{"h100"}, 8) }
