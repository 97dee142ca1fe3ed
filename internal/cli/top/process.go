package top

import (
	"cmp"
	"strconv"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// processMeasures are the values of a process that have a history. Those of its GPUs are added up.
var processMeasures = [...]struct {
	name   string
	get    func(*live.Process) opt.Float
	format func(opt.Float) string
	// least is the lowest that the top of the scale can be.
	least float64
}{
	{"VRAM", overGPUs(func(u *live.Use) opt.Float { return u.Memory }), unit.Bytes, 1},
	{"GPU utilization", overGPUs(func(u *live.Use) opt.Float { return u.Utilization }), unit.Percent, 1},
	{"CPU", func(p *live.Process) opt.Float { return p.CPU }, unit.Percent, 1},
	{"RAM", func(p *live.Process) opt.Float { return p.Memory }, unit.Bytes, 1},
	{"Disk", func(p *live.Process) opt.Float { return p.Disk[0].Plus(p.Disk[1]) }, unit.Rate, 1},
	{"IO", func(p *live.Process) opt.Float { return p.IO[0].Plus(p.IO[1]) }, unit.Rate, 1},
}

func overGPUs(get func(*live.Use) opt.Float) func(*live.Process) opt.Float {
	return func(p *live.Process) opt.Float {
		sum := opt.Float{OK: len(p.Uses) > 0}
		for i := range p.Uses {
			sum = sum.Plus(get(&p.Uses[i]))
		}
		return sum
	}
}

type processSample [len(processMeasures)]opt.Float

// processTrace is a process's history, oldest first. A gap is an empty sample.
type processTrace struct {
	started time.Time
	samples []processSample
}

func (h *hostView) extendProcessTraces(length int) {
	traces := make(map[int]processTrace, len(h.all.Processes))
	for i := range h.all.Processes {
		p := &h.all.Processes[i]
		t := h.processTraces[p.PID]
		if t.started.Sub(p.Started).Abs() > time.Second && h.all.ClockStep == 0 { // the PID has gone to another process
			t.samples = nil
		}
		if h.all.AfterGap {
			t.samples = append(t.samples, processSample{})
		}
		var sample processSample
		for k := range processMeasures {
			sample[k] = processMeasures[k].get(p)
		}
		t.samples = append(t.samples, sample)
		traces[p.PID] = processTrace{p.Started, t.samples[max(len(t.samples)-length, 0):]}
	}
	h.processTraces = traces
}

// drawProcessScreen draws all that is known of the chosen process, and its history.
func (m *model) drawProcessScreen(c canvas) {
	p := m.now.Process(m.row.pid)
	if p == nil {
		c.text(0, 0, yellow, "Process "+strconv.Itoa(m.row.pid)+" has ended.")
		return
	}
	edge, c := c.frame(faint)
	edge.text(0, 0, bold, " "+join(strconv.Itoa(p.PID), nameOf(p, m.options.details(p)), rankOf(p))+" ")

	const labelWidth = 11
	charts := len(processMeasures) + 1
	lines := m.describe(p, c.w-labelWidth)
	facts := c.part(0, 0, c.w, min(len(lines), max(c.h-charts, 2)))
	m.scroll = min(m.scroll, max(len(lines)-facts.h+1, 0))
	from, to := window(facts, len(lines), m.scroll+(facts.h-1)/2)
	for i, line := range lines[from:to] {
		facts.text(0, i, faint, line.label)
		facts.text(labelWidth, i, line.style, line.text)
	}
	m.drawProcessHistory(c.below(facts.h+1), p)
}

type factLine struct {
	label, text string
	style       style
}

func (m *model) describe(p *live.Process, room int) (lines []factLine) {
	add := func(label string, s style, text string) {
		for _, line := range wrap(text, room) {
			lines, label = append(lines, factLine{label, line, s}), ""
		}
	}
	labelled := func(label, value string) string {
		if value == "" || value == "0" {
			return ""
		}
		return label + " " + value
	}
	for _, f := range m.findings() {
		if f.pid == p.PID {
			add("Finding", yellow, f.text+" "+f.advice)
		}
	}
	d := m.options.details(p)
	add("Owner", plain, join(p.User, labelled("job", p.JobID()), labelled("pod", p.PodUID),
		labelled("container", cmp.Or(p.ContainerName, p.Container[:min(len(p.Container), 12)]))))
	add("Step", plain, p.Step)
	add("Age", plain, join(m.ageOf(p), labelled("parent", strconv.Itoa(d.Parent))))
	add("Engine", plain, join(p.Engine, p.Model))
	add("Notebook", plain, d.Notebook)
	add("Directory", plain, d.Directory)
	add("Command", plain, cmp.Or(d.Command, unit.Dash+" (shown only on its host, to those who may read it)"))
	add("Python", plain, m.options.pythonLine(p))
	for _, use := range p.Uses {
		if g := m.now.GPU(use.GPU); g != nil {
			pcie := "↓" + unit.Rate(use.PCIe[0]) + " ↑" + unit.Rate(use.PCIe[1])
			if use.Estimated {
				pcie = "~" + pcie
			}
			add("GPU "+g.Name(), plain, join(unit.Bytes(use.Memory), unit.Percent(use.Utilization), "PCIe "+pcie))
		}
	}
	add("Read", plain, unit.Bytes(p.IOTotal[0])+" in all, "+unit.Bytes(p.DiskTotal[0])+" from disk")
	add("Written", plain, unit.Bytes(p.IOTotal[1])+" in all, "+unit.Bytes(p.DiskTotal[1])+" to disk")
	return lines
}

func (m *model) drawProcessHistory(c canvas, p *live.Process) {
	const left = 25
	samples, height := m.processTraces[p.PID].samples, min(max(c.h/len(processMeasures), 1), 5)
	for k, ms := range processMeasures {
		row, top := c.part(0, k*height, c.w, height), opt.Some(ms.least)
		row.text(0, 0, plain, ms.name)
		row.part(0, 0, left-1, 1).right(0, bold, ms.format(ms.get(p)))
		var peak opt.Float
		for i := range samples {
			peak = peak.Max(samples[i][k])
		}
		if height > 1 {
			row.part(0, 1, left-1, 1).right(0, faint, "peak "+ms.format(peak))
		}
		chart := row.part(left, 0, c.w, max(height-1, 1))
		for x, sample := range across(samples, chart.w, m.span()) {
			if sample != nil {
				chart.column(x, cyan, sample[k].Over(top.Max(peak)))
			}
		}
	}
}
