// Package job makes the report of a job on a server. The server adds up the samples of a
// large or long job, so that the memory hardly grows with its length.
package job

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/analysis/evidence"
	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/cli/pipeline"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store"
	"github.com/gpuproc/gpuproc/internal/store/jobsearch"
	"github.com/gpuproc/gpuproc/internal/store/samples"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// analysis makes the report of a subject.
type analysis struct {
	*jobsearch.Subject
	price float64
	// to is the subject's end, or a little after it. ended says that the job did end there.
	to    time.Time
	ended bool
	// held is zero unless a ledger shows that the job held its GPUs before its first sample or after its last.
	held timerange.Window
	// warnings are the server's, that an answer was partial.
	warnings []string
}

// metrics are a report's, without the engines' latencies, which `report` is for.
var metrics = slices.DeleteFunc(slices.Clone(report.Metrics), func(m *schema.Metric) bool {
	return m.Component != schema.HWPower.Component && m.Component != schema.GPUHealth.Component && !slices.Contains(evidence.EngineMetrics, m)
})

func (a *analysis) report(ctx context.Context) (r *report.Report, err error) {
	small, err := a.IsSmall(ctx, metrics)
	if err != nil {
		return nil, err
	}
	var data *timerange.Data
	if small {
		r, data, err = a.fromSamples(ctx)
	}
	if err == nil && (!small || data.Dropped) {
		r, _, err = a.fromSteps(ctx)
	}
	if err != nil {
		return nil, err
	}
	r.AddHosts()
	return r, nil
}

func (a *analysis) fromSamples(ctx context.Context) (*report.Report, *timerange.Data, error) {
	o := report.Options{From: a.Start.Add(-a.Interval / 2), To: a.to}
	if !a.BeganBefore {
		o.From = a.Start.Add(-2 * a.Interval) // The host's readings before the job show that it began there.
	}
	source := &feed.Prometheus{
		Queries: a.Client, Metrics: metrics, Selector: samples.Selector{Hosts: a.Hosts.Names}, Matchers: a.InCluster(""), Keep: a.Keep,
		From: a.Start, To: a.to,
	}
	data := o.NewData()
	log := pipeline.Logger(func(w pipeline.Warning) { a.warnings = append(a.warnings, w.Text) })
	err := source.Run(ctx, log, func(batch pmetric.Metrics) error {
		data.Read(batch)
		return nil
	})
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return nil, nil, err
	}
	r, err := a.build(data, o)
	// The samples need not show an end that the scheduler knows of.
	if err == nil && a.ended && r.Account != nil && !r.Account.Job().Over {
		o.Evidence = r.Account.Job()
		o.Evidence.Over = true
		r, err = a.build(data, o)
	}
	return r, data, err
}

func (a *analysis) build(data *timerange.Data, o report.Options) (*report.Report, error) {
	o.Job, o.Price, o.AsJob, o.Held = jobsearch.SubjectID, a.price, true, a.held
	from := report.Source{Name: a.Client.Name()}
	a.warnings = append(a.warnings, a.Client.TakeWarnings()...)
	if len(a.warnings) > 0 {
		from.Notes = []report.Note{{Kind: report.NotePartialAnswer, Text: a.warnings[0]}}
	}
	return report.Build(data, &o, from)
}

// fromSteps has the server add up the samples of all of the job's hosts.
func (a *analysis) fromSteps(ctx context.Context) (*report.Report, *timerange.Data, error) {
	server := a.Store()
	held := cmp.Or(a.held, timerange.Window{From: timerange.Seconds(a.Start), To: timerange.Seconds(a.End)})
	// Each value is kept, so more GPUs get fewer. The last hour of a running job gets finer steps.
	least := max(server.LeastStep(), jobsearch.FinestStep.Seconds())
	grid := store.Cover(held.From, held.To, min(max(8000/len(a.GPUs), 90), 480), least)
	if !a.ended {
		grid = grid.Closer(evidence.Lately, max(least, evidence.Lately/30))
	}
	o := report.Options{From: a.Start, To: a.End}
	data := o.NewData()
	copying := &store.Copying{Store: server, Data: data, Keep: func(q *store.Query, row *store.Row) bool {
		return a.KeepRow(row) && slices.Contains(report.Shown, q.Metric)
	}}

	var seats []evidence.Seat
	err := copying.Read(ctx, grid, report.Queries(func(seat evidence.Seat, holder gpu.Holder) {
		if a.GPUs[jobsearch.GPU{Host: seat.Host, ID: seat.ID}] && a.Owns(holder) {
			seats = append(seats, seat)
		}
	})...)
	if err != nil {
		return nil, nil, err
	}
	reader := evidence.Reader{Store: copying, Grid: grid}
	job, err := reader.One(ctx, held, allSeats(a.Subject, seats), a.Owns)
	if err != nil {
		return nil, nil, err
	}
	job.Began, job.Over, o.Evidence = !a.BeganBefore, a.ended, &job.Job
	r, err := a.build(data, o)
	if err != nil {
		return nil, nil, err
	}
	r.Notes = append(r.Notes, report.Note{Kind: report.NoteResolution, Text: fmt.Sprintf(
		"The server added up the samples in steps of %s, so shorter stalls show only as lower utilization.",
		unit.Span(time.Duration(grid[0].Step)*time.Second))})
	return r, data, nil
}

// allSeats returns one seat for each of the subject's GPUs. Without an allocation, the job held all of it.
func allSeats(s *jobsearch.Subject, allocated []evidence.Seat) (seats []evidence.Seat) {
	byGPU := map[jobsearch.GPU]evidence.Seat{}
	for key := range s.GPUs {
		byGPU[key] = evidence.Seat{Host: key.Host, Device: gpu.Device{ID: key.ID, Index: -1, Minor: -1}, Share: 1}
	}
	for _, seat := range allocated {
		byGPU[jobsearch.GPU{Host: seat.Host, ID: seat.ID}] = seat
	}
	return slices.Collect(maps.Values(byGPU))
}

func listOf(hosts []string) string {
	const mostListed = 4
	if extra := len(hosts) - mostListed; extra > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(hosts[:mostListed], ", "), extra)
	}
	return strings.Join(hosts, ", ")
}
