package nvidia

import (
	"math"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Health judges a GPU from a single reading. It knows of the past only what Status has marked there.
func Health(model string, v *gpu.Values, peers classify.Peers) classify.Health {
	return classify.Assess(v, ModelNamed(model).Limits(v), classify.History{
		ResetXid: v.Get(gpu.FaultXid).OK, UncorrectedECC: v.Get(gpu.FaultECC).OK, NVLinkDegraded: v.Get(gpu.FaultNVLinkErrors).OK,
		Peers: peers,
	})
}

// XidNeedsReset reports whether NVIDIA's Xid catalogue calls for a reset of the GPU or a reboot. Others, such as
// 13, 31 and 43, are faults of the application. What 144 to 150 and 154 call for is only in the kernel's message,
// and reaches us as the driver's recovery action.
func XidNeedsReset(code int) bool {
	switch code {
	case 46, 48, 62, 64, 74, 79, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158:
		return true
	default:
		return false
	}
}

const (
	// maxMemoryTemperature is the maximum operating temperature of the HBM of the A100, H100 and H200, in °C.
	maxMemoryTemperature = 95
	// maxRemappedRows is the number of remappings after which NVIDIA's policy has a GPU replaced.
	maxRemappedRows = 512
)

// Limits returns the limits of a GPU of this model. What the driver reports in v comes before the model's table.
func (m Model) Limits(v *gpu.Values) classify.Limits {
	return classify.Limits{
		Temperature:       v.Get(gpu.TemperatureLimit).Or(opt.Some(m.maxTemperature)).Value,
		MemoryTemperature: v.Get(gpu.MemoryTemperatureLimit).Or(opt.Some(maxMemoryTemperature)).Value,
		ReplaysPerMinute:  m.replayLimit(v),
		RemappedRows:      maxRemappedRows,
		WiredNVLink:       m.wiredNVLink,
	}
}

// replaysPerLane is the number of replays a minute that DCGM allows one lane of PCIe generations 1 to 6.
// It is what a bit error rate of 1e-12 causes.
var replaysPerLane = [...]float64{0.15, 0.3, 0.48, 0.96, 1.92, 3.84}

// replayLimit prefers the link's maximum to its present state, because a link slows down as soon as the GPU idles,
// while the last minute's replays were made at full speed.
func (m Model) replayLimit(v *gpu.Values) float64 {
	first := func(limit, present gpu.Field, fallback float64) float64 {
		for _, f := range [...]gpu.Field{limit, present} {
			if v.Get(f).AtLeast(1) {
				return v.Get(f).Value
			}
		}
		return fallback
	}
	generation := int(min(first(gpu.PCIeGenerationLimit, gpu.PCIeGeneration, m.pcieGeneration), float64(len(replaysPerLane))))
	return math.Ceil(replaysPerLane[generation-1] * first(gpu.PCIeWidthLimit, gpu.PCIeWidth, 16))
}
