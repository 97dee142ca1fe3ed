package nvmlsource

import (
	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/nvidia"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// answer makes a call that gives one value.
func answer[T any](c *caller, which call, get func() (T, nvml.Return)) (v T, ok bool) {
	ok = c.do(which, func() (ret nvml.Return) { v, ret = get(); return })
	return v, ok
}

// number makes a call that gives one unsigned number. All ones means unknown.
func number[T uint32 | uint64](c *caller, which call, get func() (T, nvml.Return)) opt.Float {
	v, ok := answer(c, which, get)
	return opt.Float{Value: float64(v), OK: ok && v != ^T(0)}
}

func percent(v uint32, ok bool) opt.Float {
	return opt.Float{Value: float64(v) / 100, OK: ok && v <= 100}
}

// readMemory prefers the second version of the call. The first, which is all
// that drivers before 510 have, counts reserved memory as used.
func (d *target) readMemory() {
	var used, total uint64
	ok := d.do(callMemoryV2, func() nvml.Return {
		m, ret := d.handles[0].GetMemoryInfo_v2()
		used, total = m.Used, m.Total
		return ret
	})
	if !ok && !d.muted[callMemoryV2].IsZero() {
		ok = d.do(callMemory, func() nvml.Return {
			m, ret := d.handles[0].GetMemoryInfo()
			used, total = m.Used, m.Total
			return ret
		})
	}
	ok = ok && total > 0
	d.values.Set(gpu.MemoryUsed, opt.Float{Value: float64(used), OK: ok})
	d.values.Set(gpu.MemoryLimit, opt.Float{Value: float64(total), OK: ok})
}

func (r *gpuReader) readUtilization(round device.Round) {
	u, ok := answer(&r.caller, callUtilization, r.handle().GetUtilizationRates)
	busy, memory := percent(u.Gpu, ok), percent(u.Memory, ok)
	r.processes.usage.gpuBusy.Add(busy)
	r.utilization.Add(busy)
	r.memoryController.Add(memory)
	if round.Full {
		busy, memory = r.utilization.Take(), r.memoryController.Take()
	}
	r.values.Set(gpu.Utilization, busy)
	r.values.Set(gpu.MemoryController, memory)
}

func (r *gpuReader) readSensors() {
	h, c := r.handle(), &r.caller
	r.values.Set(gpu.Temperature, number(c, callTemperature, func() (uint32, nvml.Return) {
		return h.GetTemperature(nvml.TEMPERATURE_GPU)
	}))
	r.values.Set(gpu.SMClock, r.clockRate(callClock, h.GetClockInfo, nvml.CLOCK_SM))
	reasons := number(c, callEventReasons, h.GetCurrentClocksEventReasons)
	if !reasons.OK {
		reasons = number(c, callThrottleReasons, h.GetCurrentClocksThrottleReasons)
	}
	nvidia.SetThrottle(&r.values, reasons)
}

func (r *gpuReader) clockRate(which call, get func(nvml.ClockType) (uint32, nvml.Return), clock nvml.ClockType) opt.Float {
	mhz := number(&r.caller, which, func() (uint32, nvml.Return) { return get(clock) })
	return opt.Float{Value: mhz.Value * 1e6, OK: mhz.OK && mhz.Value > 0}
}

func (r *gpuReader) readSlowSensors() {
	h := r.handle()
	r.values.Set(gpu.MemoryClock, r.clockRate(callClock, h.GetClockInfo, nvml.CLOCK_MEM))
	r.values.Set(gpu.FanSpeed, number(&r.caller, callFan, h.GetFanSpeed).Times(0.01)) // It can exceed 100%.
	r.readPCIeLink(gpu.PCIeWidth, callPCIeWidth, h.GetCurrPcieLinkWidth)
	r.readPCIeLink(gpu.PCIeGeneration, callPCIeGeneration, h.GetCurrPcieLinkGeneration)
	if !r.identity.Partitioned {
		r.readCodec(gpu.EncoderUtilization, callEncoder, h.GetEncoderUtilization)
		r.readCodec(gpu.DecoderUtilization, callDecoder, h.GetDecoderUtilization)
	}
}

// readPCIeLink leaves out the link of a GPU on NVLink-C2C, whose width would read as a fault.
func (r *gpuReader) readPCIeLink(field gpu.Field, which call, get func() (int, nvml.Return)) {
	const widest = 64
	var v int
	var ok bool
	if !r.c2c {
		v, ok = answer(&r.caller, which, get)
	}
	r.values.Set(field, opt.Float{Value: float64(v), OK: ok && v > 0 && v <= widest})
}

func (r *gpuReader) readCodec(field gpu.Field, which call, get func() (uint32, uint32, nvml.Return)) {
	var v uint32
	ok := r.do(which, func() (ret nvml.Return) { v, _, ret = get(); return })
	r.values.Set(field, percent(v, ok))
}

// vitalSigns are the values without which nothing speaks for a GPU's health, with the calls that give them.
var vitalSigns = [...]struct {
	field gpu.Field
	call  call
}{
	{gpu.Utilization, callUtilization}, {gpu.Power, callPower}, {gpu.Temperature, callTemperature}, {gpu.SMClock, callClock},
	{gpu.ECCUncorrected, callFields},
}

// storeSensorFault allows one of them to fail, since some sound cards answer "unknown error" for a sensor that they lack.
func (r *gpuReader) storeSensorFault() {
	failing := 0
	for _, sign := range vitalSigns {
		if r.failing[sign.call] && !r.values.Get(sign.field).OK {
			failing++
		}
	}
	r.values.Set(gpu.FaultSensors, opt.Float{Value: 1, OK: failing > 1})
}
