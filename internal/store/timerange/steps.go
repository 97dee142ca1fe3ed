package timerange

import (
	"math"
	"slices"
	"sort"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
)

// EachStep gives the rise or the integral of each step between some edges in which the series was measured, and those seconds.
func (s *Series) EachStep(edges []float64, each func(step int, total, seconds float64)) {
	span := s.Span()
	for i := max(sort.SearchFloat64s(edges, span.From)-1, 0); i+1 < len(edges) && edges[i] < span.To; i++ {
		w := Window{From: edges[i], To: edges[i+1]}
		total, seconds := s.over(w)
		if s.alive != nil {
			seconds = s.alive.at(w.To) - s.alive.at(w.From)
		}
		if seconds > min(rounding, w.Length()/2) {
			each(i, total, seconds)
		}
	}
}

// AddSteps adds a series that a server has added up: a gauge's mean or a counter's rate between each two edges, or NaN.
func (d *Data) AddSteps(m *schema.Metric, host string, attributes map[string]string, edges, values []float64) {
	s := &Series{Series: reader.Described(m, host, attributes, edges[1]-edges[0]), data: d}
	for i, v := range values {
		if math.IsNaN(v) {
			continue
		}
		step := Window{From: edges[i], To: edges[i+1]}
		var total float64
		if n := len(s.curve); n > 0 {
			total = s.curve[n-1].Total
		}
		if n := len(s.curve); n == 0 || s.curve[n-1].At < step.From {
			s.curve = append(s.curve, Point{At: step.From, Total: total})
		}
		s.curve, s.measured = append(s.curve, Point{At: step.To, Total: total + v*step.Length()}), s.measured.extended(step)
		s.Peak, s.Last = s.Peak.Max(opt.Some(v)), opt.Some(v)
	}
	d.addWhole(s)
}

// AddTotals is AddSteps for a counter's values at the ends of the steps.
func (d *Data) AddTotals(m *schema.Metric, host string, attributes map[string]string, edges, values []float64) {
	s, before := &Series{Series: reader.Described(m, host, attributes, edges[1]-edges[0]), data: d}, -1
	for i, v := range values {
		switch {
		case math.IsNaN(v):
			continue
		case before < 0:
			s.curve = curve{{At: edges[i+1]}}
		case reader.Fell(values[before], v):
			since := Window{From: edges[before+1], To: edges[i+1]}
			s.resets = s.resets.extended(since)
			s.skip(since, opt.Some(v))
		case before < i-1:
			s.skip(Window{From: edges[before+1], To: edges[i+1]}, opt.Some(v-values[before]))
		default:
			s.measure(Window{From: edges[i], To: edges[i+1]}, max(v-values[before], 0))
		}
		before = i
	}
	d.addWhole(s)
}

func (d *Data) addWhole(s *Series) {
	if len(s.curve) == 0 {
		return
	}
	if d.count == 0 {
		d.Span = s.Span()
	}
	d.Span = d.Span.Hull(s.Span())
	d.insert(s)
}

// OnGPUs returns a test for the series of the processes that were ever on a GPU.
func (d *Data) OnGPUs() func(*Series) bool {
	on := map[[2]string]bool{}
	for _, s := range d.byMetric[schema.ProcessGPUMemoryUsage.Index] {
		on[[2]string{s.Host, s.Get(schema.AttrProcessPID)}] = true
	}
	return func(s *Series) bool { return on[[2]string{s.Host, s.Get(schema.AttrProcessPID)}] }
}

// fold adds up the series of exited processes that were alike and never on a GPU. PyTorch makes its loader workers anew for each
// epoch, so a run has any number of those. The sum keeps the PID of the first.
func (d *Data) fold(forget func(*reader.Series)) {
	if d.count < d.foldAt {
		return
	}
	latest, onGPU := map[string]float64{}, d.OnGPUs()
	for _, s := range d.bySource {
		latest[s.Host] = max(latest[s.Host], s.Span().To)
	}
	kin := map[string]Set{}
	for _, set := range d.byMetric {
		for _, s := range set {
			if s.Get(schema.AttrProcessPID) == "" || onGPU(s) || (s.alive == nil && s.Current(latest[s.Host])) {
				continue
			}
			key := s.KeyWithout(schema.AttrProcessPID)
			if d.Kin != nil {
				key += d.Kin(s)
			}
			kin[key] = append(kin[key], s)
		}
	}
	folded := map[*Series]bool{}
	for _, set := range kin {
		for _, s := range set {
			if folded[s] = s != set[0]; s.alive == nil {
				forget(s.Series)
			}
		}
		set[0].become(set)
	}
	d.remove(func(s *Series) bool { return folded[s] })
	d.foldAt = max(d.maxSeries/3, d.count+d.maxSeries/10)
}

// become makes the series the sum of some, of which it is one. Between them nothing ran, which is no gap.
func (s *Series) become(set Set) {
	var totals, alive []curve
	span := set.Span()
	for _, other := range set {
		totals = append(totals, other.curve)
		if other.alive != nil {
			alive = append(alive, other.alive)
			continue
		}
		for _, w := range other.measured {
			alive = append(alive, curve{{At: w.From}, {At: w.To, Total: w.Length()}})
		}
	}
	ends := []curve{{{At: span.From}, {At: max(span.To, span.From+rounding)}}}
	*s = Series{
		Series: s.Series, data: s.data, Peak: set.Peak(), measured: Windows{span},
		curve: sumOf(slices.Concat(totals, ends)), alive: sumOf(slices.Concat(alive, ends)),
	}
}
