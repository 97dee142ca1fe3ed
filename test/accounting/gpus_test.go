package accounting

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/testing/clustersim"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func TestGPUsOfTheCluster(t *testing.T) {
	t.Parallel()
	for _, program := range testkit.Servers {
		t.Run(program, func(t *testing.T) {
			// The history runs on, so that its present outlasts a slow test.
			now := time.Now().Unix()
			span := clustersim.Span{From: now - 3*hour, To: now + 9*minute}
			history := &clustersim.History{
				Span: span, Interval: 30, Pushed: true,
				Hosts: []clustersim.Host{
					{Name: "a", GPUs: 5, Faults: []clustersim.Fault{
						{GPU: 2, Since: now - hour, Health: classify.Health{Level: "crit", Reason: "xid"}},
						{GPU: 3, Since: now - hour, Health: classify.Health{Level: "hot", Reason: "gpu_temperature"}},
					}},
					{Name: "b", GPUs: 1, Gaps: []clustersim.Span{{From: now - 2*hour, To: span.To}}},
					{Name: "c", GPUs: 1, Gaps: []clustersim.Span{{From: now - 3*minute, To: span.To}}},
				},
				Jobs: []clustersim.Job{
					{Holder: gpu.Holder{Scheduler: "slurm", Job: "1", User: "ada"}, Span: span, Slots: []clustersim.Slot{{GPU: 0}}},
					{
						Holder: gpu.Holder{Scheduler: gpu.NoScheduler, User: "bo"}, Span: span, Slots: []clustersim.Slot{{GPU: 1}},
						Phases: []clustersim.Phase{{Load: clustersim.Parked}},
					},
					{Holder: gpu.Holder{Job: "2"}, Span: clustersim.Span{From: span.From, To: now - 2*minute}, Slots: []clustersim.Slot{{GPU: 4}}},
				},
			}
			server := testkit.ServeHistory(t, program, history)
			update := keepUp(t, server, history, time.Now().Unix())
			gpus := func(args ...string) answer {
				update()
				return ask(t, nil, append(args, "gpus", "--prometheus", server.URL)...)
			}

			assert.Equal(t, []string{"allocated", "in_use", "broken", "degraded", "free", "silent", "silent"}, states(gpus()))
			assert.Equal(t, []string{"free"}, states(gpus("--free=true")))
			assert.Equal(t, []string{"broken", "degraded"}, states(gpus("--unhealthy=true", "--host=a")))
			picked, _, err := run(t, nil, "gpus", "--prometheus", server.URL, "--host", "a", "--pick", "1")
			require.NoError(t, err)
			assert.Equal(t, testkit.UUID(4)+"\n", picked)
			_, stderr, err := run(t, nil, "gpus", "--prometheus", server.URL, "--pick", "1")
			require.Error(t, err)
			assert.Contains(t, stderr, "choose one with --host")
		})
	}
}

// busyHost has GPUs that are held but unused, used outside a job, free, hot with a MIG instance, and free under a display server.
func busyHost(t *testing.T) *testkit.Host {
	t.Helper()
	host := testkit.NewHost(t, "h100", "h100", "h100", "h100", "h100")
	require.NoError(t, host.SetSlurmJobs(sim.SlurmJob{ID: 7, User: "ada", GPUs: []int{0}}))
	testkit.WriteFiles(t, host.Dir, map[string]string{"slurm/slurm.conf": "", "slurm/gres.conf": "AutoDetect=nvml\n"})
	host.Run("python3", "notebook.py").On(1, 100, sim.Load{})
	host.Run("Xorg").On(4, 400, sim.Load{})
	host.Change(func(w *sim.World) {
		w.GPUs[3].AddInstance(1)
		w.GPUs[3].Celsius = 99
	})
	return host
}

var busyHostStates = []string{"allocated", "in_use", "free", "degraded", "degraded", "free"}

