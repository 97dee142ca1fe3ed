package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/flat"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func withDCGM(t *testing.T, models ...string) *testkit.Host {
	t.Helper()
	host := testkit.NewHost(t, models...)
	require.NoError(t, host.InstallDCGM())
	return host
}

// streams returns the PIDs of the dmon calls that had no end, oldest first.
func streams(host *testkit.Host) (pids []int) {
	calls, _ := os.ReadFile(filepath.Join(host.Dir, "dcgm-calls"))
	for call := range strings.Lines(string(calls)) {
		if strings.Contains(call, "dmon") && !strings.Contains(call, "-c 1") {
			pid, _ := strconv.Atoi(strings.Fields(call)[0])
			pids = append(pids, pid)
		}
	}
	return pids
}

func running(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

// exporterPage writes GPU 0 under the load `training`, once per set of labels.
func exporterPage(renamed bool, labels ...string) string {
	var page strings.Builder
	for _, row := range [][2]string{
		{"DEV_GPU_UTIL 98", "DEV_GPU_UTIL_RATIO 0.98"}, {"DEV_FB_USED 3000", "DEV_FB_USED_BYTES 3145728000"},
		{"DEV_SM_CLOCK 1410", "DEV_SM_CLOCK_HERTZ 1.41e9"}, {"DEV_POWER_USAGE 300", "DEV_BOARD_POWER_WATTS 300"},
		{"PROF_SM_ACTIVE 0.72", "PROF_SM_UTIL_RATIO 0.72"}, {"PROF_PIPE_TENSOR_ACTIVE 0.55", "PROF_TENSOR_UTIL_RATIO 0.55"},
		{"PROF_DRAM_ACTIVE 0.4", "PROF_DRAM_UTIL_RATIO 0.4"}, {"PROF_PCIE_RX_BYTES 104857600", "PROF_PCIE_RX_BYTES 104857600"},
	} {
		name, value, _ := strings.Cut(row[0], " ")
		if renamed {
			name, value, _ = strings.Cut(row[1], " ")
		}
		fmt.Fprintf(&page, "# TYPE DCGM_FI_%s counter\n", name)
		for _, extra := range labels {
			fmt.Fprintf(&page, "DCGM_FI_%s{gpu=\"0\",UUID=%q,modelName=\"Simulated A100\",%s} %s\n", name, testkit.UUID(0), extra, value)
		}
	}
	return page.String()
}

// servePage serves whatever the returned pointer holds.
func servePage(t *testing.T, page string) (url string, content *atomic.Pointer[string]) {
	t.Helper()
	content = new(atomic.Pointer[string])
	content.Store(&page)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, *content.Load()) }))
	t.Cleanup(server.Close)
	return server.URL + "/metrics", content
}

func TestEveryBackendGivesTheSameMetrics(t *testing.T) {
	t.Parallel()
	old, _ := servePage(t, exporterPage(false, ""))
	renamed, _ := servePage(t, exporterPage(true, ""))
	for name, setting := range map[string]string{
		"auto with dcgmi":    "{}",
		"auto with exporter": "{dcgm: {command: no-dcgmi}, dcgm_exporter: {endpoint: '" + old + "'}}",
		"dcgm":               "{backend: dcgm, collection_interval: 100ms}",
		"old names":          "{backend: dcgm_exporter, dcgm_exporter: {endpoint: '" + old + "'}}",
		"new names":          "{backend: dcgm_exporter, dcgm_exporter: {endpoint: '" + renamed + "'}}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			host := withDCGM(t, "a100")
			host.Change(func(w *sim.World) { w.GPUs[0].Watts = 300 })
			job := host.Run("python3", "train.py").On(0, 3000, training)
			c := host.Collect("receivers::gpuproc: " + setting)
			c.With("gpu.real_utilization")
			c.After(1)
			batch := c.With("process.gpu.utilization")
			for _, want := range []struct {
				value float64
				by    []string
			}{
				{0.6225, []string{"gpu.real_utilization"}},
				{0.98, []string{"hw.gpu.utilization", "hw.gpu.task", "general"}},
				{3000 * sim.MiB, []string{"hw.gpu.memory.usage", "hw.model", "Simulated A100-SXM4-80GB"}},
				{1410e6, []string{"gpu.clock.frequency", "gpu.clock", "sm"}},
				{300, []string{"hw.power"}},
				{1, []string{"hw.status", "hw.state", "ok"}},
				{3000 * sim.MiB, []string{"process.gpu.memory.usage", "process.pid", job.ID}},
				{100 * sim.MiB, []string{"process.gpu.pcie.throughput", "network.io.direction", "receive"}},
			} {
				got := batch.Named(want.by[0], append(want.by[1:], "hw.id", testkit.UUID(0))...).Values()
				assert.InDeltaSlice(t, []float64{want.value}, got, 1e-5*want.value, want.by[0]) // The driver counts PCIe in whole kB.
			}
		})
	}
}

