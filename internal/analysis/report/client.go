package report

import (
	"cmp"
	"fmt"

	"github.com/gpuproc/gpuproc/internal/analysis/timerange"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// spread is inference-perf's summary of one quantity. Its early versions call the median p50.
type spread struct{ Mean, Median, P50, P90, P99 *float64 }

// lifecycle is inference-perf's summary_lifecycle_metrics.json.
type lifecycle struct {
	Successes struct {
		Count      *float64
		Latency    map[string]spread
		Throughput map[string]*float64
		PromptLen  spread `json:"prompt_len"`
		OutputLen  spread `json:"output_len"`
	}
}

// LoadClient reads inference-perf's client-side summary under our keys.
func LoadClient(path string) (values Values, err error) {
	const remedy = "give inference-perf's summary_lifecycle_metrics.json"
	file, err := readJSON[lifecycle](path)
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, remedy)
	}
	set := func(key string, v *float64) {
		if v != nil {
			values.set(key, opt.Some(*v))
		}
	}
	s := &file.Successes
	set("prompt_tokens_per_second", s.Throughput["input_tokens_per_sec"])
	set("output_tokens_per_second", s.Throughput["output_tokens_per_sec"])
	set("requests_per_second", s.Throughput["requests_per_sec"])
	for _, name := range []string{"request_latency", "time_to_first_token", "time_per_output_token"} {
		latency := s.Latency[name]
		set("avg_"+name, latency.Mean)
		set("median_"+name, cmp.Or(latency.Median, latency.P50))
		set("p90_"+name, latency.P90)
		set("p99_"+name, latency.P99)
	}
	set("total_requests", s.Count)
	set("avg_prompt_tokens", s.PromptLen.Mean)
	set("avg_output_tokens", s.OutputLen.Mean)
	if s.Count == nil || s.Latency == nil {
		return nil, fmt.Errorf("%s has no successes with a count and latencies; %s", path, remedy)
	}
	return values, nil
}

// FromClient returns a report of the client's values alone.
func FromClient(client Values, path string) *Report {
	r := &Report{Format: format, Version: version, Source: "the client-side summary " + text.Clean(path)}
	for _, key := range SummaryKeys {
		r.put(&r.Summary, key, timerange.Measure{Float: client.Get(key), Coverage: timerange.Whole}, "the client does not report it")
	}
	for _, key := range CostKeys {
		r.put(&r.Cost, key, timerange.Measure{}, "a client knows nothing of the GPUs")
	}
	return r
}
