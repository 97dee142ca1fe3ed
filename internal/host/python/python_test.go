package python

import (
	"encoding/hex"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/model/stack"
)

// The tables are of one function, with a call over two lines and a leap of 300. The lines are those of dis.findlinestarts.
func TestLinesAreThoseThatEachPythonGives(t *testing.T) {
	for _, python := range []struct {
		minor int
		table string
		lines map[int]int
	}{
		{9, "00010801040102ff067f007f0030", map[int]int{0: 2, 6: 2, 8: 3, 12: 4, 14: 3, 18: 3, 20: 305}},
		{10, "08010401020106ff007f007f0430", map[int]int{0: 2, 6: 2, 8: 3, 12: 4, 14: 3, 18: 3, 20: 305}},
		{
			11, "8000d80d0ef00002050df00002050d8801dd08098821d80a0bf10301090df40001090df00001090df00001090df05c09000c0d8048",
			map[int]int{0: 1, 2: 2, 8: 2, 10: 3, 24: 4, 26: 3, 42: 3, 44: 305},
		},
		{13, "8000db0d0e8801dc08098821d80a0bf60301090df103000e0ff05e09000c0d8048", map[int]int{0: 1, 2: 2, 12: 3, 24: 4, 26: 3, 40: 2, 44: 305}},
	} {
		table, err := hex.DecodeString(python.table)
		require.NoError(t, err)
		for offset, line := range python.lines {
			assert.Equal(t, line, lineAt(python.minor, table, 1, offset), "Python 3.%d, offset %d", python.minor, offset)
		}
	}
}

func ownReader(t *testing.T) *Reader {
	t.Helper()
	procs, err := proc.Open("/")
	require.NoError(t, err)
	return NewReader(procs)
}

func TestAProgramWithoutPythonIsToldAsSuch(t *testing.T) {
	other := exec.Command("sleep", "60")
	require.NoError(t, other.Start())
	_, err := ownReader(t).Open(other.Process.Pid)
	assert.ErrorIs(t, err, ErrNotPython)
	require.NoError(t, other.Process.Kill())
	assert.Error(t, other.Wait())
}

func TestQuotedSourceIsMaskedAndIsWhatTheProcessRuns(t *testing.T) {
	file := filepath.Join(t.TempDir(), "train.py")
	source := "\ufeffimport hub\n\thub.get('https://ada:hunter2@hub.example/m')\nprint('\x1b[2J')\n# DataLoader(\nl = DataLoader(d)\n"
	require.NoError(t, os.WriteFile(file, []byte(source), 0o600))
	startedAt := func(at time.Time) *Process {
		return &Process{reader: ownReader(t), pid: os.Getpid(), started: at, shown: map[stack.Frame]stack.Frame{}}
	}
	p := startedAt(time.Now())
	quote := func(line int) string { return p.show(stack.Frame{File: file, Line: line}).Source }

	assert.Equal(t, "import hub", quote(1))
	assert.True(t, strings.HasPrefix(quote(2), "hub.get('https://"), quote(2))
	assert.NotContains(t, quote(2), "hunter2")
	assert.NotContains(t, quote(3), "\x1b")
	assert.Empty(t, quote(99))
	assert.Equal(t, []stack.Frame{{File: file, Line: 5, Source: "l = DataLoader(d)"}}, p.Mentions(file, "DataLoader("))

	p = startedAt(time.Now().Add(-time.Minute))
	assert.Empty(t, quote(1), "the file was written after the process had started")
}

func TestARefusalHasTheRemedyOfItsCause(t *testing.T) {
	assert.Contains(t, explainRefusal("1"), "gpuproc report -- COMMAND")
	assert.Contains(t, explainRefusal("3"), "administrator")
	assert.Contains(t, explainRefusal(""), "CAP_SYS_PTRACE")
	assert.NotEqual(t, fs.ErrPermission.Error(), Explain(fs.ErrPermission))
}
