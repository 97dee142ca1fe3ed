package report

import (
	"math"
	"slices"

	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/inference/engine"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// Each of these keys is all of the GPUs' cost over one kind of token, so the two do not add up.
const (
	outputMoneyKey = "cost_per_million_output_tokens"
	inputMoneyKey  = "cost_per_million_input_tokens"
)

var (
	perOutputTokenKeys = []string{"joules_per_1000_output_tokens", "gpu_seconds_per_1000_output_tokens", outputMoneyKey}
	// gpuSumKeys are the keys whose values lack a part if a GPU is not counted.
	gpuSumKeys = append([]string{inputMoneyKey, "gpu_seconds", "joules", "cost"}, perOutputTokenKeys...)
)

// addTokenCost adds what a token costs. u is the usage of the whole active time.
func (s *target) addTokenCost(p *Period, t tally, u usage) {
	watts := t.whileLoaded(func(w timerange.Window) timerange.Measure { return s.totalUsage(w).watts })
	gpus := t.whileLoaded(func(w timerange.Window) timerange.Measure { return s.totalUsage(w).share })
	perToken := func(key string, perSecond timerange.Measure, kind string) {
		reason := s.absentBecause(u, noEnergy)
		if !t.count(s.tokens(kind)).AtLeast(1) && u.share.OK {
			reason = "no " + kind + " token was counted"
		}
		p.put(&p.Cost, key, perSecond.Over(t.rate(s.tokens(kind))), reason)
	}
	// Pauses are too short for their power to be told from the load's, so their energy stays in.
	perToken("joules_per_1000_output_tokens", watts.Times(1000*t.withPauses()), "output")
	perToken("gpu_seconds_per_1000_output_tokens", gpus.Times(1000), "output")
	if s.price > 0 {
		money := gpus.Times(1e6 * s.price / secondsPerHour)
		perToken(outputMoneyKey, money, "output")
		perToken(inputMoneyKey, money, "input")
	}
	if u.shared || s.wholeGPUs {
		p.markEstimated(p.Cost, outputMoneyKey, inputMoneyKey)
	}
	p.put(&p.Cost, "output_tokens", t.count(s.tokens("output")), whyAbsent(s.tokens("output")))
}

// qualify adds the marks and reasons that concern an engine's period as a whole.
func (s *target) qualify(p *Period, w timerange.Window, t tally) {
	active := t.active
	if s.omitsCached() {
		p.markCachedInput()
	}
	if s.losesSight(w) {
		p.markPartial(p.Summary, "output_tokens_per_second", "prompt_tokens_per_second", "requests_per_second", "total_requests")
		p.markPartial(p.Cost, append([]string{"output_tokens", inputMoneyKey}, perOutputTokenKeys...)...)
	}
	if s.silence != "" {
		s.explainSilence(p)
	}
	if len(s.unsure) > 0 || s.movedIn(active) {
		p.markPartial(p.Cost, gpuSumKeys...)
	}
	if s.uncountedTokens(w) > 0 {
		p.markPartial(p.Summary, "output_tokens_per_second")
		p.markPartial(p.Cost, append([]string{"output_tokens"}, perOutputTokenKeys...)...)
	}
	activeTime{Window: timerange.Window{To: t.seconds()}, doubt: s.lag + t.doubt}.markRates(p)
	// The two edges may each move the count by what was in flight.
	const tolerance = 0.01
	if tokens := p.Cost.Get("output_tokens"); tokens.OK && s.countsAtEnd() && s.inFlight(w.From)+s.inFlight(w.To) > tolerance*tokens.Value {
		p.markEstimated(p.Summary, "output_tokens_per_second", "prompt_tokens_per_second")
		p.markEstimated(p.Cost, append([]string{"output_tokens", inputMoneyKey}, perOutputTokenKeys...)...)
	}
}

// uncountedTokens returns how many output tokens the engine has at least made in a window beyond those that it has counted, or 0.
// llama.cpp counts none of a request that is cancelled, and each of its batches makes a token or reads a part of a prompt.
func (s *target) uncountedTokens(w timerange.Window) float64 {
	const smallestPromptBatch, tolerance = 256, 0.05
	counted := s.counted(w)
	batches, output := s.ofEngine(schema.InferenceBatches).Increase(counted), s.tokens("output").Increase(counted)
	uncounted := batches.Value - output.Value - s.tokens("input").Increase(counted).Value/smallestPromptBatch
	if !batches.OK || !output.OK || output.Partial || uncounted < max(tolerance*output.Value, 2) {
		return 0
	}
	return uncounted
}

func (s *target) explainSilence(p *Period) {
	reason, keys := "the engine gave no metrics", slices.Concat(SummaryKeys, perOutputTokenKeys[:2], []string{"output_tokens"})
	if s.silence == "loading" {
		reason, keys = "the engine was still loading", slices.Concat(SummaryKeys, CostKeys)
		p.Cost, p.Partial, p.Coverage, p.Estimated = nil, nil, nil, nil
	}
	for _, key := range keys {
		p.put(nil, key, timerange.Measure{}, reason)
	}
}

// countsAtEnd reports whether the engine counts a request's tokens only when the request ends.
// For SGLang that depends on the version, and shows in a counter that stands still while requests run.
func (s *target) countsAtEnd() bool {
	if name := s.engine.Get(engineName); name != identity.SGLang {
		return engine.CountsAtEnd(name)
	}
	points, running := s.progress(), s.ofEngine(schema.InferenceRequestsRunning)
	for i := 2; i < len(points); i++ {
		if points[i].Total > points[i-1].Total && rests(points, i, -1) &&
			running.Rate(timerange.Window{From: points[i-2].At, To: points[i-1].At}).AtLeast(0.5) {
			return true
		}
	}
	return false
}

// promptly is how soon after an edge a scrape must come to show the counts at that edge, in seconds. A mark asks for such a scrape.
const promptly = 0.25

// inFlight returns how many tokens may have been made on one side of a time and counted on the other.
func (s *target) inFlight(t float64) float64 {
	points := s.progress()
	if len(points) < 2 {
		return 0
	}
	i := slices.IndexFunc(points, func(p timerange.Point) bool { return p.At >= t })
	if i < 0 {
		i = len(points) - 1
	}
	running := s.ofEngine(schema.InferenceRequestsRunning)
	requestsAt := func(at float64) float64 {
		return math.Ceil(running.Rate(timerange.Window{From: at - 0.01, To: at}).Value - 1e-3)
	}
	requests, between := requestsAt(points[i].At), 0.0
	if i > 0 && points[i].At-t > promptly {
		requests, between = max(requests, requestsAt(points[i-1].At)), points[i].Total-points[i-1].Total
	}
	if i == 0 {
		requests = requestsAt(points[1].At) // the first reading of a gauge covers no time
	}
	// Without a count of requests, the largest rise stands in for the tokens of one.
	size := s.tokens("output").Increase(s.run).Over(s.endedRequests().Increase(s.run)).Value
	if size == 0 {
		for j := 1; j < len(points); j++ {
			size = max(size, points[j].Total-points[j-1].Total)
		}
	}
	return between + requests*size
}
