package nvmlsource

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
)

// The simulated driver aborts the test on an overlap.
func TestTwoSourcesOfEightGPUsQueueAndLoseNothing(t *testing.T) {
	r := newRig(t, 10*time.Second, func(w *sim.World) {
		w.Latency = map[string]time.Duration{
			"GetFieldValues": 3 * time.Millisecond, "GpmSampleGet": 3 * time.Millisecond,
			"GpmMetricsGet": time.Millisecond, "GpmQueryDeviceSupport": time.Millisecond,
		}
	}, eightHoppers()...)
	second, _ := r.newSource(10 * time.Second)
	var other sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	other.Go(func() {
		for ctx.Err() == nil {
			second.Read(ctx, device.Round{Now: time.Now(), Full: true})
		}
	})
	defer other.Wait()
	defer stop()
	r.with(gpu.SM, gpu.NVLinksUp)
	for range 10 {
		for _, got := range r.read() {
			assert.True(t, got.Late || has(&got, gpu.SM, gpu.Power, gpu.Energy, gpu.ECCCorrected, gpu.NVLinksUp))
		}
	}
	assert.Empty(t, r.logs.All())
}

func TestAHungCallCostsOtherGPUsOnlyThatCall(t *testing.T) {
	for call, fields := range map[string]struct{ lost, kept gpu.Field }{
		"GpmSampleGet":   {lost: gpu.SM, kept: gpu.ECCCorrected},
		"GetFieldValues": {lost: gpu.ECCCorrected, kept: gpu.SM},
	} {
		t.Run(call, func(t *testing.T) {
			r := newRig(t, time.Second, nil, "h100", "h100", "h100")
			r.with(gpu.SM, gpu.ECCCorrected)
			r.change(func(w *sim.World) { w.GPUs[0].Returns[call] = sim.Hang })
			r.until("the hung GPU's failure, and the end of the others' stale values", func(got []device.Reading) bool {
				for _, other := range got[1:] {
					require.False(t, raised(&other, gpu.StatusFailed) || other.NoProfiling)
					require.True(t, other.Late || has(&other, fields.kept, gpu.Power, gpu.Energy, gpu.Utilization))
				}
				return raised(&got[0], gpu.StatusFailed) && !got[1].Late && !has(&got[1], fields.lost)
			})
			assert.Equal(t, 1, r.logs.FilterMessageSnippet("counts as failed").Len())
			r.change(func(w *sim.World) { w.GPUs[0].Returns[call] = 0 })
			r.with(fields.lost)
		})
	}
}

func TestAGateIsNotWaitedForOnceItsCallHangs(t *testing.T) {
	g := newGate("")
	require.True(t, g.enter(time.Hour, time.Time{}))
	assert.False(t, g.enter(time.Hour, time.Now()), "the round is over")
	g.entered.Store(int64(time.Since(processStart) - 2*time.Hour))
	assert.False(t, g.enter(time.Hour, time.Time{}), "waiting would take an hour")
	g.leave()
	assert.True(t, g.enter(0, time.Now()))
}

func TestASecondHangIsLogged(t *testing.T) {
	r := newRig(t, time.Second, nil, "h100")
	r.with(gpu.SM)
	w := r.source.session.workers[0]
	for hangs := 1; hangs <= 2; hangs++ {
		r.change(func(w *sim.World) { w.GPUs[0].Fault = sim.Hang })
		r.until("the failure", func(got []device.Reading) bool {
			if since := w.since.Load(); since != 0 { // The call is made to look older than it is.
				w.since.CompareAndSwap(since, since-int64(hangAfter))
			}
			return raised(&got[0], gpu.StatusFailed)
		})
		assert.Equal(t, hangs, r.logs.FilterMessageSnippet("has not answered").Len())
		r.change(func(w *sim.World) { w.GPUs[0].Fault = 0 })
		r.with(gpu.SM)
	}
}

