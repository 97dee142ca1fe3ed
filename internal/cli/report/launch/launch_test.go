package launch

import (
	"bytes"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAProgramThatCannotStartHasAShellsStatus(t *testing.T) {
	text := filepath.Join(t.TempDir(), "notes")
	require.NoError(t, os.WriteFile(text, nil, 0o600))
	assert.Nil(t, Check("sh"))
	assert.Equal(t, 127, Check("no-such-program").Status().Code)
	assert.Equal(t, 126, Check(text).Status().Code)

	variable := Check("HF_TOKEN=hunter2").Error()
	assert.Contains(t, variable, "env")
	assert.NotContains(t, variable, "hunter2")
}

func TestOutputAndStatusComeThroughATap(t *testing.T) {
	for ending, want := range map[string]Status{"exit 7": {Code: 7}, "kill -TERM $$": {Code: 143, Signal: syscall.SIGTERM}} {
		dir := t.TempDir()
		script := filepath.Join(dir, "without-a-first-line")
		require.NoError(t, os.WriteFile(script, []byte(`echo "$1 $WORD"; `+ending), 0o700))
		out, err := os.Create(filepath.Join(dir, "out"))
		require.NoError(t, err)
		var tap bytes.Buffer

		relay := NewRelay()
		command, err := relay.Start(Spec{Argv: []string{script, "a  b"}, Env: []string{"WORD=c"}, Stdout: out, Tap: &tap})
		require.NoError(t, err)
		assert.Equal(t, want, relay.Wait())
		command.Drain()

		require.NoError(t, out.Close())
		written, err := os.ReadFile(out.Name())
		require.NoError(t, err)
		assert.Equal(t, "a  b c\n", string(written))
		assert.Equal(t, "a  b c\n", tap.String())
	}
}
