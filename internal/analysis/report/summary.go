package report

import (
	"github.com/gpuproc/gpuproc/internal/analysis/timerange"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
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
}

func (s *target) tally(w, active timerange.Window) tally {
	return tally{counted: s.counted(w), active: active, answering: s.answering().Coverage(active).And(s.trust)}
}

// judge gives a value from some series the coverage of the active time. Idle time around it needs no data.
func (t tally) judge(v timerange.Measure, set timerange.Set) timerange.Measure {
	v.Coverage = timerange.Whole
	v = v.Given(set.Coverage(t.active))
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

// rate is per second. With data missing, it is over the measured time alone.
func (t tally) rate(counters timerange.Set) timerange.Measure {
	count := t.count(counters)
	if count.Partial {
		return t.judge(counters.Rate(t.active), counters)
	}
	return count.Over(timerange.Exact(t.active.Length()))
}

func whyAbsent(set timerange.Set) string {
	if len(set) == 0 {
		return "the engine does not report it"
	}
	return noData
}

const noRequest = "no request ended"

func (s *target) summarize(p *Period, t tally) {
	input, output := s.tokens("input"), s.tokens("output")
	requests := s.ofEngine(schema.GenAIServerRequestDuration).Part(reader.CountPart)
	if len(requests) == 0 {
		requests = s.ofEngine(schema.InferenceRequests)
	}
	p.put(&p.Summary, "prompt_tokens_per_second", t.rate(input), whyAbsent(input))
	p.put(&p.Summary, "output_tokens_per_second", t.rate(output), whyAbsent(output))
	p.put(&p.Summary, "requests_per_second", t.rate(requests), whyAbsent(requests))

	t.putLatency(p, "request_latency", s.ofEngine(schema.GenAIServerRequestDuration))
	t.putLatency(p, "time_to_first_token", s.ofEngine(schema.GenAIServerTimeToFirstToken))
	t.putLatency(p, "time_per_output_token", s.ofEngine(schema.GenAIServerTimePerOutputToken))

	p.put(&p.Summary, "total_requests", t.count(requests), whyAbsent(requests))
	t.putPerRequest(p, "avg_prompt_tokens", input, requests)
	t.putPerRequest(p, "avg_output_tokens", output, requests)

	waiting, cache := s.ofEngine(schema.InferenceRequestsWaiting), s.ofEngine(schema.InferenceKVCacheUtilization)
	p.put(&p.Summary, "avg_queue_length", t.judge(waiting.Rate(t.active), waiting), whyAbsent(waiting))
	p.put(&p.Summary, "avg_kv_cache_utilization", t.judge(cache.Mean(t.active), cache), whyAbsent(cache))
}

func (t tally) putPerRequest(p *Period, key string, tokens, requests timerange.Set) {
	reason := noRequest
	switch {
	case !t.count(tokens).OK:
		reason = whyAbsent(tokens)
	case !t.count(requests).OK:
		reason = whyAbsent(requests)
	}
	p.put(&p.Summary, key, t.count(tokens).Over(t.count(requests)), reason)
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
		p.put(&p.Summary, quantile.prefix+name, v, reason)
		if coarse && v.OK {
			p.Coarse = append(p.Coarse, quantile.prefix+name)
		}
	}
}
