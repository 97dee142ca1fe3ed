package e2e

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/flat"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func TestEveryMetricOfAGPU(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100")
	load := training
	load.NVLink, load.FP64 = 500, 3
	job := host.Run("python3", "train.py").On(0, 30000, load)
	host.Change(func(w *sim.World) {
		g := w.GPUs[0]
		g.Watts, g.Celsius, g.ClockReasons, g.Fields[sim.FieldECCCorrected] = 400, 66, 0x4, 7
	})
	c := host.Collect()
	c.With("gpu.real_utilization")
	batch := c.After(1)
	for _, want := range []struct {
		value float64
		name  string
		by    []string
	}{
		{0.98, "hw.gpu.utilization", []string{"hw.gpu.task", "general"}},
		{30000 * sim.MiB, "hw.gpu.memory.usage", nil},
		{81559 * sim.MiB, "hw.gpu.memory.limit", nil},
		{0.72, "gpu.activity", []string{"gpu.unit", "sm"}},
		{0.55, "gpu.activity", []string{"gpu.unit", "tensor"}},
		{0.40, "gpu.activity", []string{"gpu.unit", "dram"}},
		{0.03, "gpu.activity", []string{"gpu.unit", "fp64"}},
		{0.36, "gpu.sm.occupancy", nil},
		{100 * sim.MiB, "gpu.pcie.throughput", []string{"network.io.direction", "receive"}},
		{10 * sim.MiB, "gpu.pcie.throughput", []string{"network.io.direction", "transmit"}},
		{500 * sim.MiB, "gpu.nvlink.throughput", []string{"network.io.direction", "receive"}},
		{400, "hw.power", []string{"hw.type", "gpu"}},
		{700, "gpu.power.limit", nil},
		{66, "hw.temperature", []string{"hw.sensor_location", "gpu"}},
		{41, "hw.temperature", []string{"hw.sensor_location", "memory"}},
		{1980e6, "gpu.clock.frequency", []string{"gpu.clock", "sm"}},
		{1, "gpu.throttled", []string{"gpu.throttle.reason", "sw_power_cap"}},
		{7, "hw.errors", []string{"error.type", "corrected"}},
		{87, "gpu.temperature.limit", []string{"hw.sensor_location", "gpu"}},
		{1980e6, "gpu.clock.limit", []string{"gpu.clock", "sm"}},
		{16, "gpu.pcie.width", nil},
		{5, "gpu.pcie.generation.limit", nil},
		{18, "gpu.nvlink.links", []string{"gpu.nvlink.state", "up"}},
		{1, "hw.status", []string{"hw.state", "ok"}},
		{0.6225, "gpu.real_utilization", nil},
		{1, "gpu.health", []string{"gpu.health.level", "ok"}},
		{0.98, "process.gpu.utilization", []string{
			"process.pid", job.ID, "gpu.real_utilization.band", "50-75", "gpu.workload.bottleneck", "compute",
		}},
		{100 * sim.MiB, "process.gpu.pcie.throughput", []string{"network.io.direction", "receive", "gpu.attribution", "exclusive"}},
	} {
		values := batch.Named(want.name, append(want.by, "hw.id", testkit.UUID(0), "gpu.index", "0")...).Values()
		if assert.Len(t, values, 1, "%s %s", want.name, want.by) {
			assert.InEpsilon(t, want.value, values[0], 1e-6, "%s %s", want.name, want.by)
		}
	}

	later := c.After(5)
	rise := func(name string) float64 { return later.Named(name).Sum() - batch.Named(name).Sum() }
	assert.Positive(t, rise("hw.energy"))
	assert.InDelta(t, rise("hw.energy"), rise("process.gpu.energy"), 1e-6, "a lone process gets all of the energy")
	for _, name := range []string{"process.gpu.energy", "hw.gpu.io", "gpu.workload.time"} {
		first := c.All().Named(name)[0]
		assert.Zero(t, first.Value, "%s opens with 0", name)
		assert.Equal(t, first.Start, first.At, name)
	}
}

