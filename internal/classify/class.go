package classify

import "github.com/gpuproc/gpuproc/internal/model/opt"

// Class is a kind of workload.
type Class uint8

// The classes. From Idle to Mixed they stand in the order of their rules. New ones go last, because stored
// history holds these numbers.
const (
	Unknown Class = iota
	Idle
	TensorHeavyCompute
	TensorCompute
	FP64Compute
	IOOrDataLoading
	MemoryBound
	ComputeHeavy
	ComputeActive
	MemoryActive
	BusyLowSM
	LowUtilization
	Mixed
	Video
	NumClasses
)

var classes = [NumClasses]struct{ name, label, bottleneck string }{
	Unknown:            {"unknown", "unknown", "unknown"},
	Idle:               {"idle", "idle", "idle"},
	TensorHeavyCompute: {"tensor_heavy_compute", "tensor-heavy compute", "compute"},
	TensorCompute:      {"tensor_compute", "tensor compute", "compute"},
	FP64Compute:        {"fp64_compute", "FP64 / HPC compute", "compute"},
	IOOrDataLoading:    {"io_or_data_loading", "I/O or data-loading", "io"},
	MemoryBound:        {"memory_bound", "memory-bound", "memory"},
	ComputeHeavy:       {"compute_heavy", "compute-heavy", "compute"},
	ComputeActive:      {"compute_active", "compute-active", "compute"},
	MemoryActive:       {"memory_active", "memory-active", "memory"},
	BusyLowSM:          {"busy_low_sm", "busy, low SM use", "mixed"},
	LowUtilization:     {"low_utilization", "low utilization", "mixed"},
	Mixed:              {"mixed", "mixed / moderate", "mixed"},
	Video:              {"video", "video", "compute"},
}

// ClassNamed is the reverse of String.
func ClassNamed(name string) Class {
	for c := range NumClasses {
		if c.String() == name {
			return c
		}
	}
	return Unknown
}

// String returns the value of gpu.workload.class.
func (c Class) String() string { return classes[c].name }

// Label returns the name shown to people.
func (c Class) Label() string { return classes[c].label }

// Bottleneck returns the class's usual bottleneck. A reading's own is in Workload.
func (c Class) Bottleneck() string { return classes[c].bottleneck }

// Workload is what the rules say of one reading.
type Workload struct {
	// Score is Real Utilization from 0 to 100.
	Score opt.Float
	Class Class
	// Bottleneck is the value of gpu.workload.bottleneck.
	Bottleneck string
}

// Classify applies the rules, given normalized weights. A missing or stuck counter never counts as 0.
func Classify(in Inputs, w Weights) Workload {
	in = in.usable()
	class := classOf(in, w)
	if (class == Idle || class == LowUtilization) && in.Encoder.Max(in.Decoder).AtLeast(workingVideo) {
		class = Video
	}
	workload := Workload{Score: weigh(in, w), Class: class, Bottleneck: class.Bottleneck()}
	if class != Unknown && in.waitsForMemory() {
		workload.Bottleneck = MemoryBound.Bottleneck()
	}
	return workload
}

func classOf(in Inputs, w Weights) Class {
	switch {
	case in.SM.OK && in.Tensor.OK && in.DRAM.OK && in.Graphics.OK:
		return byRules(in, w)
	case in.looksIdle():
		return Idle
	case in.Tensor.OK && in.DRAM.OK && in.Graphics.OK:
		return withoutSM(in, w)
	default:
		return Unknown
	}
}

func (in Inputs) io() bool { return in.MemoryController.AtLeast(40) || in.HostTraffic.AtLeast(1e9) }

func (in Inputs) runsKernels() bool { return in.Utilization.AtLeast(workingUtilization) }

// waitsForMemory finds what the classes miss: SM activity includes warps that wait for memory, so a memory-bound
// kernel that fills the GPU is compute_heavy.
func (in Inputs) waitsForMemory() bool {
	return in.DRAM.AtLeast(60) && in.Tensor.Below(30) && !in.FP64.AtLeast(30)
}

func (in Inputs) looksIdle() bool {
	busiest := in.SM.Max(in.Tensor).Max(in.DRAM).Max(in.FP64).Max(in.MemoryController)
	return in.Graphics.Below(5) && !busiest.AtLeast(5) && !in.io() && !in.runsKernels()
}

func byRules(in Inputs, w Weights) Class {
	sm, tensor, dram, gr := in.SM.Value, in.Tensor.Value, in.DRAM.Value, in.Graphics.Value
	switch {
	case weigh(in, w).Below(5) && gr < 5 && dram < 5 && !in.io() && !in.runsKernels():
		return Idle
	case tensor >= 50 && sm >= 60:
		return TensorHeavyCompute
	case tensor >= 15 && sm >= 40:
		return TensorCompute
	case in.FP64.AtLeast(20) && sm >= 50:
		return FP64Compute
	case in.io() && sm < 30:
		return IOOrDataLoading
	case dram >= 50 && sm < 50:
		return MemoryBound
	case sm >= 80:
		return ComputeHeavy
	case sm >= 50:
		return ComputeActive
	case dram >= 40:
		return MemoryActive
	case gr >= 40 && sm < 25:
		return BusyLowSM
	case gr < 15 && sm < 15 && dram < 15:
		return LowUtilization
	default:
		return Mixed
	}
}

// smThresholds are the values of sm at which a rule of byRules can flip.
var smThresholds = [...]float64{15, 25, 30, 40, 50, 60, 80}

// withoutSM uses that SM activity lies between tensor and graphics activity.
// If the whole range gives one class, that is the class. The class is constant
// between thresholds but for the idle rule, which is monotonic in sm, so the
// two ends and the thresholds between them stand for the whole range.
func withoutSM(in Inputs, w Weights) Class {
	low, high := min(in.Tensor.Value, in.Graphics.Value), max(in.Tensor.Value, in.Graphics.Value)
	at := func(sm float64) Class {
		in.SM = opt.Some(sm)
		return byRules(in, w)
	}
	class := at(low)
	if at(high) != class {
		return Unknown
	}
	for _, sm := range smThresholds {
		if sm > low && sm < high && at(sm) != class {
			return Unknown
		}
	}
	return class
}
