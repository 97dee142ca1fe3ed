package series

import "time"

// Counter tracks a counter that a driver or the kernel keeps, and notices when
// it starts over. A wrap looks like a reset and is treated as one.
type Counter struct {
	// Start is when the counter was last 0, as far as that is known.
	Start time.Time
	last  float64
	at    time.Time
}

// Observe takes the counter's value at a time. The first call sets Start to
// origin. It returns the rise since the previous call; ok is false on the first
// call and after a reset, when the rise is unknown.
func (c *Counter) Observe(value float64, at, origin time.Time) (rise float64, ok bool) {
	switch {
	case c.at.IsZero():
		c.Start = origin
	case value < c.last:
		c.Start = c.at
	default:
		rise, ok = value-c.last, true
	}
	c.last, c.at = value, at
	return rise, ok
}
