package e2e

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

	"github.com/gpuproc/gpuproc/internal/cli/doctor"
	"github.com/gpuproc/gpuproc/internal/scheduler/alloc"
	"github.com/gpuproc/gpuproc/internal/testing/flat"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func TestAllocatedTimeCountsOnceUnderTheSubmitter(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100", "h100", "h100")
	host.Change(func(w *sim.World) { w.GPUs[0].Minor, w.GPUs[2].Minor = 2, 0 })
	idle := sim.SlurmJob{ID: 1, User: "u-idle", GPUs: []int{2}}
	others := []sim.SlurmJob{
		{ID: 2, User: "u-steps", GPUs: []int{1}}, {ID: 3, User: "u-a", GPUs: []int{0}}, {ID: 4, User: "u-b", GPUs: []int{0}},
	}
	require.NoError(t, host.SetSlurmJobs(append(others, idle)...))
	for step := range 3 {
		host.RunSpec(sim.Spec{Command: []string{"python3", "a.py"},
			Env: []string{"SLURM_JOB_ID=2", fmt.Sprint("SLURM_STEP_ID=", step)}}).On(1, 100, training)
	}
	c := host.Collect("receivers::gpuproc::slurm::poll_interval: 1s", "processors::gpuclassify::linger: 1s")
	c.Until("four jobs", func(b flat.Points) bool { return len(b.Named("gpu.allocation")) == 4 })
	first, last := c.After(3), c.After(5)

	assert.Equal(t, []float64{1}, last.Named("gpu.allocation", "hpc.job.id", "1", "hw.id", testkit.UUID(0)).Values(),
		"IDX 2 is /dev/nvidia2, which is NVML's GPU 0")
	rise := func(name string, by ...string) float64 {
		return last.Named(name, by...).Sum() - first.Named(name, by...).Sum()
	}
	for owner, want := range map[string]struct {
		index, class string
		share        float64
	}{"u-idle": {"0", "idle", 1}, "u-steps": {"1", "tensor_heavy_compute", 1}, "u-a": {"2", "idle", 0.5}, "u-b": {"2", "idle", 0.5}} {
		elapsed := rise("gpu.workload.time", "gpu.index", want.index)
		require.Positive(t, elapsed)
		assert.InDelta(t, want.share*elapsed, rise("gpu.allocation.time", "process.owner", owner, "gpu.workload.class", want.class), 1e-6, owner)
	}

	require.NoError(t, host.SetSlurmJobs(others...))
	c.Until("the job's end", func(b flat.Points) bool { return len(b.Named("gpu.allocation", "hpc.job.id", "1").Ended()) == 1 })
	c.Until("the end of its totals", func(b flat.Points) bool { return len(b.Named("gpu.allocation.time", "hpc.job.id", "1").Ended()) > 0 })
}

func TestWithoutSLURMsWordAJobHoldsWhatItUses(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100")
	for _, tool := range []string{"sinfo", "squeue", "scontrol"} {
		require.NoError(t, host.Install(tool, `echo "$0" >> "$dir/asked"; echo "Unable to contact slurm controller" >&2; exit 1`))
	}
	host.RunSpec(sim.Spec{Command: []string{"python3", "a.py"}, Env: []string{"SLURM_JOB_ID=2"}}).On(0, 100, training)
	c := host.Collect()
	c.With("gpu.allocation", "hpc.job.id", "2")
	c.After(15)
	assert.Equal(t, 1, strings.Count(c.Output(), "SLURM does not say"))
	asked, _ := os.ReadFile(filepath.Join(host.Dir, "asked"))
	assert.LessOrEqual(t, strings.Count(string(asked), "\n"), 3, "a controller that is down is left alone")
}

