package nvmlsource

import (
	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuproc/gpuproc/internal/device/nvidia"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// readLimits reads those of the card's fixed limits that are not known yet. It follows readSensors.
func (r *gpuReader) readLimits() {
	h := r.handle()
	missing := func(f gpu.Field) bool { return !r.values.Get(f).OK }
	if missing(gpu.SMClockLimit) {
		r.values.Set(gpu.SMClockLimit, r.clockRate(callMaxClock, h.GetMaxClockInfo, nvml.CLOCK_SM))
	}
	if missing(gpu.PCIeWidthLimit) || r.c2c {
		r.readPCIeLink(gpu.PCIeWidthLimit, callMaxPCIeWidth, h.GetMaxPcieLinkWidth)
	}
	if missing(gpu.PCIeGenerationLimit) || r.c2c {
		r.readPCIeLink(gpu.PCIeGenerationLimit, callMaxPCIeGeneration, h.GetMaxPcieLinkGeneration)
	}
	if missing(gpu.MemoryTemperatureLimit) {
		r.values.Set(gpu.MemoryTemperatureLimit, r.threshold(callMemoryThreshold, nvml.TEMPERATURE_THRESHOLD_MEM_MAX))
	}
	// A limit that was derived from the margin is derived again, since it is only as exact as one reading.
	if missing(gpu.TemperatureLimit) || !r.muted[callThreshold].IsZero() {
		limit := r.threshold(callThreshold, nvml.TEMPERATURE_THRESHOLD_GPU_MAX)
		if !limit.OK {
			limit = r.limitFromMargin()
		}
		r.values.Set(gpu.TemperatureLimit, limit)
	}
}

func (r *gpuReader) threshold(which call, threshold nvml.TemperatureThresholds) opt.Float {
	celsius := number(&r.caller, which, func() (uint32, nvml.Return) {
		return r.handle().GetTemperatureThreshold(threshold)
	})
	return nvidia.PlausibleTemperatureLimit(celsius)
}

// limitFromMargin serves Ada and later, which give the degrees that are left in place of a threshold.
func (r *gpuReader) limitFromMargin() opt.Float {
	atLimit := r.fields.marginAtLimit
	if !atLimit.OK {
		return opt.Float{}
	}
	margin, ok := answer(&r.caller, callMargin, r.handle().GetMarginTemperature)
	left := opt.Float{Value: float64(margin.MarginTemperature) - atLimit.Value, OK: ok}
	return nvidia.PlausibleTemperatureLimit(r.values.Get(gpu.Temperature).Plus(left))
}
