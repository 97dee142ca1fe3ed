package engine

import (
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// Reading returns a gauge's value: the mean of the parts for a ratio, else their sum.
func (f *Figure) Reading() opt.Float {
	sum := f.sum()[0]
	if f.Metric.Unit == "1" {
		sum /= float64(len(f.Parts))
	}
	return opt.Some(sum)
}

func (f *Figure) sum() (sum []float64) {
	for _, part := range f.Parts {
		sum = add(sum, part, 1)
	}
	return sum
}

func add(sum, part []float64, sign float64) []float64 {
	if sum == nil {
		sum = make([]float64, len(part))
	}
	for i, v := range part {
		sum[i] += sign * v
	}
	return sum
}

// Total follows a counter or a histogram from page to page.
type Total struct {
	// Start is when it was last 0.
	Start time.Time
	last  *Figure
	// before is what the parts that outlived the last reset had counted by then.
	before []float64
}

// Take takes the next page's figure. If any part has started over or gone, so
// does the total, at the time of the last page, and it leaves out what the other
// parts had counted before: that would read as a burst.
func (t *Total) Take(f *Figure, lastPage time.Time) {
	if t.last != nil {
		var survivors []float64
		reset := false
		for key, old := range t.last.Parts {
			count := max(len(old)-2, 0)
			if now := f.Parts[key]; slices.Equal(f.Bounds, t.last.Bounds) && now != nil && now[count] >= old[count] {
				survivors = add(survivors, old, 1)
			} else {
				reset = true
			}
		}
		if reset {
			t.Start, t.before = lastPage, survivors
		}
	}
	t.last = f
}

// Write sets the counter on a group. With fromZero, its series opens with a 0.
func (t *Total) Write(group *series.Group, labels series.Labels, fromZero bool) {
	values := add(t.last.sum(), t.before, -1)
	if t.last.Metric.Kind != schema.Histogram {
		group.SetCounter(t.last.Metric, labels, series.Cumulative{Value: values[0], Start: t.Start, FromZero: fromZero})
		return
	}
	n := len(values) - 1
	h := &series.Histogram{Bounds: t.last.Bounds, Counts: values[:n], Sum: values[n]}
	for i := n - 1; i > 0; i-- {
		h.Counts[i] = max(h.Counts[i]-h.Counts[i-1], 0)
	}
	group.SetCounter(t.last.Metric, labels, series.Cumulative{Histogram: h, Start: t.Start, FromZero: fromZero})
}
