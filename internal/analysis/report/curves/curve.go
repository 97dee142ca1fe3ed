package curves

import (
	"math"
	"slices"
	"sort"
	"time"
)

// Window is a stretch of time, in seconds since 1970.
type Window struct{ From, To float64 }

// Always holds all of time.
var Always = Window{math.Inf(-1), math.Inf(1)}

// Seconds converts a time.
func Seconds(t time.Time) float64 { return float64(t.UnixMicro()) / 1e6 }

// Time is the reverse of Seconds.
func Time(seconds float64) time.Time { return time.UnixMilli(int64(math.Round(seconds * 1e3))).UTC() }

// Length is 0 for an empty window.
func (w Window) Length() float64 { return max(w.To-w.From, 0) }

// Within returns the part of w that lies in other.
func (w Window) Within(other Window) Window {
	return Window{max(w.From, other.From), min(w.To, other.To)}
}

// Bins cuts the window into n.
func (w Window) Bins(n int) []Window {
	bins, step := make([]Window, n), w.Length()/float64(n)
	for i := range bins {
		bins[i] = Window{w.From + float64(i)*step, w.From + float64(i+1)*step}
	}
	return bins
}

// Point is a running total at a time: a counter's, or a gauge's integral.
type Point struct {
	At, Total float64
	// Covered is the seconds so far for which there was data.
	Covered float64
}

// curve is a series as running totals, so that any window is a difference of two.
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
// misses least, by the area between. Corners stay, such as where a load began.
func (c curve) thinned(pins []float64) curve {
	areas := make([]float64, len(c))
	scale := (c[len(c)-1].Total - c[0].Total) / (c[len(c)-1].At - c[0].At)
	for i := range c {
		if i == 0 || i == len(c)-1 {
			areas[i] = math.Inf(1)
			continue
		}
		a, p, b := c[i-1], c[i], c[i+1]
		line := between(a, b, p.At)
		areas[i] = (math.Abs(p.Total-line.Total) + math.Abs(p.Covered-line.Covered)*max(scale, 1e-9)) * (b.At - a.At)
		// Where a series comes to rest or leaves it, a window may begin or end.
		if (a.Total == p.Total) != (p.Total == b.Total) {
			areas[i] *= 16
		}
		if at := sort.SearchFloat64s(pins, a.At); at < len(pins) && pins[at] <= b.At {
			areas[i] = math.Inf(1)
		}
	}
	limit := slices.Sorted(slices.Values(areas))[len(c)/2]
	kept, dropped := c[:0], false
	for i, p := range c {
		if dropped = !dropped && areas[i] <= limit && !math.IsInf(areas[i], 1); !dropped {
			kept = append(kept, p)
		}
	}
	return kept
}

func between(a, b Point, t float64) Point {
	share := (t - a.At) / (b.At - a.At)
	return Point{t, a.Total + share*(b.Total-a.Total), a.Covered + share*(b.Covered-a.Covered)}
}

// at stands still outside the curve.
func (c curve) at(t float64) Point {
	switch i := sort.Search(len(c), func(i int) bool { return c[i].At >= t }); {
	case i == len(c):
		return c[i-1]
	case i == 0 || c[i].At == t:
		return c[i]
	default:
		return between(c[i-1], c[i], t)
	}
}