func TestSentinelsGiveNoPoints(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100")
	job := host.Run("python3", "train.py")
	host.Change(func(w *sim.World) {
		w.GPUs[0].Place(sim.Process{PID: job.PID, Memory: sim.MemoryUnknown, Load: training})
		w.GPUs[0].RawUtilization = math.MaxUint32
		w.GPUs[0].Fields[sim.FieldPCIeReplays] = math.MaxUint32
	})
	c := host.Collect()
	c.With("process.gpu.energy", "process.pid", job.ID)
	c.After(2)
	assert.Empty(t, c.All().Named("process.gpu.memory.usage"))
	assert.Empty(t, c.All().Named("process.gpu.memory.peak"))
	assert.Empty(t, c.All().Named("process.gpu.utilization"))
	assert.Empty(t, c.All().Named("hw.gpu.utilization", "hw.gpu.task", "general"))
	assert.Empty(t, c.All().Named("hw.errors", "error.type", "pcie_replay"))
}

func TestCardsWithoutProfilingCounters(t *testing.T) {
	t.Parallel()
	for model, absent := range map[string][]string{
		"a100":    nil,
		"rtx4090": {"gpu.nvlink.throughput"},
		"gb10":    {"hw.gpu.memory.limit", "hw.gpu.memory.usage", "gpu.pcie.throughput", "process.gpu.pcie.throughput"},
	} {
		t.Run(model, func(t *testing.T) {
			t.Parallel()
			host := testkit.NewHost(t, model, model)
			job := host.Run("python3", "train.py").On(0, 2000, sim.Load{Utilization: 99, SM: 90, DRAM: 20, PCIeRx: 100})
			c := host.Collect()
			c.Await("has no Real Utilization")
			batch := c.After(2)
			assert.Equal(t, []float64{2000 * sim.MiB}, batch.Named("process.gpu.memory.usage", "process.pid", job.ID).Values())
			assert.Len(t, batch.Named("gpu.workload.state", "gpu.index", "0", "gpu.workload.class", "unknown"), 1, "busy is not scored as low")
			assert.Len(t, batch.Named("gpu.workload.state", "gpu.index", "1", "gpu.workload.class", "idle"), 1)
			for _, name := range append(absent, "gpu.real_utilization", "gpu.sm.occupancy") {
				assert.Empty(t, c.All().Named(name), name)
			}
			assert.Equal(t, 1, strings.Count(c.Output(), "has no Real Utilization"))
			if model != "gb10" {
				received := batch.Named("gpu.pcie.throughput", "gpu.index", "0", "network.io.direction", "receive")
				assert.InDeltaSlice(t, []float64{100 * sim.MiB}, received.Values(), 1000, "the driver counts in kB")
				assert.Len(t, received, 1)
				assert.NotEmpty(t, batch.Named("hw.gpu.io", "gpu.attribution", "estimated"), "bytes from spot readings are an estimate")
			}
		})
	}
}

// Were the PCIe call on the tick, no reading would come while it blocks.
func TestABlockedPCIeReadingHoldsUpNothingElse(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, slices.Repeat([]string{"a100"}, 8)...)
	host.Change(func(w *sim.World) {
		for _, g := range w.GPUs {
			g.Returns["GetPcieThroughput"] = sim.Hang
		}
	})
	c := host.Collect()
	for range 10 {
		c.Until("8 GPUs", func(b flat.Points) bool { return len(b.Named("hw.power").Live()) == 8 })
	}
	assert.EqualValues(t, 8, host.Calls()["GetPcieThroughput"])
	assert.Empty(t, c.All().Named("gpu.pcie.throughput"))
}

func TestProcessListsAreReadOnlyWhenDue(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100")
	host.Run("python3", "train.py").On(0, 2000, training)
	c := host.Collect()
	c.With("process.gpu.memory.usage")
	c.After(20)
	calls := host.Calls()
	assert.Less(t, 4*calls["GetComputeRunningProcesses"], calls["GetMemoryInfo"])
	assert.Less(t, 8*calls["GetGraphicsRunningProcesses"], calls["GetMemoryInfo"])
	assert.EqualValues(t, 1, calls["GetUUID"])
}

