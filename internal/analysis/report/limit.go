package report

import (
	"github.com/gpuproc/gpuproc/internal/analysis/diagnosis"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// Limit is what holds a training run back.
type Limit = diagnosis.Verdict

// Check is one possible cause.
type Check = diagnosis.Check

func (s *target) limit(w timerange.Window, o *Options) *Limit {
	gpus := s.gpus
	if len(gpus) == 0 {
		gpus = s.unusedGPUs(o)
	}
	switch {
	case len(gpus) == 0:
		return diagnosis.CannotTell("no engine answered, and the command was not seen on a GPU.",
			"If it was meant to use one, check that it sees the GPUs. If it did use one, name that with --gpus.")
	case s.several:
		return diagnosis.CannotTell("several jobs use these GPUs.", "Choose one with --job, --pod or --gpus.")
	}
	return diagnosis.Diagnose(diagnosis.Job{
		Data: s.data, GPUs: gpus, Owns: s.owns, Window: w, Run: s.run, ExitStatus: o.ExitStatus,
		Advanced: max(s.marks.steps.lastRise(w.To), s.marks.tokens.lastRise(w.To)),
	})
}

// unusedGPUs returns the GPUs that a watched command could see, if all stayed idle. Where one worked, the
// command may have had another process do that, as `docker run` and Ray's driver do.
func (s *target) unusedGPUs(o *Options) timerange.Set {
	// A shorter command could have used a GPU between two readings.
	const leastSeconds = 3
	visible := &target{data: s.data, run: s.run}
	visible.useGPUsOf(o.listedGPUs(s.data, s.run).Where(o.isVisible))
	if !s.watched || s.run.Length() < leastSeconds || len(visible.gpus.Where(s.works)) > 0 {
		return nil
	}
	return visible.gpus
}
