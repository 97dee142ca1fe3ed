package accounting

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func TestAGPUThatFailedBeforeTheCommandIsShown(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*sim.GPU){
		"lost":           func(g *sim.GPU) { g.Fault = sim.GPUIsLost },
		"hung":           func(g *sim.GPU) { g.Fault = sim.Hang },
		"hung with UUID": func(g *sim.GPU) { g.Returns = map[string]sim.Return{"GetUtilizationRates": sim.Hang} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			host := testkit.NewHost(t, "h100", "h100", "h100")
			host.Change(func(w *sim.World) { fail(w.GPUs[0]) })
			assert.Equal(t, []string{"broken", "free", "free"}, states(ask(t, host, "gpus")))
			cmd := testkit.Command(host, testkit.Binary(t, "gpuproc"), "--json", "--discover=false")
			if name == "lost" {
				cmd.Env = append(cmd.Env, "CUDA_VISIBLE_DEVICES=0,1")
			}
			out, err := cmd.Output()
			require.NoError(t, err)
			assert.Regexp(t, `"index":0,[^}]*"health":"crit","health_reason":"gpu_lost".*"index":1,[^}]*"health":"ok"`, string(out))
		})
	}
}

func TestPickOffersOnlyWhatIsKnownToBeFreeNow(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100", "h100")
	host.Change(func(w *sim.World) { w.GPUs[0].Returns = map[string]sim.Return{"GetComputeRunningProcesses": 999} })
	assert.Equal(t, []string{"unknown", "free"}, states(ask(t, host, "gpus")))

	picked, stderr, err := run(t, nil, "gpus", "--pick", "1", "--replay", "../../testdata/recordings/simulated-node.jsonl.gz")
	require.Error(t, err)
	assert.Empty(t, picked)
	assert.Contains(t, stderr, "a file cannot say which GPUs are free now")
}

func TestWhatACollectorCannotReadIsNotFreeElsewhere(t *testing.T) {
	t.Parallel()
	for _, config := range []string{"default.yaml", "lean.yaml"} {
		t.Run(config, func(t *testing.T) {
			t.Parallel()
			host, listen := testkit.NewHost(t, "h100", "h100", "h100"), testkit.Address(t)
			host.Change(func(w *sim.World) { w.GPUs[0].Fault = sim.GPUIsLost })
			require.NoError(t, host.SetSlurmJobs(sim.SlurmJob{ID: 7, User: "ada", GPUs: []int{1}}))
			require.NoError(t, host.Install("squeue", "exit 1"))
			testkit.Shipped(t, host, config, []string{"GPUPROC_LISTEN=" + listen})
			server := testkit.StartPrometheus(t, t.TempDir(), listen)
			server.Await(`gpuproc_errors_total{gpuproc_source="scheduler"} and on () count(gpuproc_unreadable) == 2`)
			server.Await(`count(gpu_health) == 2`)

			want := []string{"broken", "unknown", "unknown"}
			assert.Equal(t, want, states(ask(t, nil, "gpus", "--connect", listen)))
			assert.Equal(t, want, states(askScraped(t, server)))
		})
	}
}

func TestAGPUWhoseProcessesCannotBeListedIsUnknownEverywhere(t *testing.T) {
	t.Parallel()
	host, listen := testkit.NewHost(t, "h100", "h100"), testkit.Address(t)
	host.Change(func(w *sim.World) {
		w.GPUs[0].Returns = map[string]sim.Return{"GetComputeRunningProcesses": sim.NotSupported}
	})
	host.Run("python3", "train.py").On(0, 150, sim.Load{})
	testkit.Shipped(t, host, "default.yaml", []string{"GPUPROC_LISTEN=" + listen})
	server := testkit.StartPrometheus(t, t.TempDir(), listen)
	server.Await(`count(gpu_health) == 2 and on () count(gpuproc_unreadable) == 1`)
	want := []string{"unknown", "free"}
	assert.Equal(t, want, states(ask(t, nil, "gpus", "--connect", listen)))
	assert.Equal(t, want, states(askScraped(t, server)))
}

func TestAGPUThatIsLostWithoutAStateIsBrokenByItsIndex(t *testing.T) {
	t.Parallel()
	host, listen := testkit.NewHost(t, "h100", "h100"), testkit.Address(t)
	env := []string{"GPUPROC_LISTEN=" + listen}
	first, server := testkit.Shipped(t, host, "default.yaml", env), testkit.StartPrometheus(t, t.TempDir(), listen)
	server.Await(`count(gpu_health) == 2`)
	require.NoError(t, first.Stop())
	host.Change(func(w *sim.World) { w.GPUs[1].Fault = sim.GPUIsLost })
	testkit.Shipped(t, host, "default.yaml", env)
	server.Await(`gpuproc_unreadable{gpu_index="1"} and on () count(gpu_health) == 1 unless on () gpuproc_unreadable{gpu_index=""}`)
	assert.Equal(t, []string{"free", "broken"}, states(askScraped(t, server)))
}

func TestAJobHasNotEndedBecauseItsSchedulerIsSilent(t *testing.T) {
	t.Parallel()
	host, listen := testkit.NewHost(t, "h100"), testkit.Address(t)
	require.NoError(t, host.SetSlurmJobs(sim.SlurmJob{ID: 7, User: "ada", GPUs: []int{0}}))
	env := []string{"GPUPROC_LISTEN=" + listen, "GPUPROC_INTERVAL=1s"}
	first, server := testkit.Shipped(t, host, "default.yaml", env), testkit.StartPrometheus(t, t.TempDir(), listen)
	server.Await(`gpu_allocation_time_seconds_total{hpc_job_id="7"} > 3`)
	require.NoError(t, first.Stop())
	require.NoError(t, host.Install("squeue", "exit 1"))
	testkit.Shipped(t, host, "default.yaml", env)
	server.Await(`count_over_time(gpuproc_errors_total{gpuproc_source="scheduler"}[1m]) > 4`) // A period ends on a whole second.
	jobs := ask(t, nil, "jobs", "--prometheus", server.URL)
	require.Len(t, jobs.Rows, 1)
	assert.Equal(t, "unknown", jobs.Rows[0].State)
}
