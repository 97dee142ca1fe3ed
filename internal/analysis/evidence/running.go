package evidence

import (
	"cmp"
	"context"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/store"
)

// Lately is the seconds of the recent past that live views judge, and that get finer steps in a long job.
const Lately = 3600

// Judged is a job with its account.
type Judged struct {
	*Job
	*judge.Result
}

// Key names the job of a holding as live views do: a scheduler's job, a workload's pods, or else one user's program on one host.
func Key(h Holding) string {
	switch pod := cmp.Or(h.Workload, h.PodName, h.PodUID); {
	case h.Job != "":
		return h.Cluster + " job " + h.Job
	case pod != "":
		return h.Cluster + " pod " + h.Namespace + "/" + pod
	case h.Program != "":
		return h.Host + " user " + h.User + " " + judge.Family(h.Program)
	default:
		return ""
	}
}

// Running judges the jobs that hold GPUs at a time, by the hour up to it. The more recent the time, the finer its steps.
// first is when the data begins, and leastStep the seconds of the shortest step that holds a reading.
func Running(ctx context.Context, s store.Store, first, now, leastStep float64) (running []Judged, err error) {
	const steps = 60
	from := max(first, now-Lately)
	grid := store.Cover(from, now, steps, leastStep).Closer(Lately/6, max(leastStep, Lately/6/steps)).Closer(steps, leastStep)
	reader := &Reader{Store: s, Grid: grid}
	jobs, err := reader.All(ctx, Key)
	if err != nil {
		return nil, err
	}
	for _, job := range jobs {
		if job.Running {
			running = append(running, Judged{job, judge.Judge(&job.Job)})
		}
	}
	for _, job := range reader.unplaced() {
		if result := judge.Judge(&job.Job); result.Verdict.Cause == judge.CauseEngineStall {
			running = append(running, Judged{job, result})
		}
	}
	return running, nil
}