func TestOwnersFromInsideAContainer(t *testing.T) {
	t.Parallel()
	const (
		pod      = "0a1b2c3d-1111-2222-3333-444455556666"
		idlePod  = "0a1b2c3d-1111-2222-3333-000000000001"
		endedPod = "0a1b2c3d-1111-2222-3333-000000000002"
	)
	container := strings.Repeat("ab", 32)
	host := testkit.NewHost(t, "h100", "h100", "h100", "h100")
	inPod := host.Run("python3", "serve.py").On(0, 100, training)
	inJob := host.RunSpec(sim.Spec{Command: []string{"python3", "a.py"}, Env: []string{"SLURM_JOB_ID=666"}}).On(3, 100, training)
	bySLUID := host.RunSpec(sim.Spec{Command: []string{"python3", "b.py"}, Env: []string{"SLURM_JOB_ID=55"}}).On(3, 100, training)
	entry := func(uid, device string) string {
		return fmt.Sprintf(`{"PodUID":%q,"ContainerName":"main","ResourceName":"nvidia.com/gpu","DeviceIDs":{"0":[%q]},"AllocResp":""}`, uid,
			device)
	}
	root := testkit.HostRoot(t, map[*testkit.Job]string{
		inPod:   "0::/../../kubepods-besteffort-pod" + strings.ReplaceAll(pod, "-", "_") + ".slice/cri-containerd-" + container + ".scope",
		inJob:   "5:cpu:/\n4:memory:/slurm/uid_1500/job_4242\n3:freezer:/slurm/uid_1500/job_4242/step_3\n0::/system.slice/slurmd.service",
		bySLUID: "0::/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_batch/user/task_0",
	}, map[string]string{
		"etc/passwd": fmt.Sprintf("host-user:x:%d:0::/:/bin/sh\n", os.Getuid()),
		alloc.Checkpoint: `{"Data":{"PodDeviceEntries":[` + strings.Join([]string{
			entry(pod, testkit.UUID(0)+"::0"), entry(idlePod, testkit.UUID(0)+"::1"), entry(idlePod, testkit.UUID(1)),
			entry(endedPod, testkit.UUID(2)),
		}, ",") + `]},"Checksum":1}`,
		"sys/fs/cgroup/kubepods/besteffort/pod" + pod + "/cgroup.procs":                                         "",
		"sys/fs/cgroup/kubepods.slice/kubepods-pod" + strings.ReplaceAll(idlePod, "-", "_") + ".slice/cpu.stat": "",
	})
	c := host.Collect("receivers::gpuproc::root_path: " + root)
	c.With("gpu.allocation", "k8s.pod.uid", idlePod)
	batch := c.After(1)

	for _, name := range []string{"process.gpu.memory.usage", "process.cpu.time", "process.io", "process.gpu.energy"} {
		points := batch.Named(name, "process.pid", inPod.ID, "k8s.pod.uid", pod, "container.id", container, "process.owner", "host-user")
		require.NotEmpty(t, points, name)
		assert.Equal(t, pod, points[0].Resource["k8s.pod.uid"], "where k8sattributes looks")
		assert.Equal(t, container, points[0].Resource["container.id"])
	}
	assert.NotEmpty(t, batch.Named("process.io", "process.pid", inJob.ID, "hpc.job.id", "4242", "hpc.job.step", "3"),
		"the cgroup outranks the environment")
	assert.NotEmpty(t, batch.Named("process.io", "process.pid", bySLUID.ID, "hpc.job.id", "55", "hpc.job.step", "batch"))
	assert.Equal(t, []float64{0.5, 0.5}, batch.Named("gpu.allocation", "gpu.index", "0").Values())
	assert.Equal(t, idlePod, batch.Named("gpu.allocation", "gpu.index", "1")[0].Resource["k8s.pod.uid"])
	assert.Empty(t, batch.Named("gpu.allocation", "gpu.index", "2"), "the checkpoint outlives its pods")
}

func TestUseOutsideAnyJobIsItsUsers(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100", "h100")
	host.Run("python3", "train.py").On(0, 100, training)
	c := host.Collect()
	c.With("gpu.allocation.energy", "hpc.scheduler", "none")
	first, last := c.After(2), c.After(5)
	rise := func(name string, by ...string) float64 {
		return last.Named(name, by...).Sum() - first.Named(name, by...).Sum()
	}

	owner := last.Named("process.gpu.memory.usage")[0].Attributes["process.owner"]
	assert.Equal(t, []float64{1}, last.Named("gpu.allocation", "hpc.scheduler", "none", "process.owner", owner).Values())
	assert.InEpsilon(t, rise("gpu.workload.time", "gpu.index", "0"), rise("gpu.allocation.time", "process.owner", owner), 1e-6)
	assert.InEpsilon(t, rise("hw.energy", "gpu.index", "0"), rise("gpu.allocation.energy", "gpu.attribution", "exclusive"), 1e-6)
}

