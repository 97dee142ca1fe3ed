package reader

import "slices"

const (
	// gapSteps lets one collection go missing, and no two in a row.
	gapSteps = 2.5
	// gapSlack is the delay, in seconds, that a busy host can cause at any step.
	gapSlack = 2
)

// IsGap reports whether the time between two readings is a gap in the data,
// given the usual step between them. Both are in seconds.
func IsGap(interval, step float64) bool { return interval > GapAfter(step) }

// GapAfter returns the longest interval that is no gap.
func GapAfter(step float64) float64 { return max(gapSteps*step, step+gapSlack) }

// cadence estimates the usual step of a series: the median of its latest
// intervals, which a gap does not move and a new collection interval soon does.
type cadence struct {
	// step is 0 until it is known.
	step      float64
	intervals [5]float64
	seen      int
}

func (c *cadence) observe(interval float64) {
	if c.seen == 0 && c.step > 0 {
		// The step was taken over from the metric's other series.
		c.intervals[0], c.seen = c.step, 1
	}
	oldest := &c.intervals[c.seen%len(c.intervals)]
	if c.seen++; *oldest == interval && c.seen > len(c.intervals) {
		return
	}
	*oldest = interval

	sorted := c.intervals
	known := sorted[:min(c.seen, len(sorted))]
	slices.Sort(known)
	c.step = known[(len(known)-1)/2]
}

// Cadence finds the gaps in a sequence of times, for views that keep snapshots and not series.
type Cadence struct {
	cadence cadence
	last    float64
	begun   bool
}

// Next takes the next time, in seconds, and reports whether a gap lies before it.
func (c *Cadence) Next(at float64) (gap bool) {
	if interval := at - c.last; c.begun && interval > 0 {
		gap = c.cadence.step > 0 && IsGap(interval, c.cadence.step)
		c.cadence.observe(interval)
	}
	c.last, c.begun = at, true
	return gap
}

// Step returns the usual step in seconds, or 0 until it is known.
func (c *Cadence) Step() float64 { return c.cadence.step }
