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
