package report_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/processor/processortest"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
	"github.com/gpuproc/gpuproc/internal/testing/batch"
	"github.com/gpuproc/gpuproc/internal/testing/truth"
	"github.com/gpuproc/gpuproc/processor/gpuclassifyprocessor"
)

const (
	truthRuns = 500
	tolerance = 0.02
)

// TestEveryValueIsTrueOrMarkedOrAbsent passes generated runs through the processor, the reader and the report.
// Every fourth run is undamaged. A failure names its seed: -run 'TestEveryValue/^123$'.
func TestEveryValueIsTrueOrMarkedOrAbsent(t *testing.T) {
	var unmarked, checked int
	for seed := range uint64(truthRuns) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 12))
			run := truth.NewRun(random)
			collections, damaged := run.Collect(), false
			for _, damage := range chooseDamages(seed, random) {
				t.Log(damage.Name)
				collections, damaged = damage.Apply(run, collections, random), true
			}

			r, err := reportOf(t, collections, optionsFor(t, run, random))
			if damaged && errors.Is(err, report.ErrSeveralRuns) {
				return // it asks, and gives no value
			}
			require.NoError(t, err)
			if !damaged {
				assert.Empty(t, r.Notes)
				assert.Len(t, r.Stages, 1)
			}
			for _, p := range append(r.Stages, r.Period) {
				plain, all := checkPeriod(t, run, r, &p, damaged)
				checkBudget(t, run, &p, damaged)
				if damaged {
					unmarked, checked = unmarked+plain, checked+all
				}
			}
			checkWholeRun(t, run, r)
			checkGates(t, r)
		})
	}
	// Marking everything would pass too, and would help nobody.
	if checked > truthRuns {
		assert.Greater(t, float64(unmarked)/float64(checked), 0.25, "the share of damaged runs' values that need no mark")
	}
}

func chooseDamages(seed uint64, random *rand.Rand) (chosen []truth.Damage) {
	picks := random.Perm(len(truth.Damages))[:seed%4]
	slices.Sort(picks)
	for _, i := range picks {
		chosen = append(chosen, truth.Damages[i])
	}
	return chosen
}

// optionsFor chooses the job, and a stage of at least 30 steps at any place.
func optionsFor(t *testing.T, run *truth.Run, random *rand.Rand) *report.Options {
	o := &report.Options{}
	if run.Tokens == nil {
		o.Job = truth.Job
	}
	from := run.Time(2) + random.Float64()*float64(run.Steps-35)*run.Step
	to := min(from+(30+random.Float64()*20)*run.Step, run.Time(run.Steps-2))
	stage, err := report.ParseStage(fmt.Sprintf("stage=%.3f..%.3f", from, to), time.Now())
	require.NoError(t, err)
	o.Stages = []report.Stage{stage}
	return o
}

func reportOf(t *testing.T, collections []truth.Collection, o *report.Options) (*report.Report, error) {
	data := o.NewData()
	next, err := consumer.NewMetrics(func(_ context.Context, b pmetric.Metrics) error {
		data.Read(b)
		return nil
	})
	require.NoError(t, err)
	factory := gpuclassifyprocessor.NewFactory()
	classifier, err := factory.CreateMetrics(t.Context(), processortest.NewNopSettings(factory.Type()), factory.CreateDefaultConfig(), next)
	require.NoError(t, err)
	for _, c := range collections {
		require.NoError(t, classifier.ConsumeMetrics(t.Context(), batch.Of(truth.Host, c.Points...)))
	}
	require.NoError(t, classifier.Shutdown(t.Context()))
	return report.Build(data, o, report.Source{Name: "a generated run"})
}

