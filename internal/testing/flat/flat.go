// Package flat lays OTLP metrics out as a list of points, for checks that ask
// "what did this series say?".
package flat

import (
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// Point is one point. A histogram's value is its count.
type Point struct {
	Name                 string
	Attributes, Resource map[string]string
	Value                float64
	Histogram            *series.Histogram
	// Ended marks a point flagged NoRecordedValue.
	Ended     bool
	At, Start time.Time
}

// Points are in the order in which they came.
type Points []Point

// Of returns a batch's points.
func Of(batch pmetric.Metrics) (all Points) {
	for rm, m := range series.Metrics(batch) {
		add := func(p series.Point, flags pmetric.DataPointFlags, value float64) *Point {
			all = append(all, Point{
				Name: m.Name(), Attributes: texts(p.Attributes()), Resource: texts(rm.Resource().Attributes()), Value: value,
				Ended: flags.NoRecordedValue(), At: p.Timestamp().AsTime(), Start: p.StartTimestamp().AsTime(),
			})
			return &all[len(all)-1]
		}
		if points, ok := series.Points(m); ok {
			for _, p := range points.All() {
				add(p, p.Flags(), series.Value(p).Value)
			}
		} else if m.Type() == pmetric.MetricTypeHistogram {
			for _, p := range m.Histogram().DataPoints().All() {
				add(p, p.Flags(), float64(p.Count())).Histogram = series.HistogramOf(p)
			}
		}
	}
	return all
}

func texts(attributes pcommon.Map) map[string]string {
	m := make(map[string]string, attributes.Len())
	for key, v := range attributes.All() {
		m[key] = v.AsString()
	}
	return m
}

// Where returns the points for which keep holds.
func (ps Points) Where(keep func(*Point) bool) (found Points) {
	for i := range ps {
		if keep(&ps[i]) {
			found = append(found, ps[i])
		}
	}
	return found
}

// Named returns a metric's points that have these attributes, given as key,
// value, key, value. An empty value asks for an absent attribute.
func (ps Points) Named(name string, attributes ...string) Points {
	return ps.Where(func(p *Point) bool {
		matches := p.Name == name
		for i := 0; matches && i < len(attributes); i += 2 {
			matches = p.Attributes[attributes[i]] == attributes[i+1]
		}
		return matches
	})
}

// Live leaves out the end markers.
func (ps Points) Live() Points { return ps.Where(func(p *Point) bool { return !p.Ended }) }

// Ended returns the end markers.
func (ps Points) Ended() Points { return ps.Where(func(p *Point) bool { return p.Ended }) }

// Values returns the values of the live points.
func (ps Points) Values() (values []float64) {
	for _, p := range ps.Live() {
		values = append(values, p.Value)
	}
	return values
}

// Sum adds up the live points.
func (ps Points) Sum() (sum float64) {
	for _, v := range ps.Values() {
		sum += v
	}
	return sum
}
