package report

import (
	"cmp"
	"slices"

	"github.com/gpuproc/gpuproc/internal/analysis/timerange"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// CostKeys are the keys of Period.Cost. A job has none of those per token.
var CostKeys = []string{
	"joules_per_1000_output_tokens", "gpu_seconds_per_1000_output_tokens", "output_tokens",
	"seconds", "gpu_seconds", "joules", "avg_gpu_utilization", "avg_real_utilization",
}

// The reasons for which values of GPUs are absent.
const (
	noData        = "there is no data for that time"
	noGPU         = "no process of it was seen on a GPU; name its GPUs with --gpus"
	noEnergy      = "a GPU has no energy or power reading for that time, as MIG instances do not"
	noUtilization = "no GPU of it reports utilization"
	noProfiling   = "the GPUs have no profiling counters"
)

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

// usage is the target's part of one GPU in a window.
type usage struct {
	// share and watts are over the measured time. joules is all that is known to have been used.
	share, watts, joules timerange.Measure
	shared, fromPower    bool
}

// usage gives the target all of a GPU's energy, idle draw included, unless others have processes there.
func (s *target) usage(g *timerange.Series, w timerange.Window) usage {
	processes := s.ofGPU(g, presence...).In(w)
	ours := processes.Where(s.owns)
	u := usage{share: timerange.Exact(1), shared: len(ours) > 0 && len(ours) < len(processes)}
	if u.shared {
		energy := s.ofGPU(g, schema.ProcessGPUEnergy)
		all, own := energy.Increase(w), energy.Where(s.owns).Increase(w)
		// The target's processes need not have been there all the time.
		own.Coverage = all.Coverage
		u.share = own.Over(all)
	}
	u.share = u.share.Given(s.readings(g).Coverage(w)).Given(s.trust)

	energy := s.ofGPU(g, schema.HWEnergy)
	u.fromPower = len(energy) == 0 || energy.Get(schema.AttrGPUAttribution) == "estimated"
	if len(energy) == 0 {
		energy = s.ofGPU(g, schema.HWPower)
	}
	u.watts = energy.Rate(w).By(u.share)
	u.joules = u.watts.Times(w.Length())
	if u.joules.Partial {
		u.joules = energy.Increase(w).By(u.share)
	}
	return u
}

// meanOverGPUs averages a gauge of each GPU. It is partial if some GPUs lack it.
func (s *target) meanOverGPUs(w timerange.Window, gauge func(g *timerange.Series) timerange.Set) (mean timerange.Measure) {
	var measured float64
	for _, g := range s.gpus {
		m := gauge(g).Mean(w)
		mean.Partial = mean.Partial || m.Partial
		mean.Share += m.Share / float64(len(s.gpus))
		if m.OK {
			mean.Float, measured = mean.Float.Sum(m.Float), measured+1
		}
	}
	return mean.Times(1 / max(measured, 1)).Given(s.trust)
}

func (s *target) realUtilization(g *timerange.Series) timerange.Set {
	return s.ofGPU(g, schema.GPURealUtilization)
}

// totalUsage adds up the GPUs. A GPU without data for the window makes the sum partial, and one without energy makes that absent.
func (s *target) totalUsage(w timerange.Window) (total usage) {
	lacksEnergy := false
	for i, g := range s.gpus {
		u := s.usage(g, w)
		lacksEnergy = lacksEnergy || (u.share.OK && len(s.ofGPU(g, schema.HWEnergy, schema.HWPower)) == 0)
		if i == 0 {
			total = u
			continue
		}
		total.share, total.watts, total.joules = total.share.Sum(u.share), total.watts.Sum(u.watts), total.joules.Sum(u.joules)
		total.shared, total.fromPower = total.shared || u.shared, total.fromPower || u.fromPower
	}
	if lacksEnergy {
		total.watts, total.joules = timerange.Measure{}, timerange.Measure{}
	}
	return total
}

func (s *target) cost(p *Period, w, active timerange.Window) {
	u := s.totalUsage(active)
	because := func(reason string) string {
		switch {
		case len(s.gpus) == 0:
			return noGPU
		case !u.share.OK:
			return noData
		}
		return reason
	}
	gpuSeconds := u.share.Times(active.Length())
	if s.engine != nil {
		t, output := s.tally(w, active), s.tokens("output")
		reason := because(noEnergy)
		if !t.count(output).AtLeast(1) && u.share.OK {
			reason = "no output token was counted"
		}
		p.put(&p.Cost, "joules_per_1000_output_tokens", u.watts.Times(1000).Over(t.rate(output)), reason)
		p.put(&p.Cost, "gpu_seconds_per_1000_output_tokens", u.share.Times(1000).Over(t.rate(output)), reason)
		p.put(&p.Cost, "output_tokens", t.count(output), whyAbsent(output))
	}

	// The length of a window is only as sure as the clock, which a gap may hide a step of.
	seconds := timerange.Exact(active.Length())
	if len(s.gpus) > 0 {
		seconds.Coverage = u.share.Coverage
	}
	if s.engine != nil {
		seconds.Coverage = seconds.And(s.tally(w, active).rate(s.progressCounters()).Coverage)
	}
	p.put(&p.Cost, "seconds", seconds, "")
	p.put(&p.Cost, "gpu_seconds", gpuSeconds, because(noData))
	p.put(&p.Cost, "joules", u.joules, because(noEnergy))
	p.put(&p.Cost, "avg_gpu_utilization", s.meanOverGPUs(active, s.busy), because(noUtilization))
	p.put(&p.Cost, "avg_real_utilization", s.meanOverGPUs(active, s.realUtilization), because(noProfiling))

	if u.shared || u.fromPower {
		p.markEstimated(p.Cost, "joules_per_1000_output_tokens", "joules")
	}
	if u.shared {
		p.markEstimated(p.Cost, "gpu_seconds_per_1000_output_tokens", "gpu_seconds")
	}
	if u.share.OK {
		s.addClasses(p, active, u.share.Coverage)
	}
}

// ClassesKey stands for all of Period.Classes among the marks.
const ClassesKey = "class_seconds"

func (s *target) addClasses(p *Period, w timerange.Window, coverage timerange.Coverage) {
	for class := range classify.NumClasses {
		spent := s.ofGPUs(schema.GPUWorkloadTime).With(schema.AttrGPUWorkloadClass, class.String()).Increase(w)
		if spent.AtLeast(0.05) {
			p.Classes.set(class.String(), spent.Float)
			coverage = coverage.And(spent.Coverage)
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
		because := func(reason string) string {
			if !u.share.OK {
				return noData
			}
			return reason
		}
		row := GPU{ID: g.Get(id), Name: deviceOf(g).Name(), Host: g.Host, Shared: u.shared, Model: s.readings(g).Get(schema.AttrHWModel)}
		row.put(&row.Figures, "share", u.share, noData)
		row.put(&row.Figures, "joules", u.joules, because(noEnergy))
		row.put(&row.Figures, "avg_watts", s.ofGPU(g, schema.HWPower).Mean(w).Given(s.trust), because(noEnergy))
		row.put(&row.Figures, "avg_gpu_utilization", s.busy(g).Mean(w).Given(s.trust), because(noUtilization))
		row.put(&row.Figures, "avg_real_utilization", s.realUtilization(g).Mean(w).Given(s.trust), because(noProfiling))
		if u.shared {
			row.markEstimated(row.Figures, "share")
		}
		if u.shared || u.fromPower {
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
				rows = append(rows, Process{PID: p.Get(pid), Title: p.Get(schema.AttrProcessTitle), GPU: deviceOf(g).Name(), Peak: peak.Value})
			}
		}
	}
	slices.SortStableFunc(rows, func(a, b Process) int { return cmp.Compare(b.Peak, a.Peak) })
	return rows[:min(len(rows), maxProcessRows)]
}
