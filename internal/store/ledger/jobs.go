package ledger

import (
	"fmt"
	"time"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// jobLabels returns the labels that tell jobs apart.
func (r *reader) jobLabels() string {
	return r.clusters.Labels() + ", " + labelList(accounting.JobAttributes...)
}

// dateJobs finds the first and the last step in which each job held a GPU.
func (r *reader) dateJobs() error {
	period, step, job := r.ledger.Period, stepFor(r.ledger.Period), r.jobLabels()
	r.ledger.Resolution = step
	end := promquery.Align(period.To, step).Add(step)
	steps := fmt.Sprintf("(group by (%s) (%s) * time())[%s:%s]",
		job, over("count_over_time", r.held(allocations), step), promquery.Duration(end.Sub(period.From)), promquery.Duration(step))
	for _, function := range []string{"min_over_time", "max_over_time"} {
		err := r.ask(end, function+"("+steps+")", func(labels model.Metric, seconds float64) {
			at := time.Unix(int64(seconds), 0)
			r.ledger.Extend(r.holdingOf(labels).Holder, accounting.Span{From: at.Add(-step), To: at}.Within(period))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// findRunning finds the jobs that hold a GPU at the end, and those of which that cannot be told.
func (r *reader) findRunning() error {
	period, job := r.ledger.Period, r.jobLabels()
	// A scrape that fails ends a host's series at once, long before that is a gap.
	cutOff := fmt.Sprintf("group by (%s) (%s unless on (%s) %s)",
		r.keyLabels(), over("last_over_time", r.held(allocations), accounting.Silence), promquery.PlaceLabels, r.onHosts(heartbeat))
	// A collector that cannot read its scheduler loses the jobs that have no process on a GPU.
	hidden := fmt.Sprintf("group by (%s) (%s unless %s and on (%s) %s)",
		r.keyLabels(), over("last_over_time", r.held(allocations), time.Hour), r.held(allocations), promquery.PlaceLabels,
		r.onHosts(schedulerUnreadable))
	err := r.ask(period.To, cutOff+" or "+hidden, func(labels model.Metric, _ float64) { r.ledger.Of(r.keyOf(labels)).Unseen = true })
	if err != nil {
		return err
	}
	// Pushed series get no staleness marker. One has ended once it is one and a half of its host's intervals behind.
	endedBefore := fmt.Sprintf("max by (%[1]s) (timestamp(%[2]s)) - clamp_min(%[3]g / max by (%[1]s) (%[4]s), %[5]g)",
		promquery.PlaceLabels, r.onHosts(heartbeat), 1.5*accounting.Silence.Seconds(),
		over("count_over_time", r.onHosts(heartbeat), accounting.Silence), promquery.Lateness.Seconds())
	running := fmt.Sprintf("group by (%[1]s) (%[2]s > 0 unless (timestamp(%[2]s) < on (%[3]s) group_left () (%[4]s)))",
		job, r.held(allocations), promquery.PlaceLabels, endedBefore)
	return r.ask(period.To, running, func(labels model.Metric, _ float64) {
		r.ledger.Running[r.holdingOf(labels).Holder] = true
	})
}