// askScraped asks a Prometheus that scrapes a collector. On a busy machine a scrape can time out, and the answer then says so.
func askScraped(t *testing.T, server *testkit.Prometheus) (a answer) {
	t.Helper()
	testkit.Eventually(t, "a scrape that succeeds", func() bool {
		asked := time.Now()
		a = ask(t, nil, "gpus", "--prometheus", server.URL)
		return len(server.Query(fmt.Sprintf("min_over_time(up[%ds]) == 0", int(time.Since(asked).Seconds())+2), time.Now())) == 0
	})
	return a
}

func TestAFailedScrapeMakesNoGPUFreeOrSilent(t *testing.T) {
	t.Parallel()
	host, listen := testkit.NewHost(t, "h100", "h100"), testkit.Address(t)
	collector := testkit.Shipped(t, host, "default.yaml", []string{"GPUPROC_LISTEN=" + listen})
	server := testkit.StartPrometheus(t, t.TempDir(), listen)
	server.Await(`count(gpu_health) == 2`)
	require.NoError(t, collector.Stop())
	server.Await(`up == 0`)
	assert.Equal(t, []string{"unknown", "unknown"}, states(ask(t, nil, "gpus", "--prometheus", server.URL)))
}

func TestGPUsOfThisHostAndOfACollector(t *testing.T) {
	t.Parallel()
	host, listen := busyHost(t), testkit.Address(t)
	local := ask(t, host, "gpus")
	assert.Equal(t, busyHostStates, states(local))
	assert.Equal(t, []any{"3-mig1", "hot"}, []any{local.Rows[4].GPU, local.Rows[4].Health})
	assert.True(t, local.Simulated)

	testkit.Shipped(t, host, "default.yaml", []string{"GPUPROC_LISTEN=" + listen})
	server := testkit.StartPrometheus(t, t.TempDir(), listen)
	server.Await(`gpu_allocation{hpc_job_id="7"}`)
	server.Await(`gpu_health{gpu_health_level="hot"}`)
	assert.Equal(t, busyHostStates, states(ask(t, nil, "gpus", "--connect", listen)))
	assert.Equal(t, busyHostStates, states(askScraped(t, server)))

	// Only the service has seen this Xid.
	host.Change(func(w *sim.World) { w.GPUs[2].Xids = append(w.GPUs[2].Xids, 119) })
	server.Await(`gpu_health{gpu_health_reason="xid"}`)
	cmd := testkit.Command(host, testkit.Binary(t, "gpuproc"), "gpus", "--unhealthy")
	cmd.Env = append(cmd.Env, "GPUPROC_PROMETHEUS=", "GPUPROC_SERVICE="+listen)
	table, err := cmd.Output()
	require.NoError(t, err)
	assert.Regexp(t, `(?m)^\S+ +2 .* broken +xid .* drain it`, string(table))
}

func TestPickPrintsWhatCUDATakesOrExitsWithOne(t *testing.T) {
	t.Parallel()
	host := busyHost(t)
	pick := func(n string, env ...string) (string, error) {
		cmd := testkit.Command(host, testkit.Binary(t, "gpuproc"), "gpus", "--pick", n)
		cmd.Env = append(cmd.Env, env...)
		out, err := cmd.Output()
		return strings.NewReplacer("GPU-SIM0000", "UUID ", "-0000-0000-0000-000000000000", "").Replace(strings.TrimSpace(string(out))), err
	}
	for env, want := range map[string]string{"A=": "UUID 2", "CUDA_VISIBLE_DEVICES=0,1,4": "UUID 4", "SLURM_JOB_ID=7": "UUID 0"} {
		picked, err := pick("1", env)
		require.NoError(t, err, env)
		assert.Equal(t, want, picked, env)
	}
	picked, err := pick("2")
	require.NoError(t, err)
	assert.Equal(t, "UUID 2,UUID 4", picked)

	picked, err = pick("3")
	var exit *exec.ExitError
	require.ErrorAs(t, err, &exit)
	assert.Equal(t, 1, exit.ExitCode())
	assert.Empty(t, picked)
	assert.Contains(t, string(exit.Stderr), "2 whole GPUs can be picked, not 3")

	host = testkit.NewHost(t, "h100", "h100")
	picked, err = pick("2")
	require.NoError(t, err)
	assert.Equal(t, "0,1", picked)
}

