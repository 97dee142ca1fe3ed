package series

import (
	"math"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// Scope is what all of a component's writers share.
type Scope struct {
	Name, Version string
	Disabled      schema.Mask
	// Lent is what IsLent says of the context in which the component was made, and writers are then those of earlier batches.
	Lent    bool
	writers map[string]*Writer
}

// Writer adds points to one resource of a batch, one metric per name. It adds
// nothing to the batch until it has a point.
type Writer struct {
	scope    *Scope
	resource func() pmetric.ResourceMetrics
	metrics  pmetric.MetricSlice
	opened   bool
	written  [len(schema.All)]pmetric.Metric
	begun    [len(schema.All)]bool
	// loan is nil unless the writer goes on from batch to batch.
	loan *loan
}

// NewWriter returns a writer that calls resource before its first point.
func NewWriter(scope *Scope, resource func() pmetric.ResourceMetrics) *Writer {
	return &Writer{scope: scope, resource: resource}
}

// write adds a point, or a staleness marker if v has no value.
func (w *Writer) write(shared pcommon.Map, e *entry, at time.Time, v opt.Float) {
	if w.scope.Disabled[e.metric.Index] {
		return
	}
	if w.loan != nil && w.rewrite(e, at, v) {
		return
	}
	metric := w.metric(e.metric)
	if e.metric.Kind == schema.Histogram {
		p := metric.Histogram().DataPoints().AppendEmpty()
		e.current.Histogram.fill(p, v.AtLeast(1))
		describe(p, shared, e, at, v.OK)
		return
	}
	points, _ := Points(metric)
	p := points.AppendEmpty()
	setValue(p, e.metric, v)
	describe(p, shared, e, at, v.OK)
	if w.loan != nil {
		w.loan.keep(e, p, v)
	}
}

func setValue(p pmetric.NumberDataPoint, m *schema.Metric, v opt.Float) {
	if v.OK && m.Integer {
		p.SetIntValue(int64(math.Round(v.Value)))
	} else if v.OK {
		p.SetDoubleValue(v.Value)
	}
}

func describe[P Point](p P, shared pcommon.Map, e *entry, at time.Time, live bool) {
	p.SetTimestamp(pcommon.NewTimestampFromTime(at))
	if !e.start.IsZero() {
		p.SetStartTimestamp(pcommon.NewTimestampFromTime(e.start))
	}
	p.SetFlags(pmetric.DefaultDataPointFlags.WithNoRecordedValue(!live))
	attributes := p.Attributes()
	attributes.EnsureCapacity(shared.Len() + len(e.extra.list))
	shared.CopyTo(attributes) // unlike putting them one by one, this does not search for each key
	e.extra.PutInto(attributes)
}

func (w *Writer) metric(m *schema.Metric) pmetric.Metric {
	if w.begun[m.Index] {
		return w.written[m.Index]
	}
	if !w.opened {
		scoped := w.resource().ScopeMetrics().AppendEmpty()
		scoped.Scope().SetName(w.scope.Name)
		scoped.Scope().SetVersion(w.scope.Version)
		w.metrics, w.opened = scoped.Metrics(), true
	}
	metric := w.metrics.AppendEmpty()
	metric.SetName(m.Name)
	metric.SetDescription(m.Description)
	metric.SetUnit(m.Unit)
	switch m.Kind {
	case schema.Gauge:
		metric.SetEmptyGauge()
	case schema.Histogram:
		metric.SetEmptyHistogram().SetAggregationTemporality(pmetric.AggregationTemporalityCumulative)
	default:
		sum := metric.SetEmptySum()
		sum.SetAggregationTemporality(pmetric.AggregationTemporalityCumulative)
		sum.SetIsMonotonic(m.Kind == schema.Counter)
	}
	w.written[m.Index], w.begun[m.Index] = metric, true
	return metric
}
