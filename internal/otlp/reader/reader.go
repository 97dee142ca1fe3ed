// Package reader turns OTLP batches into samples, for every view. It alone
// decides which host and series a point belongs to, what a gap is, when a
// counter was reset and when a clock has stepped. Each sample says what is
// known of the time since the one before it.
//
// Times are seconds since 1970 on a timeline that never steps: after a step of
// a host's clock they differ from that clock by the host's Offset.
package reader

import (
	"cmp"
	"slices"
	"strings"

	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// Sink receives what a Reader finds. It must not keep a Sample, which is reused.
type Sink interface {
	Sample(*Sample)
	Event(Event)
}

// EventKind says what happened to a host's data as a whole.
type EventKind uint8

const (
	// ClockStep says that the host's clock jumped by Event.Seconds, while its counters show that no such time passed.
	ClockStep EventKind = iota
	// OutOfOrder says that a collection from Event.At came after a later one, and was left out.
	OutOfOrder
	// Overflow says that a series was left out because of Options.MaxSeries.
	Overflow
)

// Event is something that no single sample shows.
type Event struct {
	Kind        EventKind
	Host        string
	At, Seconds float64
}

// Options configure a Reader.
type Options struct {
	// Metrics are the ones to read. All others are ignored.
	Metrics []*schema.Metric
	// MaxSeries bounds the series of all hosts. The last fifth is kept for those that belong to no process.
	MaxSeries int
}

// Reader reads the batches of any number of hosts. Only one goroutine may use it at a time.
type Reader struct {
	wanted    [len(schema.All)]bool
	maxSeries int
	sink      Sink

	hosts  map[string]*hostState
	series int
	// touched holds the hosts of the batch that is being read.
	touched []*hostState
	sample  Sample
}

type hostState struct {
	name   string
	series map[uint64]*Series
	clock  clock
	// steps holds the usual step of each metric, from which a new series starts.
	steps [len(schema.All)]float64
	// points are the host's part of the batch that is being read.
	points  []point
	touched bool
}

// New returns a reader that hands its findings to sink.
func New(options Options, sink Sink) *Reader {
	r := &Reader{maxSeries: options.MaxSeries, sink: sink, hosts: map[string]*hostState{}}
	for _, m := range options.Metrics {
		r.wanted[m.Index] = true
	}
	return r
}

// Read reads a batch, which it neither changes nor keeps.
func (r *Reader) Read(batch pmetric.Metrics) {
	r.decode(batch)
	for _, h := range r.touched {
		if h.checkClock(r.sink) {
			r.readPoints(h)
		}
		clear(h.points)
		h.points, h.touched = h.points[:0], false
		if len(h.series) == 0 {
			delete(r.hosts, h.name)
		}
	}
	r.touched = r.touched[:0]
}

func (r *Reader) readPoints(h *hostState) {
	// A batch processor can merge collections in any order.
	byTime := func(a, b point) int { return cmp.Compare(a.at, b.at) }
	if h.hasDisorder() {
		slices.SortStableFunc(h.points, byTime)
	}
	for i := range h.points {
		p := &h.points[i]
		s := r.seriesOf(h, p)
		if s == nil || !s.advance(p, &h.clock, &r.sample) {
			continue
		}
		if step := s.cadence.step; step > 0 {
			h.steps[p.metric.Index] = step
		}
		r.sink.Sample(&r.sample)
	}
}

// hasDisorder reports whether any metric's points go back in time. Different metrics may have different times.
func (h *hostState) hasDisorder() bool {
	var latest [len(schema.All)]float64
	for i := range h.points {
		p := &h.points[i]
		if p.at < latest[p.metric.Index] {
			return true
		}
		latest[p.metric.Index] = p.at
	}
	return false
}

// seriesOf returns the series that a point continues or begins, or nil if there is none.
func (r *Reader) seriesOf(h *hostState, p *point) *Series {
	s := h.series[p.key]
	switch {
	case s != nil && s.attributesHash == p.attributesHash:
		return s
	case !p.value.OK, s != nil && s.lingersAs(p):
		return nil
	case s != nil && s.continuesAs(p, &h.clock):
		s.formerHash, s.formerValue = s.attributesHash, s.value
		s.describe(p)
		return s
	case !r.hasRoom(p.metric):
		r.sink.Event(Event{Kind: Overflow, Host: h.name})
		return nil
	}
	s = &Series{Metric: p.metric, Host: h.name, Part: p.part, key: p.key, cadence: cadence{step: h.steps[p.metric.Index]}}
	s.describe(p)
	h.series[p.key] = s
	r.series++
	return s
}

func (r *Reader) hasRoom(m *schema.Metric) bool {
	if strings.HasPrefix(m.Name, "process.") {
		return r.series < r.maxSeries*4/5
	}
	return r.series < r.maxSeries
}

// Offset returns what has been added to a host's clock to undo its steps.
func (r *Reader) Offset(host string) float64 {
	if h := r.hosts[host]; h != nil {
		return h.clock.offset
	}
	return 0
}

// Forget makes room for another series. A host is forgotten with its last one.
func (r *Reader) Forget(s *Series) {
	r.series--
	h := r.hosts[s.Host]
	if h == nil || h.series[s.key] != s {
		return
	}
	delete(h.series, s.key)
	if len(h.series) == 0 {
		delete(r.hosts, h.name)
	}
}
