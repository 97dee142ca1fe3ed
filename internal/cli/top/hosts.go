package top

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// hostView is a host's latest snapshot and its history.
type hostView struct {
	// all is what the flags have chosen, and now what the typed filter leaves of that.
	all, now *live.Snapshot
	// silence is how long the data has been stale, or 0.
	silence time.Duration
	// wholeJobs says that the feed has all hosts of its jobs.
	wholeJobs bool

	// collections counts those that have gone into the traces.
	collections   int
	traces        map[string]trace
	processTraces map[int]processTrace
}

// extendTraces adds the latest snapshot. An empty entry breaks a chart's line.
func (h *hostView) extendTraces(length int) {
	traces := make(map[string]trace, len(h.all.GPUs))
	for _, g := range h.all.GPUs {
		t := h.traces[g.ID]
		if !g.Fresh || h.all.AfterGap {
			t = append(t, live.GPU{})
		}
		if g.Fresh {
			t = append(t, g)
		}
		traces[g.ID] = t[max(len(t)-length, 0):]
	}
	h.traces = traces
	h.collections++
	h.extendProcessTraces(length)
}

// hostsByName returns the hosts of which the filters leave anything.
func (m *model) hostsByName() []*hostView {
	filtered := !m.filter.IsZero() || !m.options.Filter.IsZero()
	hosts := slices.DeleteFunc(slices.Collect(maps.Values(m.hosts)), func(h *hostView) bool { return filtered && len(h.now.GPUs) == 0 })
	slices.SortFunc(hosts, func(a, b *hostView) int { return byName(a.now.Host, b.now.Host) })
	return hosts
}

// byName puts gpu9 before gpu10.
func byName(a, b string) int {
	stem := func(name string) string { return strings.TrimRight(name, "0123456789") }
	return cmp.Or(strings.Compare(stem(a), stem(b)), len(a)-len(b), strings.Compare(a, b))
}

// shownHosts puts those that need attention first.
func (m *model) shownHosts() []*hostView {
	var byUrgency [untroubled + 1][]*hostView
	for _, h := range m.hostsByName() {
		urgency := h.trouble().urgency
		byUrgency[urgency] = append(byUrgency[urgency], h)
	}
	return slices.Concat(byUrgency[:]...)
}

func (m *model) showHost(h *hostView) {
	if h != m.hostView {
		m.hostView, m.scroll, m.row = h, 0, rowKey{}
		clear(m.unfolded)
	}
	m.move(0)
}

// switchHost shows the next host, or with -1 the one before.
func (m *model) switchHost(by int) {
	if m.screen == hostsScreen || m.screen == processScreen {
		m.show(fleetScreen)
	}
	if hosts := m.hostsByName(); len(hosts) > 0 {
		m.showHost(hosts[(max(slices.Index(hosts, m.hostView), 0)+by+len(hosts))%len(hosts)])
	}
}

// hostCursor stays on the first row until the user has chosen a host.
func (m *model) hostCursor(hosts []*hostView) int {
	if !m.choseHost {
		return 0
	}
	return max(slices.Index(hosts, m.hostView), 0)
}

func (m *model) moveHost(by int) {
	if hosts := m.shownHosts(); len(hosts) > 0 {
		m.showHost(hosts[min(max(m.hostCursor(hosts)+by, 0), len(hosts)-1)])
		m.choseHost = true
	}
}

// urgency orders the hosts.
type urgency int

const (
	holdsUpJob urgency = iota
	faulty
	hasFinding
	wasteful
	untroubled
)

type concern struct {
	urgency urgency
	style   style
	text    string
}

// trouble returns the worst that is wrong with a host.
func (h *hostView) trouble() (worst concern) {
	worst.urgency = untroubled
	consider := func(t concern) {
		if t.urgency < worst.urgency || (t.urgency == worst.urgency && t.style == alarm && worst.style != alarm) {
			worst = t
		}
	}
	for _, f := range h.findings() {
		if g := h.now.GPU(f.gpu); g != nil && f.ofJob {
			consider(concern{holdsUpJob, yellow, "! GPU " + g.Name() + " " + f.label})
		} else if f.label != "" {
			consider(concern{hasFinding, yellow, "! " + f.label})
		}
	}
	switch {
	case h.silence > 0:
		return concern{min(worst.urgency, faulty), alarm, "STALE " + unit.Span(h.silence)}
	case len(h.all.GPUs) == 0:
		return concern{faulty, alarm, "no GPU is read"}
	}
	for i := range h.now.GPUs {
		if s, _, reason := healthOf(&h.now.GPUs[i]); reason != "" {
			consider(concern{faulty, s, "GPU " + h.now.GPUs[i].Name() + " " + reason})
		}
	}
	for _, p := range h.now.Problems() {
		urgency := hasFinding
		if p.Rank == live.Minor {
			urgency = wasteful
		}
		consider(concern{urgency, yellow, "! " + p.Text})
	}
	return worst
}

