package nvidia

import (
	"regexp"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// RecoveryNeedsReset turns the driver's recovery action (NVML field 230, DCGM field 1523) into 1 or 0.
// The actions 3 (drain peer traffic) and 5 (recover the IMEX domain) leave the GPU itself usable.
func RecoveryNeedsReset(action opt.Float) opt.Float {
	const gpuReset, nodeReboot, drainAndReset, busReset, systemReboot = 1, 2, 4, 6, 7
	if !action.OK {
		return action
	}
	return opt.Flag(slices.Contains([]float64{gpuReset, nodeReboot, drainAndReset, busReset, systemReboot}, action.Value))
}

// PlausibleTemperatureLimit leaves out what cannot be a limit in °C, such as 0 or a margin to the limit.
func PlausibleTemperatureLimit(celsius opt.Float) opt.Float {
	return opt.Float{Value: celsius.Value, OK: celsius.AtLeast(60) && celsius.Below(130)}
}

var superchip = regexp.MustCompile(`(?i)\bG[HB][23]00\b`)

// UsesC2C reports whether a model reaches its host over NVLink-C2C, so that its PCIe link carries none of that traffic.
func UsesC2C(model string) bool { return superchip.MatchString(model) }

// errorMemory is how long an error degrades a GPU if no reset will be seen. It is the default of health_recovery.
const errorMemory = 10 * time.Minute

// Status derives hw.status for one GPU that answers. It is degraded while the health rules call the GPU critical.
type Status struct {
	// flags are the last known values of criticalFlags, since a value that is missing for a while is no repair.
	flags               [len(criticalFlags)]opt.Float
	energy, uncorrected opt.Float
	// xidAt and eccAt are the times of the last Xid that calls for a reset and of the last uncorrected ECC error.
	xidAt, eccAt time.Time
}

var criticalFlags = [...]gpu.Field{gpu.ResetRequired, gpu.RowRemapPending, gpu.RowRemapFailure}

// Observe updates the status with a reading's values and new Xids.
func (s *Status) Observe(v *gpu.Values, xids []int, now time.Time) {
	energy, uncorrected := v.Get(gpu.Energy), v.Get(gpu.ECCUncorrected)
	if s.energy.OK && energy.Below(s.energy.Value) { // The counter restarts with a reset or a reload of the driver.
		*s = Status{}
	}
	for i, f := range criticalFlags {
		s.flags[i] = v.Get(f).Or(s.flags[i])
	}
	if uncorrected.OK && s.uncorrected.Below(uncorrected.Value) {
		s.eccAt = now
	}
	if slices.ContainsFunc(xids, XidNeedsReset) {
		s.xidAt = now
	}
	s.energy, s.uncorrected = energy.Or(s.energy), uncorrected.Or(s.uncorrected)
	if !s.energy.OK && now.Sub(s.eccAt) > errorMemory {
		s.eccAt = time.Time{}
	}
	if !s.energy.OK && now.Sub(s.xidAt) > errorMemory {
		s.xidAt = time.Time{}
	}
}

// State returns gpu.StatusOK or gpu.StatusDegraded.
func (s *Status) State() gpu.Field {
	raised := func(flag opt.Float) bool { return flag.AtLeast(1) }
	if slices.ContainsFunc(s.flags[:], raised) || !s.xidAt.IsZero() || !s.eccAt.IsZero() {
		return gpu.StatusDegraded
	}
	return gpu.StatusOK
}
