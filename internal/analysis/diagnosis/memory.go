package diagnosis

import (
	"fmt"
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// memoryUse is the course of the job's memory on one GPU, in bytes.
type memoryUse struct {
	// last is what was in use on the whole GPU when the job's memory there was last seen, at the time end.
	last, limit, end float64
	// growth is in bytes per second. It is 0 unless the memory rose through all of the run's last two thirds.
	growth float64
	// justFilled says that the memory had been much lower shortly before the end, and that the job did not work on after it had risen.
	justFilled bool
}

func (r *run) memoryUse(g *trace) (use memoryUse, ok bool) {
	own, limit := g.memory().In(r.Window), g.metrics[schema.HWGPUMemoryLimit].Peak()
	span := own.Span().Within(r.Window)
	if !limit.AtLeast(1) || span.Length() == 0 {
		return use, false
	}
	// A process that is being torn down has given back some of its memory, so the last few readings all count.
	use = memoryUse{limit: limit.Value, end: span.To}
	for back := range 3 {
		to := span.To - float64(back)*r.step
		w := timerange.Window{From: to - r.step, To: to}
		use.last = max(use.last, own.Rate(w).Value, g.metrics[schema.HWGPUMemoryUsage].Mean(w).Value)
	}

	// An allocator's pool grows in the first steps and then stays, which is why the first third does not count.
	const leastRise = 0.005
	parts := span.Bins(6)[2:]
	levels := each(parts, func(w timerange.Window) timerange.Measure { return own.Rate(w) })
	rising := levels[0].OK
	for i := 1; i < len(levels); i++ {
		rising = rising && levels[i].AtLeast(levels[i-1].Value+leastRise*use.limit)
	}
	if rising {
		use.growth = (levels[len(levels)-1].Value - levels[0].Value) / (parts[len(parts)-1].From - parts[0].From)
	}
	recently := max(3*r.step, 15)
	before := own.Rate(timerange.Window{From: span.To - 2*recently, To: span.To - recently})
	use.justFilled = before.Below(use.last-0.05*use.limit) || (span.Length() <= recently && span.From > r.Data.Span.From)
	use.justFilled = use.justFilled && r.workedAtPeak(g, use.limit) <= max(2*r.step, 2)
	return use, true
}

// workedAtPeak returns for how many seconds a GPU went on working once its memory had stopped growing.
func (r *run) workedAtPeak(g *trace, limit float64) (worked float64) {
	own := g.memory()
	levels := each(r.bins, func(w timerange.Window) float64 { return own.Rate(w).Value })
	peak := slices.Max(levels)
	for i := len(levels) - 1; i > 0; i-- {
		atPeak, wasAtPeak := levels[i] >= peak-0.01*limit, levels[i-1] >= peak-0.01*limit
		if atPeak && !wasAtPeak {
			break
		}
		if atPeak && g.samples[i].state == working {
			worked += r.binSeconds
		}
	}
	return worked
}

// interrupted are the exit statuses of timeout(1), and of SIGHUP, SIGINT, SIGKILL and SIGTERM. They come from a user, a scheduler
// or the kernel, and never from a failed allocation on a GPU.
var interrupted = []int{124, 129, 130, 137, 143}

// checkMemory needs more than a full GPU, since PyTorch and JAX keep most of one without being short of it.
func (r *run) checkMemory() finding {
	const full, brimFull = 0.92, 0.97
	result := notMeasured(OutOfMemory, "the data has no GPU's memory size")
	var highest float64
	for _, g := range r.gpus {
		use, ok := r.memoryUse(g)
		// What was allocated after the last reading was not seen.
		share := (use.last + use.growth*r.step) / max(use.limit, 1)
		if !ok || share < highest {
			continue
		}
		evidence := fmt.Sprintf("%s had %s of %s in use at the end", r.name(g), gibibytes(use.last), gibibytes(use.limit))
		var ending string
		switch {
		case r.ExitStatus != nil:
			if *r.ExitStatus != 0 && !slices.Contains(interrupted, *r.ExitStatus) && share >= full && (use.growth > 0 || use.justFilled) {
				ending = fmt.Sprintf("the job failed with exit status %d", *r.ExitStatus)
			}
		case use.last >= brimFull*use.limit && use.growth > 0 && g.utilization().Span().To > use.end+r.step && r.Run.To > use.end+r.step:
			ending = "its process ended; the exit status is not known"
		}
		if ending == "" {
			if !result.holds() {
				highest, result = share, ruledOut(OutOfMemory, evidence)
			}
			continue
		}
		advice := "Use a smaller batch, activation checkpointing or a sharded optimizer. The job's log shows the allocation that failed."
		if use.growth > 0 {
			evidence += fmt.Sprintf(", after growing by %s a minute", gibibytes(60*use.growth))
			advice = "Memory that grows with every step is a leak. " + leakAdvice
		}
		highest, result = share, found(OutOfMemory, evidence, Verdict{
			Explanation: fmt.Sprintf("The memory of %s filled up to %s of %s, and %s.",
				r.nameWithRank(g), gibibytes(use.last), gibibytes(use.limit), ending),
			Advice: advice, Culprit: blame(g),
		})
	}
	return result
}

const leakAdvice = "Look for tensors that are kept from step to step, such as a loss that is summed without .item()."

// growthWarning is about the GPU that will be full first, or "".
func (r *run) growthWarning() (warning string) {
	soonest := timerange.Always.To
	for _, g := range r.gpus {
		use, _ := r.memoryUse(g)
		if use.growth == 0 {
			continue
		}
		if left := max(use.limit-use.last, 0) / use.growth; left < soonest {
			soonest = left
			warning = fmt.Sprintf("The memory of %s grows by %s a minute, and at that rate is full %s after the last reading. %s",
				r.nameWithRank(g), gibibytes(60*use.growth), seconds(left), leakAdvice)
		}
	}
	return warning
}
