package job

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func TestJobsOnInstancesOfOneGPUAreKeptApart(t *testing.T) {
	t.Parallel()
	host, address := testkit.NewHost(t, "h100"), testkit.Address(t)
	for id, load := range []sim.Load{{Utilization: 98, SM: 72, Tensor: 55, DRAM: 40}, {}} {
		rank := host.RunSpec(sim.Spec{Command: []string{"python3", "train.py"}, Env: []string{fmt.Sprint("SLURM_JOB_ID=", id+1)}})
		host.Change(func(w *sim.World) {
			w.GPUs[0].AddInstance(7 + id).Place(sim.Process{PID: rank.PID, Memory: 2 * sim.GiB, Load: load})
		})
	}
	testkit.Shipped(t, host, "default.yaml", []string{"GPUPROC_LISTEN=" + address, "GPUPROC_INTERVAL=1s"})
	prometheus := testkit.StartPrometheus(t, t.TempDir(), address)
	prometheus.Await(`count(count_over_time(process_gpu_memory_usage_bytes{hpc_job_id!=""}[1m]) > 20) == 2`)
	s := &server{url: prometheus.URL}

	// The energy is a share of the physical GPU's.
	assert.Regexp(t, `(?s)kept busy.*~[\d.]+\s+kWh.*Real\s+Utilization\s+\S*62%.*GPU 0-mig7`, s.text(t, "job", "1"))
	assert.Equal(t, "idle", s.job(t, "2").Limit.Cause)
}
