// Package timeline decides how much time lies between the readings of one GPU. People are billed for that time,
// so where it cannot tell, it counts less.
//
// Timestamps are the measure, because a replay runs faster than real time. But readings can be repeated or delayed,
// and a sender's clock can step. So a timestamp that does not follow on from the last one is held back as a suspect.
// If the next reading follows on from the suspect, the clock has stepped, and counting resumes from there. Otherwise
// the suspect was a stray. Two witnesses help to tell the cases apart: the time at which readings arrive, and the
// GPU's energy counter, which no clock affects.
package timeline

import (
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Reading is what the timeline needs to know of one collection.
type Reading struct {
	// At is by the sender's clock, and Arrived by our monotonic one.
	At, Arrived time.Time
	// Energy is the driver's counter in joules.
	Energy opt.Float
}

// Step is the time since the last accepted reading.
type Step struct {
	// Accepted is false for a reading that must be ignored.
	Accepted bool
	// Measured is the time that the reading describes, and Gap the time before that which no reading does.
	Measured, Gap time.Duration
	// Jump is how far the timestamp lies from the last accepted one, if the sender's clock is at fault.
	Jump time.Duration
}

// Timeline is the state of one GPU. Only StaleAfter needs to be set.
type Timeline struct {
	// StaleAfter is the longest gap that is believed without a witness.
	StaleAfter time.Duration

	last Reading
	// suspect is the first of the readings held back since last. heldBack is the time of the latest, and
	// suspects their number.
	suspect  Reading
	heldBack time.Time
	suspects int
	// began is the first timestamp since the last clock step, and earlier holds the spans that were counted
	// before the latest steps, newest first.
	began   time.Time
	earlier []span
	// steps are the latest distances between readings, newest first. Unknown ones are 0.
	steps [3]time.Duration
	// live says that the last step took about as long in arriving as its timestamps claim.
	live bool
	// watts is the mean power of the latest step that used energy.
	watts float64
}

type span struct{ from, to time.Time }

func (s span) holds(at time.Time) bool { return !at.Before(s.from) && !at.After(s.to) }

// maxEarlier is the number of clock steps across which a repeated reading is recognized.
const maxEarlier = 8

func (t *Timeline) countedEarlier(at time.Time) bool {
	return slices.ContainsFunc(t.earlier, func(s span) bool { return s.holds(at) })
}

// Advance takes the next reading in the order of arrival.
func (t *Timeline) Advance(r Reading) Step {
	switch {
	case t.last.At.IsZero():
		t.last, t.began = r, r.At
		return Step{Accepted: true}
	case t.followsOn(r):
		return t.accept(r)
	}

	jump := r.At.Sub(t.last.At)
	sameSide := t.suspect.At.After(t.last.At) == (jump > 0)
	if t.suspect.At.IsZero() || !sameSide || r.At.Before(t.heldBack) {
		t.suspect, t.suspects = r, 0
	} else if r.At.After(t.heldBack) && t.isNew(r) {
		return t.resume(r)
	}
	t.heldBack = r.At
	t.suspects++
	if t.usedEnergy(r) || (jump > 0 && !t.countedEarlier(r.At)) {
		return Step{Jump: jump}
	}
	return Step{} // a repeated or delayed reading
}

// usual returns the median of the latest steps, which one gap does not move, or 0 before the first.
func (t *Timeline) usual() time.Duration {
	sorted := t.steps
	slices.Sort(sorted[:])
	if sorted[1] == 0 {
		return sorted[2]
	}
	return sorted[1]
}

// isGap reports whether collections are missing from a step. The two seconds allow for a busy host.
func (t *Timeline) isGap(step time.Duration) bool {
	usual := t.usual()
	if usual == 0 {
		return step > t.StaleAfter
	}
	return step > 3*usual && step > usual+2*time.Second
}

func (t *Timeline) followsOn(r Reading) bool {
	step := r.At.Sub(t.last.At)
	switch {
	case step <= 0:
		return false
	case !t.isGap(step):
		return true
	case t.countedEarlier(r.At) && !t.usedEnergy(r):
		return false // It may be a repeat from before the clock stepped back.
	case t.witnessed(r) >= step.Seconds()/2:
		return true
	default:
		return step <= t.StaleAfter && !t.live
	}
}

// witnessed returns the seconds since the last reading by the witness that saw more of them.
func (t *Timeline) witnessed(r Reading) float64 {
	seconds := r.Arrived.Sub(t.last.Arrived).Seconds()
	if t.usedEnergy(r) && t.watts > 0 {
		seconds = max(seconds, (r.Energy.Value-t.last.Energy.Value)/t.watts)
	}
	return seconds
}

// usedEnergy reports whether the energy counter proves that r was taken after the last accepted reading.
func (t *Timeline) usedEnergy(r Reading) bool {
	return r.Energy.OK && t.last.Energy.OK && r.Energy.Value > t.last.Energy.Value
}

// longestRepeat is the longest run of older readings that is put down to a queue. A longer one is a replay that
// goes on with an older recording.
const longestRepeat = 100

// isNew tells readings after a clock step from a run of repeated ones, which also follow on from each other.
// Repeated ones come in a burst, lie in or just before time that has been counted, and show less energy used.
func (t *Timeline) isNew(r Reading) bool {
	near := func(s span) bool { return span{s.from.Add(-t.StaleAfter), s.to}.holds(r.At) }
	counted := near(span{t.began, t.last.At}) || slices.ContainsFunc(t.earlier, near)
	atRealPace := r.Arrived.Sub(t.suspect.Arrived) >= r.At.Sub(t.suspect.At)/2
	looksOld := r.At.Before(t.last.At) && r.Energy.OK && t.last.Energy.OK && t.suspects < longestRepeat
	return t.usedEnergy(r) || atRealPace || (!counted && !looksOld)
}

func (t *Timeline) accept(r Reading) Step {
	step := r.At.Sub(t.last.At)
	s := Step{Accepted: true, Measured: step}
	switch {
	case step > t.StaleAfter:
		s.Measured = 0
	case t.isGap(step):
		s.Measured = t.usual()
	}
	s.Gap = step - s.Measured
	if len(t.earlier) > 0 && t.last.At.Before(t.earlier[0].to) {
		// The clock went back, or seemed to, so the time up to where it had been may have been counted.
		s.Gap = max(min(s.Gap, r.At.Sub(t.earlier[0].to)-s.Measured), 0)
	}

	waited := r.Arrived.Sub(t.last.Arrived)
	t.live = waited >= step/2 && waited <= 2*step
	if t.usedEnergy(r) {
		t.watts = (r.Energy.Value - t.last.Energy.Value) / step.Seconds()
	}
	t.moveTo(r, step)
	return s
}

// resume starts counting anew after a clock step. Only the time since the last suspect is known to have passed.
func (t *Timeline) resume(r Reading) Step {
	step := r.At.Sub(t.heldBack)
	s := Step{Accepted: true, Jump: t.suspect.At.Sub(t.last.At)}
	if s.Jump == 0 {
		s.Jump = r.At.Sub(t.last.At)
	}
	if step <= t.StaleAfter {
		s.Measured = step
	}
	if usual := t.usual(); usual > 0 {
		s.Measured = min(s.Measured, usual)
	}
	t.earlier = append([]span{{t.began, t.last.At}}, t.earlier[:min(len(t.earlier), maxEarlier-1)]...)
	t.began = t.heldBack
	t.moveTo(r, step)
	return s
}

func (t *Timeline) moveTo(r Reading, step time.Duration) {
	t.last, t.suspect = r, Reading{}
	t.steps = [3]time.Duration{step, t.steps[0], t.steps[1]}
}
