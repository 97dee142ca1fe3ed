package report

import (
	"cmp"
	"slices"

	"github.com/gpuproc/gpuproc/internal/analysis/report/curves"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// CostKeys are the keys of Period.Cost. A job has none of those per token.
var CostKeys = []string{
	"joules_per_1000_output_tokens", "gpu_seconds_per_1000_output_tokens", "output_tokens",
	"seconds", "gpu_seconds", "joules", "avg_gpu_utilization", "avg_real_utilization",
}

// usage is the subject's part of one GPU in a window.
type usage struct {
	share, joules     opt.Float
	shared, fromPower bool
}

// leastCover is the part of a window for which a GPU must have data.
const leastCover = 0.9

// usage gives the subject all of a GPU's energy, idle draw included, unless others have processes there.
func (s *subject) usage(g *curves.Series, w curves.Window) (u usage) {
	processes := s.ofGPU(g, presence...).In(w)
	ours := processes.Where(s.owns)
	if u.share, u.shared = opt.Some(1), len(ours) > 0 && len(ours) < len(processes); u.shared {
		energy := s.ofGPU(g, schema.ProcessGPUEnergy)
		u.share = energy.Where(s.owns).Increase(w).Over(energy.Increase(w))
	}
	energy := s.ofGPU(g, schema.HWEnergy)
	if u.fromPower = len(energy) == 0; u.fromPower {
		energy = s.ofGPU(g, schema.HWPower)
	}
	if rate := energy.Rate(w); u.share.OK && w.Within(energy.Span()).Length() >= leastCover*w.Length() {
		u.joules = rate.Times(w.Length() * u.share.Value)
	}
	return u
}

func general(set curves.Set) curves.Set { return set.With(schema.AttrHWGPUTask, "general") }

func (s *subject) cost(p *Period, w, active curves.Window) {
	shares, joules, reason := opt.Some(0), opt.Some(0), "a GPU has no energy or power reading for that time, as MIG instances do not"
	for _, g := range s.gpus {
		u := s.usage(g, active)
		shares, joules = shares.Plus(u.share), joules.Plus(u.joules)
		if u.shared {
			p.Estimated = append(p.Estimated, "gpu_seconds", "gpu_seconds_per_1000_output_tokens")
		}
		if u.shared || u.fromPower {
			p.Estimated = append(p.Estimated, "joules", "joules_per_1000_output_tokens")
		}
	}
	counters := "the GPUs have no profiling counters"
	if len(s.gpus) == 0 {
		shares, joules, reason = opt.Float{}, opt.Float{}, "no process of it was seen on a GPU; name its GPUs with --gpus"
		counters = reason
	}
	gpuSeconds := shares.Times(active.Length())
	if s.engine != nil {
		output, why := s.tokens("output").Increase(s.counted(w)), reason
		if !output.AtLeast(1) {
			why = "no output token was counted"
		}
		p.put(&p.Cost, "joules_per_1000_output_tokens", joules.Times(1000).Over(output), why)
		p.put(&p.Cost, "gpu_seconds_per_1000_output_tokens", gpuSeconds.Times(1000).Over(output), why)
		p.put(&p.Cost, "output_tokens", output, "the engine does not report it")
	}
	p.Cost.set("seconds", opt.Some(active.Length()))
	p.put(&p.Cost, "gpu_seconds", gpuSeconds, reason)
	p.put(&p.Cost, "joules", joules, reason)
	p.put(&p.Cost, "avg_gpu_utilization", general(s.ofGPUs(schema.HWGPUUtilization)).Mean(active), "no GPU of it reports utilization")
	p.put(&p.Cost, "avg_real_utilization", s.ofGPUs(schema.GPURealUtilization).Mean(active), counters)
	p.Estimated = slices.DeleteFunc(slices.Clone(CostKeys), func(key string) bool { return !slices.Contains(p.Estimated, key) || !p.Cost.Get(key).OK })

	for class := range classify.NumClasses {
		if spent := s.ofGPUs(schema.GPUWorkloadTime).With(schema.AttrGPUWorkloadClass, class.String()).Increase(active); spent.AtLeast(0.05) {
			p.Classes.set(class.String(), spent)
		}
	}
	slices.SortStableFunc(p.Classes, func(a, b Value) int { return cmp.Compare(b.Number, a.Number) })
}

func (s *subject) gpuRows(w curves.Window) (rows []GPU) {
	for _, g := range s.gpus {
		u := s.usage(g, w)
		row := GPU{ID: g.Get(id), Name: deviceOf(g).Name(), Host: g.Get(host), Shared: u.shared, Model: s.ofGPU(g, schema.HWGPUMemoryUsage, schema.HWPower).Get(schema.AttrHWModel)}
		row.Figures.set("share", u.share)
		row.Figures.set("joules", u.joules)
		row.Figures.set("avg_watts", s.ofGPU(g, schema.HWPower).Mean(w))
		row.Figures.set("avg_gpu_utilization", general(s.ofGPU(g, schema.HWGPUUtilization)).Mean(w))
		row.Figures.set("avg_real_utilization", s.ofGPU(g, schema.GPURealUtilization).Mean(w))
		rows = append(rows, row)
	}
	return rows
}

const maxProcessRows = 64

func (s *subject) processRows() (rows []Process) {
	for _, g := range s.gpus {
		for _, p := range s.ofGPU(g, schema.ProcessGPUMemoryUsage, schema.ProcessGPUMemoryPeak).Where(s.owns).By(pid) {
			if peak := p.Peak(); peak.OK {
				rows = append(rows, Process{p.Get(pid), p.Get(schema.AttrProcessTitle), deviceOf(g).Name(), peak.Value})
			}
		}
	}
	slices.SortStableFunc(rows, func(a, b Process) int { return cmp.Compare(b.Peak, a.Peak) })
	return rows[:min(len(rows), maxProcessRows)]
}
