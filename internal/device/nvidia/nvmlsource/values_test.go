package nvmlsource

import (
	"fmt"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
)

func TestLimitsAndLinks(t *testing.T) {
	r := newRig(t, time.Second, func(w *sim.World) {
		g := w.GPUs[0]
		g.PCIeWidth, g.PCIeGeneration, g.NVLinksDown, g.NVLinkErrors, g.SMClockMHz = 8, 3, 2, 7, 1200
		w.GPUs[1].Returns["GetTemperatureThreshold"] = sim.NotSupported
	}, "h100", "h100")
	readings := r.with(gpu.NVLinksUp, gpu.TemperatureLimit)
	for f, want := range map[gpu.Field]float64{
		gpu.TemperatureLimit: 87, gpu.MemoryTemperatureLimit: 95, gpu.SMClock: 1200e6, gpu.SMClockLimit: 1980e6,
		gpu.PCIeWidth: 8, gpu.PCIeWidthLimit: 16, gpu.PCIeGeneration: 3, gpu.PCIeGenerationLimit: 5,
		gpu.NVLinksUp: 16, gpu.NVLinksDown: 2, gpu.NVLinkErrors: 7, gpu.ResetRequired: 0, gpu.RowRemapPending: 0,
	} {
		assert.Equal(t, opt.Some(want), readings[0].Values.Get(f), "%s %s", gpu.Specs[f].Metric.Name, gpu.Specs[f].Value)
	}
	assert.False(t, has(&readings[0], gpu.C2CReceive))
	assert.Equal(t, opt.Some(87), readings[1].Values.Get(gpu.TemperatureLimit), "from the margin")
}

func TestAGraceHopperHasNoPCIeZeros(t *testing.T) {
	for _, name := range []string{"NVIDIA GH200 480GB", "a name that says nothing"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, time.Second, func(w *sim.World) { w.GPUs[0].Name = name }, "gh200")
			got := r.with(gpu.C2CReceive)[0]
			assert.InEpsilon(t, 100*mib, got.Values.Get(gpu.C2CReceive).Value, 1e-6)
			assert.InEpsilon(t, 10*mib, got.Values.Get(gpu.C2CTransmit).Value, 1e-6)
			assert.False(t, has(&got, gpu.PCIeReceive) || has(&got, gpu.PCIeWidth) || got.PCIeBytes[0].OK)
			assert.Zero(t, r.Calls()["GetPcieThroughput"])
		})
	}
}

func TestAnA100HasNVLinkTrafficWithoutDCGM(t *testing.T) {
	r := newRig(t, time.Second, nil, "a100")
	r.until("500 MiB/s each way", func(readings []device.Reading) bool {
		near := func(v opt.Float) bool { return v.AtLeast(495*mib) && v.Below(505*mib) }
		return near(readings[0].Values.Get(gpu.NVLinkReceive)) && near(readings[0].Values.Get(gpu.NVLinkTransmit))
	})
}

func TestWhatNeedsAReset(t *testing.T) {
	type want struct{ reset, remap bool }
	cases := []struct {
		fields  map[int]int64
		refuses string
		want
	}{
		{fields: map[int]int64{230: 1}, want: want{reset: true}},
		{fields: map[int]int64{230: 2}, want: want{reset: true}},
		{fields: map[int]int64{230: 3}},
		{fields: map[int]int64{230: 4}, want: want{reset: true}},
		{fields: map[int]int64{230: 5}},
		{fields: map[int]int64{143: 1}},
		{fields: map[int]int64{143: 4, 144: 1}, want: want{remap: true}},
		{fields: map[int]int64{143: 8, 145: 1}, want: want{remap: true}},
		{refuses: "GetEncoderUtilization", want: want{reset: true}},
		{fields: map[int]int64{31: 1}, want: want{reset: true}},
		{fields: map[int]int64{31: 0}},
	}
	r := newRig(t, time.Second, func(w *sim.World) {
		for i, c := range cases {
			for id, value := range c.fields {
				w.GPUs[i].Fields[id] = value
			}
			if c.refuses != "" {
				w.GPUs[i].Returns[c.refuses] = sim.ResetRequired
			}
		}
	}, append(eightHoppers(), "h100", "h100", "h100")...)
	for range 3 { // The state must hold in rounds that do not repeat the call.
		for i, got := range r.with(gpu.RowRemapPending) {
			remap := raised(&got, gpu.RowRemapPending) || raised(&got, gpu.RowRemapFailure)
			assert.Equal(t, cases[i].want, want{raised(&got, gpu.ResetRequired), remap}, i)
		}
	}
	r.change(func(w *sim.World) { w.GPUs[0].Fields[230], w.GPUs[8].Returns = 0, nil })
	r.until("the repair", func(got []device.Reading) bool {
		return got[0].Values.Get(gpu.ResetRequired).Below(1) && got[8].Values.Get(gpu.ResetRequired).Below(1)
	})
}

