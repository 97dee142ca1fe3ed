package report

import (
	"slices"

	"github.com/gpuproc/gpuproc/internal/analysis/timerange"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// Plot is some lines over the whole run, as means of equal bins.
type Plot struct {
	Title  string
	Window timerange.Window
	Lines  []Line
}

// Line is one line of a plot.
type Line struct {
	Name   string
	Values []opt.Float
}

func (s *target) plots() (plots []Plot) {
	bins := s.run.Bins(min(max(int(s.run.Length()), 10), 200))
	line := func(name string, scale float64, value func(timerange.Window) timerange.Measure) Line {
		l := Line{Name: name}
		for _, bin := range bins {
			l.Values = append(l.Values, value(bin).Times(scale).Float)
		}
		return l
	}
	add := func(title string, lines ...Line) {
		lines = slices.DeleteFunc(lines, func(l Line) bool { return !slices.ContainsFunc(l.Values, func(v opt.Float) bool { return v.OK }) })
		if len(lines) > 0 {
			plots = append(plots, Plot{title, s.run, lines})
		}
	}
	const mib, gib = 1.0 / (1 << 20), 1.0 / (1 << 30)
	if s.engine != nil {
		add("Tokens per second", line("output", 1, s.tokens("output").Rate), line("prompt", 1, s.tokens("input").Rate))
		add("Requests", line("running", 1, s.ofEngine(schema.InferenceRequestsRunning).Rate), line("waiting", 1, s.ofEngine(schema.InferenceRequestsWaiting).Rate))
	}
	r := s.resources()
	add("GPU, %", line("Real Utilization", 100, s.ofGPUs(schema.GPURealUtilization).Mean), line("utilization", 100, r.busy.Mean))
	add("Power of the counted GPUs, W", line("power", 1, s.ofGPUs(schema.HWPower).Rate))
	add("VRAM of its processes, GiB", line("VRAM", gib, r.memory.Rate))
	add("CPU of its processes, cores", line("CPU", 1, r.cpu.Rate))
	add("Reads of its processes, MiB/s", line("reads", mib, r.reading))
	add("PCIe to the GPUs, MiB/s", line("PCIe", mib, r.toGPU.Rate))
	return plots
}