func TestAGPUIsNotFreeUntilTheSchedulerHasAnswered(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100", "h100")
	require.NoError(t, host.SetSlurmJobs(sim.SlurmJob{ID: 7, User: "ada", GPUs: []int{0}}))
	require.NoError(t, host.Install("squeue", `sleep 2; echo "7 RUNNING sim01"`))
	assert.Equal(t, []string{"allocated", "free"}, states(ask(t, host, "gpus")))

	// Without AutoDetect, SLURM's indices say nothing on a host with MIG.
	require.NoError(t, host.Install("squeue", `echo "7 RUNNING sim01"`))
	host.Change(func(w *sim.World) { w.GPUs[1].AddInstance(1) })
	assert.Equal(t, []string{"unknown", "partitioned", "unknown"}, states(ask(t, host, "gpus")))

	host.Change(func(w *sim.World) { w.GPUs[1].MIG, w.GPUs[1].Instances = false, nil })
	require.NoError(t, host.Install("squeue", "exit 1"))
	assert.Equal(t, []string{"unknown", "unknown"}, states(ask(t, host, "gpus")))
}

// The collector is killed, and every source must still say the same.
func TestFaultsOutlastTheirCollectorUntilAReset(t *testing.T) {
	t.Parallel()
	host, listen, state := testkit.NewHost(t, slices.Repeat([]string{"h100"}, 5)...), testkit.Address(t), "STATE_DIRECTORY="+t.TempDir()
	require.NoError(t, host.SetSlurmJobs(sim.SlurmJob{ID: 7, User: "ada", GPUs: []int{1}}))
	env := []string{"GPUPROC_LISTEN=" + listen, state}
	first, server := testkit.Shipped(t, host, "default.yaml", env), testkit.StartPrometheus(t, t.TempDir(), listen)
	server.Await(`count(hw_energy_joules_total > 200) == 5 and on () gpu_nvlink_links`)
	host.Change(func(w *sim.World) {
		w.GPUs[0].Xids, w.GPUs[1].Fault, w.GPUs[2].Fields[sim.FieldECCUncorrected], w.GPUs[3].NVLinksDown = []uint32{48}, sim.GPUIsLost, 1, 4
	})
	const faults = `count(gpu_health{gpu_health_reason=~"xid|gpu_lost|ecc_uncorrected|link_degraded"}) == 4`
	server.Await(faults)
	require.NoError(t, first.Cmd.Process.Kill())
	require.Error(t, first.Wait())
	server.Await(`absent(gpu_health)`)
	testkit.Shipped(t, host, "default.yaml", env)
	server.Await(faults + ` and on () gpu_allocation{gpu_index="1", hpc_job_id="7"} unless on () gpuproc_unreadable`)

	want := []string{"broken", "broken", "broken", "degraded", "free"}
	assert.Equal(t, want, states(askScraped(t, server)))
	assert.Equal(t, want, states(ask(t, nil, "gpus", "--connect", listen)))
	local := func(args ...string) string {
		cmd := testkit.Command(host, testkit.Binary(t, "gpuproc"), args...)
		cmd.Env = append(cmd.Env, state)
		out, _ := cmd.Output() // doctor fails on such a host
		return string(out)
	}
	assert.Equal(t, testkit.UUID(4)+"\n", local("gpus", "--pick", "1"))
	assert.Regexp(t, `"index":0,[^}]*"health_reason":"xid"`, local("--json", "--discover=false"))
	assert.Contains(t, local("doctor"), "GPU 0 has had an Xid")

	host.Change(func(w *sim.World) {
		w.GPUs[1].Fault, w.GPUs[2].Fields[sim.FieldECCUncorrected], w.GPUs[3].NVLinksDown = 0, 0, 0
		w.Generation++
	})
	server.Await(`count(gpu_health{gpu_health_level="ok"}) == 5`)
}
