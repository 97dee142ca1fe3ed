package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/flat"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func TestAChildsCPUAndDiskShowOnTheChild(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100")
	parent := host.Run("python3", "train.py").On(0, 100, training)
	grandchild := parent.Child("sh", "load.sh").Child("python3", "loader.py")
	c := host.Collect()
	c.With("process.io", "process.pid", grandchild.ID, "process.title", "loader.py")
	require.NoError(t, grandchild.Write(64*sim.MiB))
	require.NoError(t, grandchild.Burn(300*time.Millisecond))

	batch := c.After(2)
	of := func(job *testkit.Job, name string, by ...string) float64 {
		return batch.Named(name, append(by, "process.pid", job.ID)...).Sum()
	}
	assert.Equal(t, 64.0*sim.MiB, of(grandchild, "process.io", "disk.io.direction", "write"))
	disk := of(grandchild, "process.disk.io", "disk.io.direction", "write")
	assert.GreaterOrEqual(t, disk, 64.0*sim.MiB, "the file system adds its own blocks")
	kernel, err := os.ReadFile("/proc/" + grandchild.ID + "/io")
	require.NoError(t, err)
	assert.Contains(t, string(kernel), fmt.Sprintf("\nwrite_bytes: %.0f\n", disk))
	assert.InDelta(t, 0.4, of(grandchild, "process.cpu.time"), 0.3)
	assert.Positive(t, of(grandchild, "process.memory.usage"))
	assert.Zero(t, of(parent, "process.io", "disk.io.direction", "write"))
	assert.Empty(t, batch.Named("process.gpu.memory.usage", "process.pid", grandchild.ID))
}

func TestAReapedChildsIOCountsOnce(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100")
	parent := host.Run("python3", "train.py").On(0, 100, training)
	child := parent.Child("python3", "a.py")
	grandchild := child.Child("python3", "b.py")
	c := host.Collect()
	c.With("process.io", "process.pid", grandchild.ID)
	require.NoError(t, child.Read(16*sim.MiB))
	require.NoError(t, grandchild.Read(48*sim.MiB))
	c.After(2)
	for _, job := range []*testkit.Job{grandchild, child} {
		job.Exit()
		testkit.Eventually(t, "the reaping", func() bool { _, err := os.Stat("/proc/" + job.ID); return err != nil })
	}

	reads := c.After(4).Named("process.io", "disk.io.direction", "read")
	assert.InDelta(t, 64*sim.MiB, reads.Sum(), 0.1*sim.MiB, "the job's total")
	assert.InDelta(t, 64*sim.MiB, c.After(1).Named("process.tree.io", "disk.io.direction", "read").Sum(), 0.1*sim.MiB)
	assert.Less(t, slices.Max(c.All().Named("process.io", "process.pid", parent.ID).Values()), 0.1*sim.MiB, "no spike on the parent")
}

func TestAShortLifeBetweenCollectionsLeavesItsPeak(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100")
	c := host.Collect("receivers::gpuproc: {collection_interval: 6s, sample_interval: 100ms}")
	c.With("hw.power")
	job := host.Run("python3", "probe.py")
	for _, mib := range []uint64{100, 5000, 200} {
		job.On(0, mib, training)
		seen := host.Calls()["GetMemoryInfo"]
		testkit.Eventually(t, "three samples", func() bool { return host.Calls()["GetMemoryInfo"] >= seen+3 })
	}
	job.Exit()
	for range 2 { // it lingers
		batch := c.With("process.gpu.memory.peak", "process.pid", job.ID, "process.title", "probe.py")
		assert.Equal(t, 5000.0*sim.MiB, batch.Named("process.gpu.memory.peak").Sum())
	}
}

