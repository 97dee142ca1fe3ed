package job

import (
	"context"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
)

// settled is how long a server may take to show a sample.
const settled = 45 * time.Second

// findState returns the ledger's state, brought up to date: the ledger ends soon after the job, and a server goes on
// answering with a series for five minutes after its last sample.
func (a *account) findState(ctx context.Context, q *Query, now time.Time) (report.JobState, error) {
	silence := time.Duration(reader.GapAfter(a.Interval.Seconds()) * float64(time.Second))
	if a.GoesOn && now.Sub(a.End) > silence+settled {
		return "", nil
	}
	jobs := a.ledger.Jobs(accounting.Prices{})
	if len(jobs) == 0 || slices.ContainsFunc(jobs, func(j accounting.Job) bool { return j.State == accounting.Running }) {
		ended, err := a.HasEndedBy(ctx, a.End.Add(min(now.Sub(a.End), 2*silence+settled)))
		switch {
		case err != nil:
			return "", err
		case ended:
		case now.Sub(a.End) <= max(silence+settled, accounting.Silence):
			return report.StateRunning, nil
		default:
			return report.StateUnknown, nil
		}
	}

	silent, err := a.StillSilent(ctx, a.silentHosts(), a.ledger.Period.To, q.To)
	if err != nil {
		return "", err
	}
	if len(silent) > 0 {
		return report.StateUnknown, nil
	}
	return report.StateEnded, nil
}
