package series

import (
	"iter"
	"math"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Metrics yields every metric of a batch, with its resource.
func Metrics(batch pmetric.Metrics) iter.Seq2[pmetric.ResourceMetrics, pmetric.Metric] {
	return func(yield func(pmetric.ResourceMetrics, pmetric.Metric) bool) {
		for _, rm := range batch.ResourceMetrics().All() {
			for _, sm := range rm.ScopeMetrics().All() {
				for _, m := range sm.Metrics().All() {
					if !yield(rm, m) {
						return
					}
				}
			}
		}
	}
}

// Point is what the points of gauges, sums and histograms have in common.
type Point interface {
	Timestamp() pcommon.Timestamp
	SetTimestamp(pcommon.Timestamp)
	StartTimestamp() pcommon.Timestamp
	SetStartTimestamp(pcommon.Timestamp)
	SetFlags(pmetric.DataPointFlags)
	Attributes() pcommon.Map
}

// Timed yields every such point of a batch.
func Timed(batch pmetric.Metrics) iter.Seq[Point] {
	return func(yield func(Point) bool) {
		for _, m := range Metrics(batch) {
			if points, ok := Points(m); ok {
				for _, p := range points.All() {
					if !yield(p) {
						return
					}
				}
			} else if m.Type() == pmetric.MetricTypeHistogram {
				for _, p := range m.Histogram().DataPoints().All() {
					if !yield(p) {
						return
					}
				}
			}
		}
	}
}

// Points returns the points of a gauge or a sum. ok is false for other types.
func Points(m pmetric.Metric) (points pmetric.NumberDataPointSlice, ok bool) {
	switch m.Type() {
	case pmetric.MetricTypeGauge:
		return m.Gauge().DataPoints(), true
	case pmetric.MetricTypeSum:
		return m.Sum().DataPoints(), true
	default:
		return points, false
	}
}

// Value returns a point's value. End markers, NaN and infinities have none.
func Value(p pmetric.NumberDataPoint) opt.Float {
	switch {
	case p.Flags().NoRecordedValue():
		return opt.Float{}
	case p.ValueType() == pmetric.NumberDataPointValueTypeInt:
		return opt.Some(float64(p.IntValue()))
	case p.ValueType() == pmetric.NumberDataPointValueTypeDouble && !math.IsNaN(p.DoubleValue()) && !math.IsInf(p.DoubleValue(), 0):
		return opt.Some(p.DoubleValue())
	default:
		return opt.Float{}
	}
}
