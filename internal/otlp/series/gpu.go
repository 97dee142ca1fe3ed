package series

import (
	"strconv"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// Text returns an attribute as text, or "".
func Text(attributes pcommon.Map, key string) string {
	if v, ok := attributes.Get(key); ok {
		return v.AsString()
	}
	return ""
}

// Number returns an attribute that is an integer or spells one, or -1.
func Number(attributes pcommon.Map, key string) int {
	v, ok := attributes.Get(key)
	if !ok {
		return -1
	}
	if v.Type() == pcommon.ValueTypeInt {
		return int(v.Int())
	}
	n, err := strconv.Atoi(v.Str())
	if err != nil {
		return -1
	}
	return n
}

// DeviceOf is the reverse of DeviceLabels.
func DeviceOf(attributes pcommon.Map) gpu.Device {
	return gpu.Device{
		ID:     Text(attributes, schema.AttrHWID),
		Parent: Text(attributes, schema.AttrHWParent),
		Model:  Text(attributes, schema.AttrHWModel),
		Index:  Number(attributes, schema.AttrGPUIndex),
		Minor:  -1,
	}
}

// DeviceLabels returns the attributes of a device's own series.
func DeviceLabels(d *gpu.Device) Labels {
	return NewLabels(
		Str(schema.AttrHWID, d.ID),
		Int(schema.AttrGPUIndex, d.Index),
		Str(schema.AttrHWModel, d.Model),
		Str(schema.AttrHWParent, d.Parent),
	)
}

// HolderLabels returns a holder's attributes.
func HolderLabels(h gpu.Holder) Labels {
	return NewLabels(
		Str(schema.AttrHPCScheduler, h.Scheduler),
		Str(schema.AttrHPCJobID, h.Job),
		Str(schema.AttrProcessOwner, h.User),
		Str(schema.AttrHPCJobAccount, h.Account),
		Str(schema.AttrHPCJobPartition, h.Partition),
		Str(schema.AttrHPCJobQOS, h.QOS),
		Str(schema.AttrHPCJobName, h.JobName),
		Str(schema.AttrHPCJobArrayID, h.ArrayJob),
		Str(schema.AttrHPCJobArrayTask, h.ArrayTask),
		Str(schema.AttrK8sPodUID, h.PodUID),
		Str(schema.AttrK8sPodName, h.PodName),
		Str(schema.AttrK8sNamespaceName, h.Namespace),
	)
}

// FieldLabels holds the attributes that each field adds to its device's.
var FieldLabels = func() (labels [gpu.NumFields]Labels) {
	for f, spec := range gpu.Specs {
		labels[f] = NewLabels(Str(spec.Key, spec.Value))
		switch spec.Metric {
		case schema.HWPower, schema.HWEnergy, schema.HWErrors, schema.HWStatus:
			// The semantic conventions require hw.type on these.
			labels[f] = labels[f].With(Str(schema.AttrHWType, "gpu"))
		}
	}
	return labels
}()

// SelectField returns the one of fields that a point with these attributes holds.
func SelectField(fields []gpu.Field, attributes pcommon.Map) (gpu.Field, bool) {
	return gpu.Select(fields, func(key string) string { return Text(attributes, key) })
}
