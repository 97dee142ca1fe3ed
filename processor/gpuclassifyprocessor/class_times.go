package gpuclassifyprocessor

import (
	"time"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// spans is the time between two rounds. A reading describes the time before it, so that time goes to the later
// round's class, except for what no reading covers.
type spans struct {
	class          classify.Class
	known, unknown time.Duration
}

var classLabels = func() (labels [classify.NumClasses]series.Labels) {
	for c := range classify.NumClasses {
		labels[c] = series.NewLabels(series.Str(schema.AttrGPUWorkloadClass, c.String()))
	}
	return labels
}()

// classTimes is the counters of time per class of a GPU or of one of its holders.
//
// increase() misses what a series has in its first sample. So a counter that appears only when it is first needed
// stays at 0 until a scrape must have seen it, and then catches up.
type classTimes [classify.NumClasses]struct {
	open bool
	// owed is the seconds that are held back until the GPU's elapsed time is due.
	owed        float64
	opened, due time.Duration
}

// moment is when a round's time is counted.
type moment struct {
	at time.Time
	// elapsed is the GPU's, and hold is how long a counter that opens now stays at 0.
	elapsed, hold time.Duration
	// dense opens every class at once.
	dense bool
}

// oldestZero keeps a counter's opening point, after a long gap, within what a backend still accepts.
const oldestZero = 30 * time.Minute

// add counts a share of the spans.
func (t *classTimes) add(group *series.Group, m *schema.Metric, s spans, share float64, now moment) {
	since := now.at.Add(-min(s.known+s.unknown, oldestZero))
	for c := range classify.NumClasses {
		var spent time.Duration
		if c == s.class {
			spent += s.known
		}
		if c == classify.Unknown {
			spent += s.unknown
		}
		counter := &t[c]
		if !counter.open && (spent > 0 || now.dense) {
			counter.open, counter.opened, counter.due = true, now.elapsed, now.elapsed+now.hold
		}
		if counter.open {
			counter.owed += spent.Seconds() * share
			t.release(group, m, c, since, now.elapsed)
		}
	}
}

// settle goes on with the counters that still hold time back after their holder has gone.
func (t *classTimes) settle(group *series.Group, m *schema.Metric, now moment) {
	for c := range classify.NumClasses {
		if t[c].owed > 0 {
			t.release(group, m, c, now.at, now.elapsed)
		}
	}
}

// drain writes the counters that have shown nothing but their 0 so far, and no other series of the group.
func (t *classTimes) drain(group *series.Group, m *schema.Metric, w *series.Writer, now moment) {
	for c := range classify.NumClasses {
		if t[c].owed > 0 || t[c].open && t[c].opened == now.elapsed {
			t.release(group, m, c, now.at, t[c].due)
		}
	}
	group.Hold()
	group.Flush(w, now.at, 0)
}

func (t *classTimes) release(group *series.Group, m *schema.Metric, c classify.Class, since time.Time, elapsed time.Duration) {
	var seconds float64
	if elapsed >= t[c].due {
		seconds, t[c].owed = t[c].owed, 0
	}
	group.Add(m, classLabels[c], seconds, since)
}