func TestASharedGPUIsSplit(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100")
	busy := host.Run("python3", "a.py").On(0, 3000, sim.Load{Utilization: 60, PCIeRx: 80})
	light := host.Run("python3", "b.py").On(0, 1000, sim.Load{Utilization: 20})
	c := host.Collect()
	c.With("process.gpu.energy")
	first, last := c.After(2), c.After(30)
	assert.InDelta(t, 0.6, last.Named("process.gpu.utilization", "process.pid", busy.ID).Sum(), 0.12)
	assert.InDelta(t, 0.2, last.Named("process.gpu.utilization", "process.pid", light.ID).Sum(), 0.12)
	assert.ElementsMatch(t, []float64{3000 * sim.MiB, 1000 * sim.MiB}, last.Named("process.gpu.memory.usage").Values())
	assert.InDelta(t, 80*sim.MiB, last.Named("process.gpu.pcie.throughput", "gpu.attribution", "estimated").Sum(), 1)
	rise := func(name string) float64 { return last.Named(name).Sum() - first.Named(name).Sum() }
	assert.InDelta(t, rise("hw.energy"), rise("process.gpu.energy"), 1e-6, "the shares add up")
	assert.Empty(t, c.All().Named("process.gpu.energy", "gpu.attribution", "exclusive"))
}

func TestMatchFollowsAProcessBeforeItTouchesAGPU(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100")
	script := fmt.Sprintf("warmup%d.py", os.Getpid())
	c := host.Collect("receivers::gpuproc::processes::match: ['" + script + "']")
	other, job := host.Run("python3", "other.py"), host.Run("python3", script)
	c.With("process.cpu.time", "process.pid", job.Child("cc1plus").ID)
	for _, pid := range []string{other.ID, strconv.Itoa(c.Cmd.Process.Pid)} {
		assert.Empty(t, c.All().Named("process.cpu.time", "process.pid", pid))
	}
}

func TestARetitledWorkerKeepsItsJobAndModel(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100")
	server := host.RunSpec(sim.Spec{
		Command: []string{"python3", "/opt/bin/vllm", "serve", "org/model", "--api-key", "abc123", "--hf-token=abc123"},
		Env:     []string{"PBS_JOBID=77.head", "HF_TOKEN=abc123"},
	})
	early := server.Child("python3", "-c", "from multiprocessing.spawn import spawn_main")
	late := server.Child("python3", "worker.py", "abc123")
	require.NoError(t, early.SetTitle("VLLM::Worker_TP0"))
	early.On(0, 100, training)
	c := host.Collect()
	owner := []string{
		"hpc.scheduler", "pbs", "hpc.job.id", "77.head",
		"inference.engine", "vllm", "inference.server.pid", server.ID, "gen_ai.request.model", "org/model",
	}
	c.With("process.gpu.memory.usage", append(owner, "process.title", "VLLM::Worker_TP0", "process.executable.name", "python3")...)
	c.With("process.cpu.time", append(owner, "process.pid", server.ID, "process.title", "vllm")...)
	c.With("process.cpu.time", "process.title", "worker.py")

	require.NoError(t, late.SetTitle("w --api-key abc123"))
	assert.Len(t, c.After(12).Named("process.cpu.time", append(owner, "process.pid", late.ID, "process.title", "worker.py")...).Live(), 2)
	c.With("gpu.allocation", "hpc.scheduler", "pbs", "hpc.job.id", "77.head")
	assert.NotContains(t, fmt.Sprint(c.All(), c.Output()), "abc123")
}

func TestOddNamesStayText(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100")
	names := []string{"a) (b", "line\nbreak", `"quoted"`, "\x1b[2Jclear", "<script>", "=cmd()", "bad\xff\xfeutf", "rtl\u202eexe"}
	for _, name := range names {
		host.Run(name).On(0, 10, sim.Load{})
	}
	c := host.Collect()
	batch := c.Until("every process", func(b flat.Points) bool { return len(b.Named("process.memory.usage")) == len(names) })
	var got []string
	for _, p := range batch.Named("process.memory.usage") {
		got = append(got, p.Attributes["process.executable.name"])
		for _, value := range p.Attributes {
			assert.True(t, utf8.ValidString(value) && !strings.ContainsFunc(value, unicode.IsControl), "%q", value)
		}
	}
	assert.ElementsMatch(t, []string{"a) (b", "line�break", `"quoted"`, "�[2Jclear", "<script>", "=cmd()",
		"bad��utf", "rtl�exe"}, got)
}

