package live

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/testing/batch"
)

// counterCell feeds one counter's samples to a cell.
type counterCell struct{ cell }

func (c *counterCell) Sample(s *reader.Sample) {
	c.Series = s.Series
	c.add(s)
}

func (*counterCell) Event(reader.Event) {}

func TestALiveRateIsRightOrAbsent(t *testing.T) {
	const rate, busy = 700, 40
	for requestSeconds, shown := range map[int]bool{1: true, 4: false, 10: false} {
		var c counterCell
		r := reader.New(reader.Options{Metrics: []*schema.Metric{schema.InferenceTokens}, MaxSeries: 9}, &c)
		for second := range busy + 2 {
			tokens := float64(min(second, busy) / requestSeconds * requestSeconds * rate)
			r.Read(batch.Of("a", batch.Point{Series: "inference.tokens inference.engine=llama_cpp", At: 1e9 + float64(second), Value: tokens}))
			draft := engineDraft{output: &c.cell}
			draft.Running = opt.Some(float64(min(max(busy-second, 0), 1)))
			switch got := draft.outputRate(); {
			case second > 3 && second < busy && shown:
				assert.Equal(t, opt.Some(rate), got)
			case second <= busy && !shown:
				assert.False(t, got.OK, "%v at %d s of requests of %d s", got, second, requestSeconds)
			case !shown:
				assert.Equal(t, opt.Some(0), got, "at rest")
			}
		}
	}
}

func TestALoadsFirstSecondsHaveNoLowRate(t *testing.T) {
	// TGI's counters appear with its first answer, and open with a 0.
	for engine, first := range map[string]int{"vllm": 0, "tgi": 10} {
		var c counterCell
		var got opt.Float
		r := reader.New(reader.Options{Metrics: []*schema.Metric{schema.InferenceTokens}, MaxSeries: 9}, &c)
		for second := first; second < 20; second++ {
			tokens := 1000 * max(float64(second)-10.8, 0)
			r.Read(batch.Of("a", batch.Point{Series: "inference.tokens inference.engine=" + engine, At: 1e9 + float64(second), Value: tokens}))
			got = (&engineDraft{output: &c.cell}).outputRate()
			if second > 10 && got.OK {
				assert.InEpsilon(t, 1000, got.Value, 1e-6, "%s at %d s", engine, second)
			}
		}
		assert.True(t, got.OK, engine)
	}
}

func TestNoLiveRateWhileBatchesOutrunTheTokens(t *testing.T) {
	for batches, want := range map[float64]opt.Float{41: opt.Some(40), 10: opt.Some(40), 400: {}} {
		var c counterCell
		var got opt.Float
		r := reader.New(reader.Options{Metrics: []*schema.Metric{schema.InferenceTokens}, MaxSeries: 9}, &c)
		for second := range 10 {
			at, tokens := 1e9+float64(second), float64(40*second)
			r.Read(batch.Of("a", batch.Point{Series: "inference.tokens inference.engine=llama_cpp", At: at, Value: tokens}))
			draft := engineDraft{output: &c.cell, batchRate: opt.Some(batches)}
			got = draft.outputRate()
		}
		assert.Equal(t, want, got, batches)
	}
}

// Eight requests run at 100 tokens a second each. The long ones take 12 s, and the others half a second.
func TestALiveRateBesideLongRequests(t *testing.T) {
	for _, engine := range []string{"tgi", "llama_cpp", "sglang"} {
		for _, long := range []float64{0, 2, 7} {
			s, shown, of := NewState(), 0, " inference.engine="+engine
			for second := range 60 {
				at, rounds := float64(second), float64(second/12)
				ended, latencies := 2*at*(8-long)+rounds*long, at*(8-long)+12*rounds*long
				points := []batch.Point{
					{Series: "inference.tokens gen_ai.token.type=output" + of, Value: 100 * latencies},
					{Series: "inference.requests.running" + of, Value: 8},
					{Series: "gen_ai.server.request.duration" + of, Histogram: &series.Histogram{Counts: []float64{ended}, Sum: latencies}},
				}
				if engine == "llama_cpp" {
					points[2] = batch.Point{Series: "inference.batches" + of, Value: 100 * at}
				}
				for i := range points {
					points[i].At = origin + at
				}
				if got := s.Apply(batch.Of("a", points...))[0].Engines[0].OutputRate; got.OK {
					shown++
					assert.InEpsilon(t, 800, got.Value, 0.16, "%s with %g long requests at %d s", engine, long, second)
				}
			}
			assert.True(t, long > 0 || shown > 50, engine)
		}
	}
}

func TestALiveRateOfAnSGLangThatCountsTokensAsItMakesThem(t *testing.T) {
	s, got := NewState(), opt.Float{}
	for second := range 10 {
		const of = " inference.engine=sglang"
		at := origin + float64(second)
		got = s.Apply(batch.Of("a",
			batch.Point{Series: "inference.tokens gen_ai.token.type=output" + of, At: at, Value: 800 * float64(second)},
			batch.Point{Series: "inference.requests.running" + of, At: at, Value: 8},
			batch.Point{Series: "gen_ai.server.request.duration" + of, At: at, Histogram: &series.Histogram{Counts: []float64{1}, Sum: 1}},
		))[0].Engines[0].OutputRate
	}
	assert.Equal(t, opt.Some(800), got)
}