// checkPeriod returns how many of the period's values are present without a mark, and how many there should be.
func checkPeriod(t *testing.T, run *truth.Run, r *report.Report, p *report.Period, damaged bool) (unmarked, all int) {
	values := slices.Concat(p.Cost, p.Summary)
	for key, want := range run.Values(timerange.Seconds(p.From), timerange.Seconds(p.To)) {
		all++
		name, got := p.Name+" "+key, values.Get(key)
		switch {
		case !got.OK:
			assert.True(t, damaged, "%s is absent from an undamaged run: %s", name, p.Absent[key])
			assert.NotEmpty(t, p.Absent[key], "%s is absent without a reason", name)
		case slices.Contains(p.Partial, key):
			assert.True(t, damaged, "%s of an undamaged run is marked as partial", name)
			assert.NotEmpty(t, r.Notes, "%s is partial, and no note says why", name)
		default:
			unmarked++
			assert.LessOrEqual(t, math.Abs(got.Value-want), tolerance*want, "%s is %g and has no mark, but the truth is %g", name, got.Value, want)
		}
	}
	return unmarked, all
}

// checkWholeRun keeps a report from being right about a mere part of the run without saying so.
func checkWholeRun(t *testing.T, run *truth.Run, r *report.Report) {
	key := "joules"
	if run.Tokens != nil {
		key = "output_tokens"
	}
	// Nothing shows that the first or the last collection is missing.
	least := run.Values(run.Time(2), run.Time(run.Steps-2))[key]
	if got := r.Cost.Get(key); got.OK && len(r.Notes) == 0 {
		assert.GreaterOrEqual(t, got.Value, (1-tolerance)*least, "%s of the whole run", key)
	}
}

// checkBudget holds that a job's budget sums to its held time, and that time without readings is unmeasured and marks the totals.
func checkBudget(t *testing.T, run *truth.Run, p *report.Period, damaged bool) {
	if run.Tokens != nil {
		return
	}
	want := run.Values(timerange.Seconds(p.From), timerange.Seconds(p.To))
	held, gpus := want["gpu_seconds"], want["gpu_seconds"]/want["seconds"]
	var sum float64
	for _, part := range p.Budget {
		assert.GreaterOrEqual(t, part.Number, 0.0, part.Key)
		sum += part.Number
	}
	isPartial, unmeasured := slices.Contains(p.Partial, report.BudgetKey), p.Budget.Get("unmeasured").Value
	// The times of a period are the wall clock's, whose steps are no part of the run.
	if !isPartial || !slices.ContainsFunc(p.Partial, func(key string) bool { return key == "seconds" }) {
		assert.InEpsilon(t, held, sum, tolerance, "the parts of %q", p.Name)
	}
	if !damaged {
		assert.False(t, isPartial)
		assert.InDelta(t, 0, unmeasured, tolerance*held)
	}
	if unmeasured > tolerance*held+gpus*run.Step {
		assert.True(t, isPartial, "%g of %g GPU-seconds are unmeasured", unmeasured, held)
	}
	if !isPartial {
		// What a lost GPU would have done is among the failed time.
		busy, failed := p.Budget.Get("compute").Value+p.Budget.Get("communication").Value, p.Budget.Get("failed").Value
		assert.InDelta(t, want["avg_gpu_utilization"]*held, busy+failed/2, 2*tolerance*held+failed/2, "the busy time of %q", p.Name)
		return
	}
	for _, key := range []string{"gpu_seconds", "joules"} {
		assert.True(t, slices.Contains(p.Partial, key) || !p.Cost.Get(key).OK || unmeasured == sum, "%s of %q has no mark", key, p.Name)
	}
}

// checkGates gives each value a limit that every number keeps, so that only a mark can fail it.
func checkGates(t *testing.T, r *report.Report) {
	for _, key := range []string{"joules", "gpu_seconds", "budget.idle"} {
		rule, err := report.ParseRule(key+"<0", nil)
		require.NoError(t, err)
		isWhole := r.Cost.Get(key).OK && !slices.Contains(r.Partial, key)
		if key == "budget.idle" {
			isWhole = len(r.Budget) > 0 && !slices.Contains(r.Partial, report.BudgetKey)
		}
		assert.Equal(t, isWhole, len(r.Check([]report.Rule{rule})) == 0, key)
	}
}
