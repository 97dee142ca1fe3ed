package nvmlsource

import (
	"encoding/binary"
	"math"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/nvidia"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// number makes a call that gives one unsigned number. All ones means unknown.
func number[T uint32 | uint64](c *caller, which call, get func() (T, nvml.Return)) opt.Float {
	var v T
	ok := c.do(which, func() (ret nvml.Return) { v, ret = get(); return })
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

func (r *boardReader) readUtilization(round device.Round) {
	var u nvml.Utilization
	ok := r.do(callUtilization, func() (ret nvml.Return) { u, ret = r.handle().GetUtilizationRates(); return })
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

// readPower gets energy and power in one call where the driver has both as fields.
func (r *boardReader) readPower() {
	fields := [...]nvml.FieldValue{{FieldId: nvml.FI_DEV_TOTAL_ENERGY_CONSUMPTION}, {FieldId: nvml.FI_DEV_POWER_AVERAGE}}
	ok := r.do(callFields, func() nvml.Return { return r.handle().GetFieldValues(fields[:]) })
	energy, power := decodeField(&fields[0], ok), decodeField(&fields[1], ok)
	if !energy.OK {
		energy = number(&r.caller, callEnergy, r.handle().GetTotalEnergyConsumption)
	}
	if !power.OK {
		power = number(&r.caller, callPower, r.handle().GetPowerUsage)
	}
	r.values.Set(gpu.Energy, energy.Times(1e-3))
	r.values.Set(gpu.Power, opt.Float{Value: power.Value / 1000, OK: power.OK})
}

func (r *boardReader) readSensors() {
	h, c := r.handle(), &r.caller
	r.values.Set(gpu.Temperature, number(c, callTemperature, func() (uint32, nvml.Return) { return h.GetTemperature(nvml.TEMPERATURE_GPU) }))
	r.values.Set(gpu.SMClock, r.clockRate(nvml.CLOCK_SM))
	reasons := number(c, callEventReasons, h.GetCurrentClocksEventReasons)
	if !reasons.OK {
		reasons = number(c, callThrottleReasons, h.GetCurrentClocksThrottleReasons)
	}
	nvidia.SetThrottle(&r.values, reasons)
}

func (r *boardReader) clockRate(which nvml.ClockType) opt.Float {
	mhz := number(&r.caller, callClock, func() (uint32, nvml.Return) { return r.handle().GetClockInfo(which) })
	return opt.Float{Value: mhz.Value * 1e6, OK: mhz.OK && mhz.Value > 0}
}

var healthFields = [...]struct {
	id    uint32
	field gpu.Field
}{
	{nvml.FI_DEV_MEMORY_TEMP, gpu.MemoryTemperature},
	{nvml.FI_DEV_ECC_SBE_VOL_TOTAL, gpu.ECCCorrected},
	{nvml.FI_DEV_ECC_DBE_VOL_TOTAL, gpu.ECCUncorrected},
	{nvml.FI_DEV_PCIE_REPLAY_COUNTER, gpu.PCIeReplays},
	{nvml.FI_DEV_REMAPPED_COR, gpu.RowRemapCorrected},
	{nvml.FI_DEV_REMAPPED_UNC, gpu.RowRemapUncorrected},
	{nvml.FI_DEV_REMAPPED_FAILURE, gpu.RowRemapFailure},
}

func (r *boardReader) readHealth() {
	const n = len(healthFields)
	fields := [n + 2]nvml.FieldValue{n: {FieldId: nvml.FI_DEV_REMAPPED_PENDING}, {FieldId: nvml.FI_DEV_GET_GPU_RECOVERY_ACTION}}
	for i, f := range healthFields {
		fields[i].FieldId = f.id
	}
	ok := r.do(callFields, func() nvml.Return { return r.handle().GetFieldValues(fields[:]) })
	for i, f := range healthFields {
		r.values.Set(f.field, decodeField(&fields[i], ok))
	}
	if ok && !r.values.Get(gpu.ECCUncorrected).OK {
		r.session.notices.Info(r.model + " has no ECC counters, or ECC is off, so they are left out.")
	}
	r.degraded = decodeField(&fields[n], ok).Max(decodeField(&fields[n+1], ok)).Max(r.values.Get(gpu.RowRemapFailure)).AtLeast(1)

	r.values.Set(gpu.MemoryClock, r.clockRate(nvml.CLOCK_MEM))
	if !r.identity.Partitioned {
		r.readCodec(gpu.EncoderUtilization, callEncoder, r.handle().GetEncoderUtilization)
		r.readCodec(gpu.DecoderUtilization, callDecoder, r.handle().GetDecoderUtilization)
	}
}

func (r *boardReader) readCodec(field gpu.Field, which call, get func() (uint32, uint32, nvml.Return)) {
	var v uint32
	ok := r.do(which, func() (ret nvml.Return) { v, _, ret = get(); return })
	r.values.Set(field, percent(v, ok))
}

func decodeField(f *nvml.FieldValue, ok bool) opt.Float {
	if !ok || nvml.Return(f.NvmlReturn) != nvml.SUCCESS {
		return opt.Float{}
	}
	wide, narrow := binary.NativeEndian.Uint64(f.Value[:]), binary.NativeEndian.Uint32(f.Value[:])
	switch nvml.ValueType(f.ValueType) {
	case nvml.VALUE_TYPE_DOUBLE:
		return opt.Some(math.Float64frombits(wide))
	case nvml.VALUE_TYPE_UNSIGNED_INT:
		return opt.Float{Value: float64(narrow), OK: narrow != math.MaxUint32}
	case nvml.VALUE_TYPE_UNSIGNED_LONG, nvml.VALUE_TYPE_UNSIGNED_LONG_LONG:
		return opt.Float{Value: float64(wide), OK: wide != math.MaxUint64}
	case nvml.VALUE_TYPE_SIGNED_LONG_LONG:
		return opt.Some(float64(int64(wide)))
	case nvml.VALUE_TYPE_SIGNED_INT:
		return opt.Some(float64(int32(narrow)))
	case nvml.VALUE_TYPE_UNSIGNED_SHORT:
		return opt.Some(float64(binary.NativeEndian.Uint16(f.Value[:])))
	default:
		return opt.Float{}
	}
}
