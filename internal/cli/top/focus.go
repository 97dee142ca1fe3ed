package top

import (
	"slices"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// drawFocus draws every value of the chosen GPU with its trend.
func (m *model) drawFocus(c canvas) {
	g := &m.now.GPUs[m.cursor()]
	history := m.traces[g.ID]
	c = m.drawTitle(c, g, false)
	s, class := classOf(g, m.now)
	m.drawSummary(c.part(c.text(0, 0, s, class)+2, 0, c.w, 1), g)
	c.pairs(1, "PCIe", "↓"+unit.Rate(g.Get(gpu.PCIeReceive))+" ↑"+unit.Rate(g.Get(gpu.PCIeTransmit)),
		"Replays", unit.Number(g.ReplayRate, 1, "/s"),
		"Clocks", megahertz(g.Get(gpu.SMClock))+" "+megahertz(g.Get(gpu.MemoryClock)), "Energy", energyOf(g),
		"Memory", unit.Celsius(g.Get(gpu.MemoryTemperature)), "Limit", unit.Watts(g.Get(gpu.PowerLimit)), "", g.ID)
	c = c.below(2)

	rows := slices.DeleteFunc(slices.Clone(focused), func(ms measure) bool { return ms.rare && !ms.get(g).OK })
	processes := m.jobs(g.ID)
	jobs := min(len(processes)+2, max(c.h-len(rows), 0))
	if height := min(c.h-len(rows)-jobs-2, 16); height >= 3 {
		c.part(0, 1, c.w, height).gapChart(history, m.span())
		c = c.below(height + 2)
	}
	t := fit([]column[*measure]{
		{width: 16, left: true, text: func(ms *measure) string { return ms.name }},
		{width: 7, text: func(ms *measure) string { return ms.format(ms.get(g)) }},
		{width: 10, grow: 14, draw: func(c canvas, ms *measure) { c.meter(blue, ms.get(g).Over(ms.top(g, history))) }},
		{width: 20, grow: c.w, draw: func(c canvas, ms *measure) { c.trend(ms, g, history, m.span()) }},
	}, c.w)
	m.scroll = min(m.scroll, max(len(rows)-c.h+1, 0))
	from, to := window(c, len(rows), m.scroll+(c.h-1)/2)
	for i := from; i < to; i++ {
		t.row(c, i-from, &rows[i])
	}
	if jobs > 2 {
		m.drawJobs(c.below(len(rows)+1), processes, -1)
	}
}

func (c canvas) trend(ms *measure, now *live.GPU, t trace, axis span) {
	top := ms.top(now, t)
	for x, g := range across(t, c.w, axis) {
		if g != nil {
			c.column(x, cyan, ms.get(g).Over(top))
		}
	}
}
