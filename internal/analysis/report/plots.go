package report

import (
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// Plot is some lines over the run, as means of equal bins.
type Plot struct {
	Title  string
	Window timerange.Window
	Lines  []Line
}

// Line is one line of a plot.
type Line struct {
	Name   string
	Values []opt.Float
	// Broken says which bins have a gap in them, so that the line breaks also at a gap that is shorter than a bin.
	Broken []bool
}

// maxGPULines is how many GPUs get a line each. Of more, a plot shows the highest, the median and the lowest.
const maxGPULines = 16

type measurer = func(timerange.Window) timerange.Measure

// plotter collects the plots that have any value.
type plotter struct {
	window timerange.Window
	bins   []timerange.Window
	plots  []Plot
}

func (p *plotter) line(name string, scale float64, value measurer) Line {
	l := Line{Name: name}
	for _, bin := range p.bins {
		m := value(bin).Times(scale)
		l.Values, l.Broken = append(l.Values, m.Float), append(l.Broken, m.Partial && m.Share < 0.999)
	}
	return l
}

func (p *plotter) add(title string, lines ...Line) {
	lines = slices.DeleteFunc(lines, func(l Line) bool { return !slices.ContainsFunc(l.Values, func(v opt.Float) bool { return v.OK }) })
	if len(lines) > 0 {
		p.plots = append(p.plots, Plot{Title: title, Window: p.window, Lines: lines})
	}
}

func (s *target) plots(w timerange.Window) []Plot {
	const mib, gib = 1.0 / (1 << 20), 1.0 / (1 << 30)
	p := &plotter{window: w, bins: w.Bins(min(max(int(w.Length()), 10), 200))}
	perGPU := func(title string, scale float64, of func(g *timerange.Series) timerange.Set) {
		var lines []Line
		for _, g := range s.gpus {
			lines = append(lines, p.line(s.gpuLabel(g), scale, of(g).Rate))
		}
		if len(lines) > maxGPULines {
			lines = envelope(lines)
		}
		p.add(title, lines...)
	}

	if s.engine != nil {
		running, waiting := s.ofEngine(schema.InferenceRequestsRunning), s.ofEngine(schema.InferenceRequestsWaiting)
		p.add("Tokens per second", p.line("output", 1, s.tokens("output").Rate), p.line("prompt", 1, s.tokens("input").Rate))
		p.add("Requests", p.line("running", 1, running.Rate), p.line("waiting", 1, waiting.Rate))
	}
	whose := ""
	if len(s.mixedGPUs(w)) > 0 {
		whose = " of the whole GPU"
	}
	perGPU("Utilization"+whose+", %", 100, s.busy)
	perGPU("Real Utilization"+whose+", %", 100, s.realUtilization)
	perGPU("Power"+whose+", W", 1, func(g *timerange.Series) timerange.Set { return s.ofGPU(g, schema.HWPower) })
	perGPU("VRAM of its processes, GiB", gib, func(g *timerange.Series) timerange.Set {
		return s.ofGPU(g, schema.ProcessGPUMemoryUsage).Where(s.owns)
	})
	p.add("CPU of its processes, cores", p.line("CPU", 1, s.ofProcesses(schema.ProcessCPUTime).Rate))
	p.add("Reads of its processes, MiB/s", p.line("reads", mib, s.traffic("read")))
	p.add("Writes of its processes, MiB/s", p.line("writes", mib, s.traffic("write")))
	toGPU := s.ofGPUs(schema.GPUPCIeThroughput).With(schema.AttrNetworkIODirection, "receive")
	p.add("PCIe to the GPUs, MiB/s", p.line("PCIe", mib, toGPU.Rate))
	return p.plots
}

// traffic returns the bytes per second in a direction. A mapped file shows only on the disk, and NFS only in the calls.
func (s *target) traffic(direction string) measurer {
	calls := s.ofProcesses(schema.ProcessIO).With(schema.AttrDiskIODirection, direction)
	disk := s.ofProcesses(schema.ProcessDiskIO).With(schema.AttrDiskIODirection, direction)
	return func(w timerange.Window) timerange.Measure { return calls.Rate(w).Max(disk.Rate(w)) }
}

// envelope sums up many lines in three, in which a single straggler still shows.
func envelope(lines []Line) []Line {
	three := []Line{{Name: "highest GPU"}, {Name: "median GPU"}, {Name: "lowest GPU"}}
	for bin := range lines[0].Values {
		var values []float64
		broken := false
		for _, l := range lines {
			broken = broken || l.Broken[bin]
			if l.Values[bin].OK {
				values = append(values, l.Values[bin].Value)
			}
		}
		slices.Sort(values)
		for i, at := range []int{len(values) - 1, len(values) / 2, 0} {
			var v opt.Float
			if len(values) > 0 {
				v = opt.Some(values[at])
			}
			three[i].Values, three[i].Broken = append(three[i].Values, v), append(three[i].Broken, broken)
		}
	}
	return three
}
