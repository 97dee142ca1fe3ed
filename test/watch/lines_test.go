package watch

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/pprof/profile"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/stalls"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func TestARealJobsLineAndAdvice(t *testing.T) {
	for fault, advice := range map[string]string{
		"slow_read":    `^The DataLoader at train.py:\d+ has no workers.*Set num_workers=\d`,
		"remote_read":  `has 2 workers, and mostly waits at train.py:\d+.*Set num_workers=\d`,
		"worker_start": `Set persistent_workers=True`,
		"logging":      `blocks while the GPU has nothing queued`,
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			dir, job := t.TempDir(), stalls.Job{Framework: "torch", Fault: fault, Seed: 24, Seconds: 10}
			o := job.Run(t, tool(t, "torch/bin/python3"), "--profile", dir+"/lost.pb.gz", "--html", dir+"/page.html")
			require.NotEmpty(t, o.Report.Lines, o.Text)
			first := o.Report.Lines[0]
			assert.Equal(t, []any{"train.py", job.Line()}, []any{filepath.Base(first.File), first.Line}, o.Text)
			assert.Contains(t, o.Text, first.Where())
			assert.LessOrEqual(t, first.GPUSeconds, o.Report.Budget.Get(first.Part).Value+1e-6)

			again, _ := watched(t, nil, "--recording", o.Recording)
			assert.Equal(t, o.Report.Lines, again.Lines)
			assert.Equal(t, o.Report.Limit, again.Limit)
			// On a busy machine, importing PyTorch may outweigh the training.
			steady, text := o.WhileFaulty(t)
			assert.Regexp(t, advice, steady.Limit.Advice, text)

			content, err := os.ReadFile(dir + "/lost.pb.gz")
			require.NoError(t, err)
			lost, err := profile.ParseData(content)
			require.NoError(t, err)
			assert.NotEmpty(t, lost.Sample)
			page, err := os.ReadFile(dir + "/page.html")
			require.NoError(t, err)
			assert.Regexp(t, `(?s)class="budget".*class="flames".*`+first.Place(), string(page))
		})
	}
}

// ranks is a job whose rank 1 is late before each collective, and with "hang" stops coming.
const ranks = `import os, sys, time, simgpu
rank = int(os.environ["RANK"])
simgpu.hold(30000, rank)
for step in range(40):
    if rank == 1 and sys.argv[1] == "late":
        time.sleep(0.2)
    if rank == 1 and sys.argv[1] == "hang" and step == 25:
        time.sleep(600)
    simgpu.launch("transformer", 0.1)
    simgpu.launch("collective", 0.001, peers=range(2))
    simgpu.synchronize()
`

func TestAWaitForAPeerAndAHangLeadToTheRanksLine(t *testing.T) {
	t.Parallel()
	script := testkit.WriteFiles(t, t.TempDir(), map[string]string{"ranks.py": ranks}) + "/ranks.py"
	run := func(t *testing.T, line string) (*report.Report, string) {
		host := testkit.NewHost(t, "h100", "h100").WithCUDA()
		return watched(t, host, "--discover=false", "--", "sh", "-c", "export WORLD_SIZE=2; "+line, tool(t, "python3.12/bin/python3"), script)
	}
	t.Run("late", func(t *testing.T) {
		t.Parallel()
		r, text := run(t, `RANK=0 "$0" "$1" late & RANK=1 "$0" "$1" late; wait`)
		require.NotEmpty(t, r.Lines, text)
		assert.Equal(t, []any{6, new(1)}, []any{r.Lines[0].Line, r.Lines[0].Rank}, text)
		assert.InEpsilon(t, 2*40*0.2, r.Lines[0].GPUSeconds, 0.3, "both GPUs wait for it")
	})
	t.Run("hang", func(t *testing.T) {
		t.Parallel()
		r, text := run(t, `RANK=0 "$0" "$1" hang & a=$!; RANK=1 "$0" "$1" hang & sleep 16; kill $a $!; exit 1`)
		require.Len(t, r.RankLines, 2, text)
		assert.Regexp(t, `(?s)^The command failed.*the job hangs.*rank 1 +differs, at ranks.py:8 .*rank 0 +at .*rank 1 does not get past`, text)
	})
}

func TestALongStartUpNamesItsLineFromBeforeTheGPUWasOpened(t *testing.T) {
	t.Parallel()
	dir := testkit.WriteFiles(t, t.TempDir(), map[string]string{"own.py": `import time, simgpu
def tokenize(): time.sleep(8)
tokenize()
simgpu.hold(30000)
for _ in range(20):
    simgpu.launch("transformer", 0.1); simgpu.synchronize()
`})
	r, text := watched(t, testkit.NewHost(t, "h100").WithCUDA(), "--discover=false", "--", tool(t, "python3.12/bin/python3"), dir+"/own.py")
	assert.Contains(t, r.Limit.Explanation, "of the start-up were at own.py:2 in tokenize", text)
	assert.Empty(t, r.Lines, text)
}

