package timerange

import (
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Set is some series. Its series may come and go, as those of a job's workers
// do: a time counts as measured if any of them measured it. To require data of
// each GPU or engine, take a Measure of each and add those up.
type Set []*Series

// Where returns those for which keep holds.
func (set Set) Where(keep func(*Series) bool) (kept Set) {
	for _, s := range set {
		if keep(s) {
			kept = append(kept, s)
		}
	}
	return kept
}

// With returns those whose attribute has one of some values.
func (set Set) With(key string, values ...string) Set {
	return set.Where(func(s *Series) bool { return slices.Contains(values, s.Get(key)) })
}

// In returns those that have a point in a window, or on both sides of it.
func (set Set) In(w Window) Set {
	return set.Where(func(s *Series) bool { return s.Span().From <= w.To && s.Span().To >= w.From })
}

// By groups the series by attributes, in the order in which they came.
func (set Set) By(keys ...string) (groups []Set) {
	positions, values := map[string]int{}, make([]string, len(keys))
	for _, s := range set {
		for i, key := range keys {
			values[i] = s.Get(key)
		}
		key := strings.Join(values, "\x00")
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
	w := Never
	for _, s := range set {
		w = w.Hull(s.Span())
	}
	return w
}

// Step is the longest usual step of the series.
func (set Set) Step() (step float64) {
	for _, s := range set {
		step = max(step, s.Step())
	}
	return step
}

// Measured returns the parts of a window that any of the series measured.
func (set Set) Measured(w Window) Windows {
	var all []Window
	for _, s := range set {
		all = append(all, s.measured.Within(w)...)
	}
	return Union(all)
}

// Missing returns the parts of a window that none of the series measured. Sources are read
// at different moments, so up to a step and a half before the first reading and after the
// last is not missing, as long as that is less than a tenth of the window.
func (set Set) Missing(w Window) Windows {
	span, slack := set.Span(), min(1.5*set.Step(), w.Length()/10)
	return slices.DeleteFunc(set.Measured(w).Missing(w), func(m Window) bool {
		return m.Length() <= slack && !m.Overlaps(span)
	})
}

// sums holds what all queries are made of. A counter's rise across a gap counts, with
// the gap's time, if all of the gap lies in the window. It is never spread over the gap.
type sums struct {
	// seconds is the time that any series accounts for, and seriesSeconds that time once for each series.
	total, seconds, seriesSeconds float64
	coverage                      Coverage
}

func (set Set) sums(w Window) (s sums) {
	var known []Window
	for _, series := range set {
		total, seconds := series.over(w)
		s.coverage.Partial = s.coverage.Partial || series.disturbed(w, total, seconds)
		known = append(known, series.measured.Within(w)...)
		for _, b := range series.bridges {
			if w.Holds(b.Window) {
				total, seconds, known = total+b.rise, seconds+b.Length(), append(known, b.Window)
			}
		}
		s.total, s.seriesSeconds = s.total+total, s.seriesSeconds+seconds
	}
	if s.seriesSeconds <= rounding {
		return sums{coverage: Coverage{Partial: true}}
	}
	s.seconds = Union(known).Length()
	s.coverage.Share = min(s.seconds/w.Length(), 1)
	if w.Length()-s.seconds > rounding && len(set.Missing(w)) > 0 {
		s.coverage.Partial = true
	}
	return s
}

// Coverage says how well the series measured a window.
func (set Set) Coverage(w Window) Coverage { return set.sums(w).coverage }

// Increase is the counters' rise, or the gauges' integral. It is absent without data in the window.
func (set Set) Increase(w Window) Measure {
	s := set.sums(w)
	return Measure{Float: opt.Float{Value: s.total, OK: s.seconds > 0}, Coverage: s.coverage}
}

// Rate is the sum of the gauges, or of the counters' rates, over the measured part of the window.
func (set Set) Rate(w Window) Measure {
	s := set.sums(w)
	return Measure{Float: opt.Some(s.total).Over(opt.Some(s.seconds)), Coverage: s.coverage}
}

// Mean is the mean of the gauges, or of the counters' rates, over the measured part of the window.
func (set Set) Mean(w Window) Measure {
	s := set.sums(w)
	return Measure{Float: opt.Some(s.total).Over(opt.Some(s.seriesSeconds)), Coverage: s.coverage}
}

// Peak is the highest value of any of the series within the run.
func (set Set) Peak() (peak opt.Float) {
	for _, s := range set {
		peak = peak.Max(s.Peak)
	}
	return peak
}

// Points returns the running sum of the series at each time at which one has a point.
// At the end of a gap it includes what the counters rose across it.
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
		p := Point{At: t}
		for _, s := range set {
			p.Total += s.curve.at(t) + s.bridged(Window{From: Always.From, To: t})
		}
		points = append(points, p)
	}
	return points
}

// Leaps returns the intervals in which a counter rose by more than a rate allows, and a margin.
func (set Set) Leaps(rate, margin float64) Windows {
	var leaps []Window
	for _, s := range set {
		for i, after := range s.curve[1:] {
			if before := s.curve[i]; after.Total-before.Total > rate*(after.At-before.At)+margin {
				leaps = append(leaps, Window{From: before.At, To: after.At})
			}
		}
	}
	return Union(leaps)
}
