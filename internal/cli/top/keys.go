package top

import (
	"fmt"
	"slices"
	"strings"

	tea "charm.land/bubbletea/v2"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/format/text"
)

const maxCommand = 80

func (m *model) press(key tea.KeyPressMsg) tea.Cmd {
	name := key.String()
	switch {
	case name == "ctrl+c":
		return tea.Quit
	case name == "ctrl+z":
		return tea.Suspend
	case m.typing:
		return m.typeKey(key)
	case m.helping:
		m.helping = false
		return nil
	}
	switch name {
	case "q":
		return m.run("q")
	case "esc":
		m.show(fleetScreen)
	case ":":
		m.typing, m.command = true, ""
	case "?":
		m.helping = true
	case "space", "p":
		m.paused = !m.paused
		return m.await()
	case "1", "2", "3", "4":
		m.show(screen(name[0] - '1'))
	case "tab":
		m.show((m.screen + 1) % screen(len(screens)))
	case "enter":
		m.show(focusScreen)
	case "[":
		m.switchHost(-1)
	case "]":
		m.switchHost(1)
	case "r":
		m.reversed = !m.reversed
	case "left", "h":
		m.sideways(-1)
	case "right", "l", "s":
		m.sideways(1)
	default:
		m.upOrDown(map[string]int{"up": -1, "k": -1, "down": 1, "j": 1, "pgup": -10, "pgdown": 10, "home": -1 << 20, "end": 1 << 20}[name])
	}
	return nil
}

func (m *model) show(s screen) { m.screen, m.scroll = s, 0 }

func (m *model) sideways(by int) {
	if m.screen != jobScreen {
		m.move(by)
		return
	}
	for range jobColumns {
		m.order = (m.order + by + len(jobColumns)) % len(jobColumns)
		if jobColumns[m.order].from <= m.w {
			return
		}
	}
}

func (m *model) upOrDown(by int) {
	if m.screen == focusScreen || m.screen == jobScreen {
		m.scroll = max(m.scroll+by, 0)
	} else {
		m.move(by)
	}
}

func (m *model) typeKey(key tea.KeyPressMsg) tea.Cmd {
	switch typed := []rune(m.command); key.String() {
	case "enter":
		m.typing = false
		return m.run(m.command)
	case "esc":
		m.typing = false
	case "backspace":
		m.typing, m.command = len(typed) > 0, string(typed[:max(len(typed)-1, 0)])
	default:
		if len(typed) < maxCommand {
			m.command += text.Clean(key.Text)
		}
	}
	return nil
}

// run carries out one of KempnerPulse's commands.
func (m *model) run(command string) tea.Cmd {
	verb, argument, _ := strings.Cut(strings.ToLower(strings.TrimSpace(command)), " ")
	switch verb {
	case "":
	case "exit", "quit":
		return tea.Quit
	case "q":
		if m.screen == fleetScreen {
			return tea.Quit
		}
		m.show(fleetScreen)
	case "fleet":
		m.show(fleetScreen)
	case "focus":
		m.focus(strings.TrimSpace(argument))
	case "plot":
		m.show(plotScreen)
	case "job", "jobs":
		m.show(jobScreen)
	default:
		m.say(fmt.Sprintf("There is no command %q. Use focus ID, plot, job, q or exit.", verb))
	}
	return nil
}

// focus shows the GPU of that name or UUID, or without one the chosen GPU.
func (m *model) focus(name string) {
	at := slices.IndexFunc(m.now.GPUs, func(g live.GPU) bool { return g.Name() == name || g.Is(name) })
	switch {
	case name == "":
	case at < 0:
		m.say(fmt.Sprintf("No GPU here is %q. Use a name from the Fleet view.", name))
		return
	default:
		m.chosen = m.now.GPUs[at].ID
	}
	m.show(focusScreen)
}
