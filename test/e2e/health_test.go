package e2e

import (
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/testing/flat"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func TestHealth(t *testing.T) {
	t.Parallel()
	cases := []struct {
		level, reason string
		cause         func(*sim.GPU)
	}{
		{"crit", "xid", func(g *sim.GPU) { g.Xids = []uint32{140, 140} }},
		{"crit", "ecc_uncorrected", func(g *sim.GPU) { g.Fields[sim.FieldECCUncorrected] = 1 }},
		{"crit", "row_remap_failure", func(g *sim.GPU) { g.Fields[sim.FieldRemapFailure] = 1 }},
		{"crit", "needs_reset", func(g *sim.GPU) { g.Fields[sim.FieldRemapPending] = 1 }},
		{"crit", "needs_reset", func(g *sim.GPU) { g.Fields[sim.FieldRecoveryAction] = 2 }},
		{"warn", "pcie_replay", func(g *sim.GPU) { g.Fields[sim.FieldPCIeReplays] = 32 }},
		{"warn", "link_degraded", func(g *sim.GPU) { g.NVLinksDown = 1 }},
		{"warn", "link_degraded", func(g *sim.GPU) { g.PCIeWidth, g.RawUtilization = 8, 90 }},
		{"warn", "link_degraded", func(g *sim.GPU) { g.PCIeGeneration, g.RawUtilization = 2, 90 }},
		{"warn", "power_brake", func(g *sim.GPU) { g.ClockReasons, g.SMClockMHz = 0x88, 400 }},
		{"warn", "low_clock", func(g *sim.GPU) { g.SMClockMHz, g.RawUtilization = 345, 99 }},
		{"warn", "sensors_failed", func(g *sim.GPU) {
			g.Returns = map[string]sim.Return{"GetTemperature": sim.UnknownError, "GetUtilizationRates": sim.UnknownError}
		}},
		{"ok", "none", func(g *sim.GPU) { g.PCIeGeneration, g.SMClockMHz = 1, 345 }},
		{"hot", "gpu_temperature", func(g *sim.GPU) { g.Celsius = 92 }},
		{"hot", "thermal_slowdown", func(g *sim.GPU) { g.ClockReasons = 0x40 }},
		// An application's fault, a row that was remapped, a few replays, and a recovery that spares the GPU.
		{"ok", "none", func(g *sim.GPU) {
			g.Xids = []uint32{13}
			g.Fields[sim.FieldRemapUncorrected], g.Fields[sim.FieldPCIeReplays], g.Fields[sim.FieldRecoveryAction] = 1, 9, 5
		}},
	}
	host := testkit.NewHost(t, slices.Repeat([]string{"h100"}, len(cases))...)
	c := host.Collect("processors::gpuclassify::health_recovery: 200ms")
	c.Until("healthy GPUs", func(b flat.Points) bool {
		return len(b.Named("gpu.health", "gpu.health.level", "ok").Live()) == len(cases) &&
			len(b.Named("gpu.nvlink.links", "gpu.nvlink.state", "up").Live()) == len(cases)
	})
	host.Change(func(w *sim.World) {
		for i, row := range cases {
			row.cause(w.GPUs[i])
		}
	})
	allHold := func(b flat.Points) bool {
		for i, row := range cases {
			if b.Named("gpu.health", "gpu.index", strconv.Itoa(i), "gpu.health.level", row.level, "gpu.health.reason", row.reason).Sum() == 0 {
				return false
			}
		}
		return true
	}
	c.Until("every finding", allHold)

	// The energy counter would show a reset, so health_recovery ends nothing.
	var batch flat.Points
	for range 5 {
		batch = c.With("gpu.health")
	}
	assert.True(t, allHold(batch))
	assert.Equal(t, []float64{2}, batch.Named("gpu.xid", "gpu.xid.code", "140").Values())
	assert.Equal(t, []float64{1}, batch.Named("hw.status", "gpu.index", "2", "hw.state", "degraded").Values())

	host.Change(func(w *sim.World) { w.Generation++ })
	c.With("gpu.health", "gpu.index", "0", "gpu.health.level", "ok")
}

func TestLinksThatWereDownBeforeTheStartAreHeldAgainstThePeers(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100", "h100", "a100", "a100")
	host.Change(func(w *sim.World) { w.GPUs[0].NVLinksDown, w.GPUs[2].NVLinksDown, w.GPUs[3].NVLinksDown = 18, 4, 4 })
	batch := host.Collect().Until("all links", func(b flat.Points) bool { return len(b.Named("gpu.nvlink.links").Live()) == 8 })
	assert.Len(t, batch.Named("gpu.health", "gpu.index", "0", "gpu.health.reason", "link_degraded").Live(), 1)
	assert.Len(t, batch.Named("gpu.health", "gpu.health.level", "ok").Live(), 3)
}

func TestClassesBeyondKempnerPulses(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100", "h100", "gh200", "h100")
	host.Run("ffmpeg").On(0, 900, sim.Load{Utilization: 3, SM: 1, DRAM: 4, Encoder: 99})
	host.Run("decode").On(1, 900, sim.Load{Utilization: 100, SM: 90, Tensor: 4, DRAM: 75})
	host.Run("load").On(2, 900, sim.Load{Utilization: 2, DRAM: 1, PCIeRx: 9000})
	host.Change(func(w *sim.World) { w.GPUs[3].RawUtilization = 100 })
	c := host.Collect()
	for i, want := range [][2]string{{"video", "compute"}, {"compute_heavy", "memory"}, {"io_or_data_loading", "io"}} {
		c.With("gpu.workload.state", "gpu.index", strconv.Itoa(i), "gpu.workload.class", want[0], "gpu.workload.bottleneck", want[1])
	}
	batch := c.With("gpu.flop_utilization", "gpu.index", "1")
	estimate := batch.Named("gpu.flop_utilization", "gpu.index", "1", "gpu.attribution", "estimated")
	assert.InDelta(t, 0.04*1980/1830, estimate.Sum(), 0.001)
	assert.Empty(t, c.All().Named("gpu.workload.state", "gpu.index", "3", "gpu.workload.class", "idle"))
	assert.Contains(t, c.Output(), "stuck at 0")
}