func TestAtTheLimitGPUProcessesComeFirst(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100")
	parent := host.Run("python3", "train.py").On(0, 100, training)
	for range 4 {
		parent.Child("python3", "loader.py")
	}
	c := host.Collect("receivers::gpuproc::processes::limit: 3")
	overflow := func(b flat.Points) float64 { return b.Named("gpuproc.overflow", "gpuproc.limit", "processes").Sum() }
	c.Until("two left out", func(b flat.Points) bool { return overflow(b) == 2 })
	late := host.Run("python3", "eval.py").On(0, 100, training)
	c.With("process.gpu.memory.usage", "process.pid", late.ID)
	batch := c.After(12)
	assert.Len(t, batch.Named("process.memory.usage").Live(), 3)
	assert.Equal(t, 3.0, overflow(batch), "each process counts once")
	assert.Equal(t, 1, strings.Count(c.Output(), "Raise processes.limit"))
}

const nobody = 65534

// public copies a built program to where every user can run it.
func public(t *testing.T, host *testkit.Host, name string) string {
	t.Helper()
	dir, err := os.MkdirTemp(host.Dir, "public")
	require.NoError(t, errors.Join(err, os.Chmod(dir, 0o755), exec.Command("cp", testkit.Binary(t, name), dir).Run()))
	return filepath.Join(dir, name)
}

// unprivileged makes a command run as nobody, after a shell command that may mount things for it alone.
func unprivileged(t *testing.T, host *testkit.Host, cmd *exec.Cmd, prepare string) *exec.Cmd {
	t.Helper()
	testkit.NeedRoot(t)
	script := prepare + ` && exec setpriv --reuid=65534 --regid=65534 --clear-groups $CAPS "$@"`
	args := []string{"--mount", "sh", "-c", script, "sh", public(t, host, filepath.Base(cmd.Path))}
	wrapped := exec.Command("unshare", append(args, cmd.Args[1:]...)...)
	wrapped.Env, wrapped.Dir = cmd.Env, "/"
	return wrapped
}

func TestAnUnprivilegedCollectorReportsWhatItCan(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T, prepare string) (c *testkit.Collector, foreign *testkit.Job) {
		t.Helper()
		t.Parallel()
		testkit.NeedRoot(t)
		host := testkit.NewHost(t, "h100")
		asNobody := &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		own := host.RunSpec(sim.Spec{Command: []string{"python3", "own.py"}, Attr: asNobody})
		own.On(0, 100, training)
		foreign = host.RunSpec(sim.Spec{Command: []string{"python3", "foreign.py"}, Env: []string{"LSB_JOBID=9"}}).On(0, 200, training)
		host.Run("python3", "third.py").On(0, 300, training)
		sink := testkit.NewSink(t)
		c = &testkit.Collector{Process: testkit.Start(t, unprivileged(t, host, testkit.CollectorCommand(host, sink), prepare)), Sink: sink}
		account, err := user.LookupId(strconv.Itoa(nobody))
		require.NoError(t, err)
		c.With("process.io", "process.pid", own.ID, "process.owner", account.Username)
		assert.Equal(t, 200.0*sim.MiB, c.After(12).Named("process.gpu.memory.usage", "process.pid", foreign.ID).Sum())
		return c, foreign
	}
	t.Run("other users", func(t *testing.T) {
		c, foreign := start(t, "true")
		assert.NotEmpty(t, c.All().Named("process.cpu.time", "process.title", "foreign.py", "process.owner", "root"))
		assert.Empty(t, c.All().Named("process.io", "process.pid", foreign.ID))
		assert.Equal(t, 1, strings.Count(c.Output(), "CAP_SYS_PTRACE"))
	})
	t.Run("hidepid", func(t *testing.T) {
		c, foreign := start(t, "mount -t proc -o hidepid=2 proc /proc")
		assert.Empty(t, c.All().Named("process.cpu.time", "process.pid", foreign.ID))
		assert.Equal(t, 1, strings.Count(c.Output(), "CAP_SYS_PTRACE"))
	})
	t.Run("the capabilities that the message names", func(t *testing.T) {
		c, foreign := start(t, "mount -t proc -o hidepid=2 proc /proc && "+
			"CAPS='--inh-caps=+sys_ptrace,+dac_read_search --ambient-caps=+sys_ptrace,+dac_read_search'")
		assert.NotEmpty(t, c.All().Named("process.io", "process.pid", foreign.ID, "hpc.scheduler", "lsf", "hpc.job.id", "9"))
		assert.NotContains(t, c.Output(), "CAP_SYS_PTRACE")
	})
}

