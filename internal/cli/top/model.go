package top

import (
	"maps"
	"slices"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
)

type screen uint8

const (
	fleetScreen screen = iota
	focusScreen
	plotScreen
	jobScreen
)

// model is the dashboard's state.
type model struct {
	options Options
	updates <-chan []*live.Snapshot
	w, h    int

	// hosts holds what is known of each host, and the embedded one is on the screen.
	hosts map[string]*hostView
	*hostView
	// silence is how long the data has been stale, or 0.
	silence time.Duration
	// awaiting says that a command is waiting for the next snapshot.
	awaiting, paused, over bool

	screen screen
	// chosen is the ID of a GPU, and wanted what the user asked to focus on before any was known.
	chosen, wanted string
	scroll, order  int
	reversed       bool

	helping, typing bool
	command         string
	// notice stands above the keys until noticeUntil, and notices in the help.
	notice      string
	noticeUntil time.Time
	notices     []string
}

// hostView is a host's latest snapshot and its GPUs' history.
type hostView struct {
	now    *live.Snapshot
	traces map[string]trace
}

// The messages beside snapshots and Bubble Tea's own.
type (
	clockMsg  time.Time
	noticeMsg string
	overMsg   struct{}
)

const (
	noticeFor  = 10 * time.Second
	maxNotices = 20
)

func newModel(options Options, updates <-chan []*live.Snapshot) *model {
	return &model{
		options: options, updates: updates, wanted: options.Focus,
		hosts: map[string]*hostView{}, hostView: &hostView{now: &live.Snapshot{}},
	}
}

// Init implements tea.Model.
func (m *model) Init() tea.Cmd { return tea.Batch(m.await(), clock()) }

func clock() tea.Cmd { return tea.Tick(time.Second, func(t time.Time) tea.Msg { return clockMsg(t) }) }

// await asks for the next snapshot. While nobody does, the pipeline waits, so a pause holds a replay.
func (m *model) await() tea.Cmd {
	if m.awaiting || m.paused {
		return nil
	}
	m.awaiting = true
	return func() tea.Msg {
		if s, ok := <-m.updates; ok {
			return s
		}
		return overMsg{}
	}
}

// Update implements tea.Model.
func (m *model) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		m.w, m.h = msg.Width, msg.Height
	case tea.KeyPressMsg:
		return m, m.press(msg)
	case []*live.Snapshot:
		m.awaiting = false
		for _, s := range msg {
			if !m.paused {
				m.update(s)
			}
		}
		return m, m.await()
	case overMsg:
		m.over = true
	case noticeMsg:
		m.say(string(msg))
		m.notices = append(m.notices[max(len(m.notices)-maxNotices, 0):], string(msg))
	case clockMsg:
		m.tick(time.Time(msg))
		return m, clock()
	}
	return m, nil
}

// View implements tea.Model.
func (m *model) View() tea.View {
	c := newCanvas(m.w, m.h)
	m.draw(c)
	v := tea.NewView(c.render(true))
	v.AltScreen = true
	return v
}

func (m *model) say(notice string) { m.notice, m.noticeUntil = notice, time.Now().Add(noticeFor) }

func (m *model) tick(now time.Time) {
	if now.After(m.noticeUntil) {
		m.notice = ""
	}
	m.silence = 0
	if !m.paused && !m.options.replay {
		m.silence = m.now.Silence(now).Round(time.Second)
	}
}

func (m *model) update(s *live.Snapshot) {
	h := m.hosts[s.Host]
	if h == nil {
		h = &hostView{}
		m.hosts[s.Host] = h
	}
	h.now = s
	if s.Collected {
		h.extendTraces(m.options.History)
	}
	if len(m.hosts) == 1 {
		m.hostView = h
	}
	if h != m.hostView || !s.Collected {
		return
	}
	m.silence = 0
	m.move(0)
	if m.wanted != "" && len(s.GPUs) > 0 {
		m.focus(m.wanted)
		m.wanted = ""
	}
}

// extendTraces adds the latest snapshot. An empty entry breaks a chart's line.
func (h *hostView) extendTraces(length int) {
	traces := make(map[string]trace, len(h.now.GPUs))
	for _, g := range h.now.GPUs {
		t := h.traces[g.ID]
		if !g.Fresh || h.now.AfterGap {
			t = append(t, live.GPU{})
		}
		if g.Fresh {
			t = append(t, g)
		}
		traces[g.ID] = t[max(len(t)-length, 0):]
	}
	h.traces = traces
}

func (m *model) hostNames() []string { return slices.Sorted(maps.Keys(m.hosts)) }

func (m *model) showHost(name string) {
	m.hostView, m.scroll = m.hosts[name], 0
	m.move(0)
}

// switchHost shows the next host, or with -1 the one before.
func (m *model) switchHost(by int) {
	if names := m.hostNames(); len(names) > 1 {
		m.showHost(names[(slices.Index(names, m.now.Host)+by+len(names))%len(names)])
	}
}

// cursor returns the position of the chosen GPU.
func (m *model) cursor() int {
	return max(slices.IndexFunc(m.now.GPUs, func(g live.GPU) bool { return g.ID == m.chosen }), 0)
}

func (m *model) move(by int) {
	if n := len(m.now.GPUs); n > 0 {
		m.chosen = m.now.GPUs[min(max(m.cursor()+by, 0), n-1)].ID
	}
}
