package classify

import (
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// A GPU is at work from these percentages on, whatever its profiling counters say.
const (
	workingUtilization = 20
	workingVideo       = 5
)

// Inputs are what the score and the class are computed from. All but HostTraffic are percentages.
type Inputs struct {
	// SM, Tensor, DRAM, Graphics and FP64 are the profiling counters.
	SM, Tensor, DRAM, Graphics, FP64 opt.Float
	// Utilization is the share of time in which any kernel ran. It stands in for a missing Graphics.
	Utilization      opt.Float
	Encoder, Decoder opt.Float
	MemoryController opt.Float
	// HostTraffic is the busiest direction of PCIe or NVLink-C2C, in bytes per second.
	HostTraffic opt.Float
}

// InputsOf picks the inputs out of a GPU's values.
func InputsOf(v *gpu.Values) Inputs {
	percent := func(f gpu.Field) opt.Float { return Percent(v.Get(f)) }
	return Inputs{
		SM:               percent(gpu.SM),
		Tensor:           percent(gpu.Tensor),
		DRAM:             percent(gpu.DRAM),
		Graphics:         percent(gpu.Graphics),
		FP64:             percent(gpu.FP64),
		Utilization:      percent(gpu.Utilization),
		Encoder:          percent(gpu.EncoderUtilization),
		Decoder:          percent(gpu.DecoderUtilization),
		MemoryController: percent(gpu.MemoryController),
		HostTraffic: v.Get(gpu.PCIeReceive).Max(v.Get(gpu.PCIeTransmit)).
			Max(v.Get(gpu.C2CReceive)).Max(v.Get(gpu.C2CTransmit)),
	}
}

// Stuck reports whether the profiling counters are all exactly 0 although kernels run. Tensor, DRAM and FP64
// activity can truly be 0 under load, so one of the counters must be SM or graphics activity.
func (in Inputs) Stuck() bool {
	busiest := in.SM.Max(in.Graphics).Max(in.Tensor).Max(in.DRAM).Max(in.FP64)
	return (in.SM.OK || in.Graphics.OK) && busiest.Value == 0 && in.Utilization.AtLeast(workingUtilization)
}

// usable returns the inputs as the rules read them: without stuck counters, and with Graphics filled in.
func (in Inputs) usable() Inputs {
	if in.Stuck() {
		var none opt.Float
		in.SM, in.Tensor, in.DRAM, in.Graphics, in.FP64 = none, none, none, none, none
	}
	in.Graphics = in.Graphics.Or(in.Utilization)
	return in
}

// Missing names the profiling counters that the score needs and lacks, by their values of gpu.unit.
func (in Inputs) Missing() []string {
	in = in.usable()
	var names []string
	for i, v := range [...]opt.Float{in.SM, in.Tensor, in.DRAM, in.Graphics} {
		if !v.OK {
			names = append(names, [...]string{"sm", "tensor", "dram", "graphics"}[i])
		}
	}
	return names
}

// FLOPUtilization estimates the share of a GPU's rated peak that its tensor cores deliver, from 0 to 1.
// Both clocks are in Hz. A GPU can run above its rated clock, so the estimate is capped.
func FLOPUtilization(in Inputs, smClock, ratedClock opt.Float) opt.Float {
	tensor, speed := in.usable().Tensor, smClock.Over(ratedClock)
	if !tensor.OK || !speed.OK {
		return opt.Float{}
	}
	return opt.Some(min(tidy(tensor.Value/100*speed.Value), 1))
}
