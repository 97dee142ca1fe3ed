package testkit

import (
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Terminal is a command in a tmux of its own.
type Terminal struct {
	t      testing.TB
	socket string
}

// NewTerminal runs a command in a terminal of a size. The screen stays after the command has ended.
func NewTerminal(t testing.TB, width, height int, cmd *exec.Cmd) *Terminal {
	t.Helper()
	dir := WriteFiles(t, t.TempDir(), map[string]string{"conf": "set -g status off\nset -g remain-on-exit on\nset -g escape-time 0\n"})
	term := &Terminal{t, filepath.Join(dir, "s")}
	start := exec.Command(Program(t, "tmux"), append([]string{"-u", "-S", term.socket, "-f", dir + "/conf",
		"new-session", "-d", "-x", strconv.Itoa(width), "-y", strconv.Itoa(height), "env"}, cmd.Args...)...)
	start.Env = append(cmd.Environ(), "LANG=C.UTF-8", "TZ=UTC", "TMUX=")
	out, err := start.CombinedOutput()
	require.NoError(t, err, "%s", out)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the screen:\n%s", term.Screen())
		}
		term.Tmux("kill-server")
	})
	return term
}

// Tmux runs a tmux command.
func (term *Terminal) Tmux(args ...string) string {
	term.t.Helper()
	out, err := exec.Command(Program(term.t, "tmux"), append([]string{"-u", "-S", term.socket}, args...)...).CombinedOutput()
	require.NoError(term.t, err, "%s", out)
	return string(out)
}

// Ask returns one of tmux's variables.
func (term *Terminal) Ask(variable string) string {
	return strings.TrimSpace(term.Tmux("display-message", "-p", "#{"+variable+"}"))
}

// Screen returns what shows.
func (term *Terminal) Screen() string { return term.Tmux("capture-pane", "-p") }

// Press sends keys, by tmux's names or as text.
func (term *Terminal) Press(keys ...string) { term.Tmux(append([]string{"send-keys"}, keys...)...) }

// Await returns the screen once it matches a pattern.
func (term *Terminal) Await(pattern string) (screen string) {
	term.t.Helper()
	AwaitText(term.t, pattern, func() string { screen = term.Screen(); return screen })
	return screen
}
