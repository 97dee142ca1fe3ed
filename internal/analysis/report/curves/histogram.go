package curves

import (
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Distribution is a histogram's observations in a window.
type Distribution struct {
	// bounds end with +Inf, and below holds the observations up to each.
	bounds, below []float64
	Sum           opt.Float
}

// Distribution adds up the histograms, as sum by (le) does.
func (set Set) Distribution(w Window) (d Distribution) {
	below := map[float64]float64{}
	for _, part := range set.By(Part) {
		rise := part.Increase(w)
		if bound, err := strconv.ParseFloat(part.Get(Part), 64); err == nil && rise.OK {
			below[bound] += rise.Value
		} else if part.Get(Part) == SumPart {
			d.Sum = rise
		}
	}
	if _, whole := below[math.Inf(1)]; !whole {
		return d
	}
	highest := 0.0
	for _, bound := range slices.Sorted(maps.Keys(below)) {
		highest = max(highest, below[bound])
		d.bounds, d.below = append(d.bounds, bound), append(d.below, highest)
	}
	return d
}

// Count is absent without a histogram.
func (d Distribution) Count() opt.Float {
	if len(d.below) == 0 {
		return opt.Float{}
	}
	return opt.Some(d.below[len(d.below)-1])
}

// Mean is absent without observations.
func (d Distribution) Mean() opt.Float { return d.Sum.Over(d.Count()) }

// Quantile interpolates as Prometheus's histogram_quantile does. It is coarse
// in the first bucket and the last, where the histogram knows only one end.
func (d Distribution) Quantile(q float64) (v opt.Float, coarse bool) {
	if len(d.bounds) < 2 || d.Count().Value == 0 {
		return v, false
	}
	rank := q * d.Count().Value
	i, _ := slices.BinarySearch(d.below, rank)
	switch {
	case i >= len(d.bounds)-1:
		return opt.Some(d.bounds[len(d.bounds)-2]), true
	case i == 0:
		return opt.Some(d.bounds[0] * rank / d.below[0]), true
	default:
		return opt.Some(d.bounds[i-1] + (d.bounds[i]-d.bounds[i-1])*(rank-d.below[i-1])/(d.below[i]-d.below[i-1])), false
	}
}