// totals add up GPUs. A GPU's MIG instances stand for it.
type totals struct {
	score, busy             opt.Float
	power, used, limit      opt.Float
	gpus, active, unhealthy int
}

func totalsOf(hosts ...*hostView) (t totals) {
	var score, busy opt.Mean
	for _, h := range hosts {
		for i := range h.now.GPUs {
			g := &h.now.GPUs[i]
			t.power = t.power.Sum(g.Get(gpu.Power))
			if _, _, reason := healthOf(g); reason != "" {
				t.unhealthy++
			}
			if g.Partitioned {
				continue
			}
			score.Add(g.Score)
			busy.Add(g.Busy())
			t.used, t.limit = t.used.Sum(g.Get(gpu.MemoryUsed)), t.limit.Sum(g.Get(gpu.MemoryLimit))
			t.gpus++
			if g.Score.Or(g.Busy()).AtLeast(0.2) || g.MemoryShare().AtLeast(0.2) {
				t.active++
			}
		}
	}
	t.score, t.busy = score.Take(), busy.Take()
	return t
}

// drawGPUs draws a column of Real Utilization for each GPU.
func drawGPUs(c canvas, h *hostView) {
	x := 0
	for i := range h.now.GPUs {
		switch g := &h.now.GPUs[i]; {
		case x == c.w-1 && i < len(h.now.GPUs)-1:
			c.set(x, 0, faint, '…')
		case g.Partitioned:
			continue
		case g.Health.Level == "crit":
			c.set(x, 0, red, '✗')
		case h.silence > 0, !g.Score.OK && g.Class != classify.Idle:
			c.set(x, 0, faint, '?')
		default:
			c.column(x, classStyle(g.Class), g.Score.Or(opt.Some(0)))
		}
		x++
	}
}

func (h *hostView) holders() string {
	var names []string
	for i := range h.now.GPUs {
		g := &h.now.GPUs[i]
		if name := holdersOf(g, usersOf(g, h.now)); name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}

// drawHosts draws a row for each host. The values of one that has gone silent are not the present, and are left out.
func (m *model) drawHosts(c canvas) {
	hosts := m.shownHosts()
	cursor, nameWidth := m.hostCursor(hosts), len("HOST")
	for _, h := range hosts {
		nameWidth = max(nameWidth, width(h.now.Host))
	}
	total := func(title string, width, from int, format func(totals) string) column[*hostView] {
		return column[*hostView]{title: title, width: width, from: from, text: func(h *hostView) string {
			if h.silence > 0 {
				return unit.Dash
			}
			return format(totalsOf(h))
		}}
	}
	t := fit([]column[*hostView]{
		{title: "HOST", width: min(nameWidth, c.w/4), left: true,
			draw: func(c canvas, h *hostView) { c.text(0, 0, nameStyle(h == hosts[cursor]), h.now.Host) }},
		{title: "GPUS", width: 8, left: true, draw: drawGPUs},
		total("ACTIVE", 6, 100, func(t totals) string { return fmt.Sprintf("%d/%d", t.active, t.gpus) }),
		total("REAL", 4, 0, func(t totals) string { return unit.Percent(t.score) }),
		total("UTIL", 4, 0, func(t totals) string { return unit.Percent(t.busy) }),
		total("VRAM", 11, 90, func(t totals) string { return unit.Bytes(t.used) + "/" + unit.Bytes(t.limit) }),
		total("POWER", 6, 70, func(t totals) string { return unit.Watts(t.power) }),
		{title: "ATTENTION", width: 20, grow: 6, left: true,
			draw: func(c canvas, h *hostView) { t := h.trouble(); c.text(0, 0, t.style, t.text) }},
		{title: "HELD BY", width: 12, grow: c.w, left: true, text: (*hostView).holders},
	}, c.w)
	t.heading(c, "", "")
	c = c.below(1)
	from, to := window(c, len(hosts), cursor)
	for i := from; i < to; i++ {
		t.row(c, i-from, hosts[i])
	}
}
