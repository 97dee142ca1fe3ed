package promquery

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/common/model"
)

// Grid is equal steps of time, in each of which the server adds up the samples.
type Grid struct {
	Origin time.Time
	// Step is in whole seconds.
	Step  time.Duration
	Steps int
}

// NewGrid covers a time range with at most so many steps, of at least a length. It begins less than a step before the range.
func NewGrid(from, to time.Time, most int, least time.Duration) Grid {
	step := (max(to.Sub(from)/time.Duration(most), least, 1) + time.Second - 1).Truncate(time.Second)
	steps := max(int((to.Sub(from)+step-1)/step), 1)
	return Grid{Origin: to.Add(-time.Duration(steps) * step), Step: step, Steps: steps}
}

// Edge returns when a step ends. The first step is 1, so edge 0 is the start.
func (g Grid) Edge(step int) time.Time { return g.Origin.Add(time.Duration(step) * g.Step) }

// Over applies a function to a selector's samples in each step.
func (g Grid) Over(function, selector string) string { return g.overWindow(function, selector, g.Step) }

// overWindow looks ahead of the times at which the query is evaluated. Those are multiples of the step, since
// the query frontends of Thanos and Mimir move any others there.
func (g Grid) overWindow(function, selector string, window time.Duration) string {
	var offset string
	if ahead := g.Origin.Sub(Align(g.Origin, g.Step)).Truncate(time.Millisecond); ahead > 0 {
		offset = " offset -" + Duration(ahead)
	}
	return fmt.Sprintf("%s(%s[%s]%s)", function, selector, Duration(window), offset)
}

// Rate is the rise per second in a window that ends with each step. VictoriaMetrics's rate() would divide by the time in which a
// series existed.
func (g Grid) Rate(selector string, window time.Duration) string {
	return fmt.Sprintf("(%s / %g)", g.overWindow("increase", selector, window), window.Seconds())
}

// By aggregates within each host.
func By(aggregation string, labels []string, of string) string {
	return fmt.Sprintf("%s by (%s) (%s)", aggregation, strings.Join(append([]string{PlaceLabels}, labels...), ","), of)
}

// Row is a series on a grid. It has a value for each edge, which is NaN at the first and where the server has none.
type Row struct {
	Labels model.Metric
	Values []float64
}

// Get returns a label.
func (r Row) Get(label string) string { return string(r.Labels[model.LabelName(label)]) }

// Request is an expression whose series are wanted.
type Request struct {
	// Expression takes a matcher of the hosts, which may be empty.
	Expression func(hosts string) string
	// Series is about how many it gives on all hosts.
	Series int
	Take   func(Row)
}

// Hosts is some hosts, and the label that has their names. Without names it is all hosts.
type Hosts struct {
	Label string
	Names []string
}

// Matcher is empty for all hosts, and for so many that it would be longer than a length.
func (h Hosts) Matcher(longest int) string {
	if matcher := OneOf(h.Label, h.Names...); len(h.Names) > 0 && len(matcher) < longest {
		return matcher
	}
	return ""
}

const (
	// LongestQuery is under the 16 KiB that VictoriaMetrics takes.
	LongestQuery = 15 << 10
	// pointsPerAnswer keeps an answer at about ten megabytes.
	pointsPerAnswer = 300_000
	requestLabel    = "gpuproc_request"
)

// Read asks for several expressions in each query. If the server refuses one for its size, it asks for fewer hosts at a time.
func (g Grid) Read(ctx context.Context, client *Client, hosts Hosts, requests ...Request) error {
	for len(requests) > 0 {
		n, series := 1, requests[0].Series
		for ; n < len(requests); n++ {
			series += requests[n].Series
			if series*g.Steps > pointsPerAnswer || len(union(requests[:n+1], hosts)) > LongestQuery {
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

func union(requests []Request, hosts Hosts) string {
	parts := make([]string, len(requests))
	for i, r := range requests {
		parts[i] = fmt.Sprintf(`label_replace(%s, "%s", "%d", "", "")`, r.Expression(hosts.Matcher(math.MaxInt)), requestLabel, i)
	}
	return strings.Join(parts, " or ")
}

func (g Grid) readTogether(ctx context.Context, client *Client, hosts Hosts, requests []Request) error {
	first := Align(g.Origin, g.Step)
	ask := func(names []string) error {
		query := union(requests, Hosts{Label: hosts.Label, Names: names})
		if len(query) > LongestQuery && len(names) > 1 {
			return ErrTooLarge
		}
		matrix, err := client.Range(ctx, query, first.Add(g.Step), first.Add(time.Duration(g.Steps)*g.Step), g.Step)
		slices.SortStableFunc(matrix, func(a, b *model.SampleStream) int { return requestOf(a) - requestOf(b) })
		for _, s := range matrix {
			if i := requestOf(s); i >= 0 && i < len(requests) {
				delete(s.Metric, requestLabel)
				requests[i].Take(g.rowOf(s, first))
			}
		}
		return err
	}
	if len(hosts.Names) == 0 {
		return ask(nil)
	}
	return SplitList(hosts.Names, ask)
}

func requestOf(s *model.SampleStream) int {
	i, err := strconv.Atoi(string(s.Metric[requestLabel]))
	if err != nil {
		return -1
	}
	return i
}

func (g Grid) rowOf(s *model.SampleStream, first time.Time) Row {
	r := Row{Labels: s.Metric, Values: slices.Repeat([]float64{math.NaN()}, g.Steps+1)}
	for _, pair := range s.Values {
		edge := int(math.Round(float64(pair.Timestamp.Time().Sub(first)) / float64(g.Step)))
		if v := float64(pair.Value); edge > 0 && edge <= g.Steps && !math.IsInf(v, 0) {
			r.Values[edge] = v
		}
	}
	return r
}
