package clustersim

import (
	"iter"
	"sort"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Load is what a GPU and its process do. The real rules give its class and its score.
type Load struct {
	// Utilization, SM, Tensor and DRAM are percentages.
	Utilization, SM, Tensor, DRAM float64
	// PCIe is the bytes per second that the GPU receives, and Read those that the process reads.
	PCIe, Read float64
	Watts      float64
	// Memory is the process's share of the GPU's memory, and Cores its CPU use.
	Memory, Cores float64
	// Unprofiled says that the driver gives no activity counters, so that the class is unknown.
	Unprofiled bool
}

// The loads of generated jobs.
var (
	Idle       = &Load{Watts: 70}
	Parked     = &Load{Watts: 115, Memory: 0.4}
	Training   = &Load{Utilization: 99, SM: 88, Tensor: 62, DRAM: 44, PCIe: 2e8, Read: 4e7, Watts: 640, Memory: 0.9, Cores: 1.6}
	FineTuning = &Load{Utilization: 93, SM: 61, Tensor: 31, DRAM: 35, PCIe: 1e8, Read: 1e7, Watts: 470, Memory: 0.6, Cores: 1.2}
	Decoding   = &Load{Utilization: 90, SM: 42, Tensor: 9, DRAM: 68, PCIe: 1e7, Watts: 420, Memory: 0.9, Cores: 1}
	Starved    = &Load{Utilization: 24, SM: 17, Tensor: 9, DRAM: 8, PCIe: 2e9, Read: 6e8, Watts: 190, Memory: 0.5, Cores: 3}
	Spinning   = &Load{Utilization: 99, SM: 9, Tensor: 1, DRAM: 3, PCIe: 6e7, Watts: 150, Memory: 0.1, Cores: 1}
	Unprofiled = &Load{Utilization: 80, Watts: 400, Memory: 0.5, Cores: 1, Unprofiled: true}
)

func (l *Load) workload() classify.Workload {
	in := classify.Inputs{Utilization: opt.Some(l.Utilization), HostTraffic: opt.Some(l.PCIe)}
	if !l.Unprofiled {
		in.SM, in.Tensor, in.DRAM, in.Graphics = opt.Some(l.SM), opt.Some(l.Tensor), opt.Some(l.DRAM), opt.Some(l.Utilization)
	}
	weights, _ := classify.Preset("ai")
	return classify.Classify(in, weights)
}

// timeline is phases in order. There is at least one.
type timeline []Phase

func (t timeline) spans(end int64) iter.Seq2[Span, *Load] {
	return func(yield func(Span, *Load) bool) {
		for i, p := range t {
			span := Span{p.Since, end}
			if i+1 < len(t) {
				span.To = t[i+1].Since
			}
			if !yield(span, p.Load) {
				return
			}
		}
	}
}

// index returns the phase that a reading at that time describes.
func (t timeline) index(at int64) int {
	return max(sort.Search(len(t), func(i int) bool { return t[i].Since >= at })-1, 0)
}

// curve is a value by time. It is NaN where the series is absent.
type curve func(at int64) float64

func constant(v float64) curve { return func(int64) float64 { return v } }

func (t timeline) values(of func(*Load) float64) []float64 {
	values := make([]float64, len(t))
	for i, p := range t {
		values[i] = of(p.Load)
	}
	return values
}

func (t timeline) gauge(of func(*Load) float64) curve {
	values := t.values(of)
	return func(at int64) float64 { return values[t.index(at)] }
}

// integral adds up a rate from the first phase until end.
func (t timeline) integral(end int64, rate func(*Load) float64) curve {
	rates, sums := t.values(rate), make([]float64, len(t))
	for i := 1; i < len(t); i++ {
		sums[i] = sums[i-1] + rates[i-1]*float64(t[i].Since-t[i-1].Since)
	}
	return func(at int64) float64 {
		at = max(min(at, end), t[0].Since)
		i := t.index(at)
		return sums[i] + rates[i]*float64(at-t[i].Since)
	}
}
