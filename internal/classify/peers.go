package classify

import (
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Peers is the best that a host's GPUs of one model have shown. The zero value knows none.
type Peers struct{ nvlinksUp, pcieGeneration, smClock float64 }

// Add takes note of one value of one of the GPUs.
func (p *Peers) Add(f gpu.Field, value opt.Float) {
	switch {
	case !value.OK:
	case f == gpu.NVLinksUp:
		p.nvlinksUp = max(p.nvlinksUp, value.Value)
	case f == gpu.PCIeGeneration:
		p.pcieGeneration = max(p.pcieGeneration, value.Value)
	case f == gpu.SMClock:
		p.smClock = max(p.smClock, value.Value)
	}
}

// Symptom is a finding that a sound GPU also shows for a moment, as when a job begins or ends between the readings
// of its utilization and of its clock.
type Symptom int

// The symptoms.
const (
	SlowPCIe Symptom = iota
	HardwareSlowdown
	LowClock
	NumSymptoms
)

// Symptoms says which of them hold.
type Symptoms [NumSymptoms]bool

const (
	// A desktop keeps a GPU up to 40% busy in its lowest power state, where link and clock are meant to be slow.
	linkLoad, clockLoad = 50, 80
	// A sound H100 under full load runs up to 30% below its maximum clock.
	lowOfMaximum, lowOfPeers = 0.5, 0.6
)

// SymptomsOf holds a GPU's link and clock against its own maximum and its peers.
func SymptomsOf(v *gpu.Values, peers Peers) Symptoms {
	return Symptoms{
		SlowPCIe:         load(v).AtLeast(linkLoad) && slowGeneration(v, peers),
		HardwareSlowdown: v.Get(gpu.ThrottleHWSlowdown).AtLeast(1),
		LowClock:         load(v).AtLeast(clockLoad) && lowClock(v, peers) && !heldByChoice(v),
	}
}

// slowGeneration allows one generation below the maximum where no peer is faster, as behind an older PCIe switch.
func slowGeneration(v *gpu.Values, peers Peers) bool {
	generation, limit := v.Get(gpu.PCIeGeneration), v.Get(gpu.PCIeGenerationLimit)
	expected := peers.pcieGeneration
	if limit.OK {
		expected = min(max(expected, limit.Value-1), limit.Value)
	}
	return generation.AtLeast(1) && generation.Below(expected) && !v.Get(gpu.C2CReceive).OK
}

func lowClock(v *gpu.Values, peers Peers) bool {
	limit := v.Get(gpu.SMClockLimit)
	best := min(peers.smClock, limit.Or(opt.Some(peers.smClock)).Value)
	return v.Get(gpu.SMClock).Below(max(lowOfMaximum*limit.Value, lowOfPeers*best))
}

// heldByChoice reports whether a setting may explain a low clock: an H100 that is capped at 200 W runs at 345 MHz.
// A cap explains nothing on a GPU that draws under half of it.
func heldByChoice(v *gpu.Values) bool {
	capped := v.Get(gpu.ThrottlePowerCap)
	return !capped.OK || capped.AtLeast(1) && !v.Get(gpu.Power).Over(v.Get(gpu.PowerLimit)).Below(0.5) ||
		v.Get(gpu.ThrottleApplicationClocks).Max(v.Get(gpu.ThrottleSyncBoost)).AtLeast(1)
}

// fewerLinks reports whether a GPU has fewer NVLinks up than a peer. None at all is right for a card without a bridge,
// and in MIG mode, in which a GPU has no utilization.
func fewerLinks(v *gpu.Values, limits Limits, peers Peers) bool {
	up := v.Get(gpu.NVLinksUp)
	return up.Below(peers.nvlinksUp) && (up.Value > 0 || limits.WiredNVLink && v.Get(gpu.Utilization).OK)
}
