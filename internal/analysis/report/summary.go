package report

import (
	"cmp"
	"math"
	"slices"

	"github.com/gpuproc/gpuproc/internal/inference/engine"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// SummaryKeys are inference-perf's, in its order, and then ours.
var SummaryKeys = []string{
	"prompt_tokens_per_second", "output_tokens_per_second", "requests_per_second",
	"avg_request_latency", "median_request_latency", "p90_request_latency", "p99_request_latency",
	"avg_time_to_first_token", "median_time_to_first_token", "p90_time_to_first_token", "p99_time_to_first_token",
	"avg_time_per_output_token", "median_time_per_output_token", "p90_time_per_output_token", "p99_time_per_output_token",
	"total_requests", "avg_prompt_tokens", "avg_output_tokens", "avg_queue_length", "avg_kv_cache_utilization",
}

// tally counts an engine's work in a period.
type tally struct {
	// Counters are taken over counted, whose edges lie on scrapes. Their work was done in active.
	counted, active timerange.Window
	// answering says whether the engine answered all the time. Its counters are repeated for a while after it has stopped.
	answering timerange.Coverage
	// downtime and rests count in no rate. doubt is by how many seconds the rests may be off.
	downtime, rests timerange.Windows
	doubt           float64
	// pauses is the seconds of the rests that are too short to be placed.
	pauses float64
	// answers are the series that show when it did.
	answers timerange.Set
}

func (s *target) tally(w, active timerange.Window) tally {
	// The active time rests on the output counter, so nothing is counted where that has no reading.
	counted := s.counted(w).Within(s.progressCounters().Span().Hull(active))
	answers := s.answering()
	t := tally{counted: counted, active: active, answering: answers.Coverage(active).And(s.trust), downtime: s.downtime, answers: answers}
	t.rests, t.doubt = s.restsIn(w, active)
	t.pauses = s.pausesIn(t)
	return t
}

// seconds is the time over which rates are taken.
func (t tally) seconds() float64 { return t.active.Length() - t.rests.Length() - t.pauses }

// withPauses is how many times as long that time is with its pauses.
func (t tally) withPauses() float64 {
	if t.pauses == 0 {
		return 1
	}
	return 1 + t.pauses/t.seconds()
}

// whileLoaded returns the mean of a value over that time, without downtime. It keeps the coverage of the whole.
func (t tally) whileLoaded(mean func(timerange.Window) timerange.Measure) timerange.Measure {
	whole, without := mean(t.active), timerange.Union(slices.Concat(t.downtime, t.rests))
	if !without.Overlap(t.active) {
		return whole
	}
	var sum, seconds float64
	for _, part := range without.Missing(t.active) {
		if m := mean(part); m.OK {
			sum, seconds = sum+m.Value*m.Share*part.Length(), seconds+m.Share*part.Length()
		}
	}
	whole.Float, whole.Partial = opt.Some(sum).Over(opt.Some(seconds)), whole.Partial || t.downtime.Overlap(t.active)
	return whole
}

// judge gives a value from some series the coverage of the active time. Idle time around it needs no data.
func (t tally) judge(v timerange.Measure, set timerange.Set) timerange.Measure {
	v.Coverage = timerange.Whole
	v = v.Given(set.Coverage(t.active))
	v.Partial = v.Partial || unreadStart(set, t.answers).Overlaps(t.active)
	if v.Value == 0 {
		return v.Given(t.answering)
	}
	// Work that was counted is real, also if it was done before the first answer.
	v.Coverage = v.And(t.answering)
	return v
}

func (t tally) count(counters timerange.Set) timerange.Measure {
	return t.judge(counters.Increase(t.counted), counters)
}

// mean is that of a histogram's observations.
func (t tally) mean(histogram timerange.Set) timerange.Measure {
	return t.judge(histogram.Distribution(t.counted).Mean(), histogram)
}

// rate is per second. With data missing, it is over the measured time alone, and never over downtime.
func (t tally) rate(counters timerange.Set) timerange.Measure {
	count := t.count(counters)
	if !count.Partial && !t.downtime.Overlap(t.active) {
		return count.Over(timerange.Exact(t.seconds()))
	}
	rate := t.judge(t.whileLoaded(counters.Rate).Times(t.withPauses()), counters)
	rate.Partial = rate.Partial || t.downtime.Overlap(t.active)
	return rate
}

func whyAbsent(set timerange.Set) string {
	if len(set) == 0 {
		return "the engine does not report it"
	}
	return noData
}

const noRequest = "no request ended"

// endedRequests returns what counts the requests that have ended.
func (s *target) endedRequests() timerange.Set {
	if requests := s.ofEngine(schema.GenAIServerRequestDuration).Part(reader.CountPart); len(requests) > 0 {
		return requests
	}
	return s.ofEngine(schema.InferenceRequests)
}

func (s *target) summarize(p *Period, t tally) {
	input, output, requests := s.tokens("input"), s.tokens("output"), s.endedRequests()
	p.put(&p.Summary, "prompt_tokens_per_second", t.rate(input), whyAbsent(input))
	p.put(&p.Summary, "output_tokens_per_second", t.rate(output), whyAbsent(output))
	p.put(&p.Summary, "requests_per_second", t.rate(requests), whyAbsent(requests))

	t.putLatency(p, "request_latency", s.ofEngine(schema.GenAIServerRequestDuration))
	t.putLatency(p, "time_to_first_token", s.ofEngine(schema.GenAIServerTimeToFirstToken))
	t.putLatency(p, "time_per_output_token", s.ofEngine(schema.GenAIServerTimePerOutputToken))

	p.put(&p.Summary, "total_requests", t.count(requests), whyAbsent(requests))
	s.putPerRequest(p, t, "avg_prompt_tokens", "input")
	s.putPerRequest(p, t, "avg_output_tokens", "output")

	waiting, cache := s.ofEngine(schema.InferenceRequestsWaiting), s.ofEngine(schema.InferenceKVCacheUtilization)
	p.put(&p.Summary, "avg_queue_length", t.judge(t.whileLoaded(waiting.Rate), waiting), whyAbsent(waiting))
	p.put(&p.Summary, "avg_kv_cache_utilization", t.judge(t.whileLoaded(cache.Mean), cache), whyAbsent(cache))
}

// putPerRequest divides two counts of the same requests. An engine counts a prompt with its first token, and output
// as it comes, so at the edges of a period the tokens and the ended requests are those of different requests.
func (s *target) putPerRequest(p *Period, t tally, key, kind string) {
	if sizes := s.ofEngine(schema.InferenceRequestTokens).With(schema.AttrGenAITokenType, kind); len(sizes) > 0 {
		p.put(&p.Summary, key, t.mean(sizes), cmp.Or(t.whyNoCount(sizes), noRequest))
		return
	}
	tokens, requests := s.tokens(kind), s.endedRequests()
	aligned := s.countsAtEnd() || (kind == "input" && engine.CountsAtEnd(s.engine.Get(engineName)))
	if begun := s.ofEngine(schema.GenAIServerTimeToFirstToken).Part(reader.CountPart); !aligned && kind == "input" && len(begun) > 0 {
		requests, aligned = begun, true
	}
	count := t.count(requests)
	p.put(&p.Summary, key, t.count(tokens).Over(count), cmp.Or(t.whyNoCount(tokens), t.whyNoCount(requests), noRequest))
	const tolerance = 0.02
	running := s.ofEngine(schema.InferenceRequestsRunning)
	around := func(at float64) float64 {
		return running.Rate(timerange.Window{From: at - running.Step(), To: at + running.Step()}).Value
	}
	if !aligned && t.active != s.activeTime(s.run).Window && max(around(t.counted.From), around(t.counted.To)) > tolerance*count.Value {
		p.markEstimated(p.Summary, key)
	}
}

// whyNoCount is empty if there is one.
func (t tally) whyNoCount(counters timerange.Set) string {
	if t.count(counters).OK {
		return ""
	}
	return whyAbsent(counters)
}

// Bucket is the range that a quantile is known to lie in. Its value within that range is interpolated.
type Bucket struct {
	Above float64 `json:"above"`
	// AtMost is absent for the last bucket, which has no upper bound.
	AtMost *float64 `json:"at_most,omitempty"`
}

var quantiles = []struct {
	prefix string
	q      float64
}{{"median_", 0.5}, {"p90_", 0.9}, {"p99_", 0.99}}

func (t tally) putLatency(p *Period, name string, histogram timerange.Set) {
	d, reason := histogram.Distribution(t.counted), noRequest
	if !t.judge(d.Count(), histogram).OK {
		reason = whyAbsent(histogram)
	}
	p.put(&p.Summary, "avg_"+name, t.mean(histogram), reason)
	for _, quantile := range quantiles {
		v, coarse := d.Quantile(quantile.q)
		v = t.judge(v, histogram)
		key := quantile.prefix + name
		if !v.OK && d.Count().AtLeast(0.5) {
			reason = "the engine reports only the mean"
		}
		p.put(&p.Summary, key, v, reason)
		if v.OK {
			p.putBucket(key, d, quantile.q, coarse)
		}
	}
}

// putBucket adds a quantile's bounds. It is also coarse if one bucket holds everything, which shows nothing of the spread.
func (p *Period) putBucket(key string, d timerange.Distribution, q float64, coarse bool) {
	above, atMost, share := d.Bucket(q)
	bucket := Bucket{Above: above}
	if !math.IsInf(atMost, 1) {
		bucket.AtMost = &atMost
	}
	if p.Buckets == nil {
		p.Buckets = map[string]Bucket{}
	}
	p.Buckets[key] = bucket
	if coarse || share > 0.99 {
		p.Coarse = append(p.Coarse, key)
	}
}
