package gpuprocreceiver

import "time"

// lateCounter keeps a counter from having a series until it first rises. increase() misses what a series has in its
// first sample, so the series then stays at 0 until a scrape must have seen it.
type lateCounter struct {
	// late says that the counter has been seen at 0, and held that its series is there but has not caught up.
	late, open, held bool
	due              time.Time
}

// show returns what the series has for the counter's value, if it exists.
func (c *lateCounter) show(value float64, now time.Time, hold time.Duration) (shown float64, exists bool) {
	switch {
	case !c.open && value == 0:
		c.late = true
	case !c.open:
		c.open, c.held, c.due = true, c.late, now.Add(hold)
	default:
		c.held = c.held && now.Before(c.due)
	}
	if c.held {
		return 0, true
	}
	return value, c.open
}
