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

// errorMemory is how long an error counts if no reset is to end it. It is the default of health_recovery.
const errorMemory = 10 * time.Minute

// Status is what one GPU's readings have shown since its last reset. It is saved as JSON.
type Status struct {
	// Flags are the last known values of criticalFlags, since a value that is missing for a while is no repair.
	Flags [len(criticalFlags)]opt.Float `json:"flags"`
	// These are the counters' last values.
	Energy      opt.Float `json:"energy"`
	Corrected   opt.Float `json:"ecc_corrected"`
	Uncorrected opt.Float `json:"ecc_uncorrected"`
	LinkErrors  opt.Float `json:"nvlink_errors"`
	// MostLinksUp is the most NVLinks that were up together.
	MostLinksUp float64 `json:"most_nvlinks_up"`
	// These are the times of the last Xid that calls for a reset, uncorrected ECC error and NVLink error.
	XidAt       time.Time `json:"xid_at,omitzero"`
	ECCAt       time.Time `json:"ecc_at,omitzero"`
	LinkErrorAt time.Time `json:"nvlink_error_at,omitzero"`
	// Xid is the number of that Xid.
	Xid int `json:"xid,omitzero"`
}

var criticalFlags = [...]gpu.Field{gpu.ResetRequired, gpu.RowRemapPending, gpu.RowRemapFailure}

// Observe updates the status with a reading's values and new Xids, and reports whether they show a reset or a reload
// of the driver, with which the counters restart.
func (s *Status) Observe(v *gpu.Values, xids []int, now time.Time) (wasReset bool) {
	energy, corrected, uncorrected := v.Get(gpu.Energy), v.Get(gpu.ECCCorrected), v.Get(gpu.ECCUncorrected)
	linksUp, linkErrors := v.Get(gpu.NVLinksUp), v.Get(gpu.NVLinkErrors)
	wasReset = energy.Below(s.Energy.Value) || corrected.Below(s.Corrected.Value) || uncorrected.Below(s.Uncorrected.Value)
	if wasReset {
		s.Reset(v)
	}
	for i, f := range criticalFlags {
		s.Flags[i] = v.Get(f).Or(s.Flags[i])
	}
	if uncorrected.OK && s.Uncorrected.Below(uncorrected.Value) {
		s.ECCAt = now
	}
	if linkErrors.OK && s.LinkErrors.Below(linkErrors.Value) {
		s.LinkErrorAt = now
	}
	if at := slices.IndexFunc(xids, XidNeedsReset); at >= 0 {
		s.XidAt, s.Xid = now, xids[at]
	}
	s.Energy, s.Corrected, s.Uncorrected = energy.Or(s.Energy), corrected.Or(s.Corrected), uncorrected.Or(s.Uncorrected)
	s.LinkErrors, s.MostLinksUp = linkErrors.Or(s.LinkErrors), max(s.MostLinksUp, linksUp.Value)
	return wasReset
}

// Reset forgets what came before a reset. v is the first reading after it, and is yet to be observed.
func (s *Status) Reset(v *gpu.Values) {
	after := Status{}
	if v.Get(gpu.NVLinksUp).AtLeast(1) { // A reset into MIG mode switches all links off.
		after.MostLinksUp = s.MostLinksUp
	}
	if v.Get(gpu.ECCUncorrected).Below(s.Uncorrected.Value) {
		after.Uncorrected = opt.Some(0)
	}
	*s = after
}

// Expire forgets the old errors of a GPU without an energy counter. It is for a caller that has no other sign of a reset.
func (s *Status) Expire(now time.Time) {
	if !s.Energy.OK && now.Sub(s.ECCAt) > errorMemory {
		s.ECCAt = time.Time{}
	}
	if !s.Energy.OK && now.Sub(s.XidAt) > errorMemory {
		s.XidAt = time.Time{}
	}
}

// State returns gpu.StatusDegraded while the health rules call the GPU critical, and otherwise gpu.StatusOK.
func (s *Status) State() gpu.Field {
	raised := func(flag opt.Float) bool { return flag.AtLeast(1) }
	if slices.ContainsFunc(s.Flags[:], raised) || !s.XidAt.IsZero() || !s.ECCAt.IsZero() {
		return gpu.StatusDegraded
	}
	return gpu.StatusOK
}

// Mark adds to a reading the faults that it does not show itself, and reports whether the GPU has any.
func (s *Status) Mark(v *gpu.Values, now time.Time) (faulty bool) {
	faulty = s.State() != gpu.StatusOK
	mark := func(f gpu.Field, holds bool) {
		if holds {
			v.Set(f, opt.Some(1))
			faulty = true
		}
	}
	mark(gpu.FaultXid, !s.XidAt.IsZero())
	if !s.XidAt.IsZero() && s.Xid > 0 {
		v.Set(gpu.FaultXidCode, opt.Some(float64(s.Xid)))
		v.Set(gpu.FaultXidTime, opt.Some(float64(s.XidAt.Unix())))
	}
	mark(gpu.FaultECC, !s.ECCAt.IsZero())
	mark(gpu.FaultNVLinkDown, v.Get(gpu.NVLinksUp).Below(s.MostLinksUp))
	mark(gpu.FaultNVLinkErrors, now.Sub(s.LinkErrorAt) < errorMemory)
	for i, f := range criticalFlags {
		mark(f, s.Flags[i].AtLeast(1) && !v.Get(gpu.StatusFailed).AtLeast(1))
	}
	return faulty
}
