package nvmlsource

import (
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// instance is a MIG GPU instance. It has memory, processes and, with GPM,
// profiling counters. Power, energy and temperature stay with the physical GPU.
type instance struct {
	target
	number int
}

// maxMIGSlots is far above the 7 that GPUs have.
const maxMIGSlots = 64

// readLayout reads what changes only when an admin changes it.
func (r *gpuReader) readLayout() {
	limit := number(&r.caller, callPowerLimit, r.handle().GetEnforcedPowerLimit)
	var mode int
	ret := r.try(callMIGMode, func() (ret nvml.Return) { mode, _, ret = r.handle().GetMigMode(); return })
	partitioned := mode == nvml.DEVICE_MIG_ENABLE
	if ret == nvml.SUCCESS && partitioned != r.identity.Partitioned {
		r.identity.Partitioned = partitioned
		r.caller = caller{session: r.session, since: r.since, model: r.model, id: r.id}
		r.values, r.processes, r.limits = gpu.Values{}, processReader{}, pace.Clock{}
		r.gpm.restart()
	}
	r.values.Set(gpu.PowerLimit, opt.Float{Value: limit.Value / 1000, OK: limit.OK})

	old := r.instances
	r.instances = nil
	if r.identity.Partitioned {
		slots, ok := answer(&r.caller, callMIGCount, r.handle().GetMaxMigDeviceCount)
		for slot := 0; ok && slot < min(slots, maxMIGSlots); slot++ {
			r.readSlot(slot, old)
		}
	}
	for _, in := range old {
		if !slices.Contains(r.instances, in) {
			in.gpm.release()
		}
	}
}

// readSlot adds one MIG device. Each compute instance has a slot, and those of
// one GPU instance are reported together.
func (r *gpuReader) readSlot(slot int, old []*instance) {
	h, ok := answer(&r.caller, callMIGHandle, func() (nvml.Device, nvml.Return) {
		return r.handle().GetMigDeviceHandleByIndex(slot)
	})
	if !ok {
		return
	}
	id, hasID := answer(&r.caller, callMIGInstanceID, h.GetGpuInstanceId)
	uuid, hasUUID := label(&r.caller, callUUID, h.GetUUID)
	if !hasID || !hasUUID {
		return
	}
	if at := slices.IndexFunc(r.instances, func(in *instance) bool { return in.number == id }); at >= 0 {
		in := r.instances[at]
		in.handles, in.identity.Aliases = append(in.handles, h), append(in.identity.Aliases, uuid)
		return
	}
	var in *instance
	same := func(in *instance) bool { return in.number == id && in.identity.Aliases[0] == uuid }
	if at := slices.IndexFunc(old, same); at >= 0 {
		in = old[at]
	} else {
		in = r.newInstance(id, h)
	}
	in.handles, in.identity.Aliases = []nvml.Device{h}, []string{uuid}
	r.instances = append(r.instances, in)
}

func (r *gpuReader) newInstance(id int, h nvml.Device) *instance {
	in := &instance{number: id}
	in.identity = gpu.Device{ID: gpu.InstanceID(r.id, id), Parent: r.id, Index: r.identity.Index, Minor: r.identity.Minor}
	in.identity.Model, _ = label(&r.caller, callName, h.GetName)
	if handle, ok := answer(&r.caller, callMIGInstance,
		func() (nvml.GpuInstance, nvml.Return) { return r.handle().GetGpuInstanceById(id) }); ok {
		info, ok := answer(&r.caller, callMIGPlacement, handle.GetInfo)
		in.identity.Placement = opt.Float{Value: float64(info.Placement.Start), OK: ok}
	}
	in.caller = caller{session: r.session, since: r.since, model: "A MIG instance of " + r.model, id: in.identity.ID}
	return in
}

func (r *gpuReader) readInstances(request request, readings []device.Reading) []device.Reading {
	for _, in := range r.instances {
		in.begin(request)
		in.readMemory()
		reading := device.Reading{Device: in.identity}
		reading.Processes, reading.Unlisted = in.processes.read(&in.target, request.Round)
		if r.hasGPM && in.gpm == nil {
			sample := func(s nvml.GpmSample) nvml.Return { return r.handle().GpmMigSampleGet(in.number, s) }
			in.gpm, in.c2c = &gpmReader{call: callGPMMIGSample, sample: sample}, r.c2c
		}
		if in.gpm != nil {
			reading.PCIeBytes = in.gpm.read(&in.target, request.Round)
		}
		if in.stale {
			r.layout = pace.Clock{}
			continue
		}
		reading.Values, reading.NoProfiling = in.values, r.lacksGPM() || in.gpm.refused()
		if in.gpm.warmingUp(request) {
			reading = device.Reading{Device: in.identity, Late: true}
		}
		readings = append(readings, reading)
	}
	return readings
}
