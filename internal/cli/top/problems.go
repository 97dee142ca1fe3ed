package top

import (
	"cmp"
	"fmt"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// shownProblems returns what is wrong with the source, and with the hosts on the screen. A silent host's problems are not the present.
func (m *model) shownProblems() (all []live.Problem) {
	for _, text := range m.sourceTrouble {
		all = append(all, live.Problem{Text: text})
	}
	hosts := []*hostView{m.hostView}
	if m.screen == hostsScreen {
		hosts = m.shownHosts()
	}
	for _, h := range hosts {
		if h.silence > 0 {
			continue
		}
		s := h.now
		if m.screen == focusScreen {
			s = s.Only(gpu.Selection{m.chosen})
		}
		for _, p := range s.Problems() {
			if m.screen == hostsScreen {
				p.Text = h.now.Host + ": " + p.Text
			}
			all = append(all, p)
		}
	}
	live.GravestFirst(all[len(m.sourceTrouble):])
	return all
}

// problemLines returns the problems in full.
func (m *model) problemLines(room int) (lines []string) {
	for _, p := range m.shownProblems() {
		lines = append(lines, wrap("! "+p.String(), room)...)
	}
	return lines
}

// drawTrouble draws the first few problems and findings at the top, and returns the rest of the canvas.
// Where there are lines to spare, they go to the advice.
func (m *model) drawTrouble(c canvas) canvas {
	all := m.shownProblems()
	for i := range all {
		all[i].Text = "! " + all[i].Text
	}
	for _, f := range m.shownFindings() {
		f.text = cmp.Or(f.brief, f.text)
		all = append(all, live.Problem{Text: m.lineOf(f), Advice: f.advice})
	}
	live.GravestFirst(all[len(m.sourceTrouble):])
	room, y := min(c.h/5, 6), 0
	n := min(len(all), room)
	for i, p := range all[:n] {
		s, lines := yellow, wrap(p.String(), c.w)
		if p.Rank == live.Grave {
			s = brightRed
		}
		if len(lines) <= room-y-(n-1-i) && (i < n-1 || len(all) == n) {
			for _, line := range lines {
				c.text(0, y, s, line)
				y++
			}
			continue
		}
		line, more := c.part(0, y, c.w, 1), " ! for advice"
		if i == n-1 && len(all) > n {
			more = fmt.Sprintf(" ! for all %d", len(all))
		}
		line.w = line.right(0, faint, more)
		line.text(0, 0, s, p.String())
		y++
	}
	return c.below(y)
}
