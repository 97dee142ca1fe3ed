package dcgm

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/nvidia"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Sample is what DCGM says of one physical GPU or MIG instance at one time.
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
	gpu.C2CReceive, gpu.C2CTransmit,
}

// ofInstance reports whether a MIG instance has a field of its own. DCGM
// repeats the physical GPU's value for all others.
func ofInstance(f gpu.Field) bool {
	switch f {
	case gpu.MemoryUsed, gpu.MemoryLimit, MemoryFree, MemoryReserved:
		return true
	case gpu.PCIeReceive, gpu.PCIeTransmit, gpu.NVLinkReceive, gpu.NVLinkTransmit, gpu.C2CReceive, gpu.C2CTransmit:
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
	gpus      map[string]*gpuHistory
}

type gpuHistory struct {
	// c2c is what nvidia.UsesC2C says of model.
	model   string
	c2c     bool
	lastXid float64
	status  nvidia.Status
}

// Readings converts all samples of one time, and gives each MIG instance its physical GPU.
func (c *Converter) Readings(samples []Sample, at time.Time) []device.Reading {
	samples = withParents(samples)
	readings, gpus := make([]device.Reading, len(samples)), make(map[string]*gpuHistory, len(samples))
	for i := range samples {
		s, r := &samples[i], &readings[i]
		history := c.gpus[s.ID]
		xid := s.Fields[LastXid]
		if history == nil {
			history = &gpuHistory{lastXid: xid.Value}
		}
		gpus[s.ID] = history
		if history.model != s.Model {
			history.model, history.c2c = s.Model, nvidia.UsesC2C(s.Model)
		}
		r.Device, r.Holders, r.PCIeSpot = s.Device, s.Holders, c.Estimated
		s.fill(&r.Values)
		if history.c2c {
			dropPCIe(&r.Values)
		}
		if !c.at.IsZero() {
			seconds := at.Sub(c.at).Seconds()
			r.PCIeBytes[0] = r.Values.Get(gpu.PCIeReceive).Times(seconds)
			r.PCIeBytes[1] = r.Values.Get(gpu.PCIeTransmit).Times(seconds)
		}
		// DCGM keeps only the latest code, so only a change shows a new error.
		if xid.AtLeast(1) && xid.Value != history.lastXid {
			r.Xids = []int{int(xid.Value)}
		}
		history.lastXid = xid.Or(opt.Some(history.lastXid)).Value
		history.status.Observe(&r.Values, r.Xids, at)
		history.status.Expire(at)
	}
	for i := range readings {
		if r := &readings[i]; !r.Values.Empty() {
			r.Values.SetStatus(cmp.Or(gpus[r.Parent], gpus[r.ID]).status.State())
		}
	}
	c.at, c.gpus = at, gpus
	return readings
}

// dropPCIe removes what would read as no host traffic, or as a narrow link, on a GPU that uses NVLink-C2C.
func dropPCIe(v *gpu.Values) {
	for _, f := range [...]gpu.Field{
		gpu.PCIeReceive, gpu.PCIeTransmit, gpu.PCIeWidth, gpu.PCIeWidthLimit, gpu.PCIeGeneration, gpu.PCIeGenerationLimit,
	} {
		v.Set(f, opt.Float{})
	}
}

// sum adds those of the fields from first to last that are present.
func (s *Sample) sum(first, last gpu.Field) (sum opt.Float) {
	for _, v := range s.Fields[first : last+1] {
		sum = sum.Sum(v)
	}
	return sum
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
	if mask := s.Fields[ThrottleMask]; mask.OK { // A log can have a column for each reason instead.
		nvidia.SetThrottle(v, mask)
	}
	// The two sets of counters count the same errors.
	olderErrors, newerErrors := s.sum(nvlinkFlitCRCErrors, nvlinkRecoveryErrors), s.sum(nvlinkLayerCRCErrors, nvlinkLayerReplays)
	v.Set(gpu.NVLinkErrors, s.Fields[gpu.NVLinkErrors].Or(newerErrors.Max(olderErrors)))
}

// withParents moves what instances repeat to their physical GPU, which it adds if need
// be. The result is in the order of gpu.Compare.
func withParents(samples []Sample) []Sample {
	ready := true
	for i := range samples {
		ready = ready && !samples[i].Instance() && (i == 0 || gpu.Compare(&samples[i-1].Device, &samples[i].Device) < 0)
	}
	if ready {
		return samples
	}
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
