package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func notesOfKind(r *report.Report, kind report.NoteKind) (texts string) {
	for _, n := range r.Notes {
		if n.Kind == kind {
			texts += n.Text
		}
	}
	return texts
}

// printedPID waits for a command to print a word and a PID.
func printedPID(t *testing.T, p *testkit.Process, word string) int {
	t.Helper()
	pattern := word + ` (\d+)\n`
	testkit.AwaitText(t, pattern, p.Output)
	pid, err := strconv.Atoi(regexp.MustCompile(pattern).FindStringSubmatch(p.Output())[1])
	require.NoError(t, err)
	return pid
}

// awaitOnGPU waits until a recording has a process in some readings of the GPUs.
func awaitOnGPU(t *testing.T, recording string, pid int) {
	t.Helper()
	testkit.Eventually(t, "the process in the recording", func() bool {
		_, err := os.Stat(recording)
		if err != nil {
			return false
		}
		return len(recorded(t, recording).Named("process.gpu.memory.usage", "process.pid", strconv.Itoa(pid))) >= 6
	})
}

func place(host *testkit.Host, gpu, pid int, memory uint64) {
	host.Change(func(w *sim.World) {
		w.GPUs[gpu].Place(sim.Process{PID: pid, Memory: memory, Load: training})
		w.GPUs[gpu].Watts = 400
	})
}

func TestARunsOwnRecordingGivesTheSameReport(t *testing.T) {
	t.Parallel()
	host, dir := testkit.NewHost(t, "h100", "h100", "h100", "h100"), t.TempDir()
	host.Run("python3", "neighbour.py").On(0, 100, training)
	// The child's parent ends at once, and the child outlives the command.
	const script = `(sleep 60 >/dev/null 2>&1 & echo "child $!"); read -r line
		mark() { echo "$@" >>"$GPUPROC_MARKS"; }
		mark stage warm; mark nonsense
		for i in 1 2 3 4 5 6 7 8; do sleep 0.3; mark steps $i; mark tokens ${i}000; [ $i != 4 ] || mark stage train; done
		exit 7`
	cmd := gpuproc(t, host, "report", "--discover=false", "--price", "36", "--record", dir+"/run.jsonl", "--json", dir+"/live.json",
		"--fail-if", "steps>1", "--", "sh", "-c", script)
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	p := testkit.Start(t, cmd)
	child := printedPID(t, p, "child")
	t.Cleanup(func() { _ = syscall.Kill(child, syscall.SIGKILL) })
	place(host, 2, child, 60*sim.GiB)
	awaitOnGPU(t, dir+"/run.jsonl", child)
	require.NoError(t, input.Close())
	require.Error(t, p.Wait())
	assert.Equal(t, 7, cmd.ProcessState.ExitCode(), "the command's status wins over that of --fail-if")

	live := loadReport(t, dir+"/live.json")
	assert.Equal(t, new(7), live.ExitStatus)
	require.Len(t, live.GPUs, 1)
	assert.Equal(t, "2", live.GPUs[0].Name)
	assert.Contains(t, notesOfKind(live, report.NoteSurvivor),
		fmt.Sprintf("PID %d (sleep) outlived the command and still holds 60.0 GiB", child))
	assert.Contains(t, notesOfKind(live, report.NoteMarks), "Line 2")
	require.Len(t, live.Stages, 2)
	assert.InDelta(t, 4, live.Stages[1].Cost.Get("steps").Value, 0)
	assert.InDelta(t, 8000, figureOf(live, "tokens"), 0)
	assert.InEpsilon(t, 400, figureOf(live, "joules_per_step")*figureOf(live, "steps_per_second"), 0.1)
	assert.InEpsilon(t, figureOf(live, "gpu_seconds")/100, figureOf(live, "cost"), 1e-6)
	assert.Contains(t, live.Estimated, "avg_flop_utilization")

	again, _ := reportOf(t, nil, "--recording", dir+"/run.jsonl", "--price", "36")
	again.Source, again.Gates = live.Source, live.Gates
	want, _ := json.Marshal([]any{live.Notes, live.Job, live.Limit, live.Processes, live.ExitStatus, live.From, live.To})
	got, _ := json.Marshal([]any{again.Notes, again.Job, again.Limit, again.Processes, again.ExitStatus, again.From, again.To})
	assert.JSONEq(t, string(want), string(got))
	livePeriods := slices.Concat(live.Stages, []report.Period{live.Period})
	for i, period := range append(again.Stages, again.Period) {
		assert.ElementsMatch(t, livePeriods[i].Cost, period.Cost)
		assert.ElementsMatch(t, livePeriods[i].Classes, period.Classes)
	}
}

func TestAWrongEndpointCostsOnlyANote(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100")
	host.Run("python3", "server.py").On(0, 100, training)
	cmd := gpuproc(t, host, "report", "--discover=false", "--endpoint", testkit.Address(t), "--json", "-", "--", "sh", "-c",
		"echo hello; sleep 2")
	stdout, stderr, err := outcome(t, cmd)
	require.NoError(t, err)
	assert.Contains(t, stderr, "hello", "standard output has the JSON alone")
	r := loadReport(t, file(t, stdout))
	assert.Equal(t, new(0), r.ExitStatus)
	assert.Contains(t, notesOfKind(r, report.NoteChoice), "--endpoint")
	assert.Positive(t, figureOf(r, "joules"))
	assert.NoFileExists(t, "-")
}

