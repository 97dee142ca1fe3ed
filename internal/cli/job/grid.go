// Package job finds a job in a Prometheus by its id and makes its report. The server adds up the samples of a
// large or long job, so that the queries and the memory hardly grow with either.
package job

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// grid is equal steps of time, in each of which the server adds up the samples.
type grid struct {
	origin time.Time
	step   time.Duration
	steps  int
}

// newGrid cuts a time range into at most so many steps, of at least a length. A range shorter than that ends with its one step.
func newGrid(from, to time.Time, most int, least time.Duration) grid {
	steps := max(min(int(to.Sub(from)/least), most), 1)
	step := max(to.Sub(from)/time.Duration(steps), least).Truncate(time.Millisecond)
	return grid{origin: to.Add(-time.Duration(steps) * step), step: step, steps: steps}
}

// edge returns when a step ends. The first step is 1, so edge 0 is the start.
func (g grid) edge(step int) time.Time { return g.origin.Add(time.Duration(step) * g.step) }

func (g grid) over(function, selector string) string {
	return fmt.Sprintf("%s(%s[%s])", function, selector, promquery.Duration(g.step))
}

// rate is the rise per second of a window. VictoriaMetrics's rate() would divide by the time in which a series existed.
func rate(selector string, window time.Duration) string {
	return fmt.Sprintf("(increase(%s[%s]) / %g)", selector, promquery.Duration(window), window.Seconds())
}

func by(aggregation string, labels []string, of string) string {
	return fmt.Sprintf("%s by (%s) (%s)", aggregation, strings.Join(append([]string{promquery.HostLabels}, labels...), ","), of)
}

// mean weighs the samples alike, also where other labels have cut a series into several.
func (g grid) mean(labels []string, selector string) string {
	return by("sum", labels, g.over("sum_over_time", selector)) + " / " + by("sum", labels, g.over("count_over_time", selector))
}

// row is a series on a grid. It has a value for each edge, which is NaN where the server has none.
type row struct {
	labels model.Metric
	values []float64
}

func (r row) get(label string) string { return string(r.labels[model.LabelName(label)]) }

// gpuKey identifies a GPU across hosts.
type gpuKey struct{ host, id string }

func gpuOf(labels model.Metric) gpuKey {
	return gpuKey{promquery.Host(labels), string(labels[model.LabelName(idLabel)])}
}

// request is an expression whose series are wanted.
type request struct {
	// expression takes a matcher of the hosts, which may be empty.
	expression func(hosts string) string
	// series is about how many it gives on all hosts.
	series int
	// wants may pass over a series before it takes any memory.
	wants func(model.Metric) bool
	take  func(row)
}

// hostList is some hosts, and the label that has their names. Without names it is all hosts.
type hostList struct {
	label string
	names []string
}

func (h hostList) matcher() string {
	if len(h.names) == 0 {
		return ""
	}
	return promquery.OneOf(h.label, h.names...)
}

const (
	// pointsPerAnswer keeps an answer at a few megabytes, and longestQuery is under the 16 KiB that VictoriaMetrics takes.
	pointsPerAnswer, longestQuery = 200_000, 15 << 10
	requestLabel                  = "gpuproc_request"
)

// read asks for several expressions in each query. If the server refuses one for its size, it asks for fewer hosts at a time.
func (g grid) read(ctx context.Context, client *promquery.Client, hosts hostList, requests ...request) error {
	for len(requests) > 0 {
		n, series := 1, requests[0].series
		for ; n < len(requests); n++ {
			series += requests[n].series
			if series*g.steps > pointsPerAnswer || len(union(requests[:n+1], hosts)) > longestQuery {
				break
			}
		}
		err := g.readTogether(ctx, client, hosts, requests[:n])
		if err != nil {
			return err
		}
		requests = requests[n:]
	}
	return nil
}

func union(requests []request, hosts hostList) string {
	parts := make([]string, len(requests))
	for i, r := range requests {
		parts[i] = fmt.Sprintf(`label_replace(%s, "%s", "%d", "", "")`, r.expression(hosts.matcher()), requestLabel, i)
	}
	return strings.Join(parts, " or ")
}

func (g grid) readTogether(ctx context.Context, client *promquery.Client, hosts hostList, requests []request) error {
	ask := func(names []string) error {
		query := union(requests, hostList{label: hosts.label, names: names})
		if len(query) > longestQuery && len(names) > 1 {
			return promquery.ErrTooLarge
		}
		matrix, err := client.Range(ctx, query, g.origin, g.edge(g.steps), g.step)
		for i, r := range requests {
			for _, s := range matrix {
				if string(s.Metric[requestLabel]) == fmt.Sprint(i) && (r.wants == nil || r.wants(s.Metric)) {
					r.take(g.rowOf(s))
				}
			}
		}
		return err
	}
	if len(hosts.names) == 0 {
		return ask(nil)
	}
	return promquery.SplitList(hosts.names, ask)
}

func (g grid) rowOf(s *model.SampleStream) row {
	r := row{labels: s.Metric, values: slices.Repeat([]float64{math.NaN()}, g.steps+1)}
	for _, pair := range s.Values {
		edge := int(math.Round(float64(pair.Timestamp.Time().Sub(g.origin)) / float64(g.step)))
		if v := float64(pair.Value); edge >= 0 && edge <= g.steps && !math.IsInf(v, 0) {
			r.values[edge] = v
		}
	}
	return r
}
