package fleet

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// Prometheus scrapes once in fifteen collections.
func TestAClassesCounterAppearsWhenNeededAndIsFirstScrapedAtZero(t *testing.T) {
	t.Parallel()
	host, address := testkit.NewHost(t, "h100"), testkit.Address(t)
	job := host.Run("python3", "train.py").On(0, 100, sim.Load{})
	testkit.Shipped(t, host, "default.yaml", []string{"GPUPROC_LISTEN=" + address})
	server := testkit.StartPrometheusIn(t, hurriedSettings(t, address))
	server.Await(`count_over_time(gpu_allocation_time_seconds_total{gpu_workload_class="idle"}[10m]) >= 2`)
	const counters = `{__name__=~"gpu_(allocation|workload)_time_seconds_total", gpu_workload_class="tensor_heavy_compute"}`
	assert.Empty(t, server.Query(counters, time.Now()))

	job.On(0, 100, sim.Load{Utilization: 98, SM: 72, Tensor: 55, DRAM: 40})
	server.Await(`count(` + counters + ` > 3) == 2`)
	for _, name := range []string{"allocation", "workload"} {
		server.Await(`min_over_time(gpu_` + name + `_time_seconds_total{gpu_workload_class="tensor_heavy_compute"}[10m]) == 0`)
	}
}