func TestWatchingAProcessUntilItEnds(t *testing.T) {
	t.Parallel()
	host, dir := testkit.NewHost(t, "h100", "h100"), t.TempDir()
	host.Run("python3", "neighbour.py").On(0, 100, training)
	launcher := exec.Command("sh", "-c", `sleep 60 & echo "child $!"; trap 'kill $!' EXIT; read -r line`)
	input, err := launcher.StdinPipe()
	require.NoError(t, err)
	child := printedPID(t, testkit.Start(t, launcher), "child")
	place(host, 1, child, sim.GiB)
	p := testkit.Start(t, gpuproc(t, host, "report", "--discover=false", "--pid", strconv.Itoa(launcher.Process.Pid),
		"--record", dir+"/run.jsonl", "--json", dir+"/r.json"))
	awaitOnGPU(t, dir+"/run.jsonl", child)
	require.NoError(t, input.Close())
	require.NoError(t, p.Wait())
	r := loadReport(t, dir+"/r.json")
	require.Len(t, r.GPUs, 1)
	assert.Equal(t, "1", r.GPUs[0].Name)
	assert.Nil(t, r.ExitStatus)
	assert.Contains(t, refuse(t, gpuproc(t, host, "report", "--pid", "99999999")), "no such process")
}

func TestAReportInAPIDNamespace(t *testing.T) {
	t.Parallel()
	testkit.NeedRoot(t)
	for name, givesHostPIDs := range map[string]bool{"the container's PIDs": false, "the host's PIDs": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			host, dir := testkit.NewHost(t, "h100", "h100", "h100"), t.TempDir()
			place(host, 0, 900001, sim.GiB) // Another container's.
			inner := gpuproc(t, host, "report", "--discover=false", "--record", dir+"/run.jsonl", "--json", dir+"/r.json",
				"--", "sh", "-c", `echo "running $$"; read -r line || true`)
			cmd := exec.Command("sh", append([]string{"-c", `mount -t proc proc /proc && exec "$@"`, "sh"}, inner.Args...)...)
			cmd.Env = slices.Concat(inner.Env, []string{"CUDA_VISIBLE_DEVICES=1,2"})
			cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS}
			input, err := cmd.StdinPipe()
			require.NoError(t, err)
			p := testkit.Start(t, cmd)
			pid := printedPID(t, p, "running")
			if givesHostPIDs {
				pid = 900002
			}
			place(host, 1, pid, sim.GiB)
			awaitOnGPU(t, dir+"/run.jsonl", pid)
			require.NoError(t, input.Close())
			require.NoError(t, p.Wait())

			again, _ := reportOf(t, nil, "--recording", dir+"/run.jsonl")
			for _, r := range []*report.Report{loadReport(t, dir+"/r.json"), again} {
				require.Len(t, r.GPUs, 1)
				assert.Equal(t, "1", r.GPUs[0].Name)
				assert.InEpsilon(t, 400, figureOf(r, "joules")/figureOf(r, "seconds"), 0.1)
				assert.Equal(t, givesHostPIDs, notesOfKind(r, report.NoteWholeGPU) != "")
				assert.Equal(t, givesHostPIDs, slices.Contains(r.Estimated, "joules"))
			}
		})
	}
}

func TestFailIfIsAGate(t *testing.T) {
	t.Parallel()
	for rule, want := range map[string]int{
		"joules_per_1000_output_tokens>100": 3, "joules_per_1000_output_tokens>150": 0,
		"avg_request_latency<-10%": 3, "avg_request_latency>+10%": 0, "steps_per_second<1": 3,
	} {
		cmd := gpuproc(t, nil, "report", "--recording", sample, "--compare", "testdata/report-v1.json", "--fail-if", rule)
		stdout, stderr, _ := outcome(t, cmd)
		assert.Equal(t, want, cmd.ProcessState.ExitCode(), rule)
		assert.Contains(t, stdout, rule)
		assert.Equal(t, want == 3, stderr != "", stderr)
	}
}

func TestAnOutageAndALostGPUAreNotes(t *testing.T) {
	t.Parallel()
	const job = `gpus: [h100, h100]
slurm: [{id: 77, user: u, gpus: [0, 1]}]
jobs:
  - &rank {command: [python3, pretrain.py], env: [SLURM_JOB_ID=77],
      phases: [{cpu: 0.01, vram: 70000, utilization: 100, sm: 91, tensor: 66}]}
  - {<<: *rank, gpu: 1}
`
	for name, faults := range map[string]string{
		"an outage":  "faults: [{at: 4s, gpu: 1, return: 999}, {at: 11s, gpu: 1, return: 0}]",
		"a lost GPU": "faults: [{at: 6s, gpu: 1, return: 15}]",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			stdout := succeed(t, testkit.Command(nil, testkit.Binary(t, "gpusim"), file(t, job+faults), testkit.Binary(t, "gpuproc"),
				"report", "--discover=false", "--job", "77", "--duration", "13s", "--json", "-"))
			r := loadReport(t, file(t, stdout))
			assert.Contains(t, notesOfKind(r, report.NoteGPULost), "GPU 1")
			assert.Subset(t, r.Partial, []string{"joules", "avg_gpu_utilization"})
			assert.Greater(t, r.Share("unmeasured").Value+r.Share("failed").Value, 0.15)
			assert.True(t, r.Limit.Cause == "gpu_failed" || slices.Contains(r.Partial, "budget"), r.Limit.Explanation)
		})
	}
}

func TestAClosedPipeCostsNoRun(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	read, write, err := os.Pipe()
	require.NoError(t, err)
	defer write.Close()
	require.NoError(t, read.Close())
	cmd := gpuproc(t, testkit.NewHost(t, "h100"), "report", "--discover=false", "--endpoint", testkit.Address(t), "--json", dir+"/r.json",
		"--", "sh", "-c", "sleep 1; echo unread")
	cmd.Stdout, cmd.Stderr = write, write
	require.Error(t, cmd.Run())
	assert.Equal(t, new(128+int(syscall.SIGPIPE)), loadReport(t, dir+"/r.json").ExitStatus)
}
