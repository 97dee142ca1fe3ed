package top

import (
	"slices"
	"strings"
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
	hostsScreen
	processScreen
)

// model is the dashboard's state.
type model struct {
	options Options
	updates <-chan []*live.Snapshot
	w, h    int

	// hosts holds what is known of each host, and the embedded one is on the screen.
	hosts map[string]*hostView
	*hostView
	// played is the present of a file: the time of the latest snapshot, or of the newest where only the end is shown.
	played time.Time
	// awaiting says that a command is waiting for the next snapshot.
	awaiting, paused, over bool
	// gathers says that the snapshots of many hosts may come at once, and are drawn together.
	gathers bool

	screen screen
	// steered says that the user has pressed a key, and choseHost that one has chosen a host.
	steered, choseHost bool
	// chosen is the ID of a GPU, and wanted what the user asked to focus on before any was known.
	chosen, wanted string
	row            rowKey
	scroll, order  int
	reversed       bool
	// unfolded holds the PIDs whose workers are not as unfoldAll says.
	unfolded  map[int]bool
	unfoldAll bool

	// filter is what query says.
	filter live.Filter
	query  string

	helping, advising bool
	// prompt is ":" or "/" while the user types, and command what has been typed.
	prompt, command string
	// notice stands above the keys until noticeUntil, and notices in the help.
	notice      string
	noticeUntil time.Time
	notices     []string
	// sourceTrouble is what is wrong with a server that the feed reads.
	sourceTrouble []string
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
	// tracedHosts is the most hosts that all have a history. Of more, only the one on the screen has.
	tracedHosts = 32
)

func newModel(options Options, updates <-chan []*live.Snapshot) *model {
	return &model{
		options: options, updates: updates, wanted: options.Focus,
		hosts: map[string]*hostView{}, hostView: &hostView{all: &live.Snapshot{}, now: &live.Snapshot{}}, unfolded: map[int]bool{},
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
	var lull, longest time.Duration
	switch {
	case m.gathers:
		lull, longest = 10*time.Millisecond, 200*time.Millisecond
	case m.w*m.h > largeScreen && m.options.Poll < betweenFrames*2/3 && m.collections > 1:
		lull, longest = betweenFrames-m.options.Poll/2, betweenFrames-m.options.Poll*3/2
	}
	return func() tea.Msg {
		snapshots, ok := <-m.updates
		if !ok {
			return overMsg{}
		}
		return gather(snapshots, m.updates, lull, longest)
	}
}

// A frame's cost grows with its cells, so a screen of more than largeScreen is drawn for every second reading at the fastest polls.
const largeScreen, betweenFrames = 5000, 200 * time.Millisecond

// gather adds the snapshots that follow, until there is a lull or it has taken long enough.
func gather(snapshots []*live.Snapshot, updates <-chan []*live.Snapshot, lull, longest time.Duration) []*live.Snapshot {
	for began := time.Now(); time.Since(began) < longest; {
		select {
		case more, ok := <-updates:
			if !ok {
				return snapshots
			}
			snapshots = append(snapshots, more...)
		case <-time.After(lull):
			return snapshots
		}
	}
	return snapshots
}

// Update implements tea.Model.
func (m *model) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		m.w, m.h = msg.Width, msg.Height
	case tea.KeyPressMsg:
		m.steered = true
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
	down := false
	if notices := m.options.notices; notices != nil && m.gathers {
		m.sourceTrouble, down = notices.Open(), notices.Down()
	}
	for _, h := range m.hosts {
		switch {
		case m.options.replay:
			h.silence = h.all.Apart(m.played).Round(time.Second)
		case m.paused:
			h.silence = 0
		case down:
			h.silence = max(now.Sub(h.all.Heard).Round(time.Second), time.Second)
		default:
			h.silence = h.all.Silence(now).Round(time.Second)
		}
	}
}

func (m *model) update(s *live.Snapshot) {
	h := m.hosts[s.Host]
	if h == nil {
		h = &hostView{wholeJobs: m.options.wholeJobs}
		m.hosts[s.Host] = h
	}
	if !m.options.still || s.At.After(m.played) {
		m.played = s.At
	}
	h.all = m.options.narrow(s, m.options.Filter)
	h.now = m.options.narrow(h.all, m.filter)
	if m.hosts[m.all.Host] != m.hostView || (len(m.all.GPUs) == 0 && len(h.all.GPUs) > 0 && !m.choseHost) {
		m.hostView = h
	}
	if !s.Collected {
		return
	}
	if h.silence > 0 {
		h.silence = s.Silence(time.Now()).Round(time.Second)
	}
	if h == m.hostView || len(m.hosts) <= tracedHosts {
		h.extendTraces(m.options.History)
	} else {
		h.traces, h.processTraces = nil, nil
	}
	if h != m.hostView {
		if !m.steered && m.options.Focus == "" && !m.options.still && len(h.all.GPUs) > 0 {
			m.screen = hostsScreen
		}
		return
	}
	m.move(0)
	if m.wanted != "" && len(h.now.GPUs) > 0 {
		m.focus(m.wanted)
		m.wanted = ""
	}
}

func (m *model) setFilter(query string) {
	m.query, m.filter = strings.TrimSpace(query), live.ParseFilter(query)
	for _, h := range m.hosts {
		h.now = m.options.narrow(h.all, m.filter)
	}
	m.move(0)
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
