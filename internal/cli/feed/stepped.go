package feed

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/prometheus/common/model"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// Stepped gives series that a server has added up in equal steps of time, as if a collector had read once in each.
type Stepped struct {
	Source string
	Start  time.Time
	Step   time.Duration
	Series []SteppedSeries
}

// SteppedSeries has a value for the start and one for the end of each step, or NaN. All have as many.
// A counter's is its value then. A gauge's is its mean in the step, and the one for the start is not used.
type SteppedSeries struct {
	Metric *schema.Metric
	Labels model.Metric
	Values []float64
}

// Name implements Feed.
func (s *Stepped) Name() string { return s.Source }

// Live implements Feed.
func (*Stepped) Live() bool { return false }

// Run implements Feed.
func (s *Stepped) Run(ctx context.Context, _ *zap.Logger, consume Consumer) error {
	type converted struct {
		*promSeries
		values []float64
	}
	byHost, edges := map[string][]converted{}, 0
	for _, one := range s.Series {
		c := converted{newPromSeries(one.Metric, labelsOf(one.Labels)), one.Values}
		byHost[c.host], edges = append(byHost[c.host], c), len(c.values)
	}
	hosts := slices.Sorted(maps.Keys(byHost))
	for edge := 0; edge < edges && ctx.Err() == nil; edge++ {
		at := s.Start.Add(time.Duration(edge) * s.Step)
		for _, host := range hosts {
			b := newBatchBuilder(host)
			for _, c := range byHost[host] {
				s.write(b, c.promSeries, c.values, edge, at)
			}
			err := consume(b.batch)
			if err != nil {
				return outcome(ctx, err)
			}
		}
	}
	return nil
}

// write gives a gauge a point where its first step begins too, since a point describes the time since the one before.
// It ends the gauge where a step is missing, which the reader would otherwise take for one late reading.
func (s *Stepped) write(b *batchBuilder, series *promSeries, values []float64, edge int, at time.Time) {
	has := func(step int) bool { return step >= 1 && step < len(values) && !math.IsNaN(values[step]) }
	switch {
	case series.metric.Kind == schema.Counter:
		if !math.IsNaN(values[edge]) {
			b.point(series, at).SetDoubleValue(values[edge])
		}
	case has(edge):
		b.point(series, at).SetDoubleValue(values[edge])
	default:
		if has(edge - 1) {
			b.stalenessMarker(series, at.Add(-s.Step/2))
		}
		if has(edge + 1) {
			b.point(series, at).SetDoubleValue(values[edge+1])
		}
	}
}
