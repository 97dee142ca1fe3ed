package top

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/format/unit"
)

// finding is what the dashboard points out: one of a host's findings, or a job's straggler or hang.
type finding struct {
	kind, label, text, advice string
	// gpu is an ID. It and pid may be empty.
	host, gpu string
	pid       int
	since     time.Time
	lasted    time.Duration
}

// findings returns those of some hosts, as far as the filter lets them show.
func (m *model) findings(hosts ...*hostView) (all []finding) {
	for _, h := range hosts {
		all = append(all, h.findings()...)
	}
	return all
}

func (h *hostView) findings() (all []finding) {
	for _, f := range h.now.Findings {
		all = append(all, finding{
			kind: string(f.Kind), label: f.Kind.Label(), text: f.Text, advice: f.Advice,
			host: h.now.Host, gpu: f.GPU, pid: f.PID, since: f.Since, lasted: h.now.At.Sub(f.Since),
		})
	}
	return all
}

// shownFindings returns the findings of what is on the screen.
func (m *model) shownFindings() []finding {
	if m.screen == hostsScreen {
		return m.findings(m.shownHosts()...)
	}
	return slices.DeleteFunc(m.findings(m.hostView), func(f finding) bool { return m.screen == focusScreen && f.gpu != m.chosen })
}

// labelOn returns the label of a GPU's first finding, or "".
func (m *model) labelOn(id string) string {
	for _, f := range m.findings(m.hostView) {
		if f.gpu == id {
			return "! " + f.label
		}
	}
	return ""
}

func (m *model) lineOf(f finding) string {
	line := "for " + unit.Span(f.lasted) + ": " + f.text
	if m.screen == hostsScreen {
		line = f.host + ", " + line
	}
	return "! " + line
}

// drawFindings draws the first few at the bottom, and returns the rest of the canvas.
func (m *model) drawFindings(c canvas) canvas {
	findings := m.shownFindings()
	n := min(len(findings), 3, c.h/6)
	for i, f := range findings[:n] {
		line, more := c.part(0, c.h-n+i, c.w, 1), " ! for advice"
		if i == n-1 {
			if len(findings) > n {
				more = fmt.Sprintf(" ! for all %d", len(findings))
			}
			line.w = line.right(0, faint, more)
		}
		line.text(0, 0, yellow, m.lineOf(f))
	}
	c.h -= n
	return c
}

// findingLines returns the findings in full, with their advice.
func (m *model) findingLines(room int) (lines []string) {
	for _, f := range m.shownFindings() {
		lines = append(lines, wrap(m.lineOf(f), room)...)
		for _, line := range wrap("→ "+f.advice, room-2) {
			lines = append(lines, "  "+line)
		}
	}
	return lines
}

func (m *model) drawFindingsInFull(c canvas) {
	lines := m.findingLines(c.w)
	if len(lines) == 0 {
		c.paragraph(0, plain, "Nothing stands out so far. Idle and growing VRAM show after some minutes of watching.")
	}
	m.scroll = min(m.scroll, max(len(lines)-c.h+1, 0))
	from, to := window(c, len(lines), 1, m.scroll+(c.h-1)/2)
	for y, line := range lines[from:to] {
		s := yellow
		if line[0] == ' ' {
			s = plain
		}
		c.text(0, y, s, line)
	}
}
