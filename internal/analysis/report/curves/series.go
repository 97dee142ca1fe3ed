package curves

import (
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// Series is one series.
type Series struct {
	// Started is the start time of a counter's first point, or 0.
	Started float64
	// Peak is the highest value within the run.
	Peak opt.Float

	attributes map[string]string
	labels     uint64
	curve      curve
	// value and start are the last sample's, and step its distance from the one before.
	value, start, step float64
}

// Get returns an attribute, or "".
func (s *Series) Get(key string) string { return s.attributes[key] }

func (s *Series) add(sample *Sample, d *Data) {
	isTotal := sample.Metric.Kind == schema.Counter || sample.Metric.Kind == schema.Histogram
	if sample.At >= d.run.From && sample.At <= d.run.To {
		s.Peak = s.Peak.Max(opt.Some(sample.Value))
	}
	if len(s.curve) == 0 {
		s.Started, s.start, s.value, s.curve = sample.Start, sample.Start, sample.Value, curve{{At: sample.At}}
		if !isTotal || sample.Start <= d.Span.From || sample.Start >= sample.At {
			return
		}
		s.value, s.curve[0].At = 0, sample.Start // it began during the run, so all of it counts
	}
	p := s.curve[len(s.curve)-1]
	step := sample.At - p.At
	if step <= 0 {
		return
	}
	// A reading describes the time before it, but not a gap. A total goes on through one.
	covered := step
	if !isTotal && s.step > 0 && step > 3*s.step+2 {
		covered = s.step
	}
	switch {
	case !isTotal:
		p.Total += sample.Value * covered
	case sample.Value < s.value, sample.Start != s.start && sample.Start >= p.At && sample.Start < sample.At:
		p.Total += sample.Value
	default:
		p.Total += sample.Value - s.value
	}
	s.curve = s.curve.add(Point{sample.At, p.Total, p.Covered + covered}, d.pins)
	s.value, s.start, s.step = sample.Value, sample.Start, max(covered, min(step, 2*s.step), s.step/2)
}

// Set is some series.
type Set []*Series

// Where returns those for which keep holds.
func (set Set) Where(keep func(*Series) bool) Set {
	return slices.DeleteFunc(slices.Clone(set), func(s *Series) bool { return !keep(s) })
}

// With returns those whose attribute has one of some values.
func (set Set) With(key string, values ...string) Set {
	return set.Where(func(s *Series) bool { return slices.Contains(values, s.Get(key)) })
}

// In returns those that have a point in a window, or on both sides of it.
func (set Set) In(w Window) Set {
	return set.Where(func(s *Series) bool { return s.curve[0].At <= w.To && s.curve[len(s.curve)-1].At >= w.From })
}

// By groups the series by attributes, in the order in which they came.
func (set Set) By(keys ...string) (groups []Set) {
	positions := map[string]int{}
	for _, s := range set {
		var key string
		for _, k := range keys {
			key += s.Get(k) + "\x00"
		}
		if _, known := positions[key]; !known {
			positions[key], groups = len(groups), append(groups, nil)
		}
		groups[positions[key]] = append(groups[positions[key]], s)
	}
	return groups
}

// Get returns the first value that any of the series has for an attribute.
func (set Set) Get(key string) string {
	for _, s := range set {
		if v := s.Get(key); v != "" {
			return v
		}
	}
	return ""
}

// Span is from the first point to the last. It is empty without any.
func (set Set) Span() Window {
	w := Window{Always.To, Always.From}
	for _, s := range set {
		w = Window{min(w.From, s.curve[0].At), max(w.To, s.curve[len(s.curve)-1].At)}
	}
	return w
}

func (set Set) over(w Window) (total, covered float64) {
	for _, s := range set {
		if a, b := s.curve.at(w.From), s.curve.at(w.To); w.From < w.To {
			total, covered = total+b.Total-a.Total, covered+b.Covered-a.Covered
		}
	}
	return total, covered
}

// Increase is the counters' rise, or the gauges' integral. It is absent without data in the window.
func (set Set) Increase(w Window) opt.Float {
	total, covered := set.over(w)
	return opt.Float{Value: total, OK: covered > 0}
}

// Rate is the sum of the gauges, or of the counters' rates, over the part of the window that has data.
func (set Set) Rate(w Window) opt.Float {
	total, covered := set.over(w)
	return opt.Some(total).Over(opt.Some(min(covered, w.Within(set.Span()).Length())))
}

// Mean is the mean of the gauges.
func (set Set) Mean(w Window) opt.Float {
	total, covered := set.over(w)
	return opt.Some(total).Over(opt.Some(covered))
}

// Peak is the highest value of any of the series within the run.
func (set Set) Peak() (peak opt.Float) {
	for _, s := range set {
		peak = peak.Max(s.Peak)
	}
	return peak
}

// Points returns the sum of the series at each time at which one has a point.
func (set Set) Points() []Point {
	var times []float64
	for _, s := range set {
		for _, p := range s.curve {
			times = append(times, p.At)
		}
	}
	slices.Sort(times)
	var points []Point
	for _, t := range slices.Compact(times) {
		total, _ := set.over(Window{Always.From, t})
		points = append(points, Point{At: t, Total: total})
	}
	return points
}
