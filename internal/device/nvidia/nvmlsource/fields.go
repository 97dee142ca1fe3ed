package nvmlsource

import (
	"encoding/binary"
	"math"
	"slices"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/nvidia"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// fieldBatch is the request of one GetFieldValues call, and then its answer.
type fieldBatch struct {
	fields   []nvml.FieldValue
	answered bool
}

func (b *fieldBatch) ask(id, scope uint32) {
	b.fields = append(b.fields, nvml.FieldValue{FieldId: id, ScopeId: scope})
}

// get returns a field, which is absent if it was not asked for or not answered.
func (b *fieldBatch) get(id, scope uint32) opt.Float {
	for i := range b.fields {
		if f := &b.fields[i]; b.answered && f.FieldId == id && f.ScopeId == scope {
			return decodeField(f)
		}
	}
	return opt.Float{}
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
	{nvml.FI_DEV_REMAPPED_PENDING, gpu.RowRemapPending},
}

// fieldReader holds what a physical GPU's fields have said beside its values.
type fieldReader struct {
	batch  fieldBatch
	health schedule
	links  linkReader
	// recoveryNeedsReset is 1 while the driver's recovery action is a reset or a reboot, or a page waits to be retired.
	recoveryNeedsReset opt.Float
	// metered says that the last request for the energy counter was answered.
	metered bool
	// marginAtLimit is what GetMarginTemperature gives at the maximum operating temperature.
	marginAtLimit opt.Float
}

// energyWaits reports whether this round can do with the power. The energy counter takes milliseconds, and the power
// microseconds, so the counter is read only for a collection, and when it must be divided between two sets of processes.
func (r *gpuReader) energyWaits(round device.Round) bool {
	f := &r.fields
	if round.Full || !f.metered || r.processes.changed || f.health.skipped || f.links.state.skipped || f.links.traffic.skipped {
		return false
	}
	power := number(&r.caller, callPower, r.handle().GetPowerUsage)
	if power.OK {
		r.values.Set(gpu.Energy, opt.Float{})
		r.values.Set(gpu.Power, opt.Some(power.Value/1000))
	}
	return power.OK
}

// readFields gets all fields that are due in one call.
func (r *gpuReader) readFields(round device.Round) {
	f := &r.fields
	batch := &f.batch
	*batch = fieldBatch{fields: batch.fields[:0]}
	batch.ask(nvml.FI_DEV_TOTAL_ENERGY_CONSUMPTION, 0)
	batch.ask(nvml.FI_DEV_POWER_AVERAGE, 0)
	healthDue := f.health.due(round, healthEvery)
	if healthDue {
		askHealth(batch)
	}
	linksDue := f.links.count > 0 && f.links.state.due(round, linksEvery)
	if linksDue {
		f.links.askState(batch)
	}
	trafficDue := r.lacksGPM() && f.links.traffic.due(round, sensorsEvery)
	if trafficDue {
		askLinkTraffic(batch)
	}

	entered := r.enter(fieldsGate, f.health.skipped)
	if entered {
		batch.answered = r.do(callFields, func() nvml.Return { return r.handle().GetFieldValues(batch.fields) })
		fieldsGate.leave()
	}
	// A reading is settled if it was made, or if it has been skipped for so long that its values must end.
	settled := func(s *schedule, period time.Duration) bool {
		if entered {
			s.done(round.Now)
			return true
		}
		return s.skip(round.Now, period, r.session.options.Interval)
	}
	if linksDue && settled(&f.links.state, linksEvery) {
		f.links.storeState(batch, &r.values)
	}
	if trafficDue && settled(&f.links.traffic, sensorsEvery) {
		f.links.storeTraffic(batch, time.Now(), &r.values)
	}
	if healthDue && settled(&f.health, healthEvery) {
		r.storeHealth(batch)
	}
	r.storePower(batch)
}

// storePower makes the plain calls where the fields are missing: on older drivers, and while another GPU
// holds the gate.
func (r *gpuReader) storePower(batch *fieldBatch) {
	energy, power := batch.get(nvml.FI_DEV_TOTAL_ENERGY_CONSUMPTION, 0), batch.get(nvml.FI_DEV_POWER_AVERAGE, 0)
	if !energy.OK {
		energy = number(&r.caller, callEnergy, r.handle().GetTotalEnergyConsumption)
	}
	if !power.OK {
		power = number(&r.caller, callPower, r.handle().GetPowerUsage)
	}
	r.fields.metered = energy.OK
	r.values.Set(gpu.Energy, energy.Times(1e-3))
	r.values.Set(gpu.Power, opt.Float{Value: power.Value / 1000, OK: power.OK})
}

func askHealth(batch *fieldBatch) {
	for _, f := range healthFields {
		batch.ask(f.id, 0)
	}
	batch.ask(nvml.FI_DEV_GET_GPU_RECOVERY_ACTION, 0)
	batch.ask(nvml.FI_DEV_RETIRED_PENDING, 0)
	batch.ask(nvml.FI_DEV_NVLINK_LINK_COUNT, 0)
	batch.ask(nvml.FI_DEV_C2C_LINK_COUNT, 0)
	batch.ask(nvml.FI_DEV_TEMPERATURE_GPU_MAX_TLIMIT, 0)
}

func (r *gpuReader) storeHealth(batch *fieldBatch) {
	f := &r.fields
	for _, health := range healthFields {
		r.values.Set(health.field, batch.get(health.id, 0))
	}
	f.recoveryNeedsReset = nvidia.RecoveryNeedsReset(batch.get(nvml.FI_DEV_GET_GPU_RECOVERY_ACTION, 0))
	// Cards before Ampere retire a bad page in place of remapping its row, and likewise only at a reset.
	f.recoveryNeedsReset = f.recoveryNeedsReset.Max(batch.get(nvml.FI_DEV_RETIRED_PENDING, 0))
	if !batch.answered {
		return
	}
	demandsReset := func(v nvml.FieldValue) bool { return nvml.Return(v.NvmlReturn) == nvml.ERROR_RESET_REQUIRED }
	if slices.ContainsFunc(batch.fields, demandsReset) {
		f.recoveryNeedsReset = opt.Some(1)
	}
	f.marginAtLimit = batch.get(nvml.FI_DEV_TEMPERATURE_GPU_MAX_TLIMIT, 0)
	f.links.setCount(batch.get(nvml.FI_DEV_NVLINK_LINK_COUNT, 0))
	r.c2c = r.c2c || batch.get(nvml.FI_DEV_C2C_LINK_COUNT, 0).AtLeast(1)
	if !r.values.Get(gpu.ECCUncorrected).OK && !f.recoveryNeedsReset.AtLeast(1) {
		r.session.notices.Inform(notice.Notice{
			Key: "nvml.no_ecc/" + r.model, Problem: r.model + " has no ECC counters, or ECC is off, so they are left out.",
		})
	}
}

func decodeField(f *nvml.FieldValue) opt.Float {
	if nvml.Return(f.NvmlReturn) != nvml.SUCCESS {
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
