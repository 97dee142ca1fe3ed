// Package schema names every metric and attribute that gpuproc emits. The
// names are declared in the components' metadata.yaml files, from which
// `make generate` writes generated.go.
package schema

// Kind is a metric's instrument.
type Kind uint8

const (
	// Gauge is a current reading.
	Gauge Kind = iota
	// UpDown is a current reading that may be added up, such as bytes in use.
	UpDown
	// Counter is a cumulative total that only rises.
	Counter
	// Histogram is a cumulative distribution.
	Histogram
)

// Metric describes one metric.
type Metric struct {
	// Index is the metric's position in All.
	Index       int
	Name        string
	Description string
	Unit        string
	Kind        Kind
	// Integer says that points hold int64 values rather than doubles.
	Integer bool
	// Optional says that the metric is off unless it is switched on.
	Optional bool
	// Component is the type of the component that emits the metric.
	Component string
}

// Attributes that no metric declares: those of the resource, and the stamp.
const (
	AttrHostName               = "host.name"
	AttrServiceName            = "service.name"
	AttrServiceInstanceID      = "service.instance.id"
	AttrGPURealUtilizationBand = "gpu.real_utilization.band"
)

// ServiceName is the service.name of every receiver's resource.
const ServiceName = "gpuproc"

var byName = func() map[string]*Metric {
	m := make(map[string]*Metric, len(All))
	for _, metric := range All {
		m[metric.Name] = metric
	}
	return m
}()

// Lookup returns the metric of that name, or nil.
func Lookup(name string) *Metric { return byName[name] }
