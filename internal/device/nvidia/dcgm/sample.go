package dcgm

import (
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/nvidia"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Sample is what DCGM says of one board or MIG instance at one time.
type Sample struct {
	gpu.Device
	// Fields are in the units of their metrics.
	Fields  [NumFields]opt.Float
	Holders []gpu.Holder
}

// Profiling lists the fields that come from DCGM's profiling module.
var Profiling = []gpu.Field{
	gpu.Graphics, gpu.SM, gpu.Tensor, gpu.DRAM, gpu.PCIeReceive, gpu.PCIeTransmit, gpu.FP64, gpu.SMOccupancy,
	gpu.FP32, gpu.FP16, gpu.NVLinkReceive, gpu.NVLinkTransmit, gpu.HMMA, gpu.IMMA, gpu.DFMA,
}

// ofInstance reports whether a MIG instance has a field of its own. DCGM
// repeats the board's value for all others.
func ofInstance(f gpu.Field) bool {
	switch f {
	case gpu.MemoryUsed, gpu.MemoryLimit, MemoryFree, MemoryReserved:
		return true
	case gpu.PCIeReceive, gpu.PCIeTransmit, gpu.NVLinkReceive, gpu.NVLinkTransmit:
		return false
	default:
		return slices.Contains(Profiling, f)
	}
}

// Converter turns samples into readings. It remembers each GPU's last sample.
type Converter struct {
	// Estimated says that the samples' PCIe rates do not cover the time between them.
	Estimated bool
	at        time.Time
	xids      map[string]float64
}

// Readings converts all samples of one time, and gives each MIG instance its board.
func (c *Converter) Readings(samples []Sample, at time.Time) []device.Reading {
	samples = withBoards(samples)
	readings, xids := make([]device.Reading, len(samples)), make(map[string]float64, len(samples))
	for i := range samples {
		s, r := &samples[i], &readings[i]
		r.Device, r.Holders, r.PCIeSpot = s.Device, s.Holders, c.Estimated
		s.fill(&r.Values)
		if !c.at.IsZero() {
			seconds := at.Sub(c.at).Seconds()
			r.PCIeBytes = [2]opt.Float{r.Values.Get(gpu.PCIeReceive).Times(seconds), r.Values.Get(gpu.PCIeTransmit).Times(seconds)}
		}
		// DCGM keeps only the latest code, so only a change shows a new error.
		xids[s.ID] = s.Fields[LastXid].Or(opt.Some(c.xids[s.ID])).Value
		if last, known := c.xids[s.ID]; known && xids[s.ID] != last && xids[s.ID] > 0 {
			r.Xids = []int{int(xids[s.ID])}
		}
	}
	c.at, c.xids = at, xids
	return readings
}

func (s *Sample) fill(v *gpu.Values) {
	for f := range gpu.NumFields {
		v.Set(f, s.Fields[f])
	}
	if used, free := s.Fields[gpu.MemoryUsed], s.Fields[MemoryFree]; used.OK && free.OK && !s.Fields[gpu.MemoryLimit].OK {
		v.Set(gpu.MemoryLimit, opt.Some(used.Value+free.Value+s.Fields[MemoryReserved].Value))
	}
	if v.Get(gpu.NVLinkReceive).OK { // a sum over the metric must not count twice
		v.Set(gpu.NVLinkTotal, opt.Float{})
	}
	nvidia.SetThrottle(v, s.Fields[ThrottleMask])
	if v.Get(gpu.RowRemapFailure).AtLeast(1) {
		v.SetStatus(gpu.StatusDegraded)
	} else if !v.Empty() {
		v.SetStatus(gpu.StatusOK)
	}
}

// withBoards moves what instances repeat to their board, which it adds if need
// be. The result is in the order of gpu.Compare.
func withBoards(samples []Sample) []Sample {
	samples = slices.Clone(samples)
	for i := range samples {
		if !samples[i].Instance() {
			continue
		}
		parent := samples[i].Parent
		at := slices.IndexFunc(samples, func(s Sample) bool { return s.ID == parent })
		if at < 0 && parent != "" {
			at, samples = len(samples), append(samples, Sample{Device: samples[i].Board()})
		}
		for f := range NumFields {
			if ofInstance(f) {
				continue
			}
			if at >= 0 {
				samples[at].Partitioned, samples[at].Fields[f] = true, samples[at].Fields[f].Or(samples[i].Fields[f])
			}
			samples[i].Fields[f] = opt.Float{}
		}
	}
	slices.SortFunc(samples, func(a, b Sample) int { return gpu.Compare(&a.Device, &b.Device) })
	return samples
}