func TestProcessesOfEveryListCountOnce(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100")
	both, graphics, client := host.Run("blender"), host.Run("Xorg"), host.Run("python3", "client.py")
	host.Change(func(w *sim.World) {
		w.GPUs[0].Processes = []sim.Process{
			{PID: both.PID, Memory: 100, Lists: sim.Compute | sim.Graphics},
			{PID: graphics.PID, Memory: 20, Lists: sim.Graphics, Load: sim.Load{Utilization: 50}},
			// The driver credits an MPS client's time to someone else.
			{PID: client.PID, Memory: 3, Lists: sim.MPS, SamplePID: 1, Load: sim.Load{Utilization: 40}},
		}
	})
	c := host.Collect()
	batch := c.With("process.gpu.utilization", "process.pid", graphics.ID)
	assert.ElementsMatch(t, []float64{100, 20, 3}, batch.Named("process.gpu.memory.usage").Values())
	assert.Empty(t, c.All().Named("process.gpu.utilization", "process.pid", client.ID), "uncredited is not idle")
}

func TestOldDrivers(t *testing.T) {
	t.Parallel()
	t.Run("missing symbols and the older process struct", func(t *testing.T) {
		t.Parallel()
		host := testkit.NewHostWithout(t, []string{"*_v3", "nvmlDeviceGetMemoryInfo_v2", "nvmlGpm*", "*ClocksEventReasons", "*MPS*", "*Mig*",
			"nvmlDeviceGetFieldValues", "nvmlEventSet*", "nvmlDeviceRegisterEvents"}, "a100")
		a, b := host.Run("a").On(0, 100, training), host.Run("b").On(0, 200, training)
		c := host.Collect()
		c.With("process.gpu.memory.usage")
		batch := c.After(8)
		assert.Len(t, batch.Named("process.gpu.memory.usage"), 2)
		assert.Equal(t, 100.0*sim.MiB, batch.Named("process.gpu.memory.usage", "process.pid", a.ID).Sum())
		assert.Equal(t, 200.0*sim.MiB, batch.Named("process.gpu.memory.usage", "process.pid", b.ID).Sum())
		for _, name := range []string{"hw.gpu.memory.usage", "hw.power", "hw.energy", "gpu.throttled"} {
			assert.NotEmpty(t, batch.Named(name), name)
		}
		assert.NoError(t, c.Stop())
	})
	t.Run("lists that overrun", func(t *testing.T) {
		t.Parallel()
		host := testkit.NewHost(t, "h100")
		host.Change(func(w *sim.World) { w.DriverVersion = "535.54.03" })
		c := host.Collect()
		c.With("hw.power")
		c.Await("Upgrade to 535.98")
		assert.Zero(t, host.Calls()["GetComputeRunningProcesses"])
	})
}

func TestMIG(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100")
	job := host.Run("python3", "serve.py")
	host.Change(func(w *sim.World) {
		w.GPUs[0].AddInstance(7).Place(sim.Process{PID: job.PID, Memory: 4 * sim.GiB, Load: training})
		w.GPUs[0].AddInstance(9)
	})
	c := host.Collect()
	parent := testkit.UUID(0)
	batch := c.With("gpu.workload.state", "hw.id", parent+"/7", "hw.parent", parent, "gpu.workload.class", "tensor_heavy_compute")
	assert.Len(t, batch.Named("gpu.workload.state", "hw.id", parent+"/9", "gpu.workload.class", "idle").Live(), 1)
	assert.Equal(t, []float64{4 * sim.GiB}, batch.Named("process.gpu.memory.usage").Values())
	assert.Len(t, batch.Named("process.gpu.memory.usage", "hw.id", parent+"/7"), 1)
	for _, name := range []string{"hw.energy", "hw.power"} {
		assert.Len(t, batch.Named(name), 1, "only the physical GPU has %s", name)
		assert.Len(t, batch.Named(name, "hw.parent", ""), 1)
	}
	assert.Empty(t, c.All().Named("hw.gpu.utilization"))

	host.Change(func(w *sim.World) { w.GPUs[0].Instances = w.GPUs[0].Instances[:1] })
	c.Until("the removed instance's end", func(b flat.Points) bool {
		return len(b.Named("hw.gpu.memory.limit", "hw.id", parent+"/9").Ended()) == 1
	})
}

