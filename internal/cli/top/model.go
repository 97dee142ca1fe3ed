package top

import (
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
	feed    <-chan *live.Snapshot
	w, h    int

	now    *live.Snapshot
	traces map[string]trace
	// step is the distance of the last two snapshots, and heard when the last one came.
	step  time.Duration
	heard time.Time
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

func newModel(options Options, feed <-chan *live.Snapshot) *model {
	return &model{options: options, feed: feed, now: &live.Snapshot{}, traces: map[string]trace{}, wanted: options.Focus}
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
		if s, ok := <-m.feed; ok {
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
	case *live.Snapshot:
		if m.awaiting = false; !m.paused {
			m.take(msg)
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
	if m.paused {
		m.heard = now
	}
	if m.silence = now.Sub(m.heard).Round(time.Second); m.options.Replay || m.heard.IsZero() || m.silence <= 2*m.options.Poll+lateAfter {
		m.silence = 0
	}
}

func (m *model) take(s *live.Snapshot) {
	if !s.Collected {
		m.now = s
		return
	}
	step := min(s.At.Sub(m.now.At), 24*time.Hour)
	traces := make(map[string]trace, len(s.GPUs))
	for _, g := range s.GPUs {
		t := m.traces[g.ID]
		if !g.Fresh || (m.step > 0 && step > 3*m.step+time.Second) {
			t = append(t, live.GPU{})
		}
		if g.Fresh {
			t = append(t, g)
		}
		traces[g.ID] = t[max(len(t)-m.options.History, 0):]
	}
	m.now, m.traces, m.step, m.heard, m.silence = s, traces, step, time.Now(), 0
	if m.move(0); m.wanted != "" && len(s.GPUs) > 0 {
		m.focus(m.wanted)
		m.wanted = ""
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
