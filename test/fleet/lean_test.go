package fleet

import (
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// Each of 8 GPUs has a job of its own, whose rank has two loader workers.
func TestLeanHasAtMost300SeriesAndServesTheDashboards(t *testing.T) {
	t.Parallel()
	host, address := testkit.NewHost(t, slices.Repeat([]string{"h100"}, 8)...), testkit.Address(t)
	var jobs []sim.SlurmJob
	var ranks, workers []*testkit.Job
	for gpu := range 8 {
		jobs = append(jobs, sim.SlurmJob{ID: gpu + 1, User: "ada", GPUs: []int{gpu}})
		rank := host.RunSpec(sim.Spec{Command: []string{"python3", "train.py"}, Env: []string{"SLURM_JOB_ID=" + strconv.Itoa(gpu+1)}})
		ranks = append(ranks, rank.On(gpu, 100, sim.Load{Utilization: 98, SM: 72, Tensor: 55, DRAM: 40}))
		workers = append(workers, rank.Child("pt_data_worker"), rank.Child("pt_data_worker"))
	}
	ranks[7].On(7, 100, sim.Load{})
	require.NoError(t, host.SetSlurmJobs(jobs...))
	host.Change(func(w *sim.World) { w.GPUs[0].Celsius = 99 })
	testkit.Shipped(t, host, "lean.yaml", []string{"GPUPROC_LISTEN=" + address})
	server := testkit.StartPrometheusIn(t, hurriedSettings(t, address))

	requireDashboardData(t, server, "fleet", "job")
	server.Await(`count(hw_id:gpu_present:group) == 8`)
	server.Await(`gpu_health{gpu_index="0", gpu_health_reason="gpu_temperature"}`)
	require.NoError(t, workers[0].Write(64*sim.MiB))
	server.Await(`process_tree_io_bytes_total{disk_io_direction="write", process_pid="` + ranks[0].ID + `"} >= 64 * 2^20`)

	exposed := testkit.Get("http://" + address + "/metrics")
	assert.NotContains(t, exposed, `process_pid="`+workers[0].ID+`"`)
	series := len(regexp.MustCompile(`(?m)^\w`).FindAllString(exposed, -1))
	t.Log(series, "series")
	assert.LessOrEqual(t, series, 300)
}
