package promquery

import (
	"strings"

	"github.com/prometheus/otlptranslator"

	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// NameOf spells a metric as the Prometheus exporter and Prometheus's own OTLP receiver do.
func NameOf(m *schema.Metric) string {
	kinds := map[schema.Kind]otlptranslator.MetricType{
		schema.Gauge: otlptranslator.MetricTypeGauge, schema.UpDown: otlptranslator.MetricTypeNonMonotonicCounter,
		schema.Counter: otlptranslator.MetricTypeMonotonicCounter, schema.Histogram: otlptranslator.MetricTypeHistogram,
	}
	namer := otlptranslator.MetricNamer{WithMetricSuffixes: true}
	name, _ := namer.Build(otlptranslator.Metric{Name: m.Name, Unit: m.Unit, Type: kinds[m.Kind]}) // our names are valid
	return name
}

// LabelOf spells an attribute as a label.
func LabelOf(attribute string) string { return strings.ReplaceAll(attribute, ".", "_") }

// Heartbeat matches the series that show that a host has data. They are two, since the first can be switched off and the second
// can go with its GPU. The label state keeps out the hostmetrics receiver's series of the same name.
var Heartbeat = strings.Join([]string{
	OneOf("__name__", NameOf(schema.SystemMemoryUsage), NameOf(schema.HWStatus)), OneOf(LabelOf(schema.AttrSystemMemoryState), "used", ""),
	Equal("state", ""), OneOf(LabelOf(schema.AttrHWState), "failed", ""), OneOf(LabelOf(schema.AttrGPUIndex), "0", ""),
}, ",")
