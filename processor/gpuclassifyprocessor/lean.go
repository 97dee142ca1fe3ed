package gpuclassifyprocessor

import (
	"slices"

	"go.opentelemetry.io/collector/pdata/pmetric"
)

// dropMetrics removes the metrics with some names from a batch.
func dropMetrics(metrics pmetric.Metrics, names []string) {
	if len(names) == 0 {
		return
	}
	for _, resource := range metrics.ResourceMetrics().All() {
		for _, scope := range resource.ScopeMetrics().All() {
			scope.Metrics().RemoveIf(func(m pmetric.Metric) bool { return slices.Contains(names, m.Name()) })
		}
	}
}
