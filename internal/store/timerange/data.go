// Package timerange keeps the series of a run, of any number of hosts, in
// bounded memory, and answers what they did in any window. Every answer says how
// much of its window was measured.
package timerange

import (
	"slices"

	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
)

// MaxSeries bounds the series. The last fifth is kept for those that belong to no process.
const MaxSeries = 12000

// maxEvents bounds the clock steps and the stretches of late data, each.
const maxEvents = 1024

// Plan returns the run's window and the edges of its stages, given when the data begins.
type Plan func(first float64) (run Window, edges []float64)

// Data is a run. Only one goroutine may use it at a time.
type Data struct {
	// Span is from the first reading to the last.
	Span Window
	// Dropped says that there were more than MaxSeries.
	Dropped bool
	// ClockSteps are the steps that the reader has undone.
	ClockSteps []reader.Event
	// OnSeries, if set, sees each series when it is new.
	OnSeries func(*Series)

	// Kin, if set, returns a text that the series of exited processes must share to be added up.
	Kin func(*Series) string

	reader *reader.Reader
	// maxSeries bounds count, the number of series. Once that reaches foldAt, those of exited processes are added up.
	maxSeries, count, foldAt int
	plan                     Plan
	run                      Window
	pins                     []float64
	bySource                 map[*reader.Series]*Series
	byMetric                 [len(schema.All)]Set
	// late holds the times of collections that were out of order, and afterLate says that the last batch was one.
	late      []Window
	afterLate bool
}

// New returns empty data that keeps some metrics. The windows that plan names are kept exact.
func New(metrics []*schema.Metric, plan Plan) *Data { return NewOfSize(MaxSeries, metrics, plan) }

// NewOfSize is New with another bound than MaxSeries.
func NewOfSize(maxSeries int, metrics []*schema.Metric, plan Plan) *Data {
	d := &Data{plan: plan, run: Always, bySource: map[*reader.Series]*Series{}, maxSeries: maxSeries, foldAt: maxSeries / 3}
	d.reader = reader.New(reader.Options{Metrics: metrics, MaxSeries: maxSeries}, sink{d})
	return d
}

// Read adds a batch.
func (d *Data) Read(batch pmetric.Metrics) {
	d.reader.Read(batch)
	d.fold(d.reader.Forget)
}

// Add adds a sample from a reader of the caller's own, who then calls Forget in place of Read.
func (d *Data) Add(sample *reader.Sample) {
	if d.count < d.maxSeries || d.bySource[sample.Series] != nil {
		sink{d}.Sample(sample)
	} else {
		d.Dropped = true
	}
}

// Forget drops what lies before a time, for data that follows the present for good.
func (d *Data) Forget(before float64) {
	d.remove(func(s *Series) bool { return s.Span().To < before })
	for _, set := range d.byMetric {
		for _, s := range set {
			s.curve, s.alive = s.curve.since(before), s.alive.since(before)
			s.measured = slices.DeleteFunc(s.measured, func(w Window) bool { return w.To < before })
		}
	}
	d.fold(func(*reader.Series) {})
	d.Span.From, d.Dropped = max(d.Span.From, before), d.Dropped && d.count >= d.maxSeries
}

func (d *Data) remove(gone func(*Series) bool) {
	for i := range d.byMetric {
		d.byMetric[i] = slices.DeleteFunc(d.byMetric[i], func(s *Series) bool {
			if !gone(s) {
				return false
			}
			delete(d.bySource, s.Series)
			d.count--
			return true
		})
	}
}

func (d *Data) insert(s *Series) {
	d.bySource[s.Series], d.byMetric[s.Metric.Index] = s, append(d.byMetric[s.Metric.Index], s)
	d.count++
}

// Replan is for a run whose beginning or stages become known after the first points.
func (d *Data) Replan() {
	d.run, d.pins = d.plan(d.Span.From)
	d.pins = slices.Sorted(slices.Values(append(d.pins, d.run.From, d.run.To)))
}

// Of returns the series of some metrics.
func (d *Data) Of(metrics ...*schema.Metric) (set Set) {
	for _, m := range metrics {
		set = append(set, d.byMetric[m.Index]...)
	}
	return set
}

// LeftOut returns the times of the collections that came out of order and lie before all others.
// Later ones are harmless, or show as gaps.
func (d *Data) LeftOut() Windows {
	return Union(slices.DeleteFunc(slices.Clone(d.late), func(w Window) bool { return w.From >= d.Span.From-rounding }))
}

// steppedBefore reports whether a host's clock stepped before a time, which then may not be the one that a user means.
func (d *Data) steppedBefore(host string, at float64) bool {
	return slices.ContainsFunc(d.ClockSteps, func(step reader.Event) bool { return step.Host == host && step.At < at })
}

// sink keeps the reader's interface out of Data's.
type sink struct{ *Data }

func (d sink) Sample(sample *reader.Sample) {
	d.afterLate = false
	if sample.Interval == reader.Ended {
		return
	}
	if len(d.bySource) == 0 {
		d.Span = Window{From: sample.At, To: sample.At}
		d.Replan()
	}
	d.Span = d.Span.Hull(Window{From: sample.At, To: sample.At})

	s := d.bySource[sample.Series]
	if s != nil {
		s.add(sample)
		return
	}
	// Another's reader may have known the series for longer.
	first := *sample
	s, first.Interval = &Series{Series: sample.Series, data: d.Data}, reader.First
	s.add(&first)
	d.insert(s)
	if d.OnSeries != nil {
		d.OnSeries(s)
	}
}

func (d sink) Event(e reader.Event) {
	switch e.Kind {
	case reader.Overflow:
		d.Dropped = true
	case reader.ClockStep:
		if len(d.ClockSteps) < maxEvents {
			d.ClockSteps = append(d.ClockSteps, e)
		}
	case reader.OutOfOrder:
		at, n := Window{From: e.At, To: e.At}, len(d.late)
		if d.afterLate || n == maxEvents {
			d.late[n-1] = d.late[n-1].Hull(at)
		} else {
			d.late = append(d.late, at)
		}
		d.afterLate = true
	}
}
