package reader

import (
	"hash/maphash"
	"math"
	"strconv"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// A histogram is read as one counter per cumulative bucket, whose Part is its upper bound, and one for its sum.
const (
	// CountPart is the Part of the last bucket, which counts every observation.
	CountPart = "+Inf"
	// SumPart is the Part of the sum.
	SumPart = "sum"
)

// maxBuckets bounds the series that one histogram can make.
const maxBuckets = 256

// Seconds converts a time to the reader's unit.
func Seconds(t time.Time) float64 { return float64(t.UnixMicro()) / 1e6 }

// Time is the reverse of Seconds.
func Time(seconds float64) time.Time { return time.UnixMicro(int64(math.Round(seconds * 1e6))).UTC() }

func secondsOf(t pcommon.Timestamp) float64 { return float64(t/1e3) / 1e6 }

// point is one value as a batch holds it, with its times on the host's own clock.
type point struct {
	metric               *schema.Metric
	part                 string
	key, attributesHash  uint64
	attributes, resource pcommon.Map
	// start is 0 where the source has no start times.
	at, start float64
	// value is absent on a staleness marker.
	value opt.Float
}

// decode sorts the wanted points of a batch by host.
func (r *Reader) decode(batch pmetric.Metrics) {
	for _, rm := range batch.ResourceMetrics().All() {
		resource := rm.Resource().Attributes()
		name, _ := text.Label(Host(resource))
		for _, sm := range rm.ScopeMetrics().All() {
			for _, m := range sm.Metrics().All() {
				if metric := schema.Lookup(m.Name()); metric != nil && r.wanted[metric.Index] {
					r.decodeMetric(name, resource, metric, m)
				}
			}
		}
	}
}

func (r *Reader) decodeMetric(host string, resource pcommon.Map, metric *schema.Metric, m pmetric.Metric) {
	var last *hostState
	begin := func(p series.Point) (*hostState, point) {
		// A collector that relays dcgm-exporters names each GPU's host on its points.
		name := host
		if own, ok := p.Attributes().Get(schema.AttrHostName); ok {
			name, _ = text.Label(own.Str())
		}
		if last == nil || last.name != name {
			last = r.host(name)
		}
		decoded := point{
			metric: metric, attributes: p.Attributes(), resource: resource,
			at: secondsOf(p.Timestamp()), start: secondsOf(p.StartTimestamp()),
		}
		decoded.key, decoded.attributesHash = hashes(metric, p.Attributes())
		return last, decoded
	}

	if points, ok := series.Points(m); ok && metric.Kind != schema.Histogram {
		for _, p := range points.All() {
			h, decoded := begin(p)
			decoded.value = series.Value(p)
			// A NaN is no reading, but it does not end its series either.
			if decoded.value.OK || p.Flags().NoRecordedValue() {
				h.points = append(h.points, decoded)
			}
		}
	} else if m.Type() == pmetric.MetricTypeHistogram && metric.Kind == schema.Histogram {
		for _, p := range m.Histogram().DataPoints().All() {
			h, decoded := begin(p)
			h.addHistogram(decoded, p)
		}
	}
}

func (h *hostState) addHistogram(whole point, p pmetric.HistogramDataPoint) {
	bounds, counts := p.ExplicitBounds(), p.BucketCounts()
	if counts.Len() != bounds.Len()+1 || counts.Len() > maxBuckets {
		return
	}
	addPart := func(name string, value float64) {
		part := whole
		part.part, part.key = name, whole.key+maphash.String(seed, name)
		part.value = opt.Float{Value: value, OK: !p.Flags().NoRecordedValue()}
		h.points = append(h.points, part)
	}
	var below float64
	for i, bound := range bounds.All() {
		below += float64(counts.At(i))
		addPart(strconv.FormatFloat(bound, 'g', -1, 64), below)
	}
	addPart(CountPart, below+float64(counts.At(bounds.Len())))
	if p.HasSum() && !math.IsNaN(p.Sum()) && !math.IsInf(p.Sum(), 0) {
		addPart(SumPart, p.Sum())
	}
}

func (r *Reader) host(name string) *hostState {
	h := r.hosts[name]
	if h == nil {
		h = &hostState{name: name, series: map[uint64]*Series{}}
		r.hosts[name] = h
	}
	if !h.touched {
		h.touched = true
		r.touched = append(r.touched, h)
	}
	return h
}
