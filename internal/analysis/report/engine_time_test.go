package report

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// phase is what an engine and its GPU do up to a second.
type phase struct{ until, rate, running, queued, queueGrowth, cache, busy, dram, tensor float64 }

var (
	decoding = phase{rate: 1000, running: 20, cache: 0.5, busy: 0.96, dram: 0.68, tensor: 0.11}
	resting  = phase{}
	spinning = phase{running: 20, cache: 0.5, busy: 1}
)

func (p phase) upTo(second float64) phase { p.until = second; return p }

func (p phase) but(change func(*phase)) phase { change(&p); return p }

// engineIn tells of an engine on one GPU, which draws 100 W and 300 W more when it is busy.
func engineIn(name string, phases ...phase) story {
	gauge := func(of func(p phase, since float64) float64) func(float64) float64 {
		return func(t float64) float64 {
			i := max(slices.IndexFunc(phases, func(p phase) bool { return t <= p.until }), 0)
			if i == 0 {
				return of(phases[0], t)
			}
			return of(phases[i], t-phases[i-1].until)
		}
	}
	counter := func(rate func(phase) float64) func(float64) float64 {
		return func(t float64) (sum float64) {
			from := 0.0
			for _, p := range phases {
				sum, from = sum+rate(p)*max(min(t, p.until)-from, 0), p.until
			}
			return 5000 + sum
		}
	}
	e, g := strings.Replace(engineOn(8000), "vllm", name, 1), " hw.id=GPU-0 gpu.index=0"
	return story{
		"inference.status inference.state=up" + e:       steady(1),
		"inference.tokens gen_ai.token.type=output" + e: counter(func(p phase) float64 { return p.rate }),
		"inference.tokens gen_ai.token.type=input" + e:  counter(func(p phase) float64 { return 2 * p.rate }),
		"inference.requests.running" + e:                gauge(func(p phase, _ float64) float64 { return p.running }),
		"inference.requests.waiting" + e:                gauge(func(p phase, since float64) float64 { return p.queued + p.queueGrowth*since }),
		"inference.kv_cache.utilization" + e:            gauge(func(p phase, _ float64) float64 { return p.cache }),
		"hw.gpu.utilization hw.gpu.task=general" + g:    gauge(func(p phase, _ float64) float64 { return p.busy }),
		"gpu.activity gpu.unit=dram" + g:                gauge(func(p phase, _ float64) float64 { return p.dram }),
		"gpu.activity gpu.unit=tensor" + g:              gauge(func(p phase, _ float64) float64 { return p.tensor }),
		"hw.power" + g:                                  gauge(func(p phase, _ float64) float64 { return 100 + 300*p.busy }),
		"hw.energy" + g:                                 counter(func(p phase) float64 { return 100 + 300*p.busy }),

		"process.gpu.memory.usage process.pid=8001 inference.server.pid=8000" + g: steady(70 << 30),
	}
}

