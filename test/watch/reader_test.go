package watch

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/host/python"
	"github.com/gpuproc/gpuproc/internal/model/stack"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// tool returns a program that scripts/test-deps has installed.
func tool(t testing.TB, path string) string {
	t.Helper()
	path = testkit.Path(".tools/" + path)
	_, err := os.Stat(path)
	testkit.Need(t, err == nil, path)
	return path
}

func open(t *testing.T, pid int) *python.Process {
	t.Helper()
	procs, err := proc.Open("/")
	require.NoError(t, err)
	process, err := python.NewReader(procs).Open(pid)
	require.NoError(t, err)
	t.Cleanup(process.Close)
	return process
}

func everyThread(uint64, bool) bool { return true }

func pySpy(t *testing.T, pid int) (stacks [][]string) {
	t.Helper()
	dump, err := exec.Command(tool(t, "py-spy/bin/py-spy"), "dump", "--json", "--nonblocking", "--pid", fmt.Sprint(pid)).Output()
	require.NoError(t, err)
	var threads []struct {
		Frames []struct {
			Name, Filename string
			Line           int
		}
	}
	require.NoError(t, json.Unmarshal(dump, &threads))
	for _, thread := range threads {
		var frames []string
		for _, f := range thread.Frames {
			frames = append([]string{fmt.Sprintf("%s:%s:%d", f.Filename, f.Name, f.Line)}, frames...)
		}
		stacks = append(stacks, frames)
	}
	return stacks
}

func TestStacksAreThoseThatPythonAndPySpySee(t *testing.T) {
	t.Parallel()
	// py-spy 0.4.2 reads neither 3.15 nor a build without the GIL, and in 3.10 it misses the line of a statement that has several.
	for prefix, hasPySpy := range map[string]bool{
		"python3.9": true, "python3.10": false, "python3.11": true, "python3.12": true, "torch": true, "python3.14": true,
		"python3.14t": false, "python3.15": false,
	} {
		t.Run(prefix, func(t *testing.T) {
			t.Parallel()
			program := tool(t, prefix+"/bin/python3")
			p := testkit.Start(t, exec.Command(program, "testdata/parked.py"))
			p.Await("]]\n")
			var want [][]string
			require.NoError(t, json.Unmarshal([]byte(p.Output()), &want))

			process := open(t, p.PID())
			var threads []stack.Thread
			testkit.Eventually(t, "three threads at rest", func() bool {
				threads, _ = process.Threads(everyThread)
				return len(threads) == 3 && threads[0].State == stack.Asleep
			})
			var got [][]string
			sources := ""
			for _, thread := range threads {
				var frames []string
				for _, f := range thread.Frames {
					frames, sources = append(frames, fmt.Sprintf("%s:%s:%d", f.File, f.Function, f.Line)), sources+f.Source+"\n"
				}
				got = append(got, frames)
			}
			assert.ElementsMatch(t, want, got)
			assert.Len(t, threads[0].Frames, 2, "the main thread comes first")
			assert.Contains(t, sources, "park(api_key=***),\ntime.sleep(600)\n")
			if hasPySpy {
				assert.ElementsMatch(t, pySpy(t, p.PID()), got)
			}

			spinner := testkit.Start(t, exec.Command(program, "testdata/parked.py", "spin"))
			spinner.Await("spinning")
			process = open(t, spinner.PID())
			testkit.Eventually(t, "a thread with the GIL", func() bool {
				threads, _ = process.Threads(everyThread)
				return len(threads) == 1 && threads[0].State == stack.Interpreting && innermost(threads[0]) == "spin"
			})
			require.NoError(t, spinner.Cmd.Process.Kill())
			require.Error(t, spinner.Wait())
			_, err := process.Threads(everyThread)
			assert.ErrorIs(t, err, python.ErrGone)
		})
	}
}

func innermost(thread stack.Thread) string { return thread.Frames[len(thread.Frames)-1].Function }

// The interpreter runs on while it is read. Whatever is then taken for a stack must be one that the program can have.
func TestAStackThatChangesAllTheTimeIsNotMadeUp(t *testing.T) {
	t.Parallel()
	const script = `def leaf(n): return len(str(n))
def left(n): return leaf(n) + leaf(n)
def right(n): return sum(leaf(i) for i in range(3))
print("running", flush=True)
while True: left(1), right(2)
`
	for _, prefix := range []string{"python3.9", "python3.12", "python3.15"} {
		dir := testkit.WriteFiles(t, t.TempDir(), map[string]string{"busy.py": script})
		p := testkit.Start(t, exec.Command(tool(t, prefix+"/bin/python3"), dir+"/busy.py"))
		p.Await("running")
		process, seen := open(t, p.PID()), map[string]int{}
		for range 300 {
			time.Sleep(time.Millisecond)
			threads, err := process.Threads(everyThread)
			require.NoError(t, err)
			for _, thread := range threads {
				assert.Equal(t, "<module>", thread.Frames[0].Function, prefix)
				for _, f := range thread.Frames {
					assert.Equal(t, "busy.py", filepath.Base(f.File), prefix)
					assert.True(t, f.Function == "<module>" || f.Function == "<genexpr>" || strings.HasPrefix(f.Source, "def "+f.Function), f)
				}
				seen[innermost(thread)]++
				seen["all"]++
			}
		}
		assert.Greater(t, seen["all"], 255, prefix)
		assert.Positive(t, seen["leaf"], prefix)
		require.NoError(t, p.Cmd.Process.Kill())
	}
}

func TestAnEditedFileIsNotQuoted(t *testing.T) {
	t.Parallel()
	dir := testkit.WriteFiles(t, t.TempDir(), map[string]string{"a.py": "import time\nprint('running', flush=True); time.sleep(600)\n"})
	p := testkit.Start(t, exec.Command(tool(t, "python3.12/bin/python3"), dir+"/a.py"))
	p.Await("running")
	require.NoError(t, os.Chtimes(dir+"/a.py", time.Time{}, time.Now().Add(time.Minute)))
	threads, err := open(t, p.PID()).Threads(everyThread)
	require.NoError(t, err)
	assert.Equal(t, []stack.Frame{{File: dir + "/a.py", Function: "<module>", Line: 2}}, threads[0].Frames)
}
