package track

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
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

// fakeProcess is a process in a /proc that the test writes, since the kernel cannot be told
// to reuse a PID, or to stop a process halfway through its exit.
type fakeProcess struct {
	pid, parent, start int
	// command is the command line, with spaces between its words.
	command string
	// stack changes with an exec.
	stack                    int
	ticks, childTicks, bytes int
	children                 string
}

type fakeHost struct {
	*Tracker
	t    *testing.T
	root string
	now  time.Time
}

func newFakeHost(t *testing.T) *fakeHost {
	t.Helper()
	root := testkit.WriteFiles(t, t.TempDir(), map[string]string{"proc/stat": "btime 1000\n"})
	fs, err := proc.Open(root)
	require.NoError(t, err)
	options := Options{FS: fs, Users: identity.NewUsers(root), Limit: 10, HostNamespace: true}
	return &fakeHost{Tracker: NewTracker(options, notice.NewBoard(zap.NewNop())), t: t, root: root, now: time.Now()}
}

func (h *fakeHost) write(p fakeProcess) {
	comm, _, _ := strings.Cut(p.command, " ")
	dir := "proc/" + strconv.Itoa(p.pid)
	testkit.WriteFiles(h.t, h.root, map[string]string{
		dir + "/stat": fmt.Sprintf("%d (%.15s) S %d 9 9 0 -1 0 0 0 0 0 %d 0 %d 0 20 0 1 0 %d 0 0 0 0 0 %d 0\n",
			p.pid, comm, p.parent, p.ticks, p.childTicks, p.start, p.stack),
		dir + "/io":      fmt.Sprintf("rchar: %d\nwchar: 0\nread_bytes: 0\nwrite_bytes: 0\n", p.bytes),
		dir + "/cmdline": strings.ReplaceAll(p.command, " ", "\x00"),
		fmt.Sprintf("%s/task/%d/children", dir, p.pid): p.children,
	})
}

// reap removes a process. Files that are open would go on being read, unlike those of a real /proc.
func (h *fakeHost) reap(pid int) {
	h.Get(pid).files.Close()
	require.NoError(h.t, os.RemoveAll(filepath.Join(h.root, "proc", strconv.Itoa(pid))))
}

// update runs a round, late enough for every process to be described again.
func (h *fakeHost) update(onGPU ...int) (ended []*Process) {
	h.now = h.now.Add(describeLatest)
	return h.Update(h.t.Context(), device.Round{Now: h.now, Full: true}, onGPU, nil)
}

func TestAReusedPIDIsAnotherProcess(t *testing.T) {
	h := newFakeHost(t)
	h.write(fakeProcess{pid: 9, command: "python3 old.py", start: 100, bytes: 5000})
	require.Empty(t, h.update(9))
	h.write(fakeProcess{pid: 9, command: "python3 new.py", start: 700, bytes: 10})
	ended := h.update(9)
	require.Len(t, ended, 1)
	describe := func(p *Process) string { return fmt.Sprint(p.Info.Title, " ", p.Started.Unix(), p.IO[proc.CallRead]) }
	assert.Equal(t, "old.py 1001 5000", describe(ended[0]))
	assert.Equal(t, "new.py 1007 10", describe(h.Get(9)))
	assert.NotSame(t, ended[0].Tree, h.Get(9).Tree)
}

func TestAProcessKeepsItsName(t *testing.T) {
	// A command that starts with + follows an exec. The parent is "python3 launch.py".
	for want, commands := range map[string][]string{
		"one":                    {"one", "two", "three", "one"},
		"train.py":               {"python3 train.py", "", "python3 train.py"},
		"ray::WorkerDict":        {"ray::WorkerDict.generate", "ray::WorkerDict", "ray::WorkerDict.update", "ray::IDLE"},
		"ray::IDLE,ray::Actor":   {"ray::IDLE", "ray::Actor.__init__()", "ray::Actor", "ray::IDLE"},
		"launch.py,VLLM::Worker": {"python3 launch.py", "VLLM::Worker", "VLLM::Worker_TP0"},
		"launch.py,rank.py":      {"python3 launch.py", "+", "python3 rank.py"},
		"prepare.py,train.py":    {"python3 prepare.py", "+python3 train.py"},
		"a.py,b.py,c.py,d.py":    {"a.py", "+b.py", "+c.py", "+d.py", "+e.py"},
		"redis://***@db":         {"redis://:SECRET@db"},
	} {
		h := newFakeHost(t)
		h.write(fakeProcess{pid: 8, command: "python3 launch.py"})
		p := fakeProcess{pid: 9, parent: 8, stack: 1}
		var names []string
		for _, command := range commands {
			if strings.HasPrefix(command, "+") {
				p.stack++
			}
			p.command = strings.TrimPrefix(command, "+")
			h.write(p)
			h.update(9)
			require.True(t, h.Get(9).Publish(h.now))
			names = append(names, h.Get(9).Info.Title)
		}
		assert.Equal(t, want, strings.Join(slices.Compact(names), ","))
	}
}

func TestANameThatWillChangeIsHeldBack(t *testing.T) {
	h := newFakeHost(t)
	h.write(fakeProcess{pid: 8, command: "raylet", children: "9"})
	h.write(fakeProcess{pid: 9, parent: 8, command: "ray::IDLE"})
	h.update(8)
	worker := h.Get(9)
	assert.False(t, worker.Publish(worker.Born.Add(10*time.Second)))
	h.write(fakeProcess{pid: 9, parent: 8, command: "ray::Actor.step"})
	h.update(8)
	assert.True(t, worker.Publish(worker.Born.Add(11*time.Second)))
	assert.Equal(t, "ray::Actor", worker.Info.Title)
}

func TestATreeCountsEndedWorkersOnce(t *testing.T) {
	h := newFakeHost(t)
	h.write(fakeProcess{pid: 8, command: "train", ticks: 10, bytes: 100, children: "9"})
	h.write(fakeProcess{pid: 9, parent: 8, command: "loader", ticks: 20, bytes: 2000})
	h.update(8)
	root, worker := h.Get(8), h.Get(9)
	require.Same(t, root.Tree, worker.Tree)

	// The worker does a little more and is reaped, and so is one that we never saw.
	h.reap(9)
	h.write(fakeProcess{pid: 8, command: "train", ticks: 11, childTicks: 25 + 7, bytes: 100 + 2500 + 40})
	require.Equal(t, []*Process{worker}, h.update(8))
	h.update(8)
	assert.EqualValues(t, 11+25+7, root.TreeTicks+worker.TreeTicks)
	assert.EqualValues(t, 100+2500+40, root.IO[proc.CallRead]+worker.IO[proc.CallRead])
}
