package top

import (
	"math"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// scaled returns a ratio as a whole number of steps. Anything above 0 shows.
func scaled(ratio opt.Float, steps int) int {
	if !ratio.AtLeast(0.005) {
		return 0
	}
	return min(max(int(math.Round(ratio.Value*float64(steps))), 1), steps)
}

// bar draws Real Utilization, and in a lighter shade how far utilization reaches beyond it.
func (c canvas) bar(g *live.GPU) {
	ratio, beyond := g.Score, g.Busy()
	if !ratio.OK && !beyond.OK {
		return
	}
	c.fill(0, c.w, faint, '·')
	c.fill(0, scaled(beyond, c.w), faint, '░')
	c.fill(0, scaled(ratio, c.w), classStyle(g.Class), '█')
}

// meter is a thin bar, for rows that touch.
func (c canvas) meter(s style, ratio opt.Float) {
	if ratio.OK {
		c.fill(0, c.w, faint, '·')
		c.fill(0, scaled(ratio, c.w), s, '━')
	}
}

// trace is a GPU's history, oldest first. A gap is an empty GPU.
type trace []live.GPU

// span is the time axis of charts: room samples, the newest of which is the host's collection number count.
type span struct{ room, count int }

func (m *model) span() span { return span{m.options.History, m.collections} }

// across spreads samples over n columns, the newest at the right, and returns what each column shows.
// A column from before the first sample has nil. With fewer columns than samples, a column keeps its sample
// as it moves left. Otherwise a chart would flicker, and every line of it be sent to the terminal each time.
func across[T any](t []T, n int, s span) []*T {
	columns := make([]*T, n)
	for x := range n {
		age := (n - 1 - x) * s.room / n
		if s.room > n && x < n-1 {
			number := s.count*n/s.room - (n - 1 - x)
			if number < 0 {
				continue
			}
			age = min(s.count-(number*s.room+n-1)/n, s.room-1)
		}
		if age < len(t) {
			columns[x] = &t[len(t)-1-age]
		}
	}
	return columns
}

var eighths = []rune(" ▁▂▃▄▅▆▇█")

// column draws a ratio upwards from the bottom of the canvas.
func (c canvas) column(x int, s style, ratio opt.Float) {
	height := scaled(ratio, 8*c.h)
	if ratio.OK && height == 0 {
		c.set(x, c.h-1, faint, '▁')
	}
	for y := c.h - 1; height > 0; y, height = y-1, height-8 {
		c.set(x, y, s, eighths[min(height, 8)])
	}
}

// gapChart draws Real Utilization in the colour of its class, in front of utilization.
func (c canvas) gapChart(t trace, axis span) {
	for x, g := range across(t, c.w, axis) {
		if g == nil {
			continue
		}
		for y := range scaled(g.Busy(), c.h) {
			c.set(x, c.h-1-y, faint, '░')
		}
		c.column(x, classStyle(g.Class), g.Score)
	}
}

// brailleDots has the bit of each dot of a cell, by column and row.
var brailleDots = [2][4]rune{{0x01, 0x02, 0x04, 0x40}, {0x08, 0x10, 0x20, 0x80}}

const braille = 0x2800

// line draws ratios with 2×4 dots per cell, so there are twice as many as the canvas is wide.
func (c canvas) line(s style, ratios []opt.Float) {
	last := -1
	for x, ratio := range ratios {
		if !ratio.OK || c.h == 0 {
			last = -1
			continue
		}
		y := 4*c.h - 1 - scaled(ratio, 4*c.h-1)
		if last < 0 {
			last = y
		}
		for dot := min(y, last); dot <= max(y, last); dot++ {
			at := &c.cells[dot/4*c.stride+x/2]
			*at = cell{braille | max(at.r, braille) | brailleDots[x%2][dot%4], s}
		}
		last = y
	}
}
