package top

import (
	"slices"
	"strconv"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// The least size of a card, and the most height that one puts to use.
const cardWidth, cardHeight, tallestCard = 46, 12, 24

// drawFleet draws a card per GPU where they all fit, and else a table.
func (m *model) drawFleet(c canvas) {
	n := len(m.now.GPUs)
	across := min(c.w/cardWidth, n)
	rows := m.jobs("")
	room := c.h - processRoom(c, rows)
	if across == 0 || (n+across-1)/across*cardHeight > room {
		m.drawTable(c)
		return
	}
	down := (n + across - 1) / across
	across = (n + down - 1) / down
	w, h := c.w/across, min(room/down, tallestCard)
	for i := range m.now.GPUs {
		m.drawCard(c.part(i%across*w, i/across*h, w, h), &m.now.GPUs[i], i == m.cursor())
	}
	m.drawProcesses(c.below(down*h), rows)
}

// processRoom returns the lines that the GPUs leave to the table of processes.
func processRoom(c canvas, rows []*job) int {
	if len(rows) == 0 || c.h < 8 {
		return 0
	}
	return min(len(rows)+1, max(c.h/4, 4))
}

// drawProcesses keeps those of the chosen GPU in sight.
func (m *model) drawProcesses(c canvas, rows []*job) {
	cursor := -1
	if c.h > len(rows)+1 {
		c = c.below(1)
	} else {
		cursor = slices.IndexFunc(rows, func(j *job) bool { return j.use.GPU == m.chosen })
	}
	if c.h > 1 {
		m.drawJobs(c, rows, cursor)
	}
}

func (m *model) drawCard(c canvas, g *live.GPU, chosen bool) {
	c, users := m.drawTitle(c, g, chosen), usersOf(g, m.now)
	s, class := classOf(g, m.now)
	c.part(c.text(0, 0, s, class)+2, 0, c.w, 1).right(0, plain, holdersOf(g, users))
	gauge := func(y int, label, value string) canvas {
		c.text(0, y, faint, label)
		c.part(0, y, 19, 1).right(0, plain, value)
		return c.part(20, y, c.w, 1)
	}
	gauge(1, "Real/util", unit.Percent(g.Score)+"/"+unit.Percent(g.Busy())).bar(g)
	gauge(2, "Memory", memoryOf(g)).meter(blue, g.MemoryShare())
	gauge(3, "Power", unit.Watts(g.Get(gpu.Power))).meter(yellow, g.Get(gpu.Power).Over(g.Get(gpu.PowerLimit)))
	y := 4
	if height := c.h - 11; height >= 2 {
		c.part(0, y+1, c.w, height).gapChart(m.traces[g.ID], m.span())
		y += height + 1
	}
	percent := func(f gpu.Field) string { return unit.Percent(g.Get(f)) }
	c.pairs(y, "SM", percent(gpu.SM), "Tensor", percent(gpu.Tensor), "DRAM", percent(gpu.DRAM),
		"FLOP", flopOf(g), "Graphics", percent(gpu.Graphics), "Occupancy", percent(gpu.SMOccupancy))
	c.pairs(y+1, "PCIe", "↓"+unit.Rate(g.Get(gpu.PCIeReceive))+" ↑"+unit.Rate(g.Get(gpu.PCIeTransmit)),
		"NVLink", unit.Rate(g.NVLink()), "Mem busy", percent(gpu.MemoryController))
	heat := []string{"Temp", unit.Celsius(g.Get(gpu.Temperature)), "Mem", unit.Celsius(g.Get(gpu.MemoryTemperature))}
	if g.Get(gpu.FanSpeed).OK {
		heat = append(heat, "Fan", percent(gpu.FanSpeed))
	}
	c.pairs(y+2, append(heat, "Clock", megahertz(g.Get(gpu.SMClock)), "Mem", megahertz(g.Get(gpu.MemoryClock)))...)

	c = c.below(y + 3)
	if label := m.labelOn(g.ID); label != "" {
		c.text(0, 0, yellow, label)
		c = c.below(1)
	}
	if engines := enginesOf(g, m.now); engines != "" {
		c.text(0, 0, brightCyan, engines)
		c = c.below(1)
	}
	for y, p := range users {
		if y == c.h-1 && len(users) > c.h {
			c.text(0, y, faint, "and "+strconv.Itoa(len(users)-y)+" more processes")
			break
		}
		c.part(0, y, 5, 1).right(0, plain, unit.Bytes(p.On(g.ID).Memory))
		c.part(6, y, 4, 1).right(0, plain, unit.Percent(p.On(g.ID).Utilization))
		c.text(c.text(12, y, bold, m.rankedName(p))+1, y, faint, join(strconv.Itoa(p.PID), p.Model))
	}
}

// drawTitle draws a border with the GPU's name and health, and returns its inside.
func (m *model) drawTitle(c canvas, g *live.GPU, chosen bool) canvas {
	edge, inside := c.frame(faint)
	s, level, reason := healthOf(g)
	edge = edge.part(0, 0, edge.right(0, s, " "+join(level, reason)+" "), 1)
	edge.text(edge.text(0, 0, nameStyle(chosen), " "+g.Name()+" "), 0, plain, " "+modelOf(g)+" ")
	return inside
}

func (m *model) nameWidth() int {
	n := len("GPU")
	for i := range m.now.GPUs {
		n = max(n, width(m.now.GPUs[i].Name()))
	}
	return min(n, 10)
}

func nameStyle(chosen bool) style {
	if chosen {
		return selected
	}
	return bold
}

func (m *model) fleetColumns(withSummary bool) []column[*live.GPU] {
	field := func(title string, width, from int, f gpu.Field, format func(opt.Float) string) column[*live.GPU] {
		return column[*live.GPU]{title: title, width: width, from: from, text: func(g *live.GPU) string { return format(g.Get(f)) }}
	}
	columns := []column[*live.GPU]{
		{title: "GPU", width: m.nameWidth(), left: true,
			draw: func(c canvas, g *live.GPU) { c.text(0, 0, nameStyle(g.ID == m.chosen), g.Name()) }},
		{title: "MODEL", width: 9, grow: 7, from: 110, left: true, text: modelOf},
		{title: "REAL", width: 4, draw: func(c canvas, g *live.GPU) { c.right(0, bold, unit.Percent(g.Score)) }},
		{title: "█ real ░ util", width: 8, grow: 22, left: true, draw: canvas.bar},
		{title: "UTIL", width: 4, text: func(g *live.GPU) string { return unit.Percent(g.Busy()) }},
		{title: "CLASS", width: 20, left: true,
			draw: func(c canvas, g *live.GPU) { s, class := classOf(g, m.now); c.text(0, 0, s, class) }},
		field("SM", 4, 100, gpu.SM, unit.Percent), field("TENS", 4, 100, gpu.Tensor, unit.Percent),
		field("DRAM", 4, 100, gpu.DRAM, unit.Percent),
		{title: "FLOP", width: 5, from: 124, text: flopOf},
		{title: "MEMORY", width: 10, from: 62, text: memoryOf},
		field("POWER", 5, 70, gpu.Power, unit.Watts), field("TEMP", 5, 76, gpu.Temperature, unit.Celsius),
		field("PCIE ↓", 7, 132, gpu.PCIeReceive, unit.Rate), field("PCIE ↑", 7, 132, gpu.PCIeTransmit, unit.Rate),
		{title: "HLTH", width: 4, left: true, draw: func(c canvas, g *live.GPU) { s, level, _ := healthOf(g); c.text(0, 0, s, level) }},
	}
	if slices.ContainsFunc(m.now.GPUs, func(g live.GPU) bool { return g.Get(gpu.FanSpeed).OK }) {
		columns = slices.Insert(columns, len(columns)-1, field("FAN", 4, 80, gpu.FanSpeed, unit.Percent))
	}
	if withSummary {
		columns = append(columns, column[*live.GPU]{title: "HELD BY", width: 20, grow: 60, from: 156, left: true, draw: m.drawSummary})
	}
	return columns
}

func (m *model) drawSummary(c canvas, g *live.GPU) {
	x := 0
	if s, _, reason := healthOf(g); reason != "" {
		x = c.text(0, 0, s, reason) + 2
	}
	if label := m.labelOn(g.ID); label != "" {
		x = c.text(x, 0, yellow, label) + 2
	}
	if engines := enginesOf(g, m.now); engines != "" {
		x = c.text(x, 0, brightCyan, engines) + 2
	}
	c.text(x, 0, faint, m.summaryOf(g))
}

// drawTable gives each GPU a second line where there is room for all. Otherwise only the chosen one has it.
func (m *model) drawTable(c canvas) {
	gpus, lines, rows, whole := m.now.GPUs, 1, m.jobs(""), c
	c.h -= processRoom(c, rows)
	if 2*len(gpus) < c.h {
		lines = 2
	}
	t := fit(m.fleetColumns(lines == 1), c.w)
	t.heading(c, "", "")
	c = c.below(1)
	detail := func(c canvas, g *live.GPU) {
		if t[1].title != "MODEL" && modelOf(g) != "" {
			c = c.part(c.text(0, 0, faint, modelOf(g))+2, 0, c.w, 1)
		}
		m.drawSummary(c, g)
	}
	from, to := window(c, len(gpus)*lines, m.cursor())
	for i := from / lines; i < to/lines; i++ {
		t.row(c, (i-from)*lines, &gpus[i])
		if lines == 2 {
			detail(c.part(t[0].width+1, 2*i+1, c.w, 1), &gpus[i])
		}
	}
	used := to - from
	if lines == 1 && used < c.h {
		detail(c.part(0, used, c.w-26, 1), &gpus[m.cursor()])
		used++
	}
	m.drawProcesses(whole.below(1+used), rows)
}
