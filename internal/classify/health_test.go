package classify

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

var limits = Limits{Temperature: 87, MemoryTemperature: 95, ReplaysPerMinute: 31, RemappedRows: 512}

type fields map[gpu.Field]float64

func (f fields) values() *gpu.Values {
	v := &gpu.Values{}
	for field, value := range f {
		v.Set(field, opt.Some(value))
	}
	return v
}

func TestTheMostSeriousFindingWins(t *testing.T) {
	f := fields{
		gpu.StatusFailed: 1, gpu.RowRemapFailure: 1, gpu.RowRemapPending: 1, gpu.RowRemapUncorrected: 1, gpu.RowRemapCorrected: 511,
		gpu.PCIeWidth: 8, gpu.PCIeWidthLimit: 16, gpu.Utilization: 0.2,
		gpu.Temperature: 87, gpu.MemoryTemperature: 95, gpu.ThrottleHWThermal: 1,
	}
	history := History{UncorrectedECC: true, ResetXid: true, NVLinkDegraded: true, ReplaysLastMinute: 32}
	for _, step := range []struct {
		want Health
		heal func()
	}{
		{Health{"crit", "gpu_lost"}, func() { f[gpu.ResetRequired] = 1 }},
		{Health{"crit", "row_remap_failure"}, func() { f[gpu.RowRemapFailure] = 0 }},
		{Health{"crit", "needs_reset"}, func() { f[gpu.ResetRequired], f[gpu.StatusFailed] = 0, 0 }},
		{Health{"crit", "needs_reset"}, func() { f[gpu.RowRemapPending] = 0 }},
		{Health{"crit", "ecc_uncorrected"}, func() { history.UncorrectedECC = false }},
		{Health{"crit", "xid"}, func() { history.ResetXid = false }},
		{Health{"warn", "link_degraded"}, func() { history.NVLinkDegraded = false }},
		{Health{"warn", "link_degraded"}, func() { f[gpu.Utilization] = 0.19 }},
		{Health{"warn", "pcie_replay"}, func() { history.ReplaysLastMinute = 31 }},
		{Health{"warn", "row_remap_uncorrected"}, func() { f[gpu.RowRemapUncorrected], f[gpu.RowRemapCorrected] = 0, 512 }},
		{Health{"warn", "row_remap_corrected"}, func() { f[gpu.RowRemapUncorrected], f[gpu.RowRemapCorrected] = 8, 503 }},
		{Health{"hot", "gpu_temperature"}, func() { f[gpu.Temperature] = 86 }},
		{Health{"hot", "memory_temperature"}, func() { f[gpu.MemoryTemperature] = 94 }},
		{Health{"hot", "thermal_slowdown"}, func() { f[gpu.ThrottleHWThermal] = 0 }},
		{Health{"ok", "none"}, func() {}},
	} {
		assert.Equal(t, step.want, Assess(f.values(), limits, history))
		step.heal()
	}
}

func TestNoLevelWithoutAnInputAboutHealth(t *testing.T) {
	traffic := fields{gpu.NVLinkTotal: 1e9, gpu.StatusOK: 1, gpu.StatusFailed: 0}
	assert.Equal(t, Health{}, Assess(traffic.values(), limits, History{}))
}

func TestPCIeWidthDoesNotMatterBesideC2C(t *testing.T) {
	superchip := fields{gpu.PCIeWidth: 1, gpu.PCIeWidthLimit: 16, gpu.Utilization: 1, gpu.C2CReceive: 0}
	assert.Equal(t, LevelOK, Assess(superchip.values(), limits, History{}).Level)
}
