package testkit

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// witness keeps the failures and cleanups of a test that is meant to fail.
type witness struct {
	testing.TB
	failures int
	cleanup  func()
}

func (w *witness) Errorf(string, ...any) { w.failures++ }
func (w *witness) Cleanup(f func())      { w.cleanup = f }

func TestARaceInAChildFailsItsTest(t *testing.T) {
	log := t.TempDir() + "/race"
	t.Setenv("GORACE", "log_path="+log)
	for script, failures := range map[string]int{"true": 0, "echo 'WARNING: DATA RACE' >&2; echo Write": 1, `echo Write > "$0.$$"`: 1} {
		w := &witness{TB: t}
		require.NoError(t, Start(w, exec.Command("sh", "-c", script, log)).Wait())
		w.cleanup()
		assert.Equal(t, failures, w.failures, script)
	}
}
