// Package judge accounts for every GPU-second that a job has held, and names the largest loss. It is a pure function
// of the job's series, whichever store they come from. docs/diagnosis.md describes the model.
package judge

import (
	"math"
	"slices"
)

// Job is what is known of a job, in steps of time. All of its tracks have those steps.
type Job struct {
	// Edges bound the steps, in seconds since 1970. Steps may differ in length.
	Edges []float64
	GPUs  []*GPU
	// Began says that the job was seen to begin with the first step, and Over that it was seen to end with the last.
	Began, Over bool
	// GoesOn says that more of it is being watched, so that the time seen so far says nothing of its length.
	GoesOn bool
	// ExitStatus is nil if it is not known.
	ExitStatus *int
	// Advanced is when the job last counted a step or a token of its own, or 0.
	Advanced float64
	// Serves says that it runs an inference engine, whose GPUs follow the requests.
	Serves bool
	// Engine is nil unless that gives metrics.
	Engine *Engine
}

// GPU is one GPU of a job. Only Held and Busy are needed, and each other track refines what they show.
type GPU struct {
	Host, ID, Name, Model string
	// Index is the GPU's on its host, and Rank the global rank on it. Each is -1 if it is not known.
	Index, Rank int
	// Program is the title of the job's process on it, or "" if none is known.
	Program string
	// Held is the job's share of the GPU's time, and Measured the part of that for which there are readings.
	Held, Measured Track
	// Shared says that others used it too. Busy is then the job's own use of its share.
	Shared bool

	// These are shares of the time, from 0 to 1. Score is Real Utilization.
	Busy, Graphics, SM, Tensor, DRAM, FP32, FP64, Score Track
	// Braked is the time in which the driver says that heat or a power brake holds the clock down.
	Braked Track
	// Clock is the SM clock in hertz.
	Watts, Clock Track
	// PCIe and NVLink are bytes per second in the busier direction.
	PCIe, NVLink Track
	// Memory is the job's, and MemoryUsed everyone's, in bytes.
	Memory, MemoryUsed Track
	// The limits are 0 where they are not known.
	PowerLimit, ClockLimit, MemoryLimit float64

	// Fault is set if the GPU was critical at the job's end.
	Fault *Fault
	// Crew is nil where the job's processes were not measured.
	Crew *Crew
	// Stacks has an entry for each step, if Python stacks were read.
	Stacks []Wait
}

// Fault is a GPU's critical state.
type Fault struct {
	Reason string
	Since  float64
}

// Crew is the processes that feed the GPUs of one rank or, without ranks, of one host.
type Crew struct {
	// Trainers are on the GPUs, and Workers are their loader's.
	Trainers, Workers Use
	// Compilers is the cores that compilers take.
	Compilers Track
	// Cores is the allowance, or 0. The crews with one Pool share it.
	Cores float64
	Pool  string
}

// Use is what some processes did together, in seconds or bytes per second.
type Use struct {
	// Count is how many there were.
	Count                                  Track
	CPU, RunQueue, Storage, Network, Timer Track
	Reads, Writes, TCP                     Track
}

// Track has a mean for each step, or NaN where that was not measured. It is nil if it never was.
type Track []float64

// At returns a step's value, or NaN.
func (t Track) At(step int) float64 {
	if step < 0 || step >= len(t) {
		return math.NaN()
	}
	return t[step]
}

// Or returns a step's value, or another if that was not measured.
func (t Track) Or(step int, otherwise float64) float64 {
	if t.Has(step) {
		return t[step]
	}
	return otherwise
}

// Has reports whether a step was measured.
func (t Track) Has(step int) bool { return !math.IsNaN(t.At(step)) }

// Peak returns the highest value, or 0.
func (t Track) Peak() (peak float64) {
	for step := range t {
		peak = max(peak, t.Or(step, 0))
	}
	return peak
}

// Unmeasured returns a track without a value.
func Unmeasured(steps int) Track { return slices.Repeat(Track{math.NaN()}, steps) }

// upTo keeps a value between 0 and a limit.
func upTo(limit, v float64) float64 { return min(max(v, 0), limit) }

// median is 0 without values. Of two in the middle, it is the higher.
func median(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

// average is a weighted mean, which passes over NaN.
type average struct{ sum, weight float64 }

func (a *average) add(value, weight float64) {
	if !math.IsNaN(value) && weight > 0 {
		a.sum, a.weight = a.sum+value*weight, a.weight+weight
	}
}

// value is NaN without any, so that every comparison with it is false.
func (a average) value() float64 { return a.sum / a.weight }

func where[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}
