package nvmlsource

import (
	"time"

	"github.com/gpuproc/gpuproc/internal/device"
)

// The least time between two readings of slow values. In between, the last value is repeated.
const (
	sensorsEvery = time.Second
	healthEvery  = 2 * time.Second
	linksEvery   = 5 * time.Second
	layoutEvery  = 10 * time.Second
)

// schedule says when a reading is due. Most are needed only in full rounds, whose values are emitted.
type schedule struct {
	last time.Time
	// skipped says that the last attempt did not get through its gate, so the next round tries again.
	skipped bool
}

// passed allows for a tick that comes a little early.
func (s *schedule) passed(now time.Time, period time.Duration) bool {
	return now.Sub(s.last) >= period-period/20
}

// due reports whether this round is a full one, at least a period after the last reading, or a retry.
func (s *schedule) due(round device.Round, period time.Duration) bool {
	return s.skipped || (round.Full && s.passed(round.Now, period))
}

func (s *schedule) done(now time.Time) { *s = schedule{last: now} }

// skip notes an attempt that was not made, and reports whether the last values are too old to stand in.
// They may be two seconds overdue, but are never repeated across a longer collection interval.
func (s *schedule) skip(now time.Time, period, interval time.Duration) (expired bool) {
	s.skipped = true
	return s.passed(now, max(period+2*time.Second, interval))
}

// clamp returns d, kept between low and high.
func clamp(d, low, high time.Duration) time.Duration { return min(max(d, low), high) }
