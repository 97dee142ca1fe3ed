package report

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/batch"
)

// requestsOf is an engine that serves one request after another in some spans of time, at 1,000 tokens a second.
func requestsOf(engine string, requestSeconds float64, spans ...[2]float64) story {
	e := strings.Replace(engineOn(8000), "vllm", engine, 1)
	return story{
		"inference.tokens gen_ai.token.type=output" + e: func(t float64) (tokens float64) {
			for _, span := range spans {
				tokens += 1000 * requestSeconds * math.Floor((min(max(t, span[0]), span[1])-span[0])/requestSeconds+1e-9)
			}
			return tokens
		},
		"inference.requests.running" + e: func(t float64) float64 {
			if slices.ContainsFunc(spans, func(span [2]float64) bool { return t >= span[0] && t < span[1] }) {
				return 1
			}
			return 0
		},
	}
}

func TestALoadGeneratorsStartAndEndDiluteNoStage(t *testing.T) {
	const rate = "output_tokens_per_second"
	for name, row := range map[string]struct {
		story     story
		tolerance float64
		estimated bool
	}{
		"short requests": {
			story: requestsOf("llama_cpp", 0.1, [2]float64{10.7, 49.2}, [2]float64{50.8, 60.3}), tolerance: 0.001, estimated: true,
		},
		"long requests": {
			story: requestsOf("llama_cpp", 5, [2]float64{10.7, 45.7}, [2]float64{55.4, 65.4}), tolerance: 0.01, estimated: true,
		},
		"a rest, and a load from just before the mark is read": {
			story: requestsOf("vllm", 0.001, [2]float64{10.7, 30}, [2]float64{49.88, 80.5}), tolerance: 0.01,
		},
		"a load up to the mark, then a slow start": {
			story: requestsOf("vllm", 0.001, [2]float64{10.7, 50}, [2]float64{60.5, 80.5}), tolerance: 0.01,
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := row.story.watched(t, Options{}, command(0, slices.Concat(stageAt(9.9, "a"), stageAt(49.9, "b"))...))
			require.Len(t, r.Stages, 2)
			for _, stage := range r.Stages {
				assert.InEpsilon(t, 1000, stage.Summary.Get(rate).Value, row.tolerance, stage.Name)
			}
			assert.Equal(t, row.estimated, slices.Contains(r.Stages[1].Estimated, rate))
		})
	}
}

func TestALongLoadsRateNeedsNoMark(t *testing.T) {
	r := requestsOf("llama_cpp", 5, [2]float64{10.9, 90.9}).report(t, Options{}, 100, 1)
	assert.InEpsilon(t, 1000, r.Summary.Get("output_tokens_per_second").Value, 0.001)
	assert.Empty(t, r.Estimated)
}

func TestTokensThatAnEngineDoesNotCountMakeTheCostPartial(t *testing.T) {
	for batches, partial := range map[float64]bool{250: false, 1005: false, 4000: true} {
		s := serves(8000, 0, 10, 50).with(story{"inference.batches" + engineOn(8000): rising(batches, 10, 50)})
		r := s.report(t, Options{}, 60, 1)
		assert.Equal(t, partial, slices.Contains(r.Partial, joulesPerTokens), batches)
		assert.Equal(t, partial, noteOfKind(r, NoteUncounted) != "", batches)
	}
}

func TestValuesThatAreOlderThanTheirScrapesLeaveAShortRunInDoubt(t *testing.T) {
	for seconds, estimated := range map[float64]bool{45: true, 600: false} {
		var o Options
		data, s := o.NewData(), serves(8000, 0, 0, 1e9)
		for at := 0.0; at <= seconds; at += 15 {
			data.Read(batch.Of("node", s.points(at)...))
		}
		r, err := Build(data, &o, Source{Lag: 5})
		require.NoError(t, err)
		assert.Equal(t, estimated, slices.Contains(r.Estimated, joulesPerTokens), seconds)
	}
}
