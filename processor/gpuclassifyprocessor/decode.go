package gpuclassifyprocessor

import (
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/device/nvidia"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/processor/gpuclassifyprocessor/internal/round"
)

// inputFields are the fields that the rules read. MemoryUsed only shows that a GPU without the others is there.
var inputFields = append([]gpu.Field{
	gpu.Utilization, gpu.EncoderUtilization, gpu.DecoderUtilization, gpu.MemoryUsed,
	gpu.Graphics, gpu.SM, gpu.Tensor, gpu.DRAM, gpu.FP64, gpu.MemoryController, gpu.SMClock,
	gpu.PCIeReceive, gpu.PCIeTransmit, gpu.C2CReceive, gpu.C2CTransmit,
	gpu.Temperature, gpu.MemoryTemperature, gpu.TemperatureLimit, gpu.MemoryTemperatureLimit,
	gpu.SMClockLimit, gpu.Power, gpu.PowerLimit, gpu.StatusFailed, gpu.ResetRequired, gpu.Energy,
	gpu.ECCCorrected, gpu.ECCUncorrected,
	gpu.RowRemapCorrected, gpu.RowRemapUncorrected, gpu.RowRemapFailure, gpu.RowRemapPending,
	gpu.PCIeReplays, gpu.PCIeWidth, gpu.PCIeWidthLimit, gpu.PCIeGeneration, gpu.PCIeGenerationLimit,
	gpu.NVLinksUp, gpu.NVLinkErrors,
	gpu.FaultXid, gpu.FaultECC, gpu.FaultNVLinkDown, gpu.FaultNVLinkErrors, gpu.FaultSensors,
}, throttleFields...)

var throttleFields = []gpu.Field{
	gpu.ThrottlePowerCap, gpu.ThrottleHWSlowdown, gpu.ThrottleSWThermal, gpu.ThrottleHWThermal, gpu.ThrottlePowerBrake,
	gpu.ThrottleApplicationClocks, gpu.ThrottleSyncBoost,
}

var inputsByMetric = func() map[string][]gpu.Field {
	m := map[string][]gpu.Field{}
	for _, f := range inputFields {
		name := gpu.Specs[f].Metric.Name
		m[name] = append(m[name], f)
	}
	return m
}()

// sender is one resource of the batch.
type sender struct {
	resource pmetric.ResourceMetrics
	name     string
	// host is nil until the sender has a GPU.
	host  *host
	ofPod bool
	// isHome says that the resource has been chosen for the host's results.
	isHome bool
}

// eachMetric calls visit for every gauge and sum of the batch.
func (b *batch) eachMetric(visit func(from *sender, name string, points pmetric.NumberDataPointSlice)) {
	var from sender
	for rm, m := range series.Metrics(b.metrics) {
		if rm != from.resource {
			attributes := rm.Resource().Attributes()
			_, ofPod := attributes.Get(schema.AttrK8sPodUID)
			name := reader.Host(attributes)
			from = sender{resource: rm, name: name, host: b.hosts[name], ofPod: ofPod}
		}
		if points, ok := series.Points(m); ok {
			visit(&from, m.Name(), points)
		}
	}
}

// decode sorts the batch's points into the GPUs' inboxes: first the inputs, which create GPUs, then the points
// to annotate, which only look them up.
func (b *batch) decode() {
	b.eachMetric(func(from *sender, name string, points pmetric.NumberDataPointSlice) {
		if column, ok := dcgm.ByName(name); ok {
			b.decodeDCGM(from, name, column, points)
		} else {
			b.decodeOwn(from, name, points)
		}
	})
	if len(b.annotated) > 0 {
		b.findTargets()
	}
}

func (b *batch) decodeOwn(from *sender, name string, points pmetric.NumberDataPointSlice) {
	switch name {
	case schema.GPUXid.Name:
		// The receiver opens a count with a 0 that lies between two collections, so zeros are left out.
		for _, p := range points.All() {
			if series.Value(p).AtLeast(1) && nvidia.XidNeedsReset(series.Number(p.Attributes(), schema.AttrGPUXidCode)) {
				b.addOwn(from, round.XidCounts, p)
			}
		}
	case schema.GPUAllocation.Name:
		for _, p := range points.All() {
			b.addOwn(from, round.Shares, p)
			b.pinPod(from, p)
		}
	case schema.GPUAllocationEnergy.Name:
		for _, p := range points.All() {
			b.pinPod(from, p)
		}
	case schema.GPUWorkloadState.Name, schema.GPURealUtilization.Name, schema.GPUWorkloadTime.Name:
		for _, p := range points.All() {
			if d := b.device(from, ownKey(p), p); d != nil {
				b.inboxOf(d)
				d.yieldToOtherProcessor(b.cfg, p.Timestamp().AsTime())
			}
		}
	default:
		fields := inputsByMetric[name]
		if len(fields) == 0 {
			return
		}
		for _, p := range points.All() {
			if f, ok := selectInput(fields, p.Attributes()); ok {
				b.addOwn(from, f, p)
			}
		}
	}
}