func TestAJobBetweenTwoCollectionsGetsItsSeconds(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100")
	require.NoError(t, os.Remove(filepath.Join(host.Dir, "tools", "scontrol")))
	sink := testkit.NewSink(t)
	cmd := testkit.CollectorCommand(host, sink, "receivers::gpuproc: {collection_interval: 4s, sample_interval: 200ms}")
	cmd.Env = append(cmd.Env, "PATH="+filepath.Join(host.Dir, "tools"))
	testkit.Start(t, cmd)
	job := host.RunSpec(sim.Spec{Command: []string{"python3", "a.py"}, Env: []string{"SLURM_JOB_ID=2"}})
	sink.After(1)
	start := time.Now()
	job.On(0, 100, training)
	time.Sleep(2 * time.Second) // This is the job's length, and no wait for the collector.
	host.Change(func(w *sim.World) { w.GPUs[0].Processes = nil })
	length := time.Since(start).Seconds()

	batch := sink.Until("the allocation's end", func(b flat.Points) bool { return len(b.Named("gpu.allocation").Ended()) == 1 })
	assert.InDelta(t, length, batch.Named("gpu.allocation.time", "hpc.job.id", "2").Sum(), 1)
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	examine := func(t *testing.T, cmd *exec.Cmd) (report doctor.Report, statuses map[string]doctor.Status) {
		t.Helper()
		out, _ := cmd.Output()
		require.NoError(t, json.Unmarshal(out, &report), "%s", out)
		assert.Equal(t, report.Passed(), cmd.ProcessState.Success())
		statuses = map[string]doctor.Status{}
		for _, check := range report.Checks {
			statuses[check.Name] = check.Status
			if check.Status == doctor.Limited || check.Status == doctor.Failed {
				assert.NotEmpty(t, check.Remedy, check.Name)
			}
		}
		return report, statuses
	}
	command := func(host *testkit.Host, args ...string) *exec.Cmd {
		return testkit.Command(host, testkit.Binary(t, "gpuproc"), append([]string{"doctor"}, args...)...)
	}
	t.Run("Hopper", func(t *testing.T) {
		report, statuses := examine(t, command(testkit.NewHost(t, "h100"), "--json"))
		assert.True(t, report.Readable)
		assert.Empty(t, report.GPUs[0].Missing)
		assert.Subset(t, statuses, map[string]doctor.Status{"driver": doctor.OK, "profiling_counters": doctor.OK, "scheduler": doctor.OK})
	})
	t.Run("older and lost cards", func(t *testing.T) {
		host := testkit.NewHost(t, "rtx4090", "h100")
		host.Change(func(w *sim.World) { w.GPUs[1].Returns["GetMemoryInfo"] = sim.GPUIsLost })
		require.NoError(t, host.Install("dcgmi", "exit 235"))
		report, statuses := examine(t, command(host, "--json"))
		assert.Equal(t, []string{"profiling counters", "ECC counters"}, report.GPUs[0].Missing)
		assert.Subset(t, statuses, map[string]doctor.Status{"driver": doctor.Limited, "profiling_counters": doctor.Limited,
			"dcgm": doctor.Limited})
	})
	t.Run("no driver", func(t *testing.T) {
		host := testkit.NewHost(t, "h100")
		host.Change(func(w *sim.World) { w.Init = sim.DriverNotLoaded })
		report, _ := examine(t, command(host, "--json"))
		assert.False(t, report.Readable)
		out, err := command(host).Output()
		assert.Error(t, err)
		assert.Regexp(t, `(?s)^failed +driver +No GPU can be read.*modprobe nvidia`, string(out))
	})
	t.Run("unprivileged", func(t *testing.T) {
		host := testkit.NewHost(t, "h100")
		report, statuses := examine(t, unprivileged(t, host, command(host, "--json"), "true"))
		assert.True(t, report.Readable)
		assert.Equal(t, doctor.Limited, statuses["permissions"])
	})
}
