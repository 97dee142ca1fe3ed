package top

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/format/unit"
)

// draw draws the whole screen.
func (m *model) draw(c canvas) {
	m.drawHeader(c)
	body := c.part(0, 2, c.w, c.h-3)
	if m.notice != "" && len(m.all.GPUs) > 0 && !m.helping {
		body.text(0, body.h-1, yellow, m.notice)
		body.h = max(body.h-1, 0)
	}
	switch {
	case m.helping:
		body.paragraph(0, plain, helpText+"\n\n"+strings.Join(m.notices, "\n"))
	case m.advising:
		m.drawFindingsInFull(body)
	case m.screen == hostsScreen && len(m.hostsByName()) > 0:
		m.drawHosts(m.drawVerdicts(m.drawTrouble(body)))
	case len(m.now.GPUs) == 0 && (m.screen != jobScreen || len(m.now.Processes) == 0):
		body.paragraph(1, yellow, m.whyEmpty())
	case m.screen == focusScreen:
		m.drawFocus(m.drawVerdicts(m.drawTrouble(body)))
	case m.screen == plotScreen:
		m.drawPlot(m.drawTrouble(body))
	case m.screen == jobScreen:
		m.drawJobScreen(m.drawVerdicts(m.drawTrouble(body)))
	case m.screen == processScreen:
		m.drawProcessScreen(m.drawTrouble(body))
	default:
		m.drawFleet(m.drawVerdicts(m.drawTrouble(body)))
	}
	m.drawFooter(c.below(c.h - 1))
}

func (m *model) whyEmpty() string {
	switch {
	case m.query != "" && len(m.all.GPUs) > 0:
		return fmt.Sprintf("No GPU here fits /%s. Esc clears the filter.", m.query)
	case len(m.hosts) > 0 && !m.options.Filter.IsZero():
		return strings.Join(append([]string{"No GPU here is held by " + wantedBy(m.options.Filter) + " now."}, m.notices...), "\n\n")
	default:
		return cmp.Or(strings.Join(m.notices, "\n\n"), strings.Join(m.problemLines(m.w), "\n"), "Waiting for GPUs…")
	}
}

// wantedBy names what --job and --user have asked for.
func wantedBy(f live.Filter) string {
	switch {
	case f.Job == "":
		return "user " + text.Clean(f.User)
	case f.User == "":
		return "job " + text.Clean(f.Job)
	default:
		return text.Clean("job " + f.Job + " of user " + f.User)
	}
}

func (m *model) drawFooter(c canvas) {
	if m.prompt != "" {
		c.set(c.text(0, 0, bold, m.prompt+m.command), 0, selected, ' ')
		return
	}
	x, keys := 0, screens[m.screen].keys
	if m.query != "" {
		x = c.text(0, 0, selected, " /"+m.query+" ") + 1
	}
	if m.screen == fleetScreen && len(m.hosts) > 1 {
		keys = strings.Replace(keys, "quit", "hosts", 1)
	}
	c.text(x, 0, faint, keys+"  / filter  space pause  ? help")
}

func wrap(text string, room int) []string {
	if text == "" {
		return nil
	}
	return slices.DeleteFunc(strings.Split(ansi.Wrap(text, max(room, 1), ""), "\n"), func(line string) bool { return line == "" })
}

func (c canvas) paragraph(y int, s style, text string) {
	for line := range strings.SplitSeq(ansi.Wrap(text, max(c.w-1, 1), ""), "\n") {
		c.text(0, y, s, line)
		y++
	}
}

var screens = [...]struct{ name, keys string }{
	fleetScreen:   {"1 Fleet", "q quit  1-4 view  ↑↓ choose  ⏎ focus"},
	focusScreen:   {"2 Focus", "q back  1-4 view  ←→ GPU  ↑↓ scroll"},
	plotScreen:    {"3 Plot", "q back  1-4 view  ↑↓ GPU on top"},
	jobScreen:     {"4 Job", "q back  ⏎ details  f workers  ←→ sort  r reverse"},
	hostsScreen:   {"0 Hosts", "q quit  ↑↓ choose  ⏎ its GPUs  ! findings"},
	processScreen: {"", "q back  ←→ process  ↑↓ scroll"},
}

