package gpuclassifyprocessor

import (
	"cmp"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// eventKind orders the events of one timestamp.
type eventKind uint8

const (
	fieldEvent eventKind = iota
	xidEvent
	allocationEvent
	stampEvent
)

// event is one point that matters to the processor.
type event struct {
	at     pcommon.Timestamp
	kind   eventKind
	field  gpu.Field
	value  opt.Float
	host   *host
	device *device // nil for a point to stamp that belongs to no known GPU
	point  pmetric.NumberDataPoint
	// ofPod marks a dcgm-exporter row that may hold only a pod's share of the GPU.
	ofPod bool
	// metric and points are where the point stands.
	metric string
	points pmetric.NumberDataPointSlice
}

// inputs are the fields that score, class and health read. Memory and power
// only show that a GPU without any of those is there.
var inputs = []gpu.Field{
	gpu.Utilization, gpu.Graphics, gpu.SM, gpu.Tensor, gpu.DRAM, gpu.FP64, gpu.MemoryController,
	gpu.PCIeReceive, gpu.PCIeTransmit, gpu.Temperature, gpu.MemoryTemperature,
	gpu.ECCUncorrected, gpu.PCIeReplays, gpu.RowRemapUncorrected, gpu.RowRemapFailure,
	gpu.ThrottleSWThermal, gpu.ThrottleHWThermal, gpu.StatusFailed, gpu.MemoryUsed,
	dcgm.ThrottleMask, dcgm.LastXid,
}

var inputsByMetric = func() map[string][]gpu.Field {
	m := map[string][]gpu.Field{}
	for _, f := range inputs {
		if f < gpu.NumFields {
			name := gpu.Specs[f].Metric.Name
			m[name] = append(m[name], f)
		}
	}
	return m
}()

// eachMetric calls visit for every gauge and sum of the batch.
func (b *batch) eachMetric(visit func(rm pmetric.ResourceMetrics, name string, points pmetric.NumberDataPointSlice)) {
	for rm, m := range series.Metrics(b.metrics) {
		if points, ok := series.Points(m); ok {
			visit(rm, m.Name(), points)
		}
	}
}

// decode appends the batch's events: first the readings, which create GPUs,
// then the points to stamp, which only look them up.
func (b *batch) decode(events []event) []event {
	b.eachMetric(func(rm pmetric.ResourceMetrics, name string, points pmetric.NumberDataPointSlice) {
		if column, ok := dcgm.ByName(name); ok {
			if slices.Contains(inputs, column.Field) {
				events = b.decodeDCGM(events, rm, column, points)
			}
		} else {
			events = b.decodeOwn(events, rm, name, points)
		}
	})
	if len(b.annotate) == 0 {
		return events
	}
	var byProcess map[processKey]*device
	if b.annotate[schema.ProcessMemoryUsage.Name] {
		byProcess = b.devicesByProcess()
	}
	b.eachMetric(func(rm pmetric.ResourceMetrics, name string, points pmetric.NumberDataPointSlice) {
		h := b.hosts[hostName(rm)]
		if !b.annotate[name] || h == nil {
			return
		}
		_, fromDCGM := dcgm.ByName(name)
		for _, p := range points.All() {
			if _, stamped := p.Attributes().Get(schema.AttrGPUWorkloadClass); stamped {
				continue
			}
			e := event{kind: stampEvent, at: p.Timestamp(), host: h, point: p, metric: name, points: points}
			switch {
			case fromDCGM:
				e.device = h.devices[dcgmKey(labelsOf(p))]
			case name == schema.ProcessMemoryUsage.Name:
				e.device = byProcess[processKey{h, series.Number(p.Attributes(), schema.AttrProcessPID)}]
			default:
				e.device = h.devices[ownKey(p)]
			}
			events = append(events, e)
		}
	})
	return events
}

func (b *batch) decodeOwn(events []event, rm pmetric.ResourceMetrics, name string, points pmetric.NumberDataPointSlice) []event {
	fields := inputsByMetric[name]
	kind, classified := fieldEvent, false
	switch name {
	case schema.GPUXid.Name:
		kind = xidEvent
	case schema.GPUAllocation.Name:
		kind = allocationEvent
	case schema.GPUWorkloadState.Name, schema.GPURealUtilization.Name, schema.GPUWorkloadTime.Name:
		classified = true
	default:
		if len(fields) == 0 {
			return events
		}
	}
	for _, p := range points.All() {
		e := event{kind: kind, at: p.Timestamp(), value: series.Value(p), point: p}
		if len(fields) > 0 {
			var ok bool
			if e.field, ok = selectInput(fields, p); !ok {
				continue
			}
		}
		key := ownKey(p)
		if e.device = b.device(rm, key, p); e.device == nil {
			continue
		}
		if classified {
			e.device.classifiedElsewhere(b, p)
			continue
		}
		events = append(events, e)
	}
	return events
}

func selectInput(fields []gpu.Field, p pmetric.NumberDataPoint) (gpu.Field, bool) {
	if fields[0] == gpu.Utilization {
		// The conventions do not require hw.gpu.task.
		if _, ok := p.Attributes().Get(schema.AttrHWGPUTask); !ok {
			return gpu.Utilization, true
		}
	}
	return series.SelectField(fields, p.Attributes())
}

func (b *batch) decodeDCGM(events []event, rm pmetric.ResourceMetrics, column dcgm.Column, points pmetric.NumberDataPointSlice) []event {
	for _, p := range points.All() {
		labels := labelsOf(p)
		d := b.device(rm, dcgmKey(labels), p)
		if d == nil {
			continue
		}
		d.fromDCGM = true
		events = append(events, event{
			kind: fieldEvent, at: p.Timestamp(), device: d, point: p,
			field: column.Field, value: column.Convert(series.Value(p)), ofPod: labels.Pod() != "",
		})
	}
	return events
}

// deviceKey is a GPU within one sender. A sender that relays dcgm-exporters
// names each GPU's host on its points.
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

func hostName(rm pmetric.ResourceMetrics) string {
	attributes := rm.Resource().Attributes()
	return cmp.Or(series.Text(attributes, schema.AttrServiceInstanceID), series.Text(attributes, schema.AttrHostName))
}

// maxIDLength bounds what a sender can make the processor remember per GPU.
const maxIDLength = 256

// device returns a GPU's state, creating it if there is room.
func (b *batch) device(rm pmetric.ResourceMetrics, key deviceKey, p pmetric.NumberDataPoint) *device {
	if key.id == "" || len(key.id) > maxIDLength {
		return nil
	}
	name := hostName(rm)
	h := b.hosts[name]
	var d *device
	if h != nil {
		d = h.devices[key]
	}
	if d == nil {
		if b.gpus >= b.cfg.MaxGPUs {
			b.overflowed("More GPUs report here than max_gpus allows, so the rest pass through unclassified. Raise max_gpus, or spread the hosts over more gateways.")
			return nil
		}
		if h == nil {
			h = &host{resource: pcommon.NewResource(), devices: map[deviceKey]*device{}, stamped: map[uint64]stampedSeries{}}
			rm.Resource().CopyTo(h.resource)
			b.hosts[name] = h
		}
		d = newDevice(h, key, p, b.now)
		h.devices[key] = d
		b.gpus++
	}
	// A pod's resource holds its allocation, but the GPU's results belong to the host.
	if _, ofPod := rm.Resource().Attributes().Get(schema.AttrK8sPodUID); !ofPod || d.fromDCGM {
		b.homes[h] = rm
	}
	return d
}

type processKey struct {
	host *host
	pid  int
}

// devicesByProcess finds the GPU of each process that is on exactly one.
func (b *batch) devicesByProcess() map[processKey]*device {
	found := map[processKey]*device{}
	b.eachMetric(func(rm pmetric.ResourceMetrics, name string, points pmetric.NumberDataPointSlice) {
		h := b.hosts[hostName(rm)]
		if h == nil || (name != schema.ProcessGPUMemoryUsage.Name && name != schema.ProcessGPUUtilization.Name) {
			return
		}
		for _, p := range points.All() {
			key, d := processKey{h, series.Number(p.Attributes(), schema.AttrProcessPID)}, h.devices[ownKey(p)]
			if other, seen := found[key]; seen && other != d {
				d = nil
			}
			found[key] = d
		}
	})
	return found
}