func threads(t *testing.T, p *testkit.Process) int {
	t.Helper()
	process, err := procfs.NewProc(p.Cmd.Process.Pid)
	require.NoError(t, err)
	stat, err := process.Stat()
	require.NoError(t, err)
	return stat.NumThreads
}

func TestABadGPUCostsOnlyItsOwnPoints(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]sim.Return{"hung": sim.Hang, "lost": sim.GPUIsLost, "unknown error": sim.UnknownError} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			host := testkit.NewHost(t, "h100", "h100")
			require.NoError(t, host.SetSlurmJobs(sim.SlurmJob{ID: 7, User: "sim", GPUs: []int{0}}))
			job := host.Run("python3", "train.py").On(0, 100, training)
			c := host.Collect()
			c.With("gpu.allocation.time")
			before := threads(t, c.Process)

			host.Change(func(w *sim.World) { w.GPUs[0].Fault = fault })
			batch := c.With("gpu.health", "gpu.index", "0", "gpu.health.reason", "gpu_lost")
			assert.Equal(t, 1.0, batch.Named("hw.status", "gpu.index", "0", "hw.state", "failed").Sum())
			assert.Len(t, batch.Named("hw.power", "gpu.index", "0").Ended(), 1)
			assert.Len(t, batch.Named("process.gpu.memory.usage", "process.pid", job.ID).Ended(), 1)
			for range 25 {
				batch = c.With("hw.power", "gpu.index", "1")
			}
			assert.Less(t, threads(t, c.Process), before+10, "no thread per tick")
			assert.Greater(t, batch.Named("gpu.allocation.time", "gpu.workload.class", "unknown").Sum(), 2.0)
			assert.Zero(t, batch.Named("gpu.allocation.time", "gpu.workload.class", "idle").Sum(), "no data is never idle")
			assert.Equal(t, 1, strings.Count(c.Output(), "counts as failed"))

			if fault == sim.Hang {
				require.NoError(t, c.Stop())
				assert.Contains(t, c.Output(), "A driver call has not returned")
				return
			}
			host.Change(func(w *sim.World) { w.GPUs[0].Fault = 0 })
			c.With("process.gpu.memory.usage", "process.pid", job.ID)
			c.With("gpu.real_utilization", "gpu.index", "0")
			assert.NotContains(t, c.Output(), "DCGM", "a Hopper that comes back has its own counters")
		})
	}
}

func TestADriverThatComesLateAndIsReloaded(t *testing.T) {
	t.Parallel()
	for _, fault := range []sim.Return{sim.DriverNotLoaded, sim.VersionMismatch, sim.Hang} {
		t.Run(strconv.Itoa(int(fault)), func(t *testing.T) {
			t.Parallel()
			host := testkit.NewHost(t, "h100")
			host.Run("python3", "train.py").On(0, 100, training)
			host.Change(func(w *sim.World) { w.Init, w.GPUs[0].Watts = fault, 90000 })
			c := host.Collect()
			c.Await("No GPU can be read")
			assert.Empty(t, c.With("system.cpu.utilization").Named("hw.power"))

			host.Change(func(w *sim.World) { w.Init = 0 })
			c.With("process.gpu.energy")
			c.After(2)
			host.Change(func(w *sim.World) { w.GPUs[0].Watts = 100 })
			before := c.After(2)
			host.Change(func(w *sim.World) { w.Generation++ })
			old := before.Named("hw.energy")[0]
			after := c.Until("a restarted counter", func(b flat.Points) bool {
				energy := b.Named("hw.energy").Live()
				return len(energy) == 1 && energy[0].Value < old.Value
			})
			assert.True(t, after.Named("hw.energy")[0].Start.After(old.Start))
			c.After(2)
			used := c.All().Named("process.gpu.energy").Values()
			assert.True(t, slices.IsSorted(used), "no negative step")
			assert.InDelta(t, before.Named("process.gpu.energy").Sum(), used[len(used)-1], 9000, "no spike")
		})
	}
}
