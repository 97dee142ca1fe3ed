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
	case m.prompt != "":
		return m.typeKey(key)
	case m.helping:
		m.helping = false
		return nil
	}
	if m.advising {
		m.scroll = max(m.scroll+steps[name], 0)
		if steps[name] == 0 {
			m.advising, m.scroll = false, 0
		}
		return nil
	}
	switch name {
	case "q":
		return m.run("q")
	case "esc":
		if m.query != "" && m.screen != processScreen {
			m.setFilter("")
		} else {
			m.back()
		}
	case ":":
		m.prompt, m.command = name, ""
	case "/":
		m.prompt, m.command = name, m.query
	case "?":
		m.helping = true
	case "!":
		m.advising, m.scroll = true, 0
	case "space", "p":
		m.paused = !m.paused
		return m.await()
	case "0":
		m.show(hostsScreen)
	case "1", "2", "3", "4":
		m.show(screen(name[0] - '1'))
	case "tab":
		m.show((min(m.screen, jobScreen) + 1) % (jobScreen + 1))
	case "enter":
		m.open()
	case "[":
		m.switchHost(-1)
	case "]":
		m.switchHost(1)
	case "f":
		m.toggleFold()
	case "F":
		m.unfoldAll = !m.unfoldAll
		clear(m.unfolded)
	case "r":
		m.reversed = !m.reversed
	case "left", "h":
		m.sideways(-1)
	case "right", "l", "s":
		m.sideways(1)
	default:
		m.upOrDown(steps[name])
	}
	return nil
}

var steps = map[string]int{"up": -1, "k": -1, "down": 1, "j": 1, "pgup": -10, "pgdown": 10, "home": -1 << 20, "end": 1 << 20}

func (m *model) show(s screen) {
	if m.screen == hostsScreen {
		m.moveHost(0)
	}
	m.screen, m.scroll = s, 0
}

// open goes down a level: from the hosts to one, from its GPUs to one, from its processes to one.
func (m *model) open() {
	switch m.screen {
	case hostsScreen:
		m.show(fleetScreen)
	case jobScreen, processScreen:
		if m.moveRow(0) != nil {
			m.show(processScreen)
		}
	default:
		m.show(focusScreen)
	}
}

// back goes up a level, and reports whether there was one.
func (m *model) back() bool {
	switch {
	case m.screen == processScreen:
		m.show(jobScreen)
	case m.screen == fleetScreen && len(m.hosts) > 1:
		m.choseHost = true
		m.show(hostsScreen)
	case m.screen == fleetScreen, m.screen == hostsScreen:
		return false
	default:
		m.show(fleetScreen)
	}
	return true
}

func (m *model) sideways(by int) {
	if m.screen == processScreen {
		m.moveRow(by)
		return
	}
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
	switch m.screen {
	case focusScreen, processScreen:
		m.scroll = max(m.scroll+by, 0)
	case jobScreen:
		m.moveRow(by)
	case hostsScreen:
		m.moveHost(by)
	default:
		m.move(by)
	}
}

// typeKey edits a command, or the filter, which applies as it is typed.
func (m *model) typeKey(key tea.KeyPressMsg) tea.Cmd {
	filtering := m.prompt == "/"
	switch typed := []rune(m.command); key.String() {
	case "enter":
		m.prompt = ""
		if !filtering {
			return m.run(m.command)
		}
	case "esc":
		m.prompt, m.command = "", ""
	case "backspace":
		if len(typed) == 0 {
			m.prompt = ""
		}
		m.command = string(typed[:max(len(typed)-1, 0)])
	default:
		if len(typed) < maxCommand {
			m.command += text.Clean(key.Text)
		}
	}
	if filtering {
		m.setFilter(m.command)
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
		if !m.back() {
			return tea.Quit
		}
	case "hosts":
		m.show(hostsScreen)
	case "fleet":
		m.show(fleetScreen)
	case "focus":
		m.focus(strings.TrimSpace(argument))
	case "plot":
		m.show(plotScreen)
	case "job", "jobs":
		m.show(jobScreen)
	default:
		m.say(fmt.Sprintf("There is no command %q. Use focus ID, plot, job, hosts, q or exit.", verb))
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