func TestReopeningTheDriverFailsNoGPU(t *testing.T) {
	for name, change := range map[string]func(*sim.World){
		"reloaded": func(w *sim.World) { w.Generation++ },
		"a GPU is added": func(w *sim.World) {
			added, _ := sim.NewGPU("h100", 2)
			w.GPUs = append(w.GPUs, added)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, time.Second, func(w *sim.World) {
				w.Latency = map[string]time.Duration{"GetDriverVersion": 300 * time.Millisecond}
			}, "h100", "h100")
			r.with(gpu.SM)
			r.change(change)
			r.until("the new session", func(got []device.Reading) bool {
				r.skipped -= time.Second
				for _, reading := range got {
					require.True(t, reading.Late || has(&reading, gpu.SM))
				}
				return r.Calls()["Init"] == 2 && !got[0].Late && r.Calls()["GetUUID"] > 2
			})
			assert.Empty(t, r.logs.All())
		})
	}
}

func TestCallsThatFailAlikeAreSaidOnce(t *testing.T) {
	r := newRig(t, time.Second, func(w *sim.World) {
		for _, call := range []string{"GetTemperature", "GetUtilizationRates", "GetClockInfo"} {
			w.GPUs[0].Returns[call] = sim.UnknownError
		}
	}, "h100")
	r.with(gpu.FaultSensors)
	assert.Equal(t, 1, r.logs.FilterMessageSnippet("values are left out").Len())
}

func TestAFailedHopperComesBackWithItsCounters(t *testing.T) {
	for _, fault := range []sim.Return{sim.GPUIsLost, sim.UnknownError} {
		t.Run("", func(t *testing.T) {
			r := newRig(t, time.Second, func(w *sim.World) { w.GPUs[1].Returns["GpmQueryDeviceSupport"] = sim.GPUIsLost },
				"h100", "h100", "h100")
			r.until("GPU 0", func(got []device.Reading) bool { return has(&got[0], gpu.SM) })
			r.change(func(w *sim.World) { w.GPUs[0].Fault = fault })
			r.until("the failure", func(got []device.Reading) bool { return raised(&got[0], gpu.StatusFailed) })
			r.change(func(w *sim.World) { w.GPUs[0].Fault, w.GPUs[1].Returns = 0, nil })
			r.until("the recovery", func(got []device.Reading) bool {
				for _, reading := range got {
					require.False(t, reading.NoProfiling)
					require.True(t, reading.Late || raised(&reading, gpu.StatusFailed) || has(&reading, gpu.SM))
				}
				return !slices.ContainsFunc(got, func(reading device.Reading) bool { return !has(&reading, gpu.SM) })
			})
		})
	}
}

// The rounds carry their own times, so the counts do not depend on the machine's speed.
func TestDriverCallsPerSecond(t *testing.T) {
	for _, c := range []struct {
		interval, step, length time.Duration
		most                   float64
	}{
		{interval: 10 * time.Second, step: time.Second, length: time.Minute, most: 40},
		{interval: 200 * time.Millisecond, step: 200 * time.Millisecond, length: 6 * time.Second, most: 300},
	} {
		t.Run(c.interval.String(), func(t *testing.T) {
			r := newRig(t, c.interval, func(w *sim.World) {
				for i, g := range w.GPUs {
					g.Returns["GetTemperatureThreshold"] = sim.NotSupported // The margin costs more calls.
					for pid := range 3 {
						g.Place(sim.Process{PID: 1000 + 10*i + pid, Memory: sim.GiB, Load: training})
					}
				}
			}, eightHoppers()...)
			began := time.Now().Add(-time.Hour)
			var elapsed time.Duration
			play := func(length time.Duration) (calls float64) {
				for end := elapsed + length; elapsed < end; elapsed += c.step {
					round := device.Round{Now: began.Add(elapsed), Full: elapsed%c.interval == 0}
					if round.Full {
						time.Sleep(gpmSpacing)
					}
					require.Len(t, r.source.Read(t.Context(), round), 8)
				}
				for name, n := range r.Calls() {
					if name != "GetCount" {
						calls += float64(n)
					}
				}
				return calls
			}
			// The measured stretch has one of each slow reading, which is at least their share.
			opening := play(max(c.interval, 5*time.Second))
			counting := 1 / clamp(c.interval, retryEvery, layoutEvery).Seconds() // GetCount runs on real time.
			perSecond := (play(c.length)-opening)/c.length.Seconds() + counting
			t.Logf("%.1f calls a second", perSecond)
			assert.LessOrEqual(t, perSecond, c.most)
			assert.Greater(t, perSecond, c.most/2)
		})
	}
}
