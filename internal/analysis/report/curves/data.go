// Package curves keeps a run's series in bounded memory, whichever source they
// come from, and answers what they did in any window.
package curves

import (
	"hash/maphash"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// MaxSeries bounds the series. The last fifth is kept for those that belong to no process.
const MaxSeries = 12000

// Part is the attribute that tells a histogram's series apart: a bucket's upper bound, or SumPart.
const Part = "le"

// SumPart is the Part of a histogram's sum.
const SumPart = "sum"

// Data is a run. Only one goroutine may use it at a time.
type Data struct {
	// Span is from the first point to the last.
	Span Window
	// Dropped says that there were more than MaxSeries.
	Dropped bool
	// OnSeries, if set, sees each series when it is new.
	OnSeries func(*Series)

	// plan returns the run's window and the edges of its stages, once it is known when the data begins.
	plan     func(first float64) (Window, []float64)
	run      Window
	pins     []float64
	byKey    map[uint64]*Series
	byMetric [len(schema.All)]Set
}

// New returns empty data. The windows that plan names are kept exact.
func New(plan func(first float64) (run Window, edges []float64)) *Data {
	return &Data{plan: plan, byKey: map[uint64]*Series{}, run: Always}
}

// Replan is for a run whose beginning becomes known after the first points.
func (d *Data) Replan() {
	d.run, d.pins = d.plan(d.Span.From)
	d.pins = slices.Sorted(slices.Values(append(d.pins, d.run.From, d.run.To)))
}

// Wanted lists the metrics that a report reads.
var Wanted = slices.DeleteFunc(slices.Clone(schema.All[:]), func(m *schema.Metric) bool {
	return m.Component == schema.HWPower.Component && !slices.Contains([]*schema.Metric{
		schema.HWGPUUtilization, schema.HWGPUMemoryUsage, schema.HWPower, schema.HWEnergy, schema.GPUPCIeThroughput, schema.GPUThrottled, schema.GPUAllocation,
		schema.GPUClockFrequency, schema.ProcessGPUMemoryUsage, schema.ProcessGPUMemoryPeak, schema.ProcessGPUEnergy, schema.ProcessCPUTime, schema.ProcessIO,
		schema.ProcessDiskIO, schema.ProcessCPULimit, schema.ProcessIOWaitTime,
	}, m) || m == schema.GPUAllocationTime || m == schema.GPUHealth || m == schema.GPUWorkloadState
})

// Sample is one point of one series.
type Sample struct {
	Metric     *schema.Metric
	Host, Part string
	Attributes pcommon.Map
	// Start is 0 where the source has no start times.
	At, Start, Value float64
}

// Take takes the wanted points of a batch.
func (d *Data) Take(batch pmetric.Metrics) {
	for rm, m := range series.Metrics(batch) {
		metric := schema.Lookup(m.Name())
		if !slices.Contains(Wanted, metric) {
			continue
		}
		resource := rm.Resource().Attributes()
		sample := func(p series.Point, part string, value float64) Sample {
			// The k8sattributes processor puts a pod's name on the resource.
			if name, ok := resource.Get(schema.AttrK8sPodName); ok {
				p.Attributes().PutStr(schema.AttrK8sPodName, name.AsString())
			}
			return Sample{metric, series.Text(resource, schema.AttrHostName), part, p.Attributes(), float64(p.Timestamp()/1e3) / 1e6, float64(p.StartTimestamp()/1e3) / 1e6, value}
		}
		if points, ok := series.Points(m); ok {
			for _, p := range points.All() {
				if v := series.Value(p); v.OK {
					d.Add(sample(p, "", v.Value))
				}
			}
		} else if m.Type() == pmetric.MetricTypeHistogram {
			for _, p := range m.Histogram().DataPoints().All() {
				if h := series.HistogramOf(p); !p.Flags().NoRecordedValue() && len(h.Counts) == len(h.Bounds)+1 {
					below := 0.0
					for i, bound := range append(h.Bounds, math.Inf(1)) {
						below += h.Counts[i]
						d.Add(sample(p, strconv.FormatFloat(bound, 'g', -1, 64), below))
					}
					d.Add(sample(p, SumPart, h.Sum))
				}
			}
		}
	}
}

// Add takes a sample. Each series's samples must come in order.
func (d *Data) Add(sample Sample) {
	if len(d.byKey) == 0 {
		d.Span = Window{sample.At, sample.At}
		d.Replan()
	}
	key, labels := keyOf(&sample)
	s := d.byKey[key]
	isNew := s == nil
	if isNew {
		if len(d.byKey) >= MaxSeries || (len(d.byKey) >= MaxSeries*4/5 && strings.HasPrefix(sample.Metric.Name, "process.")) {
			d.Dropped = true
			return
		}
		s = &Series{}
		d.byKey[key], d.byMetric[sample.Metric.Index] = s, append(d.byMetric[sample.Metric.Index], s)
	}
	if isNew || labels != s.labels {
		s.labels, s.attributes = labels, map[string]string{schema.AttrHostName: text.Clean(sample.Host), Part: sample.Part}
		for name, v := range sample.Attributes.All() {
			s.attributes[name], _ = text.Label(v.AsString())
		}
	}
	if isNew && d.OnSeries != nil {
		d.OnSeries(s)
	}
	d.Span = Window{min(d.Span.From, sample.At), max(d.Span.To, sample.At)}
	s.add(&sample, d)
}

var seed = maphash.MakeSeed()

// keyOf returns a hash of what identifies the sample's series, and one of all its
// attributes. The kernel's and the engines' totals go on when a process gets a
// title or an engine a PID, so those attributes do not count.
func keyOf(s *Sample) (key, labels uint64) {
	type pair struct {
		name, text string
		number     int64
	}
	key = maphash.Comparable(seed, pair{s.Host, s.Part, int64(s.Metric.Index)})
	ofProcess := strings.HasPrefix(s.Metric.Name, "process.") && s.Metric != schema.ProcessGPUEnergy && s.Metric != schema.ProcessIOWaitTime
	ofEngine := s.Metric.Component == schema.InferenceStatus.Component && s.Metric != schema.InferenceStatus
	for name, v := range s.Attributes.All() {
		hash := maphash.Comparable(seed, pair{name, v.Str(), v.Int()})
		labels += hash
		switch name {
		case schema.AttrProcessPID, schema.AttrHWID, schema.AttrCPUMode, schema.AttrDiskIODirection, schema.AttrCPUPool:
			key += hash
		case schema.AttrInferenceServerPID, schema.AttrContainerID, schema.AttrK8sPodUID, schema.AttrK8sPodName:
			if !ofProcess && !ofEngine {
				key += hash
			}
		default:
			if !ofProcess {
				key += hash
			}
		}
	}
	return key, labels
}

// Of returns a metric's series.
func (d *Data) Of(metrics ...*schema.Metric) (set Set) {
	for _, m := range metrics {
		set = append(set, d.byMetric[m.Index]...)
	}
	return set
}
