// Package job finds a job in a Prometheus by its id and makes its report. The server adds up the samples of a
// large or long job, so that the memory hardly grows with its length.
package job

import (
	"cmp"
	"context"
	"errors"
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
	"github.com/gpuproc/gpuproc/internal/store/promquery"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// analysis makes the report of a subject.
type analysis struct {
	*subject
	price float64
	// to is the subject's end, or a little after it. ended says that the job did end there.
	to    time.Time
	ended bool
	// warnings are the server's, that an answer was partial.
	warnings []string
}

// metrics are a report's, without the engines' latencies, which `report` is for.
var metrics = slices.DeleteFunc(slices.Clone(report.Metrics), func(m *schema.Metric) bool {
	return m.Component != schema.HWPower.Component && m.Component != schema.GPUHealth.Component && !slices.Contains(evidence.EngineMetrics, m)
})

func (a *analysis) report(ctx context.Context) (r *report.Report, err error) {
	small, err := a.isSmall(ctx)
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

// isSmall reports whether the hosts' samples can be read one by one, as `report` does.
func (s *subject) isSmall(ctx context.Context) (bool, error) {
	const mostHosts, mostSeries, mostSamples = 8, 6000, 1_000_000
	if len(s.hosts.Names) > mostHosts {
		return false, nil
	}
	series, err := s.client.CountSeries(ctx, metrics, s.hosts, s.end)
	if errors.Is(err, promquery.ErrTooLarge) {
		return false, nil
	}
	return series <= mostSeries && series*float64(s.end.Sub(s.start)+4*time.Minute)/float64(s.interval) <= mostSamples, err
}

func (a *analysis) fromSamples(ctx context.Context) (*report.Report, *timerange.Data, error) {
	o := report.Options{From: a.start.Add(-a.interval / 2), To: a.to}
	if !a.beganBefore {
		o.From = a.start.Add(-2 * a.interval) // The host's readings before the job show that it began there.
	}
	source := &feed.Prometheus{
		Queries: a.client, Metrics: metrics, Selector: feed.Selector{Hosts: a.hosts.Names}, Matchers: a.inCluster(""), Keep: a.keep,
		From: a.start, To: a.to,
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
	o.Job, o.Price, o.AsJob = subjectID, a.price, true
	from := report.Source{Name: a.client.Name()}
	a.warnings = append(a.warnings, a.client.TakeWarnings()...)
	if len(a.warnings) > 0 {
		from.Notes = []report.Note{{Kind: report.NotePartialAnswer, Text: a.warnings[0]}}
	}
	return report.Build(data, &o, from)
}

// fromSteps has the server add up the samples of all of the job's hosts.
func (a *analysis) fromSteps(ctx context.Context) (*report.Report, *timerange.Data, error) {
	server := &store.Server{
		Client: a.client, Hosts: a.hosts, Matchers: a.inCluster(""), OfGPUs: a.gpuMatcher(), OfProcesses: a.holders,
		GPUs: len(a.gpus), Interval: a.interval,
	}
	held := timerange.Window{From: timerange.Seconds(a.start), To: timerange.Seconds(a.end)}
	// Each value is kept, so more GPUs get fewer. The last hour of a running job gets finer steps.
	least := max(server.LeastStep(), finestSearch.Seconds())
	grid := store.Cover(held.From, held.To, min(max(8000/len(a.gpus), 90), 480), least)
	if !a.ended {
		grid = grid.Closer(evidence.Lately, max(least, evidence.Lately/30))
	}
	o := report.Options{From: a.start, To: a.end}
	data := o.NewData()
	copying := &store.Copying{Store: server, Data: data, Keep: a.keepRow}

	var seats []evidence.Seat
	err := copying.Read(ctx, grid, report.Queries(func(seat evidence.Seat, holder gpu.Holder) {
		if a.gpus[gpuKey{seat.Host, seat.ID}] && a.owns(labelsOfHolder(holder)) {
			seats = append(seats, seat)
		}
	})...)
	if err != nil {
		return nil, nil, err
	}
	reader := evidence.Reader{Store: copying, Grid: grid}
	job, err := reader.One(ctx, held, a.allSeats(seats), func(h gpu.Holder) bool { return a.owns(labelsOfHolder(h)) })
	if err != nil {
		return nil, nil, err
	}
	job.Began, job.Over, o.Evidence = !a.beganBefore, a.ended, &job.Job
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
func (s *subject) allSeats(allocated []evidence.Seat) (seats []evidence.Seat) {
	byGPU := map[gpuKey]evidence.Seat{}
	for key := range s.gpus {
		byGPU[key] = evidence.Seat{Host: key.host, Device: gpu.Device{ID: key.id, Index: -1, Minor: -1}, Share: 1}
	}
	for _, seat := range allocated {
		byGPU[gpuKey{seat.Host, seat.ID}] = seat
	}
	return slices.Collect(maps.Values(byGPU))
}

// keepRow is keep for what the server has added up.
func (s *subject) keepRow(q *store.Query, row *store.Row) bool {
	id, isOwn := row.Get(schema.AttrHWID), s.owns(labelsOfHolder(gpu.HolderOf(row.Get)))
	row.Attributes = maps.Clone(row.Attributes)
	row.Attributes[schema.AttrHPCJobID] = map[bool]string{true: subjectID}[isOwn]
	return slices.Contains(report.Shown, q.Metric) && (s.gpus[gpuKey{row.Host, id}] || (isOwn && id == ""))
}

func listOf(hosts []string) string {
	const mostListed = 4
	if extra := len(hosts) - mostListed; extra > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(hosts[:mostListed], ", "), extra)
	}
	return strings.Join(hosts, ", ")
}