func (b *batch) addOwn(from *sender, f gpu.Field, p pmetric.NumberDataPoint) {
	if d := b.device(from, ownKey(p), p); d != nil {
		in := b.inboxOf(d)
		in.inputs = append(in.inputs, input{at: p.Timestamp(), point: p, field: f, value: series.Value(p)})
	}
}

func selectInput(fields []gpu.Field, attributes pcommon.Map) (gpu.Field, bool) {
	switch fields[0] {
	case gpu.Utilization:
		// The conventions do not require hw.gpu.task.
		if _, ok := attributes.Get(schema.AttrHWGPUTask); !ok {
			return gpu.Utilization, true
		}
	case gpu.Energy:
		// Energy that is integrated from power restarts with the collector and not with the driver.
		return gpu.Energy, series.Text(attributes, schema.AttrGPUAttribution) != estimated
	}
	return series.SelectField(fields, attributes)
}

func (b *batch) decodeDCGM(from *sender, metric string, column dcgm.Column, points pmetric.NumberDataPointSlice) {
	if column.Field != dcgm.ThrottleMask && column.Field != dcgm.LastXid && !slices.Contains(inputFields, column.Field) {
		return
	}
	for _, p := range points.All() {
		labels := labelsOf(p)
		d := b.device(from, dcgmKey(labels), p)
		if d == nil {
			continue
		}
		// An exporter's resource is that of its own pod, and still the only place for the results.
		d.fromDCGM, b.homes[d.host] = true, from.resource
		in := b.inboxOf(d)
		row := input{at: p.Timestamp(), point: p, field: column.Field, value: d.host.exporter.Convert(metric, column, series.Value(p))}
		switch column.Field {
		case dcgm.ThrottleMask:
			var reasons gpu.Values
			nvidia.SetThrottle(&reasons, row.value)
			for _, f := range throttleFields {
				row.field, row.value = f, reasons.Get(f)
				in.inputs = append(in.inputs, row)
			}
			continue
		case dcgm.LastXid:
			row.field = round.LastXid
		}
		row.ofPod = labels.Pod() != ""
		in.inputs = append(in.inputs, row)
	}
}

// deviceKey is a GPU within one sender. A sender that relays dcgm-exporters names each GPU's host on its points.
type deviceKey struct{ id, host string }

func ownKey(p pmetric.NumberDataPoint) deviceKey {
	return deviceKey{id: series.Text(p.Attributes(), schema.AttrHWID), host: series.Text(p.Attributes(), schema.AttrHostName)}
}

func dcgmKey(labels dcgm.Labels) deviceKey {
	return deviceKey{id: labels.Device().ID, host: labels.Host()}
}

func labelsOf(p pmetric.NumberDataPoint) dcgm.Labels {
	return func(name string) string { return series.Text(p.Attributes(), name) }
}

// maxIDLength bounds what a sender can make the processor remember per GPU.
const maxIDLength = 256

// device returns a GPU's state, creating it if there is room.
func (b *batch) device(from *sender, key deviceKey, p pmetric.NumberDataPoint) *device {
	if key.id == "" || len(key.id) > maxIDLength {
		return nil
	}
	var d *device
	if from.host != nil {
		d = from.host.devices[key]
	}
	if d == nil {
		if b.gpus >= b.cfg.MaxGPUs {
			b.reportOverflow(tooManyGPUs)
			return nil
		}
		if from.host == nil {
			from.host = newHost(from.name, from.resource.Resource())
			b.hosts[from.name] = from.host
		}
		d = newDevice(b.cfg, from.host, key, p)
		from.host.devices[key] = d
		b.gpus++
	}
	// A pod's resource holds its allocation, but the GPU's results belong to the host.
	if !from.ofPod && !from.isHome {
		b.homes[from.host], from.isHome = from.resource, true
	}
	return d
}

func newHost(name string, resource pcommon.Resource) *host {
	h := &host{
		name: name, resource: pcommon.NewResource(),
		devices: map[deviceKey]*device{}, peers: map[kin]*classify.Peers{}, annotated: map[uint64]annotatedSeries{},
	}
	resource.CopyTo(h.resource)
	return h
}