const helpText = `Real Utilization (█) is a weighted sum of SM, tensor, DRAM and graphics activity.
GPU utilization (░) is only the time in which any kernel ran.
A dash was not measured. ~ is an estimate. +2 counts a process's folded workers.
Graphics is the time in which the compute engine was busy, DRAM how much of the
memory's bandwidth was used, and Mem busy the time in which any of it was.
A job's bar is its last hour: █ computing, ░ lost (! says to what), · unknown.

1 2 3 4, tab   Fleet, Focus, Plot, Job      :focus ID   one GPU
0, [ ]         all hosts; the last or next  :plot       charts
↑ ↓ j k        choose or scroll             :job        processes
← → h l        GPU, or the column to sort   :q          back, or quit
PgUp PgDn      by ten                       :exit       quit
enter          open a host, GPU or process  q, esc      back
f, F           unfold its workers, or all   r           reverse the order
!              trouble, with advice         space, p    pause
/              filter by words, user:NAME or job:ID`

// drawTabs returns the canvas to their left.
func (m *model) drawTabs(c canvas) canvas {
	tabs, room := []screen{fleetScreen, focusScreen, plotScreen, jobScreen}, 36
	if len(m.hosts) > 1 {
		tabs, room = slices.Insert(tabs, 0, hostsScreen), room+9
	}
	x := max(c.w-room, 0)
	for _, tab := range tabs {
		s := faint
		if tab == m.screen || (tab == jobScreen && m.screen == processScreen) {
			s = selected
		}
		x = c.text(x, 0, s, " "+screens[tab].name+" ")
	}
	return c.part(0, 0, c.w-room-1, 1)
}

func (m *model) drawHeader(c canvas) {
	left, hosts, all := c, m.hostsByName(), m.screen == hostsScreen
	if !m.options.still {
		left = m.drawTabs(c)
	}
	x := left.text(0, 0, bold, "gpuproc") + 1
	for _, badge := range []struct {
		shown bool
		style style
		text  string
	}{
		{m.all.Simulated() || (all && slices.ContainsFunc(hosts, func(h *hostView) bool { return h.all.Simulated() })), yellow, "SIMULATED"},
		{m.paused, selected, " PAUSED "},
		{m.over, selected, " END "},
		{m.options.replay, cyan, "REPLAY"},
		{m.silence > 0 && !all, alarm, " STALE " + m.silence.String() + " "},
		{len(m.hosts) > 1 && !all, plain, m.now.Host},
		{!m.now.At.IsZero() && !all, faint, m.clock()},
		{len(m.hosts) <= 1 && !all, plain, m.now.Host},
		{all, plain, fmt.Sprintf("%d hosts", len(hosts))},
		{len(hosts) > 1 && !m.options.still && !all, cyan, fmt.Sprintf("[ ] %d hosts", len(hosts))},
		{!m.options.Filter.IsZero(), faint, "(" + wantedBy(m.options.Filter) + ")"},
		{m.options.Visible != "", faint, "(" + m.options.Visible + ")"},
		{m.now.HoldersUnreadable && !all, yellow, "HOLDERS NOT KNOWN"},
		{m.now.Supplemented, faint, "+service"},
	} {
		if badge.shown {
			x = left.text(x, 0, badge.style, badge.text) + 1
		}
	}
	m.drawTotals(c.below(1), hosts)
}

// clock gives a file without times its running time.
func (m *model) clock() string {
	if since := m.now.At.Sub(time.Unix(0, 0)); since < 365*24*time.Hour {
		return "+" + since.Round(100*time.Millisecond).String()
	}
	return m.now.At.Local().Format(time.TimeOnly)
}

// drawTotals adds up the host, or on the Hosts screen those that have not gone silent.
func (m *model) drawTotals(c canvas, hosts []*hostView) {
	count := func(n int, what string) {
		if n > 0 {
			c = c.part(c.text(0, 0, alarm, fmt.Sprintf(" %d %s ", n, what))+1, 0, c.w, 1)
		}
	}
	t, system := totalsOf(m.hostView), &m.now.System
	rest := []string{
		"CPU", unit.Percent(system.CPU), "RAM", unit.Bytes(system.MemoryUsed) + "/" + unit.Bytes(system.MemoryTotal),
		"Net", "↓" + unit.Rate(system.Network[0]) + " ↑" + unit.Rate(system.Network[1]),
		"Disk read", unit.Rate(system.Disk[0]), "written", unit.Rate(system.Disk[1]),
	}
	if m.screen == hostsScreen {
		heard := slices.DeleteFunc(slices.Clone(hosts), func(h *hostView) bool { return h.silence > 0 })
		t, rest = totalsOf(heard...), nil
		count(len(hosts)-len(heard), "silent")
	}
	count(t.unhealthy, "unhealthy")
	c.pairs(0, append([]string{
		"Active", fmt.Sprintf("%d/%d", t.active, t.gpus), "Real", unit.Percent(t.score), "Util", unit.Percent(t.busy),
		"Power", unit.Watts(t.power), "VRAM", unit.Bytes(t.used) + "/" + unit.Bytes(t.limit),
	}, rest...)...)
}
