package timerange

import (
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
)

// Distribution is a histogram's observations in a window.
type Distribution struct {
	// bounds end with +Inf, and below holds the observations up to each.
	bounds, below []float64
	coverage      Coverage
	Sum           Measure
}

// Part returns one part of each histogram, such as reader.CountPart.
func (set Set) Part(part string) Set {
	return set.Where(func(s *Series) bool { return s.Part == part })
}

// Distribution adds up the histograms, as sum by (le) does.
func (set Set) Distribution(w Window) Distribution {
	d := Distribution{Sum: set.Part(reader.SumPart).Increase(w), coverage: Whole}
	buckets := map[float64]Set{}
	for _, s := range set.In(w) {
		if bound, err := strconv.ParseFloat(s.Part, 64); err == nil {
			buckets[bound] = append(buckets[bound], s)
		}
	}
	if !buckets[math.Inf(1)].Increase(w).OK {
		return d
	}
	highest := 0.0
	for _, bound := range slices.Sorted(maps.Keys(buckets)) {
		rise := buckets[bound].Increase(w)
		highest = max(highest, rise.Value)
		d.bounds, d.below, d.coverage = append(d.bounds, bound), append(d.below, highest), d.coverage.And(rise.Coverage)
	}
	return d
}

// Count is absent without a histogram.
func (d Distribution) Count() Measure {
	if len(d.below) == 0 {
		return Measure{}
	}
	return d.measure(d.below[len(d.below)-1])
}

func (d Distribution) measure(v float64) Measure {
	return Measure{Float: opt.Some(v), Coverage: d.coverage}
}

// Mean is absent without observations.
func (d Distribution) Mean() Measure { return d.Sum.Over(d.Count()) }

// Quantile interpolates as Prometheus's histogram_quantile does. It is coarse
// in the first bucket and the last, where the histogram knows only one end.
func (d Distribution) Quantile(q float64) (v Measure, coarse bool) {
	if len(d.bounds) < 2 || d.Count().Value == 0 {
		return v, false
	}
	rank := q * d.Count().Value
	i, _ := slices.BinarySearch(d.below, rank)
	switch {
	case i >= len(d.bounds)-1:
		return d.measure(d.bounds[len(d.bounds)-2]), true
	case i == 0:
		return d.measure(d.bounds[0] * rank / d.below[0]), true
	default:
		return d.measure(d.bounds[i-1] + (d.bounds[i]-d.bounds[i-1])*(rank-d.below[i-1])/(d.below[i]-d.below[i-1])), false
	}
}

// Bucket returns the bounds between which a quantile is known to lie, and the share of all observations that lie there.
// It is for a quantile that is present.
func (d Distribution) Bucket(q float64) (above, atMost, share float64) {
	i, _ := slices.BinarySearch(d.below, q*d.Count().Value)
	if i == 0 {
		return 0, d.bounds[0], d.below[0] / d.Count().Value
	}
	return d.bounds[i-1], d.bounds[i], (d.below[i] - d.below[i-1]) / d.Count().Value
}
