package track

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// The kernel cannot be told to reuse a PID, so this test writes its own /proc.
func TestAReusedPIDIsAnotherProcess(t *testing.T) {
	root := t.TempDir()
	become := func(script string, start, read int) {
		testkit.WriteFiles(t, root, map[string]string{
			"proc/stat":      "btime 1000\n",
			"proc/9/stat":    fmt.Sprintf("9 (python3) S 0 9 9 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 %d 0 0 0 0 0 28 0\n", start),
			"proc/9/io":      fmt.Sprintf("rchar: %d\nwchar: 0\nread_bytes: 0\nwrite_bytes: 0\n", read),
			"proc/9/cmdline": "python3\x00" + script + "\x00",
		})
	}
	become("old.py", 100, 5000)
	fs, err := proc.Open(root)
	require.NoError(t, err)
	tracker := NewTracker(Options{FS: fs, Users: identity.NewUsers(root), Limit: 10, HostNamespace: true}, notice.NewBoard(zap.NewNop()))
	require.Empty(t, tracker.Update(t.Context(), device.Round{Now: time.Now(), Full: true}, []int{9}, nil))

	become("new.py", 700, 10)
	ended := tracker.Update(t.Context(), device.Round{Now: time.Now(), Full: true}, []int{9}, nil)
	require.Len(t, ended, 1)
	describe := func(p *Process) string { return fmt.Sprint(p.Info.Title, " ", p.Started.Unix(), p.IO[proc.CallRead]) }
	assert.Equal(t, "old.py 1001 5000", describe(ended[0]))
	assert.Equal(t, "new.py 1007 10", describe(tracker.Get(9)))
}
