package reader

import (
	"math"

	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// A timestamp alone cannot tell a clock step from a gap or a late batch, but
// counters can: they rise with real time. A GPU's energy counter is the best
// witness, because it never rests.
const (
	// leastJump is the shortest jump ahead, in seconds, that can be taken for a clock step. Shorter ones are gaps.
	leastJump = 60
	// leastWatts is less than any GPU draws. A counter that rose more slowly has not seen the time pass.
	leastWatts = 3
)

// clock keeps one host's timeline free of steps.
type clock struct {
	// offset is added to the host's timestamps, and steps counts its changes.
	offset float64
	steps  int
	// latest is the newest time on the timeline, once the host has begun.
	latest float64
	begun  bool
	// energyStep is the usual step of the host's energy counters. hasEnergy says that it has any.
	energyStep float64
	hasEnergy  bool
	// waitingSince is the time of the first batch that jumped ahead without a witness, or 0.
	waitingSince float64
}

// checkClock undoes a step of the host's clock, and reports whether its points are to be read.
func (h *hostState) checkClock(sink Sink) bool {
	c := &h.clock
	newest, hasEnergy, ok := h.survey()
	if !ok {
		return true
	}
	jump := newest + c.offset - c.latest

	switch {
	case !c.begun:
	case jump > leastJump && IsGap(jump, c.energyStep):
		if !hasEnergy && c.awaitsWitness(newest) {
			return false
		}
		if w := h.witness(true); w.stoodStill {
			h.undoStep(w, sink)
		}
	case jump <= 0:
		w := h.witness(c.hasEnergy)
		if w.roseInThePast > w.fell {
			h.undoStep(w, sink)
		} else if h.isOld() {
			sink.Event(Event{Kind: OutOfOrder, Host: h.name, At: newest + c.offset})
			return false
		}
	}

	c.latest, c.begun = max(c.latest, newest+c.offset), true
	c.hasEnergy, c.energyStep, c.waitingSince = c.hasEnergy || hasEnergy, h.steps[schema.HWEnergy.Index], 0
	return true
}

// awaitsWitness reports whether to leave out a batch that jumps ahead with no energy
// counter in it, such as an engine's, until the GPUs' next collection shows what happened.
func (c *clock) awaitsWitness(newest float64) bool {
	if c.waitingSince == 0 || newest < c.waitingSince {
		c.waitingSince = newest
	}
	return c.hasEnergy && !IsGap(newest-c.waitingSince, c.energyStep)
}

func isEnergy(p *point) bool {
	if p.metric != schema.HWEnergy {
		return false
	}
	// Energy that is integrated from power stands still through a gap.
	_, estimated := p.attributes.Get(schema.AttrGPUAttribution)
	return !estimated
}

// isReading leaves out staleness markers and derived metrics, whose times can be made up.
func isReading(p *point) bool { return p.value.OK && !isDerived(p.metric) }

// survey returns the time of the batch's newest reading, if it has any.
func (h *hostState) survey() (newest float64, hasEnergy, ok bool) {
	for i := range h.points {
		if p := &h.points[i]; isReading(p) {
			newest, hasEnergy, ok = max(newest, p.at), hasEnergy || isEnergy(p), true
		}
	}
	return newest, hasEnergy, ok
}

// isOld reports whether the batch has a reading from before its series' latest one.
func (h *hostState) isOld() bool {
	for i := range h.points {
		p := &h.points[i]
		if s := h.series[p.key]; s != nil && isReading(p) && p.at+h.clock.offset < s.at {
			return true
		}
	}
	return false
}

// testimony is what a batch's counters say of the time since their latest readings.
type testimony struct {
	// roseInThePast counts those that have risen although their time has not, and fell those that are lower.
	roseInThePast, fell int
	// stoodStill says that there were counters, and that none rose as its time would have it.
	stoodStill bool
	// offset would put the batch one usual step after the one before.
	offset float64
}

func (h *hostState) witness(energyOnly bool) (t testimony) {
	var counters, still int
	for i := range h.points {
		p := &h.points[i]
		s := h.series[p.key]
		if s == nil || !isReading(p) || !isCounter(p.metric) || (energyOnly && !isEnergy(p)) {
			continue
		}
		counters++
		rise, elapsed := p.value.Value-s.value, p.at+h.clock.offset-s.at
		switch {
		case rise < 0:
			t.fell++
			continue
		case rise > 0 && elapsed <= 0:
			t.roseInThePast++
		case elapsed > 0 && rise < leastWatts*elapsed:
			still++
		default:
			continue
		}
		const leastStep = 1e-3
		t.offset = max(s.at+max(s.cadence.step, leastStep), h.clock.latest+leastStep) - p.at
	}
	t.stoodStill = counters > 0 && still == counters
	return t
}

func (h *hostState) undoStep(t testimony, sink Sink) {
	c := &h.clock
	// A clock that has come back needs no offset.
	if math.Abs(t.offset) < c.energyStep/2 {
		t.offset = 0
	}
	sink.Event(Event{Kind: ClockStep, Host: h.name, At: c.latest, Seconds: c.offset - t.offset})
	c.offset = t.offset
	c.steps++
}