func TestInAContainerTheStacksSayWhoTrains(t *testing.T) {
	t.Parallel()
	testkit.NeedRoot(t)
	dir := testkit.WriteFiles(t, t.TempDir(), map[string]string{"own.py": `import time, simgpu
simgpu.hold(30000)
def get_batch(): time.sleep(0.2)
for _ in range(30):
    get_batch(); simgpu.launch("transformer", 0.1)
    simgpu.synchronize()
`})
	cmd := testkit.Command(testkit.NewHost(t, "h100").WithCUDA(), "sh", "-c", `mount -t proc proc /proc && exec "$@"`, "sh",
		testkit.Binary(t, "gpuproc"), "report", "--discover=false", "--", tool(t, "python3.12/bin/python3"), dir+"/own.py")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS}
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Regexp(t, `(?s)limited by data loading.*own.py:3 in get_batch.*In this container`, string(output))
}

const sleeper = `import time
def wait(): time.sleep(600)
print("ready", flush=True); wait()
`

// startSleeper starts a Python process that the driver lists on GPU 0.
func startSleeper(t *testing.T, host *testkit.Host, env ...string) *testkit.Process {
	script := testkit.WriteFiles(t, t.TempDir(), map[string]string{"sleeper.py": sleeper}) + "/sleeper.py"
	cmd := exec.Command(tool(t, "python3.12/bin/python3"), script)
	cmd.Env = env
	p := testkit.Start(t, cmd)
	p.Await("ready")
	host.Change(func(w *sim.World) { w.GPUs[0].Place(sim.Process{PID: p.PID(), Memory: 20 * sim.GiB}) })
	return p
}

func TestAJobThatRunsAlreadyIsSampledAndAtRestDoesNotHang(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100")
	p := startSleeper(t, host, "SLURM_JOB_ID=7")
	for _, choice := range []string{"--job=7", "--pid=" + strconv.Itoa(p.PID())} {
		r, text := watched(t, host, "--discover=false", choice, "--duration", "3s")
		assert.Equal(t, "idle", r.Limit.Cause)
		assert.Contains(t, text, "sleeper.py:2 in wait")
	}
	recording := t.TempDir() + "/run.jsonl"
	watched(t, host, "--discover=false", "--job=7", "--duration", "2s", "--stacks=false", "--record", recording)
	content, err := os.ReadFile(recording)
	require.NoError(t, err)
	assert.NotContains(t, string(content), "time.sleep")
}

func TestTopShowsAProcesssLine(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100")
	startSleeper(t, host)
	term := testkit.NewTerminal(t, 150, 50, testkit.Command(host, testkit.Binary(t, "gpuproc"), "top", "--discover=false"))
	term.Await("sleeper.py")
	term.Press("4")
	term.Await(`python3 \S*sleeper.py`)
	term.Press("Enter")
	term.Await(`Python +sleeper.py:2 in wait · def wait\(\): time.sleep\(600\)`)
}

func TestAnOrdinaryUserReadsItsOwnStacksAndIsToldOfOthers(t *testing.T) {
	t.Parallel()
	testkit.NeedRoot(t)
	host, dir := testkit.NewHost(t, "h100", "h100").WithCUDA(), t.TempDir()
	for _, path := range []string{dir, filepath.Dir(dir), host.Dir, filepath.Dir(host.Dir)} {
		require.NoError(t, os.Chmod(path, 0o777))
	}
	// The programs may lie where nobody else can reach them.
	require.NoError(t, exec.Command("cp", testkit.Binary(t, "gpuproc"), dir).Run())
	require.NoError(t, exec.Command("cp", "-a", filepath.Dir(filepath.Dir(tool(t, "python3.9/bin/python3")))+"/.", dir+"/python").Run())
	require.NoError(t, exec.Command("chmod", "-R", "a+rwX", host.Dir).Run())
	asNobody := func(args ...string) string {
		cmd := testkit.Command(host, dir+"/gpuproc", append([]string{"report", "--discover=false"}, args...)...)
		cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
		return strings.Join(strings.Fields(string(output)), " ")
	}
	testkit.WriteFiles(t, dir, map[string]string{"own.py": `import time, simgpu
simgpu.hold(30000, 1)
for _ in range(20):
    simgpu.launch("transformer", 0.05); simgpu.synchronize()
    time.sleep(0.2)
`})
	assert.Contains(t, asNobody("--", dir+"/python/bin/python3", "own.py"), "own.py:5 time.sleep(0.2)")

	roots := startSleeper(t, host)
	assert.Regexp(t, `at rest.*Python stacks are missing for PID \d+: .* as root`,
		asNobody("--pid", strconv.Itoa(roots.PID()), "--duration", "2s"))
}