func TestOutsideTheHostsPIDNamespaceNoProcessLendsItsName(t *testing.T) {
	t.Parallel()
	testkit.NeedRoot(t)
	host := testkit.NewHost(t, "h100")
	// An old driver gives host PIDs. In the namespace, 2 is an unrelated process.
	host.Change(func(w *sim.World) { w.GPUs[0].Place(sim.Process{PID: 2, Memory: sim.GiB, Load: training}) })
	sink := testkit.NewSink(t)
	inner := testkit.CollectorCommand(host, sink)
	cmd := exec.Command("sh", append([]string{"-c", `sleep 600 & mount -t proc proc /proc && exec "$@"`, "sh"}, inner.Args...)...)
	cmd.Env, cmd.SysProcAttr = inner.Env, &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS}
	c := &testkit.Collector{Process: testkit.Start(t, cmd), Sink: sink}
	c.With("process.gpu.memory.usage")
	batch := c.After(8)
	assert.Equal(t, 1.0*sim.GiB, batch.Named("hw.gpu.memory.usage").Sum())
	assert.Equal(t, map[string]string{"process.pid": "2", "hw.id": testkit.UUID(0), "gpu.index": "0"},
		batch.Named("process.gpu.memory.usage")[0].Attributes)
	assert.Empty(t, c.All().Named("process.cpu.time"))
	assert.Equal(t, 1, strings.Count(c.Output(), "hostPID: true"))
}

// nss_wrapper stands in for SSSD or LDAP: the user is known to the C library, and not to /etc/passwd.
func TestADirectoryUserHasAName(t *testing.T) {
	t.Parallel()
	testkit.NeedRoot(t)
	wrappers, _ := filepath.Glob("/usr/lib/*/libnss_wrapper.so")
	testkit.Need(t, len(wrappers) > 0, "libnss-wrapper")
	host := testkit.NewHost(t, "h100")
	asStranger := &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 71234}}
	host.RunSpec(sim.Spec{Command: []string{"a"}, Attr: asStranger}).On(0, 100, training)
	dir := testkit.WriteFiles(t, t.TempDir(), map[string]string{"passwd": "from-ldap:x:71234:1::/:/bin/sh\n", "group": "g:x:1:\n"})
	sink := testkit.NewSink(t)
	cmd := testkit.CollectorCommand(host, sink)
	cmd.Env = append(cmd.Env, "LD_PRELOAD="+wrappers[0], "NSS_WRAPPER_PASSWD="+dir+"/passwd", "NSS_WRAPPER_GROUP="+dir+"/group")
	testkit.Start(t, cmd)
	assert.Equal(t, "from-ldap", sink.With("process.memory.usage").Named("process.memory.usage")[0].Attributes["process.owner"])
}
