package job

import (
	"fmt"
	"slices"

	"github.com/gpuproc/gpuproc/internal/analysis/diagnosis"
	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/analysis/straggler"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// widen makes the verdict on some hosts that of the whole job, unless the GPUs of all have shown a fault of their own.
func widen(part, whole *report.Report) *report.Limit {
	if cause := whole.Limit.Cause; cause == diagnosis.GPUFailed || cause == diagnosis.OutOfMemory || cause == diagnosis.UnusedGPUs {
		return whole.Limit
	}
	part.Limit.LostGPUSeconds *= float64(len(whole.GPUs)) / float64(len(part.GPUs))
	return part.Limit
}

// settleVerdict lets a finding be the verdict where it says more, and withholds one that is made for training from a server.
func (a *analysis) settleVerdict(r *report.Report, data *timerange.Data) {
	cause, checks := r.Limit.Cause, r.Limit.Checks
	if slices.Contains([]string{diagnosis.GPUFailed, diagnosis.OutOfMemory, diagnosis.NeverUsed, diagnosis.UnusedGPUs}, cause) {
		return
	}
	if engine := data.Of(schema.ProcessGPUMemoryUsage).With(schema.AttrHPCJobID, subjectID).Get(schema.AttrInferenceEngine); engine != "" {
		r.Limit = diagnosis.CannotTell("the job serves a model with "+engine+", so its GPUs follow the requests.", fmt.Sprintf(
			"For its tokens, latencies and cost per token, run `gpuproc report --from %s --to %s` with --job or --pod.",
			a.start.Format(timeLayout), a.end.Format(timeLayout)))
		return
	}
	if len(a.findings) == 0 {
		return
	}
	// A straggler is what limits a job if it has cost this share of all its time.
	const costly = 0.05
	f := a.findings[0]
	isOpen := slices.Contains([]string{diagnosis.GPU, diagnosis.Unknown, diagnosis.LaggingGPU}, cause)
	matters := f.Ongoing || f.LostGPUSeconds >= costly*a.end.Sub(a.start).Seconds()*float64(len(a.gpus))
	// The diagnosis has seen the rank's processes, so it can say more of the same fault.
	isSame := cause == f.Verdict().Cause && r.Limit.Culprit != nil && f.Culprit() != nil && r.Limit.Culprit.Host == f.Culprit().Host
	if f.Kind != straggler.Hang && (!isOpen || !matters) {
		return
	}
	advice := r.Limit.Advice
	r.Limit = f.Verdict()
	if isSame {
		r.Limit.Advice = advice
	}
	r.Limit.Checks = append([]diagnosis.Check{{Name: r.Limit.Cause, Holds: new(true), Evidence: f.Evidence}},
		slices.DeleteFunc(checks, func(c diagnosis.Check) bool { return c.Name == r.Limit.Cause || c.Name == diagnosis.GPU })...)
}

// allowForLeanData is for a job whose process trees have counters. If its single processes have none, its collectors
// leave them out, and with them most of what a verdict rests on.
func allowForLeanData(r *report.Report) {
	if !slices.ContainsFunc(r.Limit.Checks, func(c diagnosis.Check) bool { return c.Name == diagnosis.OneProcess && c.Holds == nil }) {
		return
	}
	r.Notes = append(r.Notes, report.Note{Kind: report.NoteNotJudged, Text: "The collectors leave out the metrics of single processes, " +
		"as configs/lean.yaml does, so the job's CPUs, storage, data loading and checkpoints cannot be judged."})
	const advice = "To judge the rest, run `gpuproc report --job ID --duration 2m` on one of its hosts while it runs."
	// A GPU that only waits in a kernel has up to this Real Utilization.
	const thinWork = 0.25
	busy, score := r.Cost.Get("avg_gpu_utilization"), r.Cost.Get("avg_real_utilization")
	values := fmt.Sprintf("utilization is %s and Real Utilization %s", unit.Percent(busy), unit.Percent(score))
	switch v := r.Limit; {
	case v.Cause == diagnosis.GPU && score.AtLeast(thinWork):
		v.Explanation, v.Advice = "The GPUs are kept busy: "+values+".", advice
	case v.Cause == diagnosis.GPU || v.Cause == diagnosis.Unknown:
		r.Limit = diagnosis.CannotTell(values+", and the data does not show why.", advice)
		r.Limit.Checks = slices.DeleteFunc(v.Checks, func(c diagnosis.Check) bool { return c.Name == diagnosis.GPU })
	}
}