func TestAnEnginesVerdictAndRate(t *testing.T) {
	stale := spinning.but(func(p *phase) { p.busy = 0 })
	computing := decoding.but(func(p *phase) { p.rate = 0 })
	for name, c := range map[string]struct {
		engine  string
		phases  []phase
		cause   string
		rate    float64
		stalled float64
	}{
		"a stall":                {"vllm", []phase{decoding.upTo(8), spinning.upTo(40)}, "engine_stall", 200, 32},
		"a stall that ends":      {"vllm", []phase{decoding.upTo(10), spinning.upTo(30), decoding.upTo(40)}, "engine_stall", 500, 20},
		"a stall from the start": {"vllm", []phase{spinning.upTo(40)}, "engine_stall", 0, 40},
		"a stall that has begun": {"vllm", []phase{decoding.upTo(30), spinning.upTo(40)}, "memory_bandwidth", 750, 0},
		"a deadlock": {"vllm", []phase{decoding.upTo(20), stale.but(func(p *phase) { p.queueGrowth = 3 }).upTo(40)},
			"engine_stall", 500, 20},
		"gauges after an abort": {"vllm", []phase{decoding.upTo(22), stale.upTo(40)}, "memory_bandwidth", 1000, 0},
		"a long prompt":         {"vllm", []phase{decoding.upTo(10), computing.upTo(30), decoding.upTo(40)}, "memory_bandwidth", 500, 0},
		"a prompt with no end": {"vllm", []phase{decoding.upTo(10), computing.but(func(p *phase) { p.queued = 4 }).upTo(40)},
			"unknown", 250, 0},
		"TGI's long request":     {"tgi", []phase{decoding.upTo(20), computing.upTo(40)}, "memory_bandwidth", 1000, 0},
		"TGI in an empty kernel": {"tgi", []phase{decoding.upTo(20), spinning.upTo(40)}, "engine_stall", 500, 20},
		"rests between requests": {"vllm", []phase{decoding.upTo(6.3), resting.upTo(31.6), decoding.upTo(40)}, "few_requests", 1000, 0},
		"no request":             {"vllm", []phase{resting.upTo(40)}, "few_requests", 0, 0},
		"one request at a time":  {"vllm", []phase{decoding.but(func(p *phase) { p.running = 1 }).upTo(40)}, "few_requests", 1000, 0},
		"a queue":                {"vllm", []phase{decoding.but(func(p *phase) { p.queued = 30 }).upTo(40)}, "queue", 1000, 0},
		"a queue, a full cache": {"vllm", []phase{decoding.but(func(p *phase) { p.queued, p.cache = 30, 0.98 }).upTo(40)}, "kv_cache", 1000,
			0},
		"a full cache, no queue": {"vllm", []phase{decoding.but(func(p *phase) { p.cache = 0.98 }).upTo(40)}, "memory_bandwidth", 1000, 0},
		"a queue, full of work": {"vllm", []phase{decoding.but(func(p *phase) { p.queued, p.tensor, p.dram = 30, 0.7, 0.3 }).upTo(40)},
			"gpu", 1000, 0},
		"requests, an idling GPU": {"vllm", []phase{decoding.but(func(p *phase) { p.busy = 0.3 }).upTo(40)}, "host_wait", 1000, 0},
	} {
		r := engineIn(c.engine, c.phases...).report(t, Options{}, 40, 1)
		assert.Equal(t, c.cause, r.Limit.Cause, "%s: %s", name, r.Limit.Explanation)
		assert.InDelta(t, c.rate, r.Summary.Get(SweepAxis).Value, 1, name)
		assert.InDelta(t, c.stalled, r.EngineTime.Seconds.Get("stalled").Value, 0.01, name)
		assert.InDelta(t, c.stalled, r.Budget.Get("failed").Value, 0.01, name)
		assert.Empty(t, r.Partial, name)
		for _, parts := range []Values{r.EngineTime.Seconds, r.Budget} {
			var sum float64
			for _, part := range parts {
				sum += part.Number
			}
			assert.InDelta(t, 40, sum, 0.01, name)
		}
	}
}

func TestAStandstillOnUnknownGPUsPassesNoGate(t *testing.T) {
	s := engineIn("vllm", decoding.upTo(8), spinning.upTo(40)).with(story{"hw.gpu.utilization hw.gpu.task=general hw.id=GPU-1": steady(0)})
	for name := range s {
		if strings.HasPrefix(name, "process.") {
			delete(s, name)
		}
	}
	r := s.report(t, Options{}, 40, 1)
	assert.Contains(t, r.Partial, SweepAxis)
	assert.Contains(t, r.Limit.Advice, "--gpus")
	s["hw.gpu.utilization hw.gpu.task=general hw.id=GPU-1"] = steady(1)
	assert.Equal(t, "engine_stall", s.report(t, Options{}, 40, 1).Limit.Cause, "whichever GPU it has is busy")
}

func TestRestsBetweenTwoScrapesDiluteNoRate(t *testing.T) {
	var phases []phase
	for at := 0.0; at < 41; at += 1.4 {
		phases = append(phases, decoding.upTo(at+0.7), resting.upTo(at+1.4))
	}
	r := engineIn("vllm", phases...).report(t, Options{Price: 3.6}, 40, 0.5)
	assert.Subset(t, r.Estimated, []string{SweepAxis, outputMoneyKey})
	assert.InEpsilon(t, 1000, r.Summary.Get(SweepAxis).Value, 0.1)
	assert.InEpsilon(t, 1, r.Cost.Get(outputMoneyKey).Value, 0.1)
	assert.InEpsilon(t, 20, r.EngineTime.Seconds.Get("waiting").Value, 0.1)
	assert.Empty(t, engineIn("vllm", decoding.upTo(41)).report(t, Options{Price: 1}, 40, 0.5).Of(SweepAxis))
}

func TestTheBestLoadsPrice(t *testing.T) {
	light := decoding.but(func(p *phase) { p.rate = 250 })
	r := engineIn("vllm", light.upTo(80), decoding.upTo(100)).report(t, Options{Price: 3.6}, 100, 1)
	assert.Equal(t, "few_requests", r.Limit.Cause)
	assert.InEpsilon(t, 1, r.Limit.BestLoad.Cost, 0.05)
	assert.InEpsilon(t, 2.5, r.Cost.Get(outputMoneyKey).Value, 0.01)
	assert.InEpsilon(t, 2.5, r.Limit.Speedup, 0.05)
}

