package timerange

import (
	"math"
	"slices"
	"sort"
)

// Point is a running sum at a time: a counter's rise, or a gauge's integral, over the measured time so far.
type Point struct{ At, Total float64 }

// curve is a series as running sums, so that any window is a difference of two. It is level through a gap.
type curve []Point

// maxPoints keeps memory level however long a run is.
const maxPoints = 512

// add appends a point. The points on both sides of each pin stay for good.
func (c curve) add(p Point, pins []float64) curve {
	if len(c) >= maxPoints+4*len(pins) {
		c = c.thinned(pins)
	}
	return append(c, p)
}

// thinned drops the points that a straight line between their neighbours
// misses least, by the area between. Corners stay, such as where a load or a gap began.
func (c curve) thinned(pins []float64) curve {
	areas := make([]float64, len(c))
	areas[0], areas[len(c)-1] = math.Inf(1), math.Inf(1)
	for i := 1; i < len(c)-1; i++ {
		a, p, b := c[i-1], c[i], c[i+1]
		areas[i] = math.Abs(p.Total-between(a, b, p.At)) * (b.At - a.At)
		// Where a series comes to rest or leaves it, a window may begin or end.
		if (a.Total == p.Total) != (p.Total == b.Total) {
			areas[i] *= 16
		}
		if at := sort.SearchFloat64s(pins, a.At); at < len(pins) && pins[at] <= b.At {
			areas[i] = math.Inf(1)
		}
	}
	// The median of every seventh area is near enough to that of all, and sorting is most of a long run's cost.
	const stride = 7
	some := make([]float64, 0, len(c)/stride+1)
	for i := 1; i < len(c); i += stride {
		some = append(some, areas[i])
	}
	slices.Sort(some)
	limit := some[len(some)/2]
	kept, dropped := c[:0], false
	for i, p := range c {
		// The area of a point was worked out with its neighbours in place, so two in a row never go.
		dropped = !dropped && areas[i] <= limit && !math.IsInf(areas[i], 1)
		if !dropped {
			kept = append(kept, p)
		}
	}
	return kept
}

func between(a, b Point, t float64) float64 {
	return a.Total + (t-a.At)/(b.At-a.At)*(b.Total-a.Total)
}

// at stands still outside the curve.
func (c curve) at(t float64) float64 {
	i := sort.Search(len(c), func(i int) bool { return c[i].At >= t })
	switch {
	case i == len(c):
		return c[i-1].Total
	case i == 0 || c[i].At == t:
		return c[i].Total
	default:
		return between(c[i-1], c[i], t)
	}
}

// since drops the points that a window from some time on does not need.
func (c curve) since(t float64) curve {
	return slices.Delete(c, 0, max(sort.Search(len(c), func(i int) bool { return c[i].At > t })-1, 0))
}

// sumOf adds up curves, in a time that grows with their points and not with the square of their number.
func sumOf(curves []curve) (sum curve) {
	type bend struct{ at, slope float64 }
	var bends []bend
	for _, c := range curves {
		for i := 1; i < len(c); i++ {
			if length := c[i].At - c[i-1].At; length > 0 {
				slope := (c[i].Total - c[i-1].Total) / length
				bends = append(bends, bend{c[i-1].At, slope}, bend{c[i].At, -slope})
			}
		}
	}
	sort.Slice(bends, func(a, b int) bool { return bends[a].at < bends[b].at })
	var slope float64
	for i, b := range bends {
		if i == 0 {
			sum = curve{{At: b.at}}
		} else if last := sum[len(sum)-1]; b.at > last.At {
			sum = append(sum, Point{At: b.at, Total: last.Total + max(slope, 0)*(b.at-last.At)})
		}
		slope += b.slope
	}
	for len(sum) > maxPoints {
		sum = sum.thinned(nil)
	}
	return slices.Clone(sum)
}
