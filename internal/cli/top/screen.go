package top

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// draw draws the whole screen.
func (m *model) draw(c canvas) {
	m.drawHeader(c)
	body := c.part(0, 2, c.w, c.h-3)
	if m.notice != "" && len(m.now.GPUs) > 0 && !m.helping {
		body.text(0, body.h-1, yellow, m.notice)
		body.h = max(body.h-1, 0)
	}
	switch {
	case m.helping:
		body.paragraph(0, plain, helpText+"\n\n"+strings.Join(m.notices, "\n"))
	case len(m.now.GPUs) == 0:
		body.paragraph(1, yellow, cmp.Or(strings.Join(m.notices, "\n\n"), "Waiting for GPUs…"))
	case m.screen == focusScreen:
		m.drawFocus(body)
	case m.screen == plotScreen:
		m.drawPlot(body)
	case m.screen == jobScreen:
		m.scroll = min(m.scroll, max(len(m.jobs(""))-body.h+2, 0))
		m.drawJobs(body, "", m.scroll)
	default:
		m.drawFleet(body)
	}
	if m.typing {
		c.set(c.text(0, c.h-1, bold, ":"+m.command), c.h-1, selected, ' ')
	} else {
		c.text(0, c.h-1, faint, screens[m.screen].keys+"  space pause  : command  ? help")
	}
}

func (c canvas) paragraph(y int, s style, text string) {
	for line := range strings.SplitSeq(ansi.Wrap(text, max(c.w-1, 1), ""), "\n") {
		c.text(0, y, s, line)
		y++
	}
}

var screens = [...]struct{ name, keys string }{
	fleetScreen: {"Fleet", "q quit  1-4 view  ↑↓ choose  ⏎ focus"},
	focusScreen: {"Focus", "q back  1-4 view  ←→ GPU  ↑↓ scroll"},
	plotScreen:  {"Plot", "q back  1-4 view  ↑↓ GPU on top"},
	jobScreen:   {"Job", "q back  ←→ sort  r reverse  ~ estimate"},
}

const helpText = `Real Utilization (█) is a weighted sum of SM, tensor, DRAM and graphics activity.
GPU utilization (░) is only the time in which any kernel ran.
A dash was not measured. ~ is a process's estimated share of its GPU's value.

1 2 3 4, tab   Fleet, Focus, Plot, Job      :focus ID   one GPU
↑ ↓ j k        choose or scroll             :plot       charts
← → h l        GPU, or the column to sort   :job        processes
PgUp PgDn      by ten                       :q          back, or quit
r              reverse the order            :exit       quit
space, p       pause                        q, esc      back
[ ]            the host before, or the next`

func (m *model) drawHeader(c canvas) {
	left := c
	if !m.options.still {
		tabs := c.part(max(c.w-36, 0), 0, 36, 1)
		x := 0
		for i, screen := range screens {
			s := faint
			if i == int(m.screen) {
				s = selected
			}
			x = tabs.text(x, 0, s, " "+strconv.Itoa(i+1)+" "+screen.name+" ")
		}
		left = c.part(0, 0, c.w-37, 1)
	}
	x := left.text(0, 0, bold, "gpuproc") + 1
	for _, badge := range []struct {
		shown bool
		style style
		text  string
	}{
		{m.now.Simulated(), yellow, "SIMULATED"},
		{m.paused, selected, " PAUSED "},
		{m.over, selected, " END "},
		{m.options.replay, cyan, "REPLAY"},
		{m.silence > 0, alarm, " STALE " + m.silence.String() + " "},
		{!m.now.At.IsZero(), faint, m.clock()},
		{true, plain, m.now.Host},
		{len(m.hosts) > 1 && !m.options.still, cyan, fmt.Sprintf("[ ] %d hosts", len(m.hosts))},
		{m.options.Visible != "", faint, "(" + m.options.Visible + ")"},
	} {
		if badge.shown {
			x = left.text(x, 0, badge.style, badge.text) + 1
		}
	}
	m.drawTotals(c.below(1))
}

// clock gives a file without times its running time.
func (m *model) clock() string {
	if since := m.now.At.Sub(time.Unix(0, 0)); since < 365*24*time.Hour {
		return "+" + since.Round(100*time.Millisecond).String()
	}
	return m.now.At.Local().Format(time.TimeOnly)
}

func (m *model) drawTotals(c canvas) {
	var score, busy opt.Mean
	var power, used, limit opt.Float
	gpus, active, unhealthy := 0, 0, 0
	for i := range m.now.GPUs {
		g := &m.now.GPUs[i]
		power = power.Sum(g.Get(gpu.Power))
		if _, _, reason := healthOf(g); reason != "" {
			unhealthy++
		}
		if g.Partitioned { // its instances stand for it
			continue
		}
		score.Add(g.Score)
		busy.Add(g.Busy())
		used, limit = used.Sum(g.Get(gpu.MemoryUsed)), limit.Sum(g.Get(gpu.MemoryLimit))
		gpus++
		if g.Score.Or(g.Busy()).AtLeast(0.2) || g.MemoryShare().AtLeast(0.2) {
			active++
		}
	}
	if unhealthy > 0 {
		c = c.part(c.text(0, 0, alarm, fmt.Sprintf(" %d unhealthy ", unhealthy))+1, 0, c.w, 1)
	}
	system := &m.now.System
	c.pairs(0, "Active", fmt.Sprintf("%d/%d", active, gpus), "Real", unit.Percent(score.Take()), "Util", unit.Percent(busy.Take()),
		"Power", unit.Watts(power), "VRAM", unit.Bytes(used)+"/"+unit.Bytes(limit),
		"CPU", unit.Percent(system.CPU), "RAM", unit.Bytes(system.MemoryUsed)+"/"+unit.Bytes(system.MemoryTotal),
		"Net", "↓"+unit.Rate(system.Network[0])+" ↑"+unit.Rate(system.Network[1]),
		"Disk read", unit.Rate(system.Disk[0]), "written", unit.Rate(system.Disk[1]))
}
