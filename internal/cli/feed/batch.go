package feed

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// promSeries is a Prometheus series in OTLP's terms.
type promSeries struct {
	metric *schema.Metric
	host   string
	labels series.Labels
	// bound is a histogram bucket's upper bound. It is NaN on a histogram's sum and on other series.
	bound float64
}

func newPromSeries(m *schema.Metric, labels iter.Seq2[string, string]) *promSeries {
	s := &promSeries{metric: m, bound: math.NaN()}
	var attributes []series.Label
	for name, value := range labels {
		switch name {
		case promquery.ExportedInstance:
			s.host = value
		case promquery.Instance:
			s.host = cmp.Or(s.host, value)
		case "le":
			if bound, err := strconv.ParseFloat(value, 64); err == nil {
				s.bound = bound
			}
		default:
			if attribute, ok := attributesByLabel[name]; ok {
				attributes = append(attributes, series.Str(attribute, value))
			}
		}
	}
	slices.SortFunc(attributes, func(a, b series.Label) int { return strings.Compare(a.Key, b.Key) })
	s.labels = series.NewLabels(attributes...)
	return s
}

func (s *promSeries) ofEngine() bool { return s.metric.Component == schema.InferenceStatus.Component }

type promSample struct {
	*promSeries
	value float64
}

// batchBuilder writes one host's samples as a batch.
type batchBuilder struct {
	batch   pmetric.Metrics
	metrics pmetric.MetricSlice
	numbers map[*schema.Metric]pmetric.NumberDataPointSlice
}

func newBatchBuilder(host string) *batchBuilder {
	b := &batchBuilder{batch: pmetric.NewMetrics(), numbers: map[*schema.Metric]pmetric.NumberDataPointSlice{}}
	rm := b.batch.ResourceMetrics().AppendEmpty()
	series.HostResource(host).PutInto(rm.Resource().Attributes())
	b.metrics = rm.ScopeMetrics().AppendEmpty().Metrics()
	return b
}

func (b *batchBuilder) newMetric(m *schema.Metric) pmetric.Metric {
	metric := b.metrics.AppendEmpty()
	metric.SetName(m.Name)
	metric.SetUnit(m.Unit)
	return metric
}

// point adds a point without a value.
func (b *batchBuilder) point(s *promSeries, at time.Time) pmetric.NumberDataPoint {
	points, begun := b.numbers[s.metric]
	if !begun {
		if metric := b.newMetric(s.metric); s.metric.Kind == schema.Gauge {
			points = metric.SetEmptyGauge().DataPoints()
		} else {
			sum := metric.SetEmptySum()
			sum.SetAggregationTemporality(pmetric.AggregationTemporalityCumulative)
			sum.SetIsMonotonic(s.metric.Kind == schema.Counter)
			points = sum.DataPoints()
		}
		b.numbers[s.metric] = points
	}
	p := points.AppendEmpty()
	p.SetTimestamp(pcommon.NewTimestampFromTime(at))
	s.labels.PutInto(p.Attributes())
	return p
}

func (b *batchBuilder) stalenessMarker(s *promSeries, at time.Time) {
	b.point(s, at).SetFlags(pmetric.DefaultDataPointFlags.WithNoRecordedValue(true))
}

// histograms puts buckets and sums together again. A histogram without its last bucket is left out.
func (b *batchBuilder) histograms(samples []promSample, at time.Time) {
	groups := map[string][]promSample{}
	for _, s := range samples {
		groups[s.key()] = append(groups[s.key()], s)
	}
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		parts := groups[key]
		slices.SortFunc(parts, func(a, b promSample) int { return cmp.Compare(a.bound, b.bound) }) // the sum comes first
		last := parts[len(parts)-1]
		if !math.IsInf(last.bound, 1) {
			continue
		}
		histogram := b.newMetric(last.metric).SetEmptyHistogram()
		histogram.SetAggregationTemporality(pmetric.AggregationTemporalityCumulative)
		p := histogram.DataPoints().AppendEmpty()
		p.SetTimestamp(pcommon.NewTimestampFromTime(at))
		last.labels.PutInto(p.Attributes())
		fillHistogram(p, parts)
	}
}

func fillHistogram(p pmetric.HistogramDataPoint, parts []promSample) {
	var below float64
	for _, part := range parts {
		if math.IsNaN(part.bound) {
			p.SetSum(part.value)
			continue
		}
		if !math.IsInf(part.bound, 1) {
			p.ExplicitBounds().Append(part.bound)
		}
		p.BucketCounts().Append(uint64(max(part.value-below, 0)))
		below = max(below, part.value)
	}
	p.SetCount(uint64(below))
}

// key is equal for the series of one histogram.
func (s *promSeries) key() string { return s.metric.Name + "\x00" + s.labels.Key() }
