// Package pace spaces out slow readings.
package pace

import (
	"context"
	"time"
)

// Clock says when a reading is due. The zero value is due at once.
type Clock struct{ Last time.Time }

// Due reports whether period has passed, allowing for a tick that comes a
// little early, and if so starts the next one.
func (c *Clock) Due(now time.Time, period time.Duration) bool {
	if now.Sub(c.Last) < period-period/20 {
		return false
	}
	c.Last = now
	return true
}

// Every calls f at once and then once per period, until ctx ends.
func Every(ctx context.Context, period time.Duration, f func(now time.Time)) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for ctx.Err() == nil {
		f(time.Now())
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}
