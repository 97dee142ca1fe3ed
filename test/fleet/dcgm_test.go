package fleet

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func TestEveryDCGMRuleHasDataFromTheCollector(t *testing.T) {
	t.Parallel()
	host, address := testkit.NewHost(t, "h100"), testkit.Address(t)
	require.NoError(t, host.SetSlurmJobs(sim.SlurmJob{ID: 7, User: "a", GPUs: []int{0}}))
	host.Run("python3", "train.py").On(0, 100, sim.Load{Utilization: 98, SM: 72, Tensor: 55, DRAM: 40})
	testkit.Shipped(t, host, "default.yaml", []string{"GPUPROC_LISTEN=" + address}, "receivers::gpuproc::host_name: node7")
	dir, rules := hurriedSettings(t, address), read(t, "deploy/prometheus/dcgm-rules.yml")
	testkit.WriteFiles(t, dir, map[string]string{"rules.yml": strings.Replace(rules, "interval: 30s", "interval: 1s", 1)})
	server := testkit.StartPrometheusIn(t, dir)

	// Grafana's dashboard 12239 selects by instance and gpu.
	labels := `{instance="node7", gpu="0", Hostname="node7", UUID="` + testkit.UUID(0) + `", modelName=~"Simulated H100.*"}`
	assert.InDelta(t, 98, server.Await("DCGM_FI_DEV_GPU_UTIL" + labels)[0].Value, 1e-9)
	host.Change(func(w *sim.World) { w.GPUs[0].Xids = append(w.GPUs[0].Xids, 31) })
	for _, name := range regexp.MustCompile(`DCGM_FI_\w+`).FindAllString(rules, -1) {
		server.Await(name + labels)
	}
	server.Await(`DCGM_FI_DEV_XID_ERRORS == 31`)
	server.Await(`DCGM_FI_DEV_FB_USED == 100`)
}
