package gpuclassifyprocessor

import (
	"time"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// faults is the history that health needs.
type faults struct {
	ecc, replays opt.Float
	replayRose   bool
	// xids counts only hardware Xids, so it has a few entries at most.
	xids         map[int]float64
	xidCode      opt.Float
	eccAt, xidAt time.Time
}

var healthInputs = []gpu.Field{
	gpu.Temperature, gpu.MemoryTemperature, gpu.ECCUncorrected, gpu.PCIeReplays, gpu.RowRemapUncorrected,
	gpu.RowRemapFailure, gpu.ThrottleSWThermal, gpu.ThrottleHWThermal, gpu.StatusFailed,
}

// observe returns the symptoms after a round. known is false if the GPU
// reports nothing that bears on health.
func (f *faults) observe(v *gpu.Values, at time.Time, amended bool, recovery time.Duration) (s classify.Symptoms, known bool) {
	if rose(&f.ecc, v.Get(gpu.ECCUncorrected)) {
		f.eccAt = at
	}
	f.replayRose = rose(&f.replays, v.Get(gpu.PCIeReplays)) || (amended && f.replayRose)
	recent := func(t time.Time) bool { return !t.IsZero() && at.Sub(t) < recovery }
	s = classify.Symptoms{
		Lost:                v.Get(gpu.StatusFailed).AtLeast(1),
		RowRemapFailure:     v.Get(gpu.RowRemapFailure).AtLeast(1),
		RowRemapUncorrected: v.Get(gpu.RowRemapUncorrected).AtLeast(1),
		RecentECC:           recent(f.eccAt),
		RecentXid:           recent(f.xidAt),
		PCIeReplayRose:      f.replayRose,
		ThermalSlowdown:     v.Get(gpu.ThrottleSWThermal).AtLeast(1) || v.Get(gpu.ThrottleHWThermal).AtLeast(1),
		Temperature:         v.Get(gpu.Temperature),
		MemoryTemperature:   v.Get(gpu.MemoryTemperature),
	}
	known = s.RecentXid || s.RecentECC
	for _, field := range healthInputs {
		known = known || v.Get(field).OK
	}
	return s, known
}

func rose(last *opt.Float, now opt.Float) bool {
	higher := last.OK && now.OK && now.Value > last.Value
	*last = now.Or(*last)
	return higher
}

// countXid takes a point of gpu.xid. A count that is above 0 when first seen
// is recent unless its series began before the recovery time.
func (f *faults) countXid(e *event, recovery time.Duration) {
	code := series.Number(e.point.Attributes(), schema.AttrGPUXidCode)
	if !e.value.OK || !classify.HardwareXid(code) {
		return
	}
	at, start := e.at.AsTime(), e.point.StartTimestamp()
	last, seen := f.xids[code]
	old := !seen && start != 0 && at.Sub(start.AsTime()) >= recovery
	if e.value.Value > 0 && e.value.Value != last && !old {
		f.xidAt = at
	}
	if f.xids == nil {
		f.xids = map[int]float64{}
	}
	f.xids[code] = e.value.Value
}

// lastXid takes DCGM's field, which keeps the latest code for good. Only a
// change tells that an error is new, and the first code seen may be.
func (f *faults) lastXid(code opt.Float, at time.Time) {
	if code.OK && code != f.xidCode && classify.HardwareXid(int(code.Value)) {
		f.xidAt = at
	}
	f.xidCode = code.Or(f.xidCode)
}
