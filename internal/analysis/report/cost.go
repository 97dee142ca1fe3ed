package report

import (
	"cmp"
	"slices"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// CostKeys are the keys of Period.Cost. A job has none of those per token.
var CostKeys = []string{
	"joules_per_1000_output_tokens", "gpu_seconds_per_1000_output_tokens", "output_tokens",
	"seconds", "gpu_seconds", "joules", "avg_gpu_utilization", "avg_real_utilization", "avg_flop_utilization",
}

// OptionalCostKeys are the keys of Period.Cost that need a price or marks.
var OptionalCostKeys = []string{
	outputMoneyKey, inputMoneyKey, "cost",
	"steps", "steps_per_second", "joules_per_step", "tokens", "tokens_per_second", "joules_per_1000_tokens",
}

// Keys returns all keys of the cost and the summary.
func Keys() []string { return slices.Concat(CostKeys, OptionalCostKeys, SummaryKeys) }

// The reasons for which values of GPUs are absent.
const (
	noData        = "there is no data for that time"
	noGPU         = "no process of it was seen on a GPU; name its GPUs with --gpus"
	noEnergy      = "a GPU has no energy or power reading for that time, as MIG instances do not"
	noUtilization = "no GPU of it reports utilization"
	noProfiling   = "the GPUs have no profiling counters"
	noShare       = "a GPU is shared, and the driver does not say how much each process used it"
	notSplit      = "a GPU is shared, and its profiling counters cannot be split among processes"
)

const secondsPerHour = 3600

func general(set timerange.Set) timerange.Set { return set.With(schema.AttrHWGPUTask, "general") }

// busy returns a GPU's utilization. Where there is none, as on a MIG instance, graphics activity stands in.
func (s *target) busy(g *timerange.Series) timerange.Set {
	if utilization := general(s.ofGPU(g, schema.HWGPUUtilization)); len(utilization) > 0 {
		return utilization
	}
	return s.ofGPU(g, schema.GPUActivity).With(schema.AttrGPUUnit, "graphics")
}

// readings returns a series that shows when a GPU answered. Its counters do
// not: they are repeated for a while after it has gone.
func (s *target) readings(g *timerange.Series) timerange.Set {
	candidates := []timerange.Set{s.ofGPU(g, schema.HWPower), s.ofGPU(g, schema.HWGPUMemoryUsage), s.busy(g)}
	for _, set := range candidates {
		if len(set) > 0 {
			return set
		}
	}
	return s.ofGPU(g, schema.GPUWorkloadTime, schema.ProcessGPUMemoryUsage)
}

// meanOverGPUs averages a value of each GPU. It is partial if some GPUs lack it.
func (s *target) meanOverGPUs(w timerange.Window, of gpuMeasurer) (mean timerange.Measure) {
	var measured float64
	for _, whole := range s.gpus {
		parts := s.measuredAs(whole)
		for _, g := range parts {
			m, weight := of(g, w), 1/float64(len(parts))
			mean.Partial = mean.Partial || m.Partial
			mean.Share += weight * m.Share / float64(len(s.gpus))
			if m.OK {
				mean.Float, measured = mean.Float.Sum(m.Float.Times(weight)), measured+weight
			}
		}
	}
	return mean.Times(1 / cmp.Or(measured, 1)).Given(s.trust)
}

// measuredAs returns the GPU itself or, in MIG mode, where its work is measured only in them, its instances. They count alike.
func (s *target) measuredAs(g *timerange.Series) timerange.Set {
	var instances timerange.Set
	if len(s.busy(g)) == 0 {
		instances = s.data.Of(schema.GPUActivity).With(schema.AttrGPUUnit, "graphics").With(schema.AttrHWParent, g.Get(id))
	}
	if len(instances) == 0 {
		return timerange.Set{g}
	}
	return instances
}

func (s *target) realUtilization(g *timerange.Series) timerange.Set {
	return s.ofGPU(g, schema.GPURealUtilization)
}

// absentBecause returns why a value of the GPUs is absent: the reason given, unless there is a more basic one.
func (s *target) absentBecause(u usage, reason string) string {
	switch {
	case len(s.gpus) == 0:
		return noGPU
	case !u.share.OK && u.shared:
		return noShare
	case !u.share.OK:
		return noData
	}
	return reason
}

func (s *target) cost(p *Period, active timerange.Window) {
	u := s.totalUsage(active)
	because := func(reason string) string { return s.absentBecause(u, reason) }
	gpuSeconds := u.held.Times(active.Length())

	// The length of a window is only as sure as the clock, which a gap may hide a step of.
	seconds := timerange.Exact(active.Length())
	if len(s.gpus) > 0 {
		seconds.Coverage = u.share.Coverage
	}
	if len(s.gpus) > 0 && !u.share.OK && !u.shared && len(p.Summary) == 0 {
		seconds = timerange.Measure{} // It would be the only value of a window that lies in a gap.
	}
	p.put(&p.Cost, "seconds", seconds, noData)
	p.put(&p.Cost, "gpu_seconds", gpuSeconds, because(noData))
	p.put(&p.Cost, "joules", u.joules, because(noEnergy))
	p.put(&p.Cost, "avg_gpu_utilization", s.meanOverGPUs(active, s.ownUtilization), because(noUtilization))
	noCounters := noProfiling
	if len(s.mixedGPUs(active).Where(func(g *timerange.Series) bool { return len(s.realUtilization(g)) > 0 })) > 0 {
		noCounters = notSplit
	}
	p.put(&p.Cost, "avg_real_utilization", s.meanOverGPUs(active, s.ownCounter(schema.GPURealUtilization)), because(noCounters))
	if noCounters == noProfiling && p.Cost.Get("avg_real_utilization").OK {
		noCounters = "the GPUs do not give both their tensor activity and their clocks"
	}
	p.put(&p.Cost, "avg_flop_utilization", s.meanOverGPUs(active, s.ownCounter(schema.GPUFLOPUtilization)), because(noCounters))
	p.markEstimated(p.Cost, "avg_flop_utilization")
	if s.price > 0 {
		p.put(&p.Cost, "cost", gpuSeconds.Times(s.price/secondsPerHour), because(noData))
	}

	if u.shared || u.fromPower || s.wholeGPUs {
		p.markEstimated(p.Cost, "joules_per_1000_output_tokens", "joules")
	}
	if u.shared || s.wholeGPUs {
		p.markEstimated(p.Cost, "gpu_seconds_per_1000_output_tokens", "gpu_seconds", "cost", "avg_gpu_utilization", "avg_real_utilization")
	}
	if u.share.OK {
		s.addClasses(p, active, u.share.Coverage)
	}
}

// ClassesKey stands for all of Period.Classes among the marks.
const ClassesKey = "class_seconds"

func (s *target) addClasses(p *Period, w timerange.Window, coverage timerange.Coverage) {
	mixed := s.mixedGPUs(w)
	coverage.Partial = coverage.Partial || len(mixed) > 0
	times := s.ofGPUs(schema.GPUWorkloadTime).Where(func(t *timerange.Series) bool { return !slices.ContainsFunc(mixed, alike(t, host, id)) })
	// The processor counts no time that it cannot be sure of, so the sum shows what is missing.
	if all := float64(len(s.gpus)-len(mixed)) * w.Length(); times.Increase(w).Below(0.98*all - 2*float64(len(s.gpus))*times.Step()) {
		coverage.Partial = true
	}
	for class := range classify.NumClasses {
		spent := times.With(schema.AttrGPUWorkloadClass, class.String()).Increase(w)
		if spent.AtLeast(0.05) {
			p.Classes.set(class.String(), spent.Float)
		}
	}
	slices.SortStableFunc(p.Classes, func(a, b Value) int { return cmp.Compare(b.Number, a.Number) })
	if len(p.Classes) > 0 {
		p.markCoverage(ClassesKey, coverage)
	}
}

func (s *target) gpuRows(w timerange.Window) (rows []GPU) {
	for _, g := range s.gpus {
		u := s.usage(g, w)
		because := func(reason string) string { return s.absentBecause(u, reason) }
		row := GPU{ID: g.Get(id), Name: deviceOf(g).Name(), Host: g.Host, Shared: u.shared, Model: s.readings(g).Get(modelAttribute)}
		row.put(&row.Figures, "share", u.share, because(noData))
		row.put(&row.Figures, "joules", u.joules, because(noEnergy))
		row.put(&row.Figures, "avg_watts", u.gpuWatts.Given(s.trust), because(noEnergy))
		row.put(&row.Figures, "avg_gpu_utilization", s.busy(g).Mean(w).Given(s.trust), because(noUtilization))
		row.put(&row.Figures, "avg_real_utilization", s.realUtilization(g).Mean(w).Given(s.trust), because(noProfiling))
		if u.shared || s.wholeGPUs {
			row.markEstimated(row.Figures, "share")
		}
		if u.shared || u.fromPower || s.wholeGPUs {
			row.markEstimated(row.Figures, "joules")
		}
		rows = append(rows, row)
	}
	return rows
}

const maxProcessRows = 64

func (s *target) processRows() (rows []Process) {
	for _, g := range s.gpus {
		for _, p := range s.ofGPU(g, schema.ProcessGPUMemoryUsage, schema.ProcessGPUMemoryPeak).Where(s.owns).By(pid) {
			if peak := p.Peak(); peak.OK {
				row := Process{PID: p.Get(pid), Title: p.Get(schema.AttrProcessTitle), GPU: deviceOf(g).Name(), Peak: peak.Value}
				if s.hasSeveralHosts() {
					row.Host = g.Host
				}
				rows = append(rows, row)
			}
		}
	}
	slices.SortStableFunc(rows, func(a, b Process) int { return cmp.Compare(b.Peak, a.Peak) })
	return rows[:min(len(rows), maxProcessRows)]
}