func TestHopperNeedsNoDCGM(t *testing.T) {
	t.Parallel()
	host := withDCGM(t, "h100")
	c := host.Collect()
	c.With("gpu.real_utilization")
	c.After(3)
	assert.NoFileExists(t, filepath.Join(host.Dir, "dcgm-calls"))
}

func TestAutoTriesDcgmiWhenSamplingIsRefused(t *testing.T) {
	t.Parallel()
	host := withDCGM(t, "h100")
	host.Change(func(w *sim.World) { w.GPUs[0].Returns["GpmSampleGet"] = sim.NoPermission })
	host.Run("python3", "train.py").On(0, 3000, training)
	c := host.Collect()
	assert.InDeltaSlice(t, []float64{0.6225}, c.With("gpu.real_utilization").Named("gpu.real_utilization").Values(), 1e-6)
	assert.Contains(t, c.Output(), "The driver refuses this user the profiling counters")
}

func TestDCGMGivesMIGInstances(t *testing.T) {
	t.Parallel()
	for _, backend := range []string{"auto", "dcgm"} {
		host := withDCGM(t, "a100")
		job := host.Run("python3", "serve.py")
		host.Change(func(w *sim.World) {
			w.GPUs[0].AddInstance(7).Place(sim.Process{PID: job.PID, Memory: sim.GiB, Load: training})
			w.GPUs[0].AddInstance(9)
		})
		c := host.Collect("receivers::gpuproc::backend: " + backend)
		parent := testkit.UUID(0)
		c.With("gpu.workload.state", "hw.id", parent+"/7", "hw.parent", parent, "gpu.workload.class", "tensor_heavy_compute")
		batch := c.With("gpu.workload.state", "hw.id", parent+"/9", "gpu.workload.class", "idle")
		assert.Len(t, batch.Named("process.gpu.memory.usage", "hw.id", parent+"/7"), 1, backend)
		assert.Len(t, batch.Named("hw.energy"), 1, "only the physical GPU has it")
	}
}

func TestDCGMDropsRefusedFieldsAndComesBack(t *testing.T) {
	t.Parallel()
	host := withDCGM(t, "a100")
	testkit.WriteFiles(t, host.Dir, map[string]string{"dcgm-refuses": "1015 1006 140"})
	host.Run("python3", "train.py").On(0, 3000, training)
	c := host.Collect("receivers::gpuproc::backend: dcgm")
	c.With("gpu.real_utilization")
	assert.Contains(t, c.Output(), "refuses the fields [1006 1015 140]")
	assert.Empty(t, c.All().Named("gpu.activity", "gpu.unit", "fp64"))

	host.Change(func(w *sim.World) { w.GPUs[0].Xids = []uint32{79} })
	c.With("gpu.health", "gpu.health.reason", "xid")

	testkit.WriteFiles(t, host.Dir, map[string]string{"dcgm-down": ""})
	c.Until("the end of its series", func(b flat.Points) bool { return len(b.Named("hw.power").Ended()) == 1 })
	require.NoError(t, os.Remove(filepath.Join(host.Dir, "dcgm-down")))
	c.With("gpu.real_utilization")
	assert.Equal(t, 1, strings.Count(c.Output(), "while dcgmi fails"))

	require.NoError(t, c.Stop())
	assert.Len(t, streams(host), 2)
	assert.False(t, slices.ContainsFunc(streams(host), running))
}

