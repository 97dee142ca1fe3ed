package gpuclassifyprocessor

import (
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/classify"
)

// usedClasses holds the classes in which a holder has spent time.
type usedClasses [classify.NumClasses]bool

// record notes time in a class, and says whether that class has a counter.
// The classes that a bill lists always have one, so that they show 0 and not nothing.
func (u *usedClasses) record(class classify.Class, spent time.Duration) (isOpen bool) {
	u[class] = u[class] || spent > 0
	return u[class] || class == classify.Idle || class == classify.LowUtilization || class == classify.Unknown
}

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
