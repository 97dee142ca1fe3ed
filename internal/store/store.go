// Package store is the one interface through which analysis reads series over time, whether they are in memory or on a server.
// Only the packages below it have PromQL, and the rules for a host's identity, a gap, a reset and a clock step.
package store

import (
	"context"
	"math"
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// Store answers what series did in steps of time.
type Store interface {
	// Read hands each query its rows, in the order of the queries.
	Read(ctx context.Context, grid Grid, queries ...Query) error
}

// Reduce says how the series of a group become one value for each step.
type Reduce uint8

const (
	// Mean is that of gauges, over the time in which they were measured.
	Mean Reduce = iota
	// Highest is the highest of the gauges' means.
	Highest
	// Peak is the gauges' highest value. A store that keeps only means gives the highest of those.
	Peak
	// Rate is what the counters rose together in a second, through resets.
	Rate
	// Total is a counter at the end of each step. Unlike its rate, it shows what was counted across a gap.
	Total
	// Count is how many series there were on average. For one series, it is the share of the step that is no gap.
	Count
)

// Place chooses among the series of processes.
type Place uint8

// The places.
const (
	Anywhere Place = iota
	OnGPU
	OffGPU
)

// Query asks for a metric's series, grouped by host and some attributes.
type Query struct {
	Metric *schema.Metric
	// With a Key, only series count whose attribute of that name has one of Values.
	Key    string
	Values []string
	Place  Place
	By     []string
	Reduce Reduce
	// Sparse says that most values are 0, and that a store may leave those out.
	Sparse bool
	Take   func(Row)
}

// Row is one group of series.
type Row struct {
	// Host is unique. Cluster is set only where a store has several.
	Host, Cluster string
	Attributes    map[string]string
	// Values has one for each step, which is NaN where no series was measured.
	Values []float64
}

// Get returns an attribute, or "".
func (r *Row) Get(key string) string { return r.Attributes[key] }

// NewValues returns those of a row that was never measured.
func NewValues(steps int) []float64 { return slices.Repeat([]float64{math.NaN()}, steps) }

// Run is equal steps. Times are seconds since 1970.
type Run struct {
	From, Step float64
	Steps      int
}

// To is when the last step ends.
func (r Run) To() float64 { return r.From + float64(r.Steps)*r.Step }

// Grid is runs of steps, each of which begins where the one before it ends.
type Grid []Run

// Edges returns the times that bound the steps.
func (g Grid) Edges() (edges []float64) {
	for i, r := range g {
		for step := min(i, 1); step <= r.Steps; step++ {
			edges = append(edges, r.From+float64(step)*r.Step)
		}
	}
	return edges
}

// Cut returns a grid that has an edge at each of some times, with steps of about a length between them.
func Cut(step float64, times ...float64) (g Grid) {
	times = slices.Compact(slices.Sorted(slices.Values(times)))
	for i := 1; i < len(times); i++ {
		length := times[i] - times[i-1]
		steps := max(math.Round(length/step), 1)
		g = append(g, Run{From: times[i-1], Step: length / steps, Steps: int(steps)})
	}
	return g
}

// Cover returns at most so many steps of whole seconds that end with a window, and begin less than a step before it.
func Cover(from, to float64, most int, leastStep float64) Grid {
	step := math.Ceil(max((to-from)/float64(most), leastStep, 1))
	steps := max(math.Ceil((to-from)/step), 1)
	return Grid{{From: to - steps*step, Step: step, Steps: int(steps)}}
}

// Closer returns the grid with finer steps of whole seconds for its last stretch, unless they would be much the same.
// That shows what has begun lately, which long steps would hide.
func (g Grid) Closer(length, step float64) Grid {
	last, step := g[len(g)-1], math.Ceil(step)
	parts := int(last.Step / step)
	if parts < 2 {
		return g
	}
	// The finer steps need not divide the longer ones, so those move to make room.
	fine := Run{Step: step, Steps: int(math.Ceil(min(max(length, last.Step), last.To()-last.From) / step))}
	fine.From = last.To() - float64(fine.Steps)*step
	closer := slices.Clone(g[:len(g)-1])
	if rest := fine.From - last.From; rest > 0 {
		last.Steps = int(math.Ceil(rest / last.Step))
	} else {
		last.Steps = 0
	}
	last.From = fine.From - float64(last.Steps)*last.Step
	for i := len(closer) - 1; i >= 0; i-- {
		closer[i].From += last.From - g[len(g)-1].From
	}
	if last.Steps > 0 {
		closer = append(closer, last)
	}
	return append(closer, fine)
}
