package gpuprocreceiver

import (
	"slices"
	"time"
)

const (
	// A step between two readings is a gap if it is over gapFactor times the usual step, and over shortestGap.
	gapFactor   = 2.5
	shortestGap = 2 * time.Second
	// longestFirstStep is the longest first step of a log that is taken for its cadence before a second one confirms it.
	longestFirstStep = 90 * time.Second
	// A log's loop waits for nvidia-smi, which can take seconds. A step of up to longestDelay is no gap there.
	longestDelay = 10 * time.Second
	// longestCadence is the longest step over which power is ever integrated.
	longestCadence = 15 * time.Minute
)

// isGap reports whether readings are missing from a step, where they usually come once per cadence.
func isGap(step, cadence time.Duration) bool {
	return step > max(time.Duration(gapFactor*float64(cadence)), shortestGap)
}

// powerIntegral estimates a GPU's energy from its power by the trapezoid rule. It adds nothing for a gap.
type powerIntegral struct {
	// cadence is the time between readings, or 0 if it must be learnt from them, as in a log.
	cadence time.Duration
	start   time.Time
	joules  float64

	at    time.Time
	watts float64
	// recent holds the last steps that were no gaps, the newest first.
	recent [4]time.Duration
	// gap is the previous step if that looked like a gap, and gapJoules is its area.
	gap       time.Duration
	gapJoules float64
}

// add takes the next reading. It returns the energy since the previous one, which is unknown after a gap.
func (p *powerIntegral) add(watts float64, at time.Time) (joules float64, known bool) {
	first, step := p.at.IsZero(), at.Sub(p.at)
	joules = (p.watts + watts) / 2 * step.Seconds()
	p.at, p.watts = at, watts
	switch {
	case first:
		p.start = at
		return 0, false
	case step <= 0:
		return 0, false
	case p.isUsual(step):
	case p.cadence == 0 && step <= longestCadence && (step-p.gap).Abs() < step/10:
		// Two equal long steps in a row are no gaps, but the cadence of a slow log.
		joules += p.gapJoules
	default:
		p.gap, p.gapJoules = step, joules
		return 0, false
	}
	copy(p.recent[1:], p.recent[:])
	p.recent[0], p.gap, p.gapJoules = step, 0, 0
	p.joules += joules
	return joules, true
}

func (p *powerIntegral) isUsual(step time.Duration) bool {
	switch {
	case p.cadence > 0:
		return !isGap(step, p.cadence)
	case p.recent[0] == 0:
		return step <= longestFirstStep
	default:
		return step <= longestDelay || (step <= longestCadence && !isGap(step, slices.Max(p.recent[:])))
	}
}
