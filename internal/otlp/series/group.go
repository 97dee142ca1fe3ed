// Package series turns readings into OTLP points and gives every series a
// proper beginning and end.
//
// A current reading that is no longer set ends at once, with one point flagged
// NoRecordedValue. A total or a peak is first repeated for a while, because the
// Prometheus exporter drops a series as soon as it sees the flag. A total that
// gpuproc accumulates opens with a 0, because increase() misses a first value.
package series

import (
	"math"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// Group holds the series of one thing, such as a GPU or a process.
type Group struct {
	labels  Labels
	entries []*entry
	// cursor is where the next lookup starts. Callers set series in the same
	// order every time, so a lookup rarely goes further.
	cursor int
	held   bool
	born   time.Time
}

type entry struct {
	metric    *schema.Metric
	extra     Labels
	value     float64
	histogram *Histogram
	start     time.Time
	// lastSet is the time of the last flush before which the value was set.
	lastSet time.Time
	lingers bool
	set     bool // since the last flush
	opening bool // the leading 0 is still to be written
	owed    bool // value has not been written yet
	cut     bool // the series is to end, or to start afresh if it is set
}

// NewGroup returns a group whose every point carries labels.
func NewGroup(labels Labels) *Group { return &Group{labels: labels} }

func (s *Group) find(m *schema.Metric, extra Labels) (e *entry, isNew bool) {
	n := len(s.entries)
	for i := range n {
		at := (s.cursor + i) % n
		if e := s.entries[at]; e.metric == m && e.extra.key == extra.key {
			s.cursor = at + 1
			if isNew = e.cut; isNew {
				*e = entry{metric: m, extra: extra}
			}
			return e, isNew
		}
	}
	e = &entry{metric: m, extra: extra}
	s.entries = append(s.entries, e)
	s.cursor = 0
	return e, true
}

func (s *Group) put(m *schema.Metric, extra Labels, v float64) (e *entry, isNew bool) {
	e, isNew = s.find(m, extra)
	e.value, e.set, e.owed = v, true, true
	return e, isNew
}

// Set gives a current reading its value, if it has one.
func (s *Group) Set(m *schema.Metric, extra Labels, v opt.Float) {
	if v.OK && !math.IsNaN(v.Value) && !math.IsInf(v.Value, 0) {
		s.put(m, extra, v.Value)
	}
}

// Peak is Set for a reading that lingers like a total.
func (s *Group) Peak(m *schema.Metric, extra Labels, v opt.Float) {
	if v.OK {
		e, _ := s.put(m, extra, v.Value)
		e.lingers = true
	}
}

// Total sets a counter that something else has kept since start.
func (s *Group) Total(m *schema.Metric, extra Labels, v float64, start time.Time) {
	e, _ := s.put(m, extra, v)
	e.lingers, e.start = true, start
}

// Add adds to a counter that the group keeps. A new counter starts at since:
// its first point is a 0 at that time, and its value follows in the next flush.
func (s *Group) Add(m *schema.Metric, extra Labels, delta float64, since time.Time) {
	e, isNew := s.find(m, extra)
	if isNew {
		e.lingers, e.opening, e.start = true, true, since
	}
	e.value += delta
	e.set, e.owed = true, true
}

// Keep marks the group's counters of m as still current although nothing was
// added to them.
func (s *Group) Keep(m *schema.Metric) {
	for _, e := range s.entries {
		if e.metric == m && !e.cut {
			e.set = true
		}
	}
}

// Hold makes the next flush skip the series that were not set, neither
// repeating nor ending them. It is for a source that is late but not gone.
func (s *Group) Hold() { s.held = true }

// Cut makes the next flush end the series of these metrics without lingering.
// It is for totals that go on under other labels and must not count twice.
func (s *Group) Cut(metrics ...*schema.Metric) {
	for _, e := range s.entries {
		if slices.Contains(metrics, e.metric) {
			*e = entry{metric: e.metric, extra: e.extra, start: e.start, histogram: e.histogram, cut: true}
		}
	}
}

// Born says when the thing behind the labels began. Another time than before
// means another thing, as with a reused PID, and none of the old totals carry over.
func (s *Group) Born(at time.Time) {
	if !s.born.Equal(at) {
		s.Cut(schema.All[:]...)
		s.born = at
	}
}

// Flush writes the group's points for now. It reports whether any series is
// still open.
func (s *Group) Flush(w *Writer, now time.Time, linger time.Duration) bool {
	s.entries = slices.DeleteFunc(s.entries, func(e *entry) bool {
		if e.set {
			e.lastSet = now
		}
		if e.start.IsZero() && e.metric.Kind == schema.UpDown {
			e.start = now
		}
		ended := false
		switch {
		case e.opening:
			w.write(s.labels, e, e.start, opt.Some(0))
			e.opening = false
		case s.held && !e.set && !e.cut:
		case e.set || e.owed || (e.lingers && now.Sub(e.lastSet) <= linger):
			w.write(s.labels, e, now, opt.Some(e.value))
			e.owed = false
		default:
			w.write(s.labels, e, now, opt.Float{})
			ended = true
		}
		e.set = false
		return ended
	})
	s.held, s.cursor = false, 0
	return len(s.entries) > 0
}

// End writes an end marker for every open series.
func (s *Group) End(w *Writer, now time.Time) {
	for _, e := range s.entries {
		w.write(s.labels, e, now, opt.Float{})
	}
	s.entries = nil
}
