package diagnosis

import (
	"fmt"
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// checkFailure looks for a GPU that turned critical and did no work from then on. One that came back,
// or that works in spite of its state, did not stop the job.
func (r *run) checkFailure() finding {
	var failed []*trace
	var first *timerange.Series
	measured := false
	for _, g := range r.gpus {
		measured = measured || len(g.metrics[schema.GPUHealth]) > 0
		for _, state := range g.metrics[schema.GPUHealth].With(schema.AttrGPUHealthLevel, "crit") {
			if !r.stoppedBy(g, state) {
				continue
			}
			if first == nil || state.Span().From < first.Span().From {
				first, failed = state, slices.Insert(failed, 0, g)
			} else {
				failed = append(failed, g)
			}
			break
		}
	}
	switch {
	case !measured:
		return notMeasured(GPUFailed, "the data has no gpu.health")
	case first == nil:
		return ruledOut(GPUFailed, "no GPU stopped working with a critical fault")
	}
	reason, since := first.Get(schema.AttrGPUHealthReason), first.Span().From
	return found(GPUFailed, fmt.Sprintf("%s: %s since %s", r.nameAll(failed), reason, clockTime(since)), Verdict{
		Explanation: fmt.Sprintf("%s failed (%s) at %s, and did no work after that.", r.nameAll(failed), reason, clockTime(since)),
		Advice:      "Restart the job from its last checkpoint on other GPUs. Have the host drained, and its kernel log read.",
		Culprit:     blame(failed...), Since: timerange.Time(since),
	})
}

func (r *run) stoppedBy(g *trace, state *timerange.Series) bool {
	// A GPU is called lost some time after its processes were last seen.
	slack := max(3*r.step, 10)
	span := state.Span()
	if span.From > min(r.Window.To+slack, r.Run.To) || span.To < r.Window.To-2*r.step {
		return false
	}
	if state.Get(schema.AttrGPUHealthReason) == "gpu_lost" {
		return !g.utilization().Mean(timerange.Window{From: span.From + r.step, To: r.Run.To}).OK
	}
	// A fault that was there before the job's work is no news, and one after a job's good end is not the job's.
	if r.ExitStatus != nil && *r.ExitStatus == 0 {
		return false
	}
	for i, bin := range r.bins {
		if bin.From > span.From+2*r.step && g.measured[i] && g.samples[i].state == working {
			return false
		}
	}
	return span.From > r.Window.From
}

// checkUse finds a job that held its GPUs and gave all or some of them no work.
func (r *run) checkUse() finding {
	const mostBusy, mostSeconds = 0.01, 2
	bins := r.binsIn(0, len(r.bins))
	length := r.secondsIn(0, len(r.bins))
	var highest float64
	var unused []*trace
	for _, g := range r.gpus {
		mean := g.mean(bins)
		// Video work runs beside the SMs, and does not count as utilization.
		video := g.metrics[schema.HWGPUUtilization].With(schema.AttrHWGPUTask, "encoder", "decoder").Rate(r.Window).Value
		highest = max(highest, mean.busy, mean.sm, video)
		if len(g.trainers) == 0 && max(mean.busy, mean.sm, video) < mostBusy {
			unused = append(unused, g)
		}
	}
	// Ranks take their GPUs at different moments, and where no process is known the GPUs were chosen as a whole.
	const startUp = 60
	hasTrainer := slices.ContainsFunc(r.gpus, func(g *trace) bool { return len(g.trainers) > 0 })
	if highest >= mostBusy && len(unused) > 0 && hasTrainer && length >= startUp {
		return found(UnusedGPUs, "no process of the job was on "+r.nameAll(unused), Verdict{
			Explanation:    fmt.Sprintf("The job holds %d GPUs, and has used only %d of them.", len(r.gpus), len(r.gpus)-len(unused)),
			Advice:         "Ask for fewer GPUs, or start one process for each (torchrun --nproc-per-node, srun --ntasks-per-node).",
			LostGPUSeconds: length * float64(len(unused)),
		})
	}
	// Copying a model to the GPU takes a moment of work.
	if highest >= mostBusy || (sum(r.progress) > 0 && highest*length > mostSeconds) {
		return ruledOut(NeverUsed, "the busiest GPU has utilization "+percent(highest))
	}
	if !hasTrainer {
		return found(NeverUsed, "no process of the job was on a GPU", Verdict{
			Explanation: fmt.Sprintf("The job started no process on its GPUs in the %s that were measured.", seconds(length)),
			Advice:      "Check that its program starts and sees the GPUs (CUDA_VISIBLE_DEVICES, a build with CUDA), or ask for none.",
		})
	}
	return found(NeverUsed, "the job holds GPU memory, and utilization is "+percent(highest), Verdict{
		Explanation: fmt.Sprintf("The job held its GPUs and gave them no work in the %s that were measured.", seconds(length)),
		Advice: "Check that the model and the batches are moved to the GPU. If the job is still preparing data, " +
			"do that in a job without GPUs. If it is finished or stuck, end it.",
	})
}
