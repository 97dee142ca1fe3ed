package e2e

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
	"github.com/gpuproc/gpuproc/internal/testing/torchrun"
)

// The faults are strong, so that a loaded machine cannot hide them.
func TestRealPyTorchJobsGetTheirCause(t *testing.T) {
	t.Parallel()
	for _, job := range []torchrun.Job{
		{Fault: "remote_loader", Strength: 4, Culprit: torchrun.Everyone, Ranks: 1, Seed: 2, Model: "a100"},
		{Fault: "slow_kernels", Strength: 3, Culprit: 1, Ranks: 2, Model: "h100"},
		{Fault: "hang", Strength: 1, Culprit: 1, Ranks: 2, Model: "h100"},
		{Fault: "leak", Strength: 1.2, Ranks: 1, Model: "h100"},
	} {
		job.Workers, job.Seconds = 1, 9
		t.Run(job.Fault, func(t *testing.T) {
			t.Parallel()
			limit := job.Run(t, t.TempDir()).Limit
			require.Equal(t, job.Cause(), limit.Cause, "%+v", limit)
			assert.NotEmpty(t, limit.Advice)
			if job.Culprit != torchrun.Everyone {
				require.NotNil(t, limit.Culprit)
				want := &judge.Culprit{Host: limit.Culprit.Host, GPU: &job.Culprit}
				if job.Ranks > 1 { // The only process of a run is no rank.
					want.Rank = &job.Culprit
				}
				assert.Equal(t, want, limit.Culprit)
			}
		})
	}
}

// Whoever else uses the CPU, the job's processes either run on it or wait for it.
func TestATrainingCommandThatIsShortOfCPUs(t *testing.T) {
	t.Parallel()
	host, path, cpu := testkit.NewHost(t, "a100", "a100"), t.TempDir()+"/report.json", torchrun.FirstCPU(t)
	host.Run("python3", "neighbour.py").On(1, 100, training)
	script := fmt.Sprintf(`taskset -pc %d $$ >/dev/null
		for i in 1 2 3; do sh -c 'while :; do :; done' & loaders="$loaders $!"; done
		trap 'kill $loaders' EXIT`, cpu)
	p, end := watching(t, host, script, "--json", path, "--discover=false")
	pid, _ := strconv.Atoi(regexp.MustCompile(`running (\d+)`).FindStringSubmatch(p.Output())[1])
	host.Change(func(w *sim.World) {
		w.GPUs[0].Place(sim.Process{PID: pid, Memory: sim.GiB, Load: sim.Load{Utilization: 20}})
	})
	time.Sleep(6 * time.Second) // the job's length
	host.Change(func(w *sim.World) { w.GPUs[0].Remove(pid) })
	require.NoError(t, end())
	r := loadReport(t, path)
	assert.Equal(t, "cpu", r.Limit.Cause)
	assert.Contains(t, r.Limit.Explanation, "of its 1 cores")
	assert.Len(t, r.GPUs, 1)
	assert.Equal(t, "the GPUs have no profiling counters", r.Absent["avg_real_utilization"])
}

func TestALostGPUIsTheCause(t *testing.T) {
	t.Parallel()
	host, path := testkit.NewHost(t, "h100", "h100"), t.TempDir()+"/report.json"
	for gpu := range 2 {
		host.RunSpec(sim.Spec{Command: []string{"python3", "pretrain.py"}, Env: []string{"SLURM_JOB_ID=77"}}).On(gpu, 76100, training)
	}
	_, end := watching(t, host, "sleep 2", "--job", "77", "--json", path, "--discover=false")
	host.Change(func(w *sim.World) { w.GPUs[1].Fault = sim.GPUIsLost })
	time.Sleep(4 * time.Second) // the rest of the job
	require.NoError(t, end())
	limit := loadReport(t, path).Limit
	require.Equal(t, "gpu_failed", limit.Cause, limit.Explanation)
	assert.Equal(t, new(1), limit.Culprit.GPU)
}

func TestACommandThatNeverUsesAGPU(t *testing.T) {
	t.Parallel()
	r, _ := reportOf(t, testkit.NewHost(t, "h100"), "--discover=false", "--", "sleep", "4")
	assert.Equal(t, "never_used", r.Limit.Cause)
}
