package series

import (
	"time"

	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// Histogram is a distribution.
type Histogram struct {
	// Bounds are the buckets' upper ends. Counts has one bucket more, for all above them.
	Bounds, Counts []float64
	Sum            float64
}

// HistogramOf returns a point's buckets.
func HistogramOf(p pmetric.HistogramDataPoint) *Histogram {
	h := &Histogram{Bounds: p.ExplicitBounds().AsRaw(), Counts: make([]float64, p.BucketCounts().Len()), Sum: p.Sum()}
	for i, count := range p.BucketCounts().All() {
		h.Counts[i] = float64(count)
	}
	return h
}

// Count returns the number of observations.
func (h *Histogram) Count() (n float64) {
	for _, count := range h.Counts {
		n += count
	}
	return n
}

// Distribution is Total for a histogram.
func (s *Group) Distribution(m *schema.Metric, extra Labels, h *Histogram, start time.Time) {
	e, _ := s.put(m, extra, h.Count())
	e.lingers, e.start, e.histogram = true, start, h
}

// Open makes a total that has just been set for the first time open with a 0.
func (s *Group) Open(m *schema.Metric, extra Labels) {
	e, _ := s.find(m, extra)
	e.opening = true
}

// fill gives a point the histogram's buckets. They are empty unless counted is set.
func (h *Histogram) fill(p pmetric.HistogramDataPoint, counted bool) {
	p.ExplicitBounds().FromRaw(h.Bounds)
	counts := make([]uint64, len(h.Counts))
	if p.SetSum(0); counted {
		for i, count := range h.Counts {
			counts[i] = uint64(count)
		}
		p.SetSum(h.Sum)
		p.SetCount(uint64(h.Count()))
	}
	p.BucketCounts().FromRaw(counts)
}
