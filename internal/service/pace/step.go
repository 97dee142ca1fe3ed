package pace

import (
	"sync"
	"time"
)

// SmallestStep is the least difference between the clocks that is taken for a step. A thread
// can be preempted between reading the two.
const SmallestStep = 500 * time.Millisecond

// Step returns how far the wall clock was stepped between two results of time.Now. It is 0 for
// times from elsewhere, which have no monotonic reading to compare with.
func Step(earlier, later time.Time) time.Duration {
	return later.Round(0).Sub(earlier.Round(0)) - later.Sub(earlier)
}

// StepWasClaimed reports whether this host's clock stepped between two results of time.Now, and another component of this
// process has seen that first. Every component sees a step, and only the first is to warn of it.
func StepWasClaimed(earlier, later time.Time) bool {
	return hostSteps.wasClaimed(earlier, later, Step(earlier, later))
}

var hostSteps stepClaims

type stepClaims struct {
	mu sync.Mutex
	// seen is when the latest step was first seen.
	seen time.Time
}

func (c *stepClaims) wasClaimed(earlier, later time.Time, step time.Duration) bool {
	if step.Abs() < SmallestStep {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.seen.After(earlier) {
		return true
	}
	c.seen = later
	return false
}
