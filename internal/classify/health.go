package classify

import (
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// The values of gpu.health.level, from the least serious to the most.
const (
	LevelOK   = "ok"
	LevelHot  = "hot"
	LevelWarn = "warn"
	LevelCrit = "crit"
)

// Health holds the values of gpu.health.level and gpu.health.reason. Both are empty if nothing is known.
type Health struct{ Level, Reason string }

// Worse returns the more serious of two findings, and a if they are equally so.
func Worse(a, b Health) Health {
	levels := []string{LevelOK, LevelHot, LevelWarn, LevelCrit}
	if slices.Index(levels, b.Level) > slices.Index(levels, a.Level) {
		return b
	}
	return a
}

// Outlasts reports whether a collector's finding replaces that of a command, which has not seen what happened before its start.
// Heat does not, since the command's reading of it is the newer one.
func (h Health) Outlasts(own Health) bool {
	return (h.Level == LevelCrit || h.Level == LevelWarn) && Worse(own, h) != own
}

// Limits are the vendor's limits for one GPU.
type Limits struct {
	// Temperature and MemoryTemperature are the maximum operating temperatures in °C.
	Temperature, MemoryTemperature float64
	// ReplaysPerMinute is the most PCIe replays that a sound link has.
	ReplaysPerMinute float64
	// RemappedRows is the number of remapped memory rows from which the GPU is running out of spare ones.
	RemappedRows float64
	// WiredNVLink says that the model sits on a board that wires its NVLinks, and needs no bridge.
	WiredNVLink bool
}

// History is what only a series of readings can show. The zero value suits a single reading.
type History struct {
	// UncorrectedECC and ResetXid say that there was such an error, and that the GPU has not been reset since.
	UncorrectedECC, ResetXid bool
	// NVLinkDegraded says that a link that was up is down, or has counted errors lately.
	NVLinkDegraded bool
	// ReplaysLastMinute is the number of PCIe replays in the last minute.
	ReplaysLastMinute float64
	// XidsWatched says that the source reports Xids, which alone is enough to give a level.
	XidsWatched bool
	Peers       Peers
	// Passing holds the symptoms that have not lasted long enough to count.
	Passing Symptoms
}

// healthFields are the fields that say something about health by being there. The status is not among them,
// because a source reports "ok" for any GPU that it has a value of.
var healthFields = [...]gpu.Field{
	gpu.Temperature, gpu.MemoryTemperature, gpu.ThrottleSWThermal, gpu.ThrottleHWThermal,
	gpu.ECCUncorrected, gpu.RowRemapCorrected, gpu.RowRemapUncorrected, gpu.RowRemapFailure, gpu.RowRemapPending,
	gpu.ResetRequired, gpu.PCIeReplays, gpu.PCIeWidth, gpu.NVLinksUp, gpu.NVLinkErrors,
}

// Assess returns the most serious finding about a GPU.
func Assess(v *gpu.Values, limits Limits, history History) Health {
	holds := func(f gpu.Field) bool { return v.Get(f).AtLeast(1) }
	rowsRunOut := v.Get(gpu.RowRemapCorrected).Sum(v.Get(gpu.RowRemapUncorrected)).AtLeast(limits.RemappedRows)
	symptoms := SymptomsOf(v, history.Peers)
	shows := func(s Symptom) bool { return symptoms[s] && !history.Passing[s] }
	switch {
	case holds(gpu.StatusFailed) && !holds(gpu.ResetRequired):
		return Health{LevelCrit, "gpu_lost"}
	case holds(gpu.RowRemapFailure):
		return Health{LevelCrit, "row_remap_failure"}
	case holds(gpu.ResetRequired), holds(gpu.RowRemapPending):
		return Health{LevelCrit, "needs_reset"}
	case history.UncorrectedECC:
		return Health{LevelCrit, "ecc_uncorrected"}
	case history.ResetXid:
		return Health{LevelCrit, "xid"}
	case holds(gpu.FaultSensors):
		return Health{LevelWarn, "sensors_failed"}
	case holds(gpu.ThrottlePowerBrake):
		return Health{LevelWarn, "power_brake"}
	case history.NVLinkDegraded, holds(gpu.FaultNVLinkDown), fewerLinks(v, limits, history.Peers), narrowUnderLoad(v), shows(SlowPCIe):
		return Health{LevelWarn, "link_degraded"}
	case history.ReplaysLastMinute > limits.ReplaysPerMinute:
		return Health{LevelWarn, "pcie_replay"}
	case rowsRunOut && holds(gpu.RowRemapUncorrected):
		return Health{LevelWarn, "row_remap_uncorrected"}
	case rowsRunOut:
		return Health{LevelWarn, "row_remap_corrected"}
	case v.Get(gpu.Temperature).AtLeast(limits.Temperature):
		return Health{LevelHot, "gpu_temperature"}
	case v.Get(gpu.MemoryTemperature).AtLeast(limits.MemoryTemperature):
		return Health{LevelHot, "memory_temperature"}
	case holds(gpu.ThrottleSWThermal), holds(gpu.ThrottleHWThermal):
		return Health{LevelHot, "thermal_slowdown"}
	// Heat also holds the clock down, and is the better explanation.
	case shows(HardwareSlowdown):
		return Health{LevelWarn, "hw_slowdown"}
	case shows(LowClock):
		return Health{LevelWarn, "low_clock"}
	case history.XidsWatched, hasHealthField(v):
		return Health{LevelOK, "none"}
	default:
		return Health{}
	}
}

// narrowUnderLoad asks for load because an idle GPU may narrow its link to save power. A GPU that reaches its
// host over NVLink-C2C does not depend on its PCIe link.
func narrowUnderLoad(v *gpu.Values) bool {
	width, limit := v.Get(gpu.PCIeWidth), v.Get(gpu.PCIeWidthLimit)
	narrow := width.AtLeast(1) && limit.OK && width.Value < limit.Value
	return narrow && !v.Get(gpu.C2CReceive).OK && load(v).AtLeast(workingUtilization)
}

func load(v *gpu.Values) opt.Float { return Percent(v.Get(gpu.Utilization).Max(v.Get(gpu.Graphics))) }

func hasHealthField(v *gpu.Values) bool {
	for _, f := range healthFields {
		if v.Get(f).OK {
			return true
		}
	}
	return false
}
