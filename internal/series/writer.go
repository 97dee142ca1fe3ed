package series

import (
	"math"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/opt"
	"github.com/gpuproc/gpuproc/internal/schema"
)

// Scope is what all of a component's writers share.
type Scope struct {
	Name, Version string
	Disabled      schema.Mask
}

// Writer adds points to one resource of a batch, one metric per name. It adds
// nothing to the batch until it has a point.
type Writer struct {
	scope    *Scope
	resource func() pmetric.ResourceMetrics
	metrics  pmetric.MetricSlice
	opened   bool
	points   [len(schema.All)]pmetric.NumberDataPointSlice
	begun    [len(schema.All)]bool
}

// NewWriter returns a writer that calls resource before its first point.
func NewWriter(scope *Scope, resource func() pmetric.ResourceMetrics) *Writer {
	return &Writer{scope: scope, resource: resource}
}

// write adds a point, or an end marker if v has no value.
func (w *Writer) write(labels Labels, e *entry, at time.Time, v opt.Float) {
	if w.scope.Disabled[e.metric.Index] {
		return
	}
	p := w.pointsOf(e.metric).AppendEmpty()
	p.SetTimestamp(pcommon.NewTimestampFromTime(at))
	if !e.start.IsZero() {
		p.SetStartTimestamp(pcommon.NewTimestampFromTime(e.start))
	}
	switch {
	case !v.OK:
		p.SetFlags(pmetric.DefaultDataPointFlags.WithNoRecordedValue(true))
	case e.metric.Integer:
		p.SetIntValue(int64(math.Round(v.Value)))
	default:
		p.SetDoubleValue(v.Value)
	}
	attributes := p.Attributes()
	attributes.EnsureCapacity(len(labels.list) + len(e.extra.list))
	labels.PutInto(attributes)
	e.extra.PutInto(attributes)
}

func (w *Writer) pointsOf(m *schema.Metric) pmetric.NumberDataPointSlice {
	if w.begun[m.Index] {
		return w.points[m.Index]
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
	if m.Kind == schema.Gauge {
		w.points[m.Index] = metric.SetEmptyGauge().DataPoints()
	} else {
		sum := metric.SetEmptySum()
		sum.SetAggregationTemporality(pmetric.AggregationTemporalityCumulative)
		sum.SetIsMonotonic(m.Kind == schema.Counter)
		w.points[m.Index] = sum.DataPoints()
	}
	w.begun[m.Index] = true
	return w.points[m.Index]
}
