package series

import (
	"go.opentelemetry.io/collector/pdata/pmetric"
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

// fill gives a point the histogram's buckets. They are empty unless counted is set.
func (h *Histogram) fill(p pmetric.HistogramDataPoint, counted bool) {
	p.ExplicitBounds().FromRaw(h.Bounds)
	counts := make([]uint64, len(h.Counts))
	p.SetSum(0)
	if counted {
		for i, count := range h.Counts {
			counts[i] = uint64(count)
		}
		p.SetSum(h.Sum)
		p.SetCount(uint64(h.Count()))
	}
	p.BucketCounts().FromRaw(counts)
}
