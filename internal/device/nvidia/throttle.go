// Package nvidia holds what is known of NVIDIA's hardware whichever tool reads it.
// The folders below it read GPUs through NVML and DCGM.
package nvidia

import (
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// throttleBits are the clock event reasons that NVML and DCGM share. Bit 0x1,
// "idle", is no throttling.
var throttleBits = [...]struct {
	field gpu.Field
	bit   uint64
}{
	{gpu.ThrottlePowerCap, 0x4}, {gpu.ThrottleHWSlowdown, 0x8}, {gpu.ThrottleSWThermal, 0x20}, {gpu.ThrottleHWThermal, 0x40},
	{gpu.ThrottlePowerBrake, 0x80}, {gpu.ThrottleApplicationClocks, 0x2}, {gpu.ThrottleSyncBoost, 0x10},
	{gpu.ThrottleDisplayClock, 0x100}, {gpu.ThrottleBoardLimit, 0x200}, {gpu.ThrottleReliability, 0x400},
}

// SetThrottle stores the driver's mask of clock event reasons. The rare
// reasons are present only while they hold.
func SetThrottle(v *gpu.Values, mask opt.Float) {
	for _, t := range throttleBits {
		active := uint64(mask.Value)&t.bit != 0
		v.Set(t.field, opt.Float{Value: opt.Flag(active).Value, OK: mask.OK && (active || t.field <= gpu.ThrottlePowerBrake)})
	}
}