func TestAnXidBelongsToTheEventsDevice(t *testing.T) {
	r := newRig(t, time.Second, func(w *sim.World) { w.XidSetOffset = 4 }, eightHoppers()...)
	r.with(gpu.SM)
	r.change(func(w *sim.World) { w.GPUs[3].Xids = []uint32{79} })
	readings := r.until("the Xid", func(got []device.Reading) bool { return len(got[3].Xids)+len(got[7].Xids) > 0 })
	assert.Equal(t, []int{79}, readings[3].Xids)
	assert.Empty(t, readings[7].Xids)
}

func TestUtilizationPerProcess(t *testing.T) {
	for _, refusal := range []sim.Return{0, sim.NotSupported, sim.NoPermission} {
		for _, boot := range []bool{false, true} {
			t.Run(fmt.Sprint("older call returns ", refusal, ", time since boot ", boot), func(t *testing.T) {
				r := newRig(t, time.Second, func(w *sim.World) {
					w.BootTimestamps, w.GPUs[0].Returns["GetProcessUtilization"] = boot, refusal
				}, "h100")
				for _, percent := range []float64{90, 30} {
					r.change(func(w *sim.World) { w.GPUs[0].Processes[0].Load.Utilization = percent })
					r.until("the process's utilization", func(got []device.Reading) bool {
						// The driver's clock does not skip, so neither may the rounds'.
						r.skipped -= time.Second
						return len(got[0].Processes) == 1 && got[0].Processes[0].Utilization == opt.Some(percent/100)
					})
				}
			})
		}
	}
}

func TestSamplesAreUsedAfterTheClockStepsBack(t *testing.T) {
	var clock sampleClock
	now := time.Now()
	clock.saw(uint64(now.UnixMicro()), now)
	assert.Equal(t, uint64(now.UnixMicro()), clock.since(now.Add(time.Second), time.Second))
	earlier := now.Add(-time.Hour)
	assert.Less(t, clock.since(earlier, time.Second), uint64(earlier.UnixMicro()))
}

func TestANameThatIsNotUTF8IsCleaned(t *testing.T) {
	r := newRig(t, time.Second, func(w *sim.World) {
		w.GPUs[0].Name = "H100 \xf8\x95\x1b"
		w.GPUs[0].AddInstance(1)
	}, "h100")
	for _, got := range r.until("both", func(got []device.Reading) bool { return len(got) == 2 }) {
		assert.True(t, utf8.ValidString(got.Model), got.Model)
		assert.Contains(t, got.Model, "H100")
	}
}

func TestRefusedSamplingAsksForAnotherSource(t *testing.T) {
	for _, call := range []string{"GpmQueryDeviceSupport", "GpmSampleGet"} {
		for _, refusal := range []sim.Return{sim.NotSupported, sim.NoPermission, sim.UnknownError} {
			t.Run(fmt.Sprint(call, refusal), func(t *testing.T) {
				r := newRig(t, time.Second, func(w *sim.World) { w.GPUs[0].Returns[call] = refusal }, "h100")
				r.until("NoProfiling, and traffic from other calls", func(got []device.Reading) bool {
					return got[0].NoProfiling && has(&got[0], gpu.PCIeReceive, gpu.NVLinkReceive)
				})
			})
		}
	}
}

func TestTheEnergyCounterIsReadBetweenCollectionsOnlyWhenTheGPUChangesHands(t *testing.T) {
	r := newRig(t, 10*time.Second, nil, "h100")
	r.with(gpu.Energy, gpu.NVLinksUp)
	sample := func() device.Reading {
		r.skipped += time.Second
		return r.source.Read(t.Context(), device.Round{Now: time.Now().Add(r.skipped)})[0]
	}
	sample() // It may find the answer to an earlier round.
	before := r.Calls()["GetFieldValues"]
	for range 5 {
		got := sample()
		assert.True(t, got.EnergyLater && has(&got, gpu.Power) && !has(&got, gpu.Energy))
	}
	assert.Equal(t, before, r.Calls()["GetFieldValues"])

	r.change(func(w *sim.World) { w.GPUs[0].Place(sim.Process{PID: 7, Memory: sim.GiB}) })
	got := sample()
	assert.True(t, !got.EnergyLater && has(&got, gpu.Energy))
}
