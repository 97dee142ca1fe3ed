package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/flat"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// realSlurm is a cluster whose node has four simulated GPUs, and a collector on that node.
type realSlurm struct {
	*testkit.Slurm
	*testkit.Collector
	host *testkit.Host
}

func startRealSlurm(t *testing.T, options testkit.SlurmOptions) *realSlurm {
	t.Helper()
	options.GPUs = 4
	host := testkit.NewHost(t, "h100", "h100", "h100", "h100")
	cluster, sink := testkit.StartSlurm(t, filepath.Join(host.Dir, "cluster"), options), testkit.NewSink(t)
	cmd := testkit.CollectorCommand(host, sink, "receivers::gpuproc::slurm::poll_interval: 1s")
	cmd.Env = append(cmd.Env, cluster.Env...)
	return &realSlurm{Slurm: cluster, Collector: &testkit.Collector{Process: testkit.Start(t, cmd), Sink: sink}, host: host}
}

// train submits a job with one GPU, and puts its step on a GPU. The step clears its environment, which so tells nothing.
func (s *realSlurm) train(t *testing.T, gpu int) (job string) {
	t.Helper()
	job = s.Submit(`srun env -i /bin/sh -c 'echo $$ > pid; exec sleep 300 < ../dev/nvidiactl'`, "--gres=gpu:1")
	var pid int
	testkit.Eventually(t, "the step", func() bool {
		content, _ := os.ReadFile(filepath.Join(s.Dir, "pid"))
		pid, _ = strconv.Atoi(strings.TrimSpace(string(content)))
		return pid > 0
	})
	s.host.Change(func(w *sim.World) { w.GPUs[gpu].Place(sim.Process{PID: pid, Memory: sim.GiB, Load: training}) })
	s.With("process.gpu.memory.usage", "hpc.job.id", job, "hpc.job.step", "0")
	return job
}

func (s *realSlurm) cancel(job string) (batch flat.Points) {
	s.Run("scancel", job)
	return s.Until("the cancelled job's end",
		func(b flat.Points) bool { return len(b.Named("gpu.allocation", "hpc.job.id", job).Ended()) > 0 })
}

func TestARealSLURM(t *testing.T) {
	t.Parallel()
	if inside, _ := testkit.InSlurmNamespaces(t, false); !inside {
		return
	}
	s := startRealSlurm(t, testkit.SlurmOptions{Conf: "ProctrackType=proctrack/linuxproc"})

	idle := s.Submit("sleep 300", "--gres=gpu:2", "--uid=daemon")
	batch := s.With("gpu.allocation.time", "hpc.job.id", idle)
	for _, index := range []string{"0", "1"} {
		held := batch.Named("gpu.allocation", "hpc.scheduler", "slurm", "hpc.job.id", idle, "process.owner", "daemon", "gpu.index", index)
		assert.Equal(t, 1.0, held.Sum())
	}

	// SLURM gives it GPU 2.
	stray := s.train(t, 3)
	s.Await("processes contradict the scheduler")
	held := s.After(1).Named("gpu.allocation", "hpc.job.id", stray).Live()
	require.Len(t, held, 1)
	assert.Equal(t, "3", held[0].Attributes["gpu.index"])

	assert.Positive(t, s.cancel(idle).Named("gpu.allocation.time", "hpc.job.id", idle, "gpu.workload.class", "idle").Sum())

	for _, forgery := range []string{
		"--comment=note\n\nJobId=999 JobName=ghost",
		"--comment=x\n     Nodes=" + testkit.SlurmNode + " CPU_IDs=0 Mem=0 GRES=gpu:1(IDX:3)",
		"--job-name=x\n   UserId=bin(2) GroupId=bin(2) MCS_label=N/A\n   Priority=1 Nice=0 Account=chemistry QOS=high",
	} {
		job := s.Submit("sleep 300", "--gres=gpu:1", "--uid=daemon", "--account=physics", forgery)
		s.With("gpu.allocation", "hpc.job.id", job, "process.owner", "daemon", "hpc.job.account", "physics")
		s.cancel(job)
	}
}

