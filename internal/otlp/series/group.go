// Package series turns readings into OTLP points and gives every series a
// proper beginning and end.
//
// A gauge that is no longer set ends at once with a staleness marker, which is
// a point flagged NoRecordedValue. A counter or a peak first lingers: its last
// value is repeated for a while, because the Prometheus exporter drops a series
// as soon as it sees the marker. A counter that gpuproc accumulates opens with
// a 0, because increase() misses a first value.
package series

import (
	"math"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// Group holds the series of one thing, such as a GPU or a process.
//
// Between two flushes, Set, Add and SetCounter give series their values, and Hold
// and Retire say what becomes of the series that got none. These calls only record;
// Flush decides. Their order therefore does not matter, except that a gauge that is
// set twice keeps the later value. A series takes its values from one of the three.
type Group struct {
	// attributes are those of every point.
	attributes pcommon.Map
	entries    []*entry
	// cursor is where the next lookup starts. Callers set series in the same
	// order every time, so a lookup rarely goes further.
	cursor        int
	held, retired bool
	// flushed is the time of the last flush, unless every series has had a staleness marker since.
	flushed time.Time
}

// Cumulative is the state of a counter or a histogram that the caller, a driver or the kernel keeps.
type Cumulative struct {
	Value float64
	// Histogram takes the place of Value for a metric of that kind.
	Histogram *Histogram
	// Start is when the counter was 0. Another start than before means a reset.
	Start time.Time
	// FromZero makes the series open with a 0 at Start. Its value follows in the next flush.
	FromZero bool
}

// entry is one series.
type entry struct {
	metric *schema.Metric
	extra  Labels
	// current is the series as of the last flush, and next what has been recorded since, if isSet.
	current, next Cumulative
	isSet         bool
	// accumulated says that the values come from Add.
	accumulated bool
	// open says that the series has had a point.
	open bool
	// owed says that only the opening 0 has been written, and not yet the value.
	owed bool
	// replaced says that the series belongs to an earlier owner of the group's labels.
	replaced bool
	// start is the points' start time. It differs from current.Start only if that lies ahead of the clock.
	start time.Time
	// lastSet is the time of the last flush before which a value was recorded.
	lastSet time.Time
	// lent is the series' latest point, if that can be used again.
	lent *lentPoint
}

// NewGroup returns a group whose every point carries labels.
func NewGroup(labels Labels) *Group {
	g := &Group{attributes: pcommon.NewMap()}
	g.attributes.EnsureCapacity(len(labels.list))
	labels.PutInto(g.attributes)
	return g
}

func (g *Group) entry(m *schema.Metric, extra Labels) *entry {
	for _, from := range [...]int{g.cursor, 0} {
		for i, e := range g.entries[from:] {
			if e.metric == m && e.extra.key == extra.key {
				g.cursor = from + i + 1
				return e
			}
		}
	}
	e := &entry{metric: m, extra: extra}
	g.entries = append(g.entries, e)
	g.cursor = 0
	return e
}

// Set gives a gauge its value. A value that is absent or not finite is ignored.
func (g *Group) Set(m *schema.Metric, extra Labels, v opt.Float) {
	if v.OK && !math.IsNaN(v.Value) && !math.IsInf(v.Value, 0) {
		e := g.entry(m, extra)
		e.next, e.isSet = Cumulative{Value: v.Value}, true
	}
}

// Add adds to a counter that the group keeps. Adding 0 keeps the counter from lingering and ending.
// A new counter opens with a 0 at the earliest since, and its value follows in the next flush.
func (g *Group) Add(m *schema.Metric, extra Labels, delta float64, since time.Time) {
	e := g.entry(m, extra)
	if !e.isSet || since.Before(e.next.Start) {
		e.next.Start = since
	}
	e.next.Value += delta
	e.next.FromZero, e.isSet, e.accumulated = true, true, true
}

// SetCounter gives a counter or a histogram its state. Of two states, the one with the later start
// holds, and then the larger one.
func (g *Group) SetCounter(m *schema.Metric, extra Labels, c Cumulative) {
	if c.Histogram != nil {
		c.Value = c.Histogram.Count()
	}
	e := g.entry(m, extra)
	if e.isSet && c.Start.Equal(e.next.Start) {
		c.FromZero = c.FromZero || e.next.FromZero
		e.next.FromZero = c.FromZero
	}
	if !e.isSet || c.Start.After(e.next.Start) || (c.Start.Equal(e.next.Start) && c.Value >= e.next.Value) {
		e.next, e.isSet = c, true
	}
}

// Hold makes the next flush skip the series that got no value, neither repeating
// nor ending them. It is for a source that is late but not gone.
func (g *Group) Hold() { g.held = true }

// Retire makes the next flush end the series that got no value, without lingering and in spite
// of Hold. It is for values that go on under other labels and must not show twice. Counters
// built with Add linger as usual, since what they have counted shows nowhere else.
func (g *Group) Retire() { g.retired = true }

// Flush writes the group's points for now. It reports whether any series is still open.
//
// If time has gone back since the last flush, every series first gets a staleness marker.
// Without it, the Prometheus exporter would ignore points until the clock had caught up.
func (g *Group) Flush(w *Writer, now time.Time, linger time.Duration) bool {
	if !g.flushed.IsZero() && now.UnixNano() < g.flushed.UnixNano() {
		g.markStale(w, g.flushed.Add(time.Millisecond))
	}
	g.flushed = now
	g.entries = slices.DeleteFunc(g.entries, func(e *entry) bool { return !g.flushEntry(w, e, now, linger) })
	g.held, g.retired, g.cursor = false, false, 0
	return len(g.entries) > 0
}

func (g *Group) flushEntry(w *Writer, e *entry, now time.Time, linger time.Duration) (stillOpen bool) {
	isSet, opens := e.isSet, false
	sparse := w.scope.Lent && e.metric == schema.GPUWorkloadTime
	if sparse && !e.open && e.next.Value == 0 {
		e.next, e.isSet = Cumulative{}, false
		return isSet
	}
	if isSet {
		opens = e.commit(now)
	}
	// After the clock has stepped back, the start can lie ahead. In OTLP, a start that
	// equals the point's time says that the true one is not known.
	if !e.start.IsZero() && e.start.UnixNano() > now.UnixNano() {
		e.start = now
	}
	cut := !isSet && (e.replaced || (g.retired && !e.accumulated))
	switch {
	case opens && sparse:
		w.write(g.attributes, e, e.start, opt.Some(0))
		w.write(g.attributes, e, now, opt.Some(e.current.Value))
	case opens:
		w.write(g.attributes, e, e.start, opt.Some(0))
		e.owed = true
	case !isSet && !cut && g.held:
	case isSet || (!cut && (e.owed || (e.lingers() && now.Sub(e.lastSet) <= linger))):
		w.write(g.attributes, e, now, opt.Some(e.current.Value))
		e.owed = false
	default:
		w.write(g.attributes, e, now, opt.Float{})
		return false
	}
	return true
}

// commit makes the recorded value the current one. It reports whether the series must open with a 0.
func (e *entry) commit(now time.Time) (opens bool) {
	next, continues := e.next, e.open && !e.replaced
	if continues && e.accumulated {
		next.Value, next.Start = next.Value+e.current.Value, e.current.Start
	}
	if !continues || !next.Start.Equal(e.current.Start) {
		e.start, opens = next.Start, next.FromZero
	}
	if e.start.IsZero() && e.metric.Kind == schema.UpDown {
		e.start = now
	}
	e.current, e.next, e.lastSet = next, Cumulative{}, now
	e.open, e.isSet, e.replaced = true, false, false
	return opens
}

// lingers reports whether the series' last value is a result that a scrape must not miss.
func (e *entry) lingers() bool {
	return e.metric.Kind == schema.Counter || e.metric.Kind == schema.Histogram || e.metric == schema.ProcessGPUMemoryPeak
}

// End writes a staleness marker for every open series, and forgets them all.
func (g *Group) End(w *Writer, now time.Time) {
	g.markStale(w, now)
	g.entries, g.cursor = nil, 0
}

func (g *Group) markStale(w *Writer, now time.Time) {
	g.flushed = time.Time{}
	for _, e := range g.entries {
		if e.open {
			w.write(g.attributes, e, now, opt.Float{})
		}
	}
}

// changeOwner forgets what has been recorded. The next flush ends the open series, or starts them afresh if they get a value.
func (g *Group) changeOwner() {
	g.entries = slices.DeleteFunc(g.entries, func(e *entry) bool {
		e.next, e.isSet, e.replaced = Cumulative{}, false, true
		return !e.open
	})
	g.held, g.retired, g.cursor = false, false, 0
}
