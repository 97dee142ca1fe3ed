// Package batch writes OTLP batches point by point, for tests of what reads them.
package batch

import (
	"math"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// Point is one point. Its times are in seconds since 1970.
type Point struct {
	// Series is a metric's name and then its attributes, as in "hw.power hw.id=GPU-0 gpu.index=0".
	Series           string
	At, Start, Value float64
	// Ended makes it a staleness marker.
	Ended bool
	// Histogram takes the place of Value.
	Histogram *series.Histogram
}

func timestamp(seconds float64) pcommon.Timestamp {
	return pcommon.Timestamp(math.Round(seconds*1e6)) * 1e3
}

// Of returns the batch of one host. It panics on a metric that gpuproc does not have.
func Of(host string, points ...Point) pmetric.Metrics {
	b := pmetric.NewMetrics()
	rm := b.ResourceMetrics().AppendEmpty()
	series.HostResource(host).PutInto(rm.Resource().Attributes())
	metrics := rm.ScopeMetrics().AppendEmpty().Metrics()
	for _, p := range points {
		name, attributes, _ := strings.Cut(p.Series, " ")
		metric := metrics.AppendEmpty()
		metric.SetName(name)
		written := add(metric, schema.Lookup(name).Kind, p)
		written.SetTimestamp(timestamp(p.At))
		written.SetStartTimestamp(timestamp(p.Start))
		written.SetFlags(pmetric.DefaultDataPointFlags.WithNoRecordedValue(p.Ended))
		for pair := range strings.FieldsSeq(attributes) {
			key, value, _ := strings.Cut(pair, "=")
			written.Attributes().PutStr(key, value)
		}
	}
	return b
}

func add(metric pmetric.Metric, kind schema.Kind, p Point) series.Point {
	var number pmetric.NumberDataPoint
	switch kind {
	case schema.Histogram:
		h := metric.SetEmptyHistogram().DataPoints().AppendEmpty()
		h.ExplicitBounds().FromRaw(p.Histogram.Bounds)
		for _, count := range p.Histogram.Counts {
			h.BucketCounts().Append(uint64(math.Round(count)))
		}
		h.SetSum(p.Histogram.Sum)
		return h
	case schema.Gauge:
		number = metric.SetEmptyGauge().DataPoints().AppendEmpty()
	default:
		number = metric.SetEmptySum().DataPoints().AppendEmpty()
		metric.Sum().SetIsMonotonic(kind == schema.Counter)
	}
	number.SetDoubleValue(p.Value)
	return number
}
