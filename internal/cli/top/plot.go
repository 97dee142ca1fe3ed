package top

import (
	"slices"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

var lineStyles = [...]style{green, cyan, yellow, magenta, blue, red, brightCyan, plain}

// drawPlot draws nine charts with a line per GPU, for the eight GPUs around the chosen one.
func (m *model) drawPlot(c canvas) {
	first := m.cursor() / len(lineStyles) * len(lineStyles)
	gpus := m.now.GPUs[first:min(first+len(lineStyles), len(m.now.GPUs))]
	x := 0
	for i := range gpus {
		x = c.text(c.text(x, 0, lineStyles[i], "━ "), 0, nameStyle(gpus[i].ID == m.chosen), gpus[i].Name()) + 2
	}
	if len(gpus) < len(m.now.GPUs) {
		c.text(x, 0, faint, "↑↓ for more")
	}
	w, h := c.w/3, (c.h-1)/3
	for i := range plotted {
		m.drawChart(c.part(i%3*w, 1+i/3*h, w, h), &plotted[i], gpus, m.cursor()-first)
	}
}

func (m *model) drawChart(c canvas, ms *measure, gpus []live.GPU, chosen int) {
	edge, c := c.frame(faint)
	var top opt.Float
	for i := range gpus {
		top = top.Max(ms.top(&gpus[i], m.traces[gpus[i].ID]))
	}
	title := edge.text(0, 0, bold, " "+ms.name+" ")
	if now := " " + ms.format(ms.get(&gpus[chosen])) + " "; title+width(now) <= edge.w {
		edge.right(0, lineStyles[chosen], now)
	}
	ratios, drawn := make([]opt.Float, 2*c.w), false
	for k := range gpus {
		i := (chosen + 1 + k) % len(gpus) // the chosen one lies on top
		for x, g := range across(m.traces[gpus[i].ID], len(ratios), m.span()) {
			ratios[x] = opt.Float{}
			if g != nil {
				ratios[x] = ms.get(g).Over(top)
			}
		}
		drawn = drawn || slices.ContainsFunc(ratios, func(v opt.Float) bool { return v.OK })
		c.line(lineStyles[i], ratios)
	}
	if drawn {
		c.text(0, 0, faint, ms.format(top))
	} else {
		c.text(0, 0, faint, unit.Dash+" not measured")
	}
}
