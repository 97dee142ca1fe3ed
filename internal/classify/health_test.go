package classify

import (
	"maps"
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

func TestLinksAndClocksAgainstPeersAndTheMaximum(t *testing.T) {
	sound := fields{
		gpu.Temperature: 60, gpu.Utilization: 0.98, gpu.NVLinksUp: 18, gpu.PCIeGeneration: 5, gpu.PCIeGenerationLimit: 5,
		gpu.SMClock: 1980e6, gpu.SMClockLimit: 1980e6, gpu.ThrottlePowerCap: 0, gpu.Power: 650, gpu.PowerLimit: 700,
	}
	const absent = -1
	for name, c := range map[string]struct {
		own         fields
		alone, card bool
		want        string
	}{
		"all links down":            {own: fields{gpu.NVLinksUp: 0}, want: "link_degraded"},
		"one link down":             {own: fields{gpu.NVLinksUp: 17}, want: "link_degraded"},
		"12 links on every GPU":     {own: fields{gpu.NVLinksUp: 12}, alone: true, want: "none"},
		"a card without a bridge":   {own: fields{gpu.NVLinksUp: 0}, card: true, want: "none"},
		"MIG mode":                  {own: fields{gpu.NVLinksUp: 0, gpu.Utilization: absent}, want: "none"},
		"Gen2 under load":           {own: fields{gpu.PCIeGeneration: 2}, alone: true, want: "link_degraded"},
		"Gen4 beside Gen5":          {own: fields{gpu.PCIeGeneration: 4}, want: "link_degraded"},
		"Gen4 on every GPU":         {own: fields{gpu.PCIeGeneration: 4}, alone: true, want: "none"},
		"an older slot":             {own: fields{gpu.PCIeGeneration: 3, gpu.PCIeGenerationLimit: 3}, want: "none"},
		"at rest":                   {own: fields{gpu.PCIeGeneration: 1, gpu.SMClock: 345e6, gpu.Utilization: 0}, want: "none"},
		"a desktop":                 {own: fields{gpu.PCIeGeneration: 1, gpu.SMClock: 210e6, gpu.Utilization: 0.35}, want: "none"},
		"a power brake":             {own: fields{gpu.ThrottlePowerBrake: 1, gpu.ThrottleHWSlowdown: 1}, want: "power_brake"},
		"a slowdown":                {own: fields{gpu.ThrottleHWSlowdown: 1}, want: "hw_slowdown"},
		"a slowdown for heat":       {own: fields{gpu.ThrottleHWSlowdown: 1, gpu.ThrottleHWThermal: 1}, want: "thermal_slowdown"},
		"a low clock":               {own: fields{gpu.SMClock: 345e6}, alone: true, want: "low_clock"},
		"lower than its peers":      {own: fields{gpu.SMClock: 1100e6}, want: "low_clock"},
		"30% under the maximum":     {own: fields{gpu.SMClock: 1380e6}, want: "none"},
		"at its power cap":          {own: fields{gpu.SMClock: 345e6, gpu.ThrottlePowerCap: 1, gpu.PowerLimit: 650}, want: "none"},
		"capped far below its cap":  {own: fields{gpu.SMClock: 345e6, gpu.ThrottlePowerCap: 1, gpu.Power: 130}, want: "low_clock"},
		"a clock that is set":       {own: fields{gpu.SMClock: 345e6, gpu.ThrottleApplicationClocks: 1}, want: "none"},
		"a log without the reasons": {own: fields{gpu.SMClock: 345e6, gpu.ThrottlePowerCap: absent}, want: "none"},
		"sensors fail":              {own: fields{gpu.FaultSensors: 1}, want: "sensors_failed"},
	} {
		own := maps.Clone(sound)
		maps.Copy(own, c.own)
		var history History
		for f := range sound {
			history.Peers.Add(f, own.values().Get(f))
			history.Peers.Add(f, opt.Float{Value: sound[f], OK: !c.alone})
		}
		model := limits
		model.WiredNVLink = !c.card
		assert.Equal(t, c.want, Assess(own.values(), model, history).Reason, name)
	}
}
