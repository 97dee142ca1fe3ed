package accounting

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/testing/clustersim"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// onBothServers runs a test on a Prometheus and on a VictoriaMetrics that hold a history.
func onBothServers(t *testing.T, history *clustersim.History, test func(*testing.T, *testkit.Prometheus)) {
	t.Helper()
	for _, program := range testkit.Servers {
		t.Run(program, func(t *testing.T) { test(t, testkit.ServeHistory(t, program, history)) })
	}
}

// recently returns a span of whole hours that ended some hours ago.
func recently(length time.Duration) clustersim.Span {
	return clustersim.Last(length, time.Now().Add(-2*time.Hour).Truncate(time.Hour))
}

func TestTheServersHoldTheGeneratorsTruth(t *testing.T) {
	t.Parallel()
	history := clustersim.Generate(clustersim.Options{Seed: 1, Span: recently(12 * time.Hour), Hosts: 2, Jobs: 40})
	history.AccountingOnly = true
	truth := history.Truth(history.Span, func(h gpu.Holder) string { return h.Job })
	delete(truth, "")
	onBothServers(t, history, func(t *testing.T, server *testkit.Prometheus) {
		query := `sum by (hpc_job_id) (last_over_time(gpu_allocation_time_seconds_total{hpc_job_id!=""}[1d]))`
		results := server.Query(query, time.Unix(history.To, 0))
		require.Len(t, results, len(truth))
		for _, r := range results {
			assert.InEpsilon(t, truth[r.Labels["hpc_job_id"]].Hours(), r.Value/3600, 0.05, r.Labels)
		}
	})
}

// shapes returns each metric's name with the names of its labels, and with the values of those that are enumerations.
func shapes(results []testkit.Result) []string {
	enumerations := []string{"__name__", "job", "hw_model", "hw_type", "hw_state", "gpu_unit", "gpu_clock", "cpu_mode", "hpc_scheduler"}
	found := map[string]bool{}
	for _, r := range results {
		var words []string
		for _, name := range slices.Sorted(maps.Keys(r.Labels)) {
			isClassCounter := name == "gpu_workload_class" && r.Labels["__name__"] != "gpu_workload_state"
			if isClassCounter || slices.Contains(enumerations, name) {
				name += "=" + r.Labels[name]
			}
			words = append(words, name)
		}
		found[strings.Join(words, " ")] = true
	}
	return slices.Sorted(maps.Keys(found))
}

// scrapeRealCollector runs the shipped collector on a host where ada's job 7 trains on GPU 0 of two.
func scrapeRealCollector(t *testing.T) *testkit.Prometheus {
	t.Helper()
	host, listen := testkit.NewHost(t, "h100", "h100"), testkit.Address(t)
	require.NoError(t, host.SetSlurmJobs(sim.SlurmJob{ID: 7, User: "ada", GPUs: []int{0}}))
	host.RunSpec(sim.Spec{Command: []string{"python3", "train.py"}, Env: []string{"SLURM_JOB_ID=7", "SLURM_STEP_ID=0"}}).
		On(0, 1000, sim.Load{Utilization: 98, SM: 72, Tensor: 55, DRAM: 40})
	testkit.Shipped(t, host, "default.yaml", []string{"GPUPROC_LISTEN=" + listen})
	server := testkit.StartPrometheus(t, t.TempDir(), listen)
	server.Await(`gpu_allocation_time_seconds_total{gpu_workload_class="tensor_heavy_compute",hpc_job_account!=""} > 2`)
	return server
}

func TestTheGeneratorsSeriesAreTheRealCollectors(t *testing.T) {
	t.Parallel()
	span := recently(time.Hour)
	history := &clustersim.History{Span: span, Interval: 60, Hosts: []clustersim.Host{{Name: "a", GPUs: 2}}, Jobs: []clustersim.Job{{
		Holder: gpu.Holder{Scheduler: "slurm", Job: "7", User: "ada", Account: "a", Partition: "p", QOS: "q", JobName: "n"},
		Span:   span, Slots: []clustersim.Slot{{}}, Phases: []clustersim.Phase{{Load: clustersim.Training}},
	}}}
	generated := shapes(testkit.ServeHistory(t, "prometheus", history).Query(`{job="gpuproc"}`, time.Unix(span.To, 0)))
	server := scrapeRealCollector(t)
	emitted := shapes(server.Await(`{job="gpuproc"}`))

	assert.Greater(t, len(generated), 50)
	for _, shape := range generated {
		// The generator can also write the counters of classes that never occur, as earlier releases did.
		if !strings.Contains(shape, "_time_seconds_total") || !strings.Contains(shape, "gpu_workload_class") ||
			strings.Contains(shape, "tensor_heavy_compute") {
			assert.Contains(t, emitted, shape)
		}
	}
	for _, shape := range emitted {
		if strings.HasPrefix(shape, "__name__=gpu_allocation") && strings.Contains(shape, "hpc_job_account") {
			assert.Contains(t, generated, shape)
		}
	}
}
