package feed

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

// byPrometheusName returns metrics by the names of their series, of which a histogram has two that matter.
// It adds the metric that carries the collector's clock.
func byPrometheusName(metrics []*schema.Metric) map[string]*schema.Metric {
	byName := map[string]*schema.Metric{NameOf(clockMetric): clockMetric}
	for _, m := range metrics {
		if m.Kind == schema.Histogram {
			byName[NameOf(m)+"_bucket"], byName[NameOf(m)+"_sum"] = m, m
		} else {
			byName[NameOf(m)] = m
		}
	}
	return byName
}

var attributesByLabel = func() map[string]string {
	byLabel := map[string]string{}
	for _, attribute := range schema.Attributes {
		byLabel[LabelOf(attribute)] = attribute
	}
	return byLabel
}()
