package reader

import (
	"cmp"
	"hash/maphash"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// Host returns the name of the host that a resource describes. The instance id
// comes first: it is what Prometheus keeps, and a gateway may put its own
// host.name on everything that it relays.
func Host(resource pcommon.Map) string {
	return cmp.Or(series.Text(resource, schema.AttrServiceInstanceID), series.Text(resource, schema.AttrHostName))
}

// kind groups the metrics by which attributes identify their series.
type kind uint8

const (
	// byEveryAttribute is for counters that gpuproc adds up, which start from 0 under new attributes, and for all of a GPU.
	byEveryAttribute kind = iota
	// ofProcess series go on when their process gets a name, a job or an engine.
	ofProcess
	// ofEngine series go on when their engine gets a PID or a pod.
	ofEngine
)

var kinds = func() (kinds [len(schema.All)]kind) {
	for _, m := range schema.All {
		switch {
		case m == schema.ProcessGPUEnergy, m == schema.ProcessIOWaitTime, m == schema.ProcessGroupCPUUtilization:
			kinds[m.Index] = byEveryAttribute
		case strings.HasPrefix(m.Name, "process."):
			kinds[m.Index] = ofProcess
		case m == schema.InferenceStatus, m == schema.InferenceServerInfo, m == schema.InferenceServerGpus:
			kinds[m.Index] = byEveryAttribute
		case m.Component == schema.InferenceStatus.Component:
			kinds[m.Index] = ofEngine
		}
	}
	return kinds
}()

// identifies reports whether an attribute tells a metric's series apart, and does not merely describe them.
func identifies(m *schema.Metric, attribute string) bool {
	switch kinds[m.Index] {
	case ofProcess:
		switch attribute {
		case schema.AttrProcessPID, schema.AttrHWID, schema.AttrCPUMode, schema.AttrCPUPool,
			schema.AttrDiskIODirection, schema.AttrNetworkIODirection, schema.AttrProcessWaitReason:
			return true
		}
		return false
	case ofEngine:
		switch attribute {
		case schema.AttrInferenceServerPID, schema.AttrContainerID, schema.AttrK8sPodUID, schema.AttrK8sPodName, schema.AttrK8sNamespaceName:
			return false
		}
	}
	return true
}

// isAnnotation reports whether an attribute is one that gpuclassify adds to another component's gauge.
func isAnnotation(m *schema.Metric, attribute string) bool {
	switch attribute {
	case schema.AttrGPUWorkloadClass, schema.AttrGPUWorkloadBottleneck, schema.AttrGPURealUtilizationBand:
		return !isDerived(m)
	}
	return false
}

// isDerived reports whether a metric is the processor's, and so no evidence of what a host measured or when.
func isDerived(m *schema.Metric) bool { return m.Component == schema.GPUHealth.Component }

var seed = maphash.MakeSeed()

// hashes returns a hash of what identifies a point's series within its host, and
// one of all its attributes. Neither depends on the order of the attributes.
func hashes(m *schema.Metric, attributes pcommon.Map) (key, all uint64) {
	key = maphash.Comparable(seed, m.Index)
	for name, v := range attributes.All() {
		if isAnnotation(m, name) {
			continue
		}
		var value uint64
		if v.Type() == pcommon.ValueTypeInt {
			value = maphash.Comparable(seed, v.Int())
		} else {
			value = maphash.String(seed, v.Str())
		}
		// The product ties each value to its name, so that two attributes cannot swap values unnoticed.
		hash := value * (maphash.String(seed, name) | 1)
		all += hash
		if identifies(m, name) {
			key += hash
		}
	}
	return key, all
}
