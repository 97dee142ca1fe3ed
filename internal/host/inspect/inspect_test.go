package inspect

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/host/proc"
)

var boot = time.Unix(1_700_000_000, 0)

// newRoot returns a directory with a /proc, in which process 10 is systemd and 11 is Python.
func newRoot(t *testing.T) (root string, inspector *Inspector) {
	t.Helper()
	root = t.TempDir()
	addProcess(t, root, 10, 0, "systemd", "systemd|--user", "")
	addProcess(t, root, 11, 10, "python3", "python3|launch.py", "")
	require.NoError(t, os.WriteFile(filepath.Join(root, "proc/stat"), fmt.Appendf(nil, "btime %d\n", boot.Unix()), 0o644))
	fs, err := proc.Open(root)
	require.NoError(t, err)
	return root, New(fs)
}

func addProcess(t *testing.T, root string, pid, parent int, comm, argv, env string) (dir string) {
	t.Helper()
	dir = fmt.Sprintf("%s/proc/%d/", root, pid)
	require.NoError(t, os.MkdirAll(dir, 0o755))
	for name, content := range map[string]string{
		"stat": fmt.Sprintf("%d (%s) S %d%s\n", pid, comm, parent, strings.Repeat(" 0", 40)), "cmdline": argv + "|", "environ": env + "|",
	} {
		require.NoError(t, os.WriteFile(dir+name, []byte(strings.ReplaceAll(content, "|", "\x00")), 0o644))
	}
	return dir
}

// settled waits for a read that a busy machine has made late.
func settled(t *testing.T, inspector *Inspector, pid int) (d Details) {
	t.Helper()
	require.Eventually(t, func() bool { d = inspector.Details(pid, boot); return d.Command != "" }, time.Minute, time.Millisecond)
	return d
}

func TestOnlyAWorkerWithoutItsParentIsAnOrphan(t *testing.T) {
	root, inspector := newRoot(t)
	for i, c := range []struct {
		comm, argv, env string
		worker          bool
	}{
		{"python3", "python3|-c|from multiprocessing.spawn import spawn_main", "", true},
		{"VLLM::EngineCor", "VLLM::EngineCore", "", true},
		{"pt_data_worker", "python3|train.py", "", true},
		{"python3", "python3|train.py", "TORCHELASTIC_RUN_ID=none", true},
		{"python3", "python3|-m|ipykernel_launcher", "JPY_PARENT_PID=11", true},
		{"python3", "python3|train.py", "RANK=0", false},
		{"python3", "python3|from_a_notebook.py", "JPY_PARENT_PID=11", false},
		{"vllm", "vllm|serve|org/model", "", false},
	} {
		addProcess(t, root, 100+i, 10, c.comm, c.argv, c.env)
		addProcess(t, root, 200+i, 11, c.comm, c.argv, c.env)
		assert.Equal(t, c.worker, settled(t, inspector, 100+i).Orphaned, c)
		assert.False(t, settled(t, inspector, 200+i).Orphaned, c)
	}
}

func TestDetailsAreMaskedAndOnlyOfTheProcessThatWasMeant(t *testing.T) {
	root, inspector := newRoot(t)
	dir := addProcess(t, root, 20, 11, "python3", "python3|-u|a.py|--token|x", "JPY_SESSION_NAME=\x1b.ipynb")
	require.NoError(t, os.Symlink("/home/a", dir+"cwd"))
	assert.Equal(t, Details{
		Command: "python3 -u a.py --token ***", Args: []string{"--token", "***"}, Directory: "/home/a", Notebook: "�.ipynb", Parent: 11,
	}, settled(t, inspector, 20))
	assert.Zero(t, inspector.Details(20, boot.Add(time.Hour)))
	assert.Zero(t, inspector.Details(20, time.Time{}))
}

func TestACommandLineThatBlocksHoldsNobodyUp(t *testing.T) {
	root, inspector := newRoot(t)
	path := addProcess(t, root, 20, 11, "python3", "", "") + "cmdline"
	require.NoError(t, os.Remove(path))
	require.NoError(t, syscall.Mkfifo(path, 0o644))
	assert.Zero(t, inspector.Details(20, boot))
	assert.Equal(t, "python3 launch.py", settled(t, inspector, 11).Command)
	require.NoError(t, os.WriteFile(path, []byte("late\x00"), 0o644))
	assert.Equal(t, "late", settled(t, inspector, 20).Command)
}
