package store

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// Memory is the store of a run that was read from this host, a file or a collector.
type Memory struct {
	Data *timerange.Data
	// JobOf, if set, gives the job's id of each series of a process, for a caller that knows more than its attributes say.
	JobOf func(*timerange.Series) string
	// Only, if set, says which series count.
	Only func(*timerange.Series) bool
}

// Read implements Store. It never fails.
func (m *Memory) Read(_ context.Context, grid Grid, queries ...Query) error {
	m.ReadBetween(grid.Edges(), queries...)
	return nil
}

// ReadBetween is Read for steps of any lengths.
func (m *Memory) ReadBetween(edges []float64, queries ...Query) {
	onGPU := m.Data.OnGPUs()
	for _, q := range queries {
		for _, g := range m.groups(&q, onGPU) {
			g.Values = reduce(g.series, q.Reduce, edges)
			if slices.ContainsFunc(g.Values, func(v float64) bool { return !math.IsNaN(v) }) {
				q.Take(g.Row)
			}
		}
	}
}

type group struct {
	Row
	series timerange.Set
}

func (m *Memory) groups(q *Query, onGPU func(*timerange.Series) bool) (groups []*group) {
	byKey, values := map[string]*group{}, make([]string, len(q.By))
	for _, s := range m.Data.Of(q.Metric) {
		if (q.Key != "" && !slices.Contains(q.Values, s.Get(q.Key))) || (q.Place != Anywhere && onGPU(s) != (q.Place == OnGPU)) {
			continue
		}
		if m.Only != nil && !m.Only(s) {
			continue
		}
		for i, attribute := range q.By {
			values[i] = s.Get(attribute)
			if attribute == schema.AttrHPCJobID && m.JobOf != nil {
				values[i] = m.JobOf(s)
			}
		}
		key := s.Host + "\x00" + strings.Join(values, "\x00")
		if byKey[key] == nil {
			g := &group{Row: Row{Host: s.Host, Attributes: make(map[string]string, len(values))}}
			for i, attribute := range q.By {
				g.Attributes[attribute] = values[i]
			}
			byKey[key], groups = g, append(groups, g)
		}
		byKey[key].series = append(byKey[key].series, s)
	}
	return groups
}

func reduce(set timerange.Set, how Reduce, edges []float64) []float64 {
	steps := len(edges) - 1
	values, totals, seconds := NewValues(steps), make([]float64, steps), make([]float64, steps)
	for _, s := range set {
		s.EachStep(edges, func(i int, total, alive float64) {
			totals[i], seconds[i] = totals[i]+total, seconds[i]+alive
			if !(values[i] >= total/alive) {
				values[i] = total / alive
			}
		})
	}
	for i := range values {
		switch length := edges[i+1] - edges[i]; {
		case seconds[i] == 0:
		case how == Mean:
			values[i] = totals[i] / seconds[i]
		case how == Rate:
			values[i] = totals[i] / length
		case how == Total:
			values[i] = set.Increase(timerange.Window{From: edges[0], To: edges[i+1]}).Value
		case how == Count:
			values[i] = seconds[i] / length
		}
	}
	return values
}

// Copying is a store that also puts what it reads into data, so that a report can be made of a server's steps.
type Copying struct {
	Store
	Data *timerange.Data
	// Keep says which rows to copy. It may change their attributes.
	Keep func(*Query, *Row) bool
}

// Read implements Store.
func (c *Copying) Read(ctx context.Context, grid Grid, queries ...Query) error {
	edges, copying := grid.Edges(), slices.Clone(queries)
	for i := range queries {
		q := &queries[i]
		copying[i].Take = func(row Row) {
			if q.Take != nil {
				q.Take(row)
			}
			for i, v := range row.Values {
				if q.Sparse && math.IsNaN(v) {
					row.Values[i] = 0
				}
			}
			switch {
			case q.Reduce == Count || !c.Keep(q, &row):
			case q.Reduce == Total:
				c.Data.AddTotals(q.Metric, row.Host, row.Attributes, edges, row.Values)
			default:
				c.Data.AddSteps(q.Metric, row.Host, row.Attributes, edges, row.Values)
			}
		}
	}
	return c.Store.Read(ctx, grid, copying...)
}
