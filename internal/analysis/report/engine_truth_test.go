package report_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/inference/engine"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
	"github.com/gpuproc/gpuproc/internal/testing/batch"
	"github.com/gpuproc/gpuproc/internal/testing/truth"
)

// TestAnEnginesValuesAreTrueOrMarkedOrAbsent starts from the text of a metrics endpoint, and passes it through
// the parser, the tracker, the reader and the report. Every second engine counts tokens only when a request ends.
func TestAnEnginesValuesAreTrueOrMarkedOrAbsent(t *testing.T) {
	const runs = 144
	var unmarked, checked int
	for seed := range uint64(runs) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 14))
			run := truth.NewRun(random)
			for run.Tokens == nil {
				run = truth.NewRun(random)
			}
			run.RequestSteps = float64(seed%2) * []float64{0.05, 0.7, 3.3, 12.5}[random.IntN(4)]
			fault := append(slices.Clone(truth.Faults), "")[int(seed/2)%(len(truth.Faults)+1)]
			t.Log(fault, run.RequestSteps)
			r := reportOfScrapes(t, run, run.Scrapes(fault, random), optionsFor(t, run, random))
			if got := r.Cost.Get("output_tokens"); got.OK && len(r.Of("output_tokens")) == 0 {
				assert.GreaterOrEqual(t, got.Value, 0.9*run.Values(run.Time(2), run.Time(run.Steps-2))["output_tokens"], "the whole run's tokens")
			}
			for _, p := range append(r.Stages, r.Period) {
				values := slices.Concat(p.Cost, p.Summary)
				for key, want := range run.Values(timerange.Seconds(p.From), timerange.Seconds(p.To)) {
					got, name := values.Get(key), p.Name+" "+key
					checked++
					switch {
					case !got.OK:
						assert.NotEmpty(t, p.Absent[key], "%s is absent without a reason", name)
					case key == "prompt_tokens_per_second" && run.RequestSteps > 0:
						assert.Contains(t, p.Partial, key, "llama.cpp may leave out what its cache has")
					case slices.Contains(p.Partial, key):
						assert.NotEmpty(t, fault, "%s of a sound engine is partial", name)
						assert.Less(t, got.Value, 2*want, "%s: not even a mark excuses a counter's past", name)
					case slices.Contains(p.Estimated, key) && run.RequestSteps > 0:
					default:
						unmarked++
						assert.LessOrEqual(t, math.Abs(got.Value-want), tolerance*want, "%s is %g without a mark, and not %g", name, got.Value, want)
					}
				}
			}
		})
	}
	if checked > runs {
		assert.Greater(t, float64(unmarked)/float64(checked), 0.5, "the share of values that need no mark")
	}
}

func reportOfScrapes(t *testing.T, run *truth.Run, scrapes []string, o *report.Options) *report.Report {
	data, registry := o.NewData(), series.NewRegistry(&series.Scope{}, 0)
	var tracker engine.Tracker
	for _, c := range run.Collect() {
		if !c.OfEngine {
			data.Read(batch.Of(truth.Host, c.Points...))
			continue
		}
		scrape, err := engine.Parse([]byte(scrapes[c.Step]), engine.Hints{})
		require.NoError(t, err)
		group := registry.Group(series.HostResource(truth.Host), series.NewLabels(
			series.Str(schema.AttrInferenceEngine, scrape.Engine), series.Int(schema.AttrInferenceServerPID, 500),
			series.Str(schema.AttrServerAddress, "127.0.0.1"), series.Int(schema.AttrServerPort, 8000),
		))
		now := timerange.Time(run.Time(c.Step) + run.EnginePhase)
		if c.Step == 0 {
			tracker.Started = timerange.Time(truth.Origin - 3600)
		}
		group.Set(schema.InferenceStatus, series.NewLabels(series.Str(schema.AttrInferenceState, "up")), opt.Some(1))
		tracker.Write(scrape, now, func(string) *series.Group { return group }, true)
		data.Read(registry.Flush(now))
	}
	r, err := report.Build(data, o, report.Source{Name: "a generated run"})
	require.NoError(t, err)
	return r
}