func TestAKilledCollectorLeavesNoDcgmi(t *testing.T) {
	t.Parallel()
	host := withDCGM(t, "a100")
	require.NoError(t, os.Rename(host.Dir+"/tools/dcgmi", host.Dir+"/tools/real"))
	// It prints nothing, so no broken pipe would end it.
	require.NoError(t, host.Install("dcgmi", `case "$*" in discovery*|*"-c 1") exec real "$@";; esac
echo "$$ dmon" >> "$dir/dcgm-calls"; exec sleep 600`))
	c := host.Collect()
	testkit.Eventually(t, "a second dmon, since the first is silent", func() bool { return len(streams(host)) == 2 })
	require.NoError(t, c.Cmd.Process.Signal(syscall.SIGKILL))
	testkit.Eventually(t, "their end", func() bool { return !slices.ContainsFunc(streams(host), running) })
}

func TestExporterLabelsBecomeOwners(t *testing.T) {
	t.Parallel()
	page := exporterPage(false, `pod="a",namespace="ml",container="main"`, `pod="a",namespace="ml",container="side"`, `hpc_job="77"`)
	url, content := servePage(t, page)
	c := testkit.NewHost(t).Collect("receivers::gpuproc: {backend: dcgm_exporter, dcgm_exporter: {endpoint: '" + url + "'}}")
	batch := c.With("gpu.allocation.time", "k8s.pod.name", "a", "k8s.namespace.name", "ml")
	assert.Equal(t, []float64{300}, batch.Named("hw.power").Values(), "a shared GPU counts once")
	assert.Equal(t, []float64{0.5}, batch.Named("gpu.allocation", "hpc.job.id", "77").Values())
	assert.NotContains(t, c.Output(), "No GPU can be read", "it needs no local driver")

	content.Store(new(page + strings.Repeat("# filler\n", 2<<20)))
	c.Until("the end of its series", func(b flat.Points) bool { return len(b.Named("hw.power").Ended()) == 1 })
	c.Await("limit of 16 MiB")
	content.Store(&page)
	c.With("hw.power")
}

// The job holds the host's GPUs 2 and 3, which its NVML calls 0 and 1. DCGM runs outside it.
func TestAnUnprivilegedJobSeesItsOwnGPUsOnEveryBackend(t *testing.T) {
	t.Parallel()
	node := withDCGM(t, "a100", "a100", "a100", "a100")
	node.Change(func(w *sim.World) {
		for i, g := range w.GPUs {
			g.Place(sim.Process{PID: 1, Load: sim.Load{Utilization: 100, SM: float64(10 + i)}})
		}
	})
	job := testkit.NewHost(t, "a100", "a100")
	job.Change(func(w *sim.World) {
		for i, g := range w.GPUs {
			g.UUID, g.Minor = testkit.UUID(i+2), i+2
		}
	})
	require.NoError(t, job.Install("dcgmi", "exec "+node.Dir+`/tools/dcgmi "$@"`))
	var page string
	for i := range 4 {
		page += fmt.Sprintf("DCGM_FI_PROF_SM_ACTIVE{gpu=\"%d\",UUID=%q} 0.1%d\n", i, testkit.UUID(i), i)
	}
	url, _ := servePage(t, page)

	for variable, want := range map[string]string{
		"CUDA_VISIBLE_DEVICES=0":                       "12.00",
		"CUDA_VISIBLE_DEVICES=0,1":                     "12.00 13.00",
		"CUDA_VISIBLE_DEVICES=" + testkit.UUID(3)[:12]: "13.00",
		"SLURM_JOB_GPUS=2,3":                           "12.00 13.00",
		"SLURM_STEP_GPUS=3":                            "13.00",
	} {
		for _, backend := range [][]string{{"auto"}, {"dcgm"}, {"prometheus", "--source", url}} {
			t.Run(variable+" "+backend[0], func(t *testing.T) {
				t.Parallel()
				cmd := gpuproc(t, job, append([]string{"top", "--once", "--export", "sm_active_pct", "--backend"}, backend...)...)
				cmd.Env = append(cmd.Env, variable)
				assert.Equal(t, "sm_active_pct "+want, strings.Join(strings.Fields(succeed(t, unprivileged(t, job, cmd, "true"))), " "))
			})
		}
	}
}
