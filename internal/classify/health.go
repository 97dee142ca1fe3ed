package classify

import (
	"regexp"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Symptoms are what health is judged by.
type Symptoms struct {
	Lost                bool
	RowRemapFailure     bool
	RowRemapUncorrected bool
	// RecentECC and RecentXid say that an uncorrected ECC error, or an Xid for
	// which HardwareXid holds, happened lately.
	RecentECC, RecentXid bool
	// PCIeReplayRose says that the counter rose since the last point.
	PCIeReplayRose  bool
	ThermalSlowdown bool
	// Temperature, MemoryTemperature and HotAt are in °C.
	Temperature, MemoryTemperature opt.Float
	HotAt                          float64
}

// Health holds the values of gpu.health.level and gpu.health.reason.
type Health struct{ Level, Reason string }

// Assess returns the most serious finding.
func Assess(s Symptoms) Health {
	switch {
	case s.Lost:
		return Health{"crit", "gpu_lost"}
	case s.RowRemapFailure:
		return Health{"crit", "row_remap_failure"}
	case s.RowRemapUncorrected:
		return Health{"crit", "row_remap_uncorrected"}
	case s.RecentECC:
		return Health{"crit", "ecc_uncorrected"}
	case s.RecentXid:
		return Health{"crit", "xid"}
	case s.PCIeReplayRose:
		return Health{"warn", "pcie_replay"}
	case s.Temperature.AtLeast(s.HotAt):
		return Health{"hot", "gpu_temperature"}
	case s.MemoryTemperature.AtLeast(s.HotAt):
		return Health{"hot", "memory_temperature"}
	case s.ThermalSlowdown:
		return Health{"hot", "thermal_slowdown"}
	default:
		return Health{"ok", "none"}
	}
}

var (
	hopper  = regexp.MustCompile(`(?i)H[12]00`)
	rtx6000 = regexp.MustCompile(`(?i)RTX[ -]?6000`)
)

// HotAt returns the temperature in °C from which a model counts as hot.
func HotAt(model string) float64 {
	switch {
	case hopper.MatchString(model):
		return 95
	case rtx6000.MatchString(model):
		return 92
	default:
		return 93
	}
}

// HardwareXid reports whether an Xid calls for a reset of the GPU. Others, such
// as 13, 31 and 43, are faults of the application.
func HardwareXid(code int) bool {
	switch code {
	case 48, 62, 64, 74, 79, 95, 119, 120:
		return true
	default:
		return false
	}
}
