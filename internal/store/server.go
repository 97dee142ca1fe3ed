package store

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// Server is the store of a Prometheus, VictoriaMetrics, Thanos or Mimir, which adds the samples up itself. Its steps are whole seconds.
type Server struct {
	Client   *promquery.Client
	Clusters promquery.Clusters
	Hosts    promquery.Hosts
	// Matchers narrow every series, OfGPUs those that have a GPU, and OfProcesses those of the processes on the hosts.
	Matchers, OfGPUs, OfProcesses string
	// GPUs is about how many there are, which sizes the queries.
	GPUs int
	// Interval is the usual time between two samples. Survey finds it, and each host's own.
	Interval  time.Duration
	intervals map[string]time.Duration
}

// Survey finds how often the hosts were sampled in the minutes up to a time. Without samples then, it assumes once a minute.
func (s *Server) Survey(ctx context.Context, at time.Time) error {
	const window = 5 * time.Minute
	s.intervals = map[string]time.Duration{}
	selector := promquery.Selector("", promquery.Heartbeat, s.Hosts.Matcher(promquery.LongestQuery/2), s.Matchers)
	err := s.Client.Samples(ctx, selector, at.Add(-window), at, func(matrix model.Matrix) error {
		for _, series := range matrix {
			var intervals []time.Duration
			for i := 1; i < len(series.Values); i++ {
				intervals = append(intervals, series.Values[i].Timestamp.Sub(series.Values[i-1].Timestamp))
			}
			if len(intervals) > 0 {
				s.intervals[s.hostOf(series.Metric)] = median(intervals)
			}
		}
		return nil
	})
	s.Interval = cmp.Or(median(slices.Collect(maps.Values(s.intervals))), time.Minute)
	return err
}

func median(values []time.Duration) time.Duration {
	if len(values) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(values))[(len(values)-1)/2]
}

// LeastStep returns the seconds of the shortest step that is sure to hold a sample.
func (s *Server) LeastStep() float64 { return math.Round(2 * s.Interval.Seconds()) }

func (s *Server) hostOf(labels model.Metric) string {
	host, _ := text.Label(s.Clusters.HostName(labels))
	return host
}

// Read implements Store.
func (s *Server) Read(ctx context.Context, grid Grid, queries ...Query) error {
	rows, steps, first := make([]map[string]*Row, len(queries)), len(grid.Edges())-1, 0
	for _, run := range grid {
		g := promquery.Grid{Origin: timerange.Time(run.From), Step: time.Duration(run.Step) * time.Second, Steps: run.Steps}
		requests := make([]promquery.Request, len(queries))
		for i := range queries {
			q := &queries[i]
			if rows[i] == nil {
				rows[i] = map[string]*Row{}
			}
			requests[i] = promquery.Request{
				Series: s.GPUs * max(len(q.Values), 1), Expression: func(hosts string) string { return s.expression(g, q, hosts) },
				Take: func(r promquery.Row) { s.merge(s.rowOf(rows[i], q, r, steps), first, q.Reduce, g.Step, r.Values[1:]) },
			}
		}
		err := g.Read(ctx, s.Client, s.Hosts, requests...)
		if err != nil {
			return err
		}
		first += run.Steps
	}
	for i, q := range queries {
		for _, key := range slices.Sorted(maps.Keys(rows[i])) {
			q.Take(*rows[i][key])
		}
	}
	return nil
}

func (s *Server) expression(g promquery.Grid, q *Query, hosts string) string {
	matchers := []string{hosts, s.Matchers}
	if q.Key != "" {
		matchers = append(matchers, promquery.OneOf(promquery.LabelOf(q.Key), q.Values...))
	}
	if slices.Contains(q.By, schema.AttrHWID) {
		matchers = append(matchers, s.OfGPUs)
	} else if q.Place != Anywhere {
		matchers = append(matchers, s.OfProcesses)
	}
	selector, window := promquery.Selector(promquery.NameOf(q.Metric), matchers...), max(g.Step, (3*s.Interval).Truncate(time.Millisecond))
	aggregation, each := "avg", g.Over("avg_over_time", selector)
	switch q.Reduce {
	case Highest:
		aggregation = "max"
	case Peak:
		aggregation, each = "max", g.Over("max_over_time", selector)
	case Rate:
		aggregation, each = "sum", g.Rate(selector, window)
	case Total:
		aggregation, each = "max", g.Over("last_over_time", selector)
	case Count:
		aggregation, each = "sum", g.Over("count_over_time", selector)
	}
	if q.Place != Anywhere {
		onGPU := promquery.Selector(promquery.NameOf(schema.ProcessGPUMemoryUsage), hosts, s.Matchers, s.OfProcesses)
		each += fmt.Sprintf(" %s on (%s, %s) %s", map[Place]string{OnGPU: "and", OffGPU: "unless"}[q.Place],
			promquery.PlaceLabels, promquery.LabelOf(schema.AttrProcessPID), g.Over("count_over_time", onGPU))
	}
	labels := make([]string, len(q.By))
	for i, attribute := range q.By {
		labels[i] = promquery.LabelOf(attribute)
	}
	if q.Sparse {
		return promquery.By(aggregation, labels, each) + " > 0"
	}
	return promquery.By(aggregation, labels, each)
}

// rowOf returns the row of a series. Several have one if the server has relabelled their host.
func (s *Server) rowOf(rows map[string]*Row, q *Query, r promquery.Row, steps int) *Row {
	row := &Row{Host: s.hostOf(r.Labels), Cluster: s.Clusters.Of(r.Labels).Cluster, Attributes: make(map[string]string, len(q.By))}
	key := []string{row.Host}
	for _, attribute := range q.By {
		row.Attributes[attribute], _ = text.Label(r.Get(promquery.LabelOf(attribute)))
		key = append(key, row.Attributes[attribute])
	}
	joined := strings.Join(key, "\x00")
	if rows[joined] == nil {
		row.Values, rows[joined] = NewValues(steps), row
	}
	return rows[joined]
}

func (s *Server) merge(row *Row, first int, how Reduce, step time.Duration, values []float64) {
	usual := float64(step) / float64(cmp.Or(s.intervals[row.Host], s.Interval))
	for i, v := range values {
		// A step holds a sample more or less as its edges fall, and one that is missing makes no gap.
		if series := max(math.Round(v/usual), 1); how == Count && math.Abs(v-series*usual) <= series*(1+usual/100) {
			v = series
		} else if how == Count {
			v /= usual
		}
		if !math.IsNaN(v) && !(row.Values[first+i] > v) {
			row.Values[first+i] = v
		}
	}
}