func TestAWarmUpDilutesNoStage(t *testing.T) {
	warm := decoding.but(func(p *phase) { p.rate, p.running = 50, 1 })
	s := engineIn("vllm", resting.upTo(12), warm.upTo(15), resting.upTo(19.4), decoding.upTo(45), resting.upTo(52),
		warm.upTo(54), resting.upTo(58), decoding.but(func(p *phase) { p.rate = 3000 }).upTo(80.5), resting.upTo(200))
	r := s.watched(t, Options{}, command(0, slices.Concat(stageAt(9.9, "a"), stageAt(49.9, "b"))...))
	for i, rate := range []float64{1000, 3000} {
		assertFigures(t, map[string]float64{SweepAxis: rate, "output_tokens": rate * []float64{25.6, 22.5}[i]}, &r.Stages[i])
	}
	assert.NotEmpty(t, noteOfKind(r, NoteWarmUp))
	assert.Contains(t, r.Limit.Explanation, "best stage, b")
	assert.InEpsilon(t, 3000, r.Limit.BestLoad.Rate, 1e-4)
}

func benchResult(input, output, seconds float64) string {
	return fmt.Sprintf(`{"burstiness": Infinity, "note": "NaN", "duration": %g, "completed": 100, "total_input_tokens": %g, `+
		`"total_output_tokens": %g, "output_throughput": %g, "p99_ttft_ms": NaN}`, seconds, input, output, output/seconds)
}

func clientOf(t *testing.T, content string) *Client {
	path := filepath.Join(t.TempDir(), "bench.json")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	client, err := LoadClient(path)
	require.NoError(t, err)
	return client
}

func TestResultsThatWereAppendedAreStages(t *testing.T) {
	for _, between := range []string{"\n", ""} {
		r := FromClient(clientOf(t, benchResult(1, 2000, 1)+between+benchResult(1, 500, 1)), "bench.json")
		require.Len(t, r.Sweep, 2)
		assert.Equal(t, 500.0, r.Stages[1].ClientSummary.Get(SweepAxis).Value)
	}
}

func TestWhereTheClientDisagrees(t *testing.T) {
	for result, want := range map[string]struct{ note, marked string }{
		benchResult(80000, 40000, 40):  {},
		benchResult(400000, 40000, 40): {"prompt cache", "prompt_tokens_per_second"},
		benchResult(60000, 30000, 40):  {"40000 output tokens, and the client 30000.*other requests", "output_tokens"},
		benchResult(80000, 40000, 50):  {"over the 40s .* over 50s.*rests", SweepAxis},
	} {
		r := engineIn("llama_cpp", decoding.upTo(99)).report(t, Options{Price: 3.6}, 40, 0.5)
		require.Contains(t, r.Partial, "prompt_tokens_per_second")
		r.Estimated = nil
		r.AddClient(clientOf(t, result))
		if want.note == "" {
			assert.Empty(t, r.Notes)
			assert.Empty(t, slices.Concat(r.Partial, r.Estimated))
			continue
		}
		assert.Regexp(t, want.note, noteOfKind(r, NoteDisagreement))
		assert.NotEmpty(t, r.Of(want.marked), want.note)
	}
}

// The run costs 0.04, and the engine counts 80,000 input tokens.
func TestCachedInputHasItsTruePriceOrNone(t *testing.T) {
	s := engineIn("llama_cpp", decoding.upTo(99))
	r := s.report(t, Options{Price: 3.6}, 40, 0.5)
	assert.False(t, r.Cost.Get(inputMoneyKey).OK)
	assert.Contains(t, r.Absent[inputMoneyKey], "--requests")
	r.AddClient(clientOf(t, benchResult(8e6, 40000, 40)))
	assert.InEpsilon(t, 0.005, r.Cost.Get(inputMoneyKey).Value, 0.01)
	assert.NotContains(t, r.Absent, inputMoneyKey)
	assert.NotContains(t, r.Partial, inputMoneyKey)

	s["inference.prompt_cache.tokens"+strings.Replace(engineOn(8000), "vllm", "llama_cpp", 1)] = func(t float64) float64 { return 1900 * t }
	r = s.report(t, Options{Price: 3.6}, 40, 0.5)
	assert.InEpsilon(t, 0.5, r.Cost.Get(inputMoneyKey).Value, 0.01)
	assert.Empty(t, r.Partial)
	assert.Empty(t, r.Notes)
}
