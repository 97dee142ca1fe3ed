package straggler

import (
	"math"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/diagnosis"
)

// signal is a measure of real work, from the worst to the best. Utilization is none, since a rank that waits runs a kernel too.
type signal int

const (
	none signal = iota
	power
	realUtilization
	smActivity
	tensorActivity
)

func (s signal) String() string {
	return [...]string{"", "power above idle", "Real Utilization", "SM activity", "tensor activity"}[s]
}

// What a GPU that waits in a collective shows: its SM activity and Real Utilization, and its share of the power limit.
const waitingActivity, waitingPower = 0.15, 0.18

// run is a job with what the rules need of it.
type run struct {
	Job
	gpus   []*trace
	steps  int
	signal signal
}

// trace is a GPU with its work. A value that was not measured is NaN, so no comparison with it holds.
type trace struct {
	*GPU
	// work is 0 for a GPU that waits or is idle.
	work Values
	// memory is what it usually holds while it works.
	memory float64
}

func (v Values) at(step int) float64 {
	if step < len(v) {
		return v[step]
	}
	return math.NaN()
}

// in returns the measured values of some steps.
func (v Values) in(steps []int) []float64 {
	values := make([]float64, 0, len(steps))
	for _, step := range steps {
		values = append(values, v.at(step))
	}
	return slices.DeleteFunc(values, math.IsNaN)
}

func newRun(job Job) *run {
	r := &run{Job: job}
	for i := range job.GPUs {
		r.gpus, r.steps = append(r.gpus, &trace{GPU: &job.GPUs[i]}), max(r.steps, len(job.GPUs[i].Utilization))
	}
	r.signal = r.chooseSignal()
	var mostWatts float64
	for _, g := range r.gpus {
		mostWatts = math.Max(mostWatts, slices.Max(append(g.Watts.in(span(0, r.steps)), 0)))
	}
	for _, g := range r.gpus {
		g.work = make(Values, r.steps)
		for step := range g.work {
			g.work[step] = r.workOf(g, step, mostWatts)
		}
	}
	return r
}

// chooseSignal returns the best that nearly all GPUs have, nearly all the time.
func (r *run) chooseSignal() signal {
	var busy float64
	var has [tensorActivity + 1]float64
	var usesTensorCores float64
	count := func(total *float64, holds bool) {
		if holds {
			*total++
		}
	}
	for _, g := range r.gpus {
		for step, utilization := range g.Utilization {
			if utilization >= 0.5 {
				busy++
				count(&has[power], g.Watts.at(step) > 0)
				count(&has[realUtilization], g.RealUtilization.at(step) > 0 && g.SM.at(step) != 0)
				count(&has[smActivity], g.SM.at(step) > 0)
				count(&usesTensorCores, g.Tensor.at(step) >= 0.05)
			}
		}
	}
	for s := smActivity; s > none; s-- {
		switch {
		case has[s] < 0.8*busy || busy == 0:
		case s == smActivity && usesTensorCores >= busy/2:
			return tensorActivity
		default:
			return s
		}
	}
	return none
}

func (r *run) workOf(g *trace, step int, mostWatts float64) float64 {
	busy := g.Utilization.at(step)
	// Profiling counters can stick at 0, as when a profiler has taken them. No running kernel leaves every SM inactive.
	if math.IsNaN(busy) || (r.signal > power && busy >= 0.5 && g.SM.at(step) == 0) {
		return math.NaN()
	}
	switch r.signal {
	case tensorActivity:
		return g.Tensor.at(step)
	case smActivity:
		return max(g.SM.at(step)-waitingActivity*busy, 0)
	case realUtilization:
		return max(g.RealUtilization.at(step)-waitingActivity*busy, 0)
	case power:
		limit := g.PowerLimit
		if limit == 0 {
			limit = mostWatts
		}
		return max(g.Watts.at(step)/limit-waitingPower, 0)
	default:
		return math.NaN()
	}
}

// rests reports whether a GPU is known to compute no more than one that waits for a peer.
func (r *run) rests(g *trace, step int) bool {
	switch {
	case g.Utilization.at(step) < 0.02:
		return true
	case r.signal >= smActivity:
		computes := g.Tensor.at(step) >= 0.01 || g.DRAM.at(step) >= diagnosis.WaitingDRAM
		return g.work[step] >= 0 && g.SM.at(step) < 2*waitingActivity && !computes
	default:
		return g.work[step] < 0.06
	}
}

func (r *run) timeOf(step int) time.Time { return r.Start.Add(time.Duration(step) * r.Step) }

// stepsFor returns how many steps cover a length of time, and at least three.
func (r *run) stepsFor(length time.Duration) int { return max(int((length+r.Step-1)/r.Step), 3) }

// span lists the steps from one up to another.
func span(from, to int) (steps []int) {
	for step := from; step < to; step++ {
		steps = append(steps, step)
	}
	return steps
}

// lowMedian and highMedian are the two middle values, so that half of the values can be off to one side.
// Both pass over NaN, and are NaN without other values.
func lowMedian(values []float64) float64  { return middle(values, 1) }
func highMedian(values []float64) float64 { return middle(values, 0) }

func middle(values []float64, lower int) float64 {
	sorted := slices.DeleteFunc(slices.Clone(values), math.IsNaN)
	if len(sorted) == 0 {
		return math.NaN()
	}
	slices.Sort(sorted)
	return sorted[(len(sorted)-lower)/2]
}

// mean is NaN without values.
func mean(values []float64) (total float64) {
	for _, v := range values {
		total += v
	}
	return total / float64(len(values))
}

func each[T, V any](items []T, value func(T) V) []V {
	values := make([]V, len(items))
	for i, item := range items {
		values[i] = value(item)
	}
	return values
}

func where[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}
