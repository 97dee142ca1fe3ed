package accounting

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Request is what a job has asked its scheduler for, beside what it has used. Memory is in bytes, and time in seconds.
type Request struct {
	State, ExitCode                 string
	CPUs, UsedCPUs, Memory, PeakRAM opt.Float
	Elapsed, TimeLimit, Wait        opt.Float
	nodes                           float64
}

// RequestOf adds up the latest run of a job. Of an array's tasks it takes the longest, with the highest peak of memory that any had.
func RequestOf(runs []gpu.Run) (r Request) {
	longest := slices.MaxFunc(runs, func(a, b gpu.Run) int { return int(a.Seconds - b.Seconds) })
	var cpuSeconds, othersPeak opt.Float
	own := slices.DeleteFunc(slices.Clone(runs), func(run gpu.Run) bool { return run.Job != longest.Job })
	for _, run := range runs {
		if run.Job != longest.Job {
			othersPeak = othersPeak.Max(run.PeakMemory)
		}
	}
	for _, run := range slices.Backward(Latest(own)) {
		r.State, r.ExitCode, r.Elapsed, r.TimeLimit = run.State, run.ExitCode, opt.Some(run.Seconds-run.Suspended), run.TimeLimit
		r.CPUs, r.Memory, r.nodes = r.CPUs.Sum(run.CPUs), r.Memory.Sum(run.Memory), r.nodes+float64(len(run.Nodes))
		r.Wait = opt.Float{Value: run.Start.Sub(run.Eligible).Seconds(), OK: !run.Eligible.IsZero() && !run.Start.Before(run.Eligible)}
		// SLURM learns what a step has used only when it ends.
		if !run.End.IsZero() {
			cpuSeconds, r.PeakRAM = cpuSeconds.Sum(run.CPUSeconds), r.PeakRAM.Sum(run.PeakMemory)
		}
	}
	r.UsedCPUs = cpuSeconds.Over(r.Elapsed)
	if r.PeakRAM.OK {
		r.PeakRAM = r.PeakRAM.Max(othersPeak)
	}
	return r
}

const (
	// headroom is what advice adds to the use, and spare the share of a request under which it is worth giving.
	headroom, spare = 1.25, 0.5
	// SLURM samples memory every 30 s, so a shorter run says too little of the next.
	leastForAdvice = 5 * time.Minute
	gib            = 1 << 30
)

// Advice says what to ask for next time. starved says that the GPUs have waited for the host, so that its CPUs must stay.
func (r *Request) Advice(starved bool) (advice []string) {
	say := func(applies bool, format string, args ...any) {
		if applies {
			advice = append(advice, fmt.Sprintf(format, args...))
		}
	}
	say(r.State == "TIMEOUT", "a longer --time, or checkpoints to go on from")
	say(r.State == "OUT_OF_MEMORY", "more --mem")
	// A job that has failed may never have come to its work.
	if !r.Elapsed.AtLeast(leastForAdvice.Seconds()) || (r.State != "COMPLETED" && r.State != "TIMEOUT") {
		return advice
	}
	cpus := max(math.Ceil(r.UsedCPUs.Value*headroom/r.nodes)+1, 2)
	say(r.UsedCPUs.OK && !starved && cpus*r.nodes <= spare*r.CPUs.Value, "%.0f CPUs a node", cpus)
	memory := math.Ceil(r.PeakRAM.Value * headroom / r.nodes / gib)
	say(r.PeakRAM.OK && memory*gib*r.nodes <= spare*r.Memory.Value, "--mem=%.0fG", memory)
	minutes := int(math.Ceil(r.Elapsed.Value*headroom/300)) * 5
	say(r.State == "COMPLETED" && float64(minutes*60) <= spare*r.TimeLimit.Value, "--time=%d:%02d:00", minutes/60, minutes%60)
	return advice
}

// SmallerGPU returns advice for a job of one whole GPU that has needed little of its memory and of its SMs.
func SmallerGPU(model string, peak, memory, realUtilization opt.Float) []string {
	need := peak.Times(headroom).Over(memory)
	if !need.OK || need.Value > spare || peak.Value == 0 || !realUtilization.Below(spare/headroom) || gpu.Profile(model) != "" {
		return nil
	}
	smaller := fmt.Sprintf("a smaller GPU with %.0f GiB", math.Ceil(peak.Value*headroom/gib))
	if !slices.ContainsFunc(partitionable, func(name string) bool { return hasWords(model, name) }) {
		return []string{smaller}
	}
	// These have 1, 2 and 3 of the 7 slices, and an eighth, a quarter and half of the memory.
	for i, share := range []float64{1.0 / 8, 1.0 / 4, 1.0 / 2} {
		if need.Value <= share && realUtilization.Value*headroom <= float64(i+1)/7 {
			return []string{fmt.Sprintf("a %dg MIG slice or %s", i+1, smaller)}
		}
	}
	return []string{smaller}
}

var partitionable = []string{"A100", "A800", "H100", "H800", "H200", "H20", "GH200", "B200", "GB200"}
