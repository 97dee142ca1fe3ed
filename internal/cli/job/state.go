package job

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// settled is how long a server may take to show a sample.
const settled = 45 * time.Second

// findState returns the ledger's state, brought up to date: the ledger ends soon after the job, and a server goes on
// answering with a series for five minutes after its last sample.
func (a *account) findState(ctx context.Context, q *Query, now time.Time) (report.JobState, error) {
	silence := time.Duration(reader.GapAfter(a.interval.Seconds()) * float64(time.Second))
	if a.goesOn && now.Sub(a.end) > silence+settled {
		return "", nil
	}
	jobs := a.ledger.Jobs(accounting.Prices{})
	if len(jobs) == 0 || slices.ContainsFunc(jobs, func(j accounting.Job) bool { return j.State == accounting.Running }) {
		ended, err := a.hasEndedBy(ctx, a.end.Add(min(now.Sub(a.end), 2*silence+settled)))
		switch {
		case err != nil:
			return "", err
		case ended:
		case now.Sub(a.end) <= max(silence+settled, accounting.Silence):
			return report.StateRunning, nil
		default:
			return report.StateUnknown, nil
		}
	}

	silent, since := a.silentHosts(), q.To.Sub(a.ledger.Period.To).Truncate(time.Second)
	if len(silent.Names) > 0 && since > 0 {
		// A host that is back without the job has seen it end.
		alive := signOfLife(a.inCluster(silent.Matcher(shortMatcher)))
		query := promquery.By("group", nil, fmt.Sprintf("last_over_time(%s[%s])", alive, promquery.Duration(since)))
		back, err := a.client.Instant(ctx, query, q.To)
		if err != nil {
			return "", err
		}
		for _, host := range back {
			silent.Names = slices.DeleteFunc(silent.Names, func(name string) bool { return name == promquery.Host(host.Metric) })
		}
	}
	if len(silent.Names) > 0 {
		return report.StateUnknown, nil
	}
	return report.StateEnded, nil
}

// hasEndedBy reports whether the hosts have sent samples after the subject's last one, and none of them is the subject's.
func (s *subject) hasEndedBy(ctx context.Context, at time.Time) (bool, error) {
	last := slices.MaxFunc(s.members, func(a, b *use) int { return a.last - b.last })
	stay := slices.MaxFunc(last.stays, func(a, b stay) int { return a.last - b.last })
	hosts := s.inCluster(hostsOf(last.stays).Matcher(shortMatcher))
	holder := cmp.Or(equalIfKnown(stay.Row, jobLabel), equalIfKnown(stay.Row, uidLabel), equalIfKnown(stay.Row, podLabel))
	window := promquery.Duration(max(at.Sub(s.end)-10*time.Millisecond, time.Millisecond).Truncate(time.Millisecond))
	answer, err := s.client.Instant(ctx, fmt.Sprintf("count(last_over_time(%s[%s])) unless count(last_over_time(%s[%[2]s]) > 0)",
		signOfLife(hosts), window, selector(s.presence, hosts, holder, s.gpuMatcher())), at)
	return len(answer) > 0, err
}

func equalIfKnown(r promquery.Row, label string) string {
	if r.Get(label) == "" {
		return ""
	}
	return promquery.Equal(label, r.Get(label))
}
