package gpu

import (
	"strconv"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/gpuproc/gpuproc/internal/schema"
)

var fieldsByMetric = func() map[string][]Field {
	m := map[string][]Field{}
	for f, s := range Specs {
		m[s.Metric.Name] = append(m[s.Metric.Name], Field(f))
	}
	return m
}()

// FieldsOf returns the fields that a metric carries, if any.
func FieldsOf(metric string) []Field { return fieldsByMetric[metric] }

// Select returns the one of fields that a point with these attributes holds.
func Select(fields []Field, attributes pcommon.Map) (Field, bool) {
	for _, f := range fields {
		if Specs[f].Selector.Match(attributes) {
			return f, true
		}
	}
	return 0, false
}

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

// DeviceOf is the reverse of Device.Labels.
func DeviceOf(attributes pcommon.Map) Device {
	return Device{
		ID:     Text(attributes, schema.AttrHWID),
		Parent: Text(attributes, schema.AttrHWParent),
		Model:  Text(attributes, schema.AttrHWModel),
		Index:  Number(attributes, schema.AttrGPUIndex),
		Minor:  -1,
	}
}
