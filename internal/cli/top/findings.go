package top

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/format/unit"
)

// finding is what the dashboard points out: one of a host's findings, or a job's straggler or hang.
type finding struct {
	kind, label, text, advice string
	// brief, if set, stands for the text where there is only one line.
	brief string
	// gpu is an ID. It and pid may be empty.
	host, gpu string
	pid       int
	since     time.Time
	lasted    time.Duration
	// ofJob says that the job's other hosts have the same finding. Only a culprit's has a GPU.
	ofJob bool
}

// findingsOf returns those of some hosts, with one for each job's and one for all of a host's ranks that wait.
func findingsOf(hosts ...*hostView) (all []finding) {
	var ofHosts []finding
	listed := map[string]bool{}
	for _, h := range hosts {
		var waiting []finding
		for _, f := range h.findings() {
			switch {
			case f.kind == string(live.WaitsForPeers):
				waiting = append(waiting, f)
			case !f.ofJob:
				ofHosts = append(ofHosts, f)
			case !listed[f.text]:
				all, listed[f.text] = append(all, f), true
			}
		}
		if len(waiting) > 1 {
			waiting[0].text += fmt.Sprintf(" In all, %d of this host's ranks wait.", len(waiting))
		}
		ofHosts = append(ofHosts, waiting[:min(len(waiting), 1)]...)
	}
	return append(all, ofHosts...)
}

func (h *hostView) findings() (all []finding) {
	if h.silence == 0 {
		all = h.jobFindings()
	}
	hangs := func(id string) bool {
		return slices.ContainsFunc(h.now.JobsOn(id), func(j *live.Job) bool { return j.Verdict.Cause == judge.CauseHang })
	}
	for _, f := range h.now.Findings {
		// A hang says it better, and a silent host's findings are not the present.
		if hangs(f.GPU) || h.silence > 0 {
			continue
		}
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
		return findingsOf(m.shownHosts()...)
	}
	if m.screen == focusScreen {
		return slices.CompactFunc(slices.DeleteFunc(m.findings(), func(f finding) bool { return f.gpu != m.chosen && !f.ofJob }),
			func(a, b finding) bool { return a.text == b.text })
	}
	return findingsOf(m.hostView)
}

// labelOn returns the label of a GPU's first finding, or "".
func (m *model) labelOn(id string) string {
	for _, f := range m.findings() {
		if f.gpu == id {
			return "! " + f.label
		}
	}
	return ""
}

func (m *model) lineOf(f finding) string {
	if f.ofJob {
		return "! " + f.text
	}
	line := "seen for " + unit.Span(f.lasted) + ": " + f.text
	if m.screen == hostsScreen {
		line = f.host + ", " + line
	}
	return "! " + line
}

// findingLines returns the findings in full, with their advice.
func (m *model) findingLines(room int) (lines []string) {
	for _, f := range m.shownFindings() {
		lines = append(lines, wrap(m.lineOf(f), room)...)
		for _, line := range wrap("→ "+f.advice, room-2) {
			lines = append(lines, "  "+line)
		}
	}
	return append(lines, m.verdictLines(room)...)
}

func (m *model) drawFindingsInFull(c canvas) {
	lines := append(m.problemLines(c.w), m.findingLines(c.w)...)
	if len(lines) == 0 {
		c.paragraph(0, plain, "Nothing stands out so far. Idle and growing VRAM show after some minutes of watching.")
	}
	m.scroll = min(m.scroll, max(len(lines)-c.h+1, 0))
	from, to := window(c, len(lines), m.scroll+(c.h-1)/2)
	for y, line := range lines[from:to] {
		s := plain
		if line[0] == '!' {
			s = yellow
		}
		c.text(0, y, s, line)
	}
}