func TestWhoHoldsAGPUOnTwoRealNodes(t *testing.T) {
	t.Parallel()
	if inside, _ := testkit.InSlurmNamespaces(t, false); !inside {
		return
	}
	s := startRealSlurm(t, testkit.SlurmOptions{TwoNodes: true, Shards: 8, Conf: "ProctrackType=proctrack/linuxproc\nPrivateData=jobs"})
	host, sink := testkit.NewHost(t, "h100", "h100", "h100", "h100"), testkit.NewSink(t)
	cmd := testkit.CollectorCommand(host, sink, "receivers::gpuproc::slurm: {poll_interval: 1s, node_name: "+testkit.SecondSlurmNode+"}")
	cmd.Env = append(cmd.Env, s.Env...)
	testkit.Start(t, cmd)
	holds := func(sink *testkit.Sink, job string, gpus float64) {
		sink.Until(fmt.Sprint(gpus, " GPUs of job ", job), func(b flat.Points) bool {
			return b.Named("gpu.allocation", "hpc.job.id", job).Live().Sum() == gpus
		})
	}

	mixed := s.Submit("sleep 300", "--uid=daemon", "-w", testkit.SlurmNode, "--gres=gpu:2", ":", "-w",
		testkit.SecondSlurmNode, "--gres=gpu:3")
	holds(s.Sink, mixed, 2)
	holds(sink, mixed, 3)
	holds(s.Sink, s.Submit("sleep 300", "-w", testkit.SlurmNode, "--gres=shard:1"), 1.0/8)
	holds(s.Sink, s.Submit("sleep 300", "-w", testkit.SlurmNode, "--gres=shard:2"), 2.0/8)
	assert.NotContains(t, s.Output(), "SLURM does not say")

	// The user bin must reach the binary, the simulated driver and the cluster.
	program := filepath.Join(s.host.Dir, "gpuproc")
	require.NoError(t, exec.Command("cp", testkit.Binary(t, "gpuproc"), program).Run())
	require.NoError(t, exec.Command("chmod", "-R", "a+rwX", s.host.Dir).Run())
	require.NoError(t, os.Chmod(filepath.Dir(s.host.Dir), 0o755))
	as := func(uid uint32, args ...string) string {
		cmd := testkit.Command(s.host, program, args...)
		cmd.Env, cmd.SysProcAttr = append(cmd.Env, s.Env...), &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		return strings.Join(strings.Fields(string(out)), " ")
	}
	assert.Contains(t, as(0, "gpus"), "GPUs: 1 free, 3 allocated.")
	assert.Contains(t, as(2, "gpus"), "GPUs: 4 unknown.")
	assert.Regexp(t, `limited scheduler SLURM hides .*adminlevel=operator`, as(2, "doctor"))
	assert.Contains(t, as(2, "top", "--once"), "HOLDERS NOT KNOWN")

	s.Run("scontrol", "update", "node="+testkit.SlurmNode, "state=drain", "reason=bad fan")
	assert.Regexp(t, `GPUs: 3 allocated, 1 drained\..* draining: bad fan`, as(0, "gpus"))
	assert.Contains(t, as(0, "gpus", "--free"), "None.")
}

func TestARealSLURMWithAccountsAndCgroups(t *testing.T) {
	t.Parallel()
	testkit.Program(t, "slurmdbd")
	testkit.Program(t, "mariadbd")
	testkit.Program(t, "my_print_defaults") // mariadb-install-db calls it.
	if inside, _ := testkit.InSlurmNamespaces(t, true); !inside {
		return
	}
	s := startRealSlurm(t, testkit.SlurmOptions{
		Accounts: []string{"qos urgent", "account physics", "user daemon account=physics defaultaccount=physics qos=urgent"},
		Conf:     "ProctrackType=proctrack/cgroup\nPrologFlags=Contain\nAccountingStorageEnforce=associations,qos",
	})

	array := s.Submit("sleep 300", "--gres=gpu:1", "--uid=daemon", "--account=physics", "--qos=urgent", "--array=4-5",
		"--job-name=sweep \x1b[2J --token=s3cr3tvalue")
	for _, task := range []string{"4", "5"} {
		for _, name := range []string{"gpu.allocation", "gpu.allocation.time", "gpu.allocation.energy"} {
			s.With(name, "hpc.job.array.id", array, "hpc.job.array.task", task, "process.owner", "daemon", "hpc.job.account", "physics",
				"hpc.job.partition", "main", "hpc.job.qos", "urgent", "hpc.job.name", "sweep \uFFFD[2J --token=***")
		}
	}
	busy := s.train(t, 2)
	s.With("gpu.allocation", "hpc.job.id", busy, "gpu.index", "2", "hpc.job.account", "root")

	// This job starts nothing on the node, so only its cgroup shows it.
	s.Run("salloc", "--no-shell", "--gres=gpu:1", "--job-name=parked")
	parked := s.With("gpu.allocation", "hpc.job.name", "parked", "gpu.index", "3").Named("gpu.allocation", "hpc.job.name", "parked")
	s.Run("sdiag", "--reset")
	s.After(25)
	assert.NotRegexp(t, `REQUEST_(JOB|NODE|PARTITION)_INFO`, s.Run("sdiag"), "nothing is asked while the jobs run")

	s.cancel(parked[0].Attributes["hpc.job.id"])
	for _, point := range s.All().Named("gpu.allocation.time") {
		require.NotEmpty(t, point.Attributes["hpc.job.account"], "a job's counters have its account from their first point")
	}
	assert.NotContains(t, s.Output(), "contradict")
}
