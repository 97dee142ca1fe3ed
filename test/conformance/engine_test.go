//go:build conformance

package conformance

import (
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// figures maps our series to the lines that must add up to it. A histogram's value is its count.
var figures = map[string]string{
	"inference.requests.running":                "num_requests_running|num_running_reqs|batch_current_size",
	"inference.requests.waiting":                "num_requests_waiting|num_queue_reqs|queue_size",
	"inference.kv_cache.utilization":            "kv_cache_usage_perc|gpu_cache_usage_perc|token_usage|kv_cache_utilization",
	"inference.tokens gen_ai.token.type input":  "prompt_tokens_total|request_input_length_sum",
	"inference.tokens gen_ai.token.type output": "generation_tokens_total|request_generated_tokens_sum",
	"inference.requests":                        "request_success_total|request_success|request_failure",
	"inference.preemptions":                     "num_preemptions_total",
	"gen_ai.server.request.duration":            "e2e_request_latency_seconds_count|request_duration_count",
	"gen_ai.server.time_to_first_token":         "time_to_first_token_seconds_count",
	"gen_ai.server.time_per_output_token":       "time_per_output_token_seconds_count|request_mean_time_per_token_duration_count",
}

var engines = map[string]string{"vllm:": "vllm", "ray_vllm:": "vllm", "sglang:": "sglang", "tgi_": "tgi", "trtllm_": "tensorrt_llm"}

func checkEngine(t *testing.T, text string) {
	prefix := regexp.MustCompile(`(?m)^(vllm:|ray_vllm:|sglang:|tgi_|trtllm_)`).FindString(text)
	require.NotEmpty(t, prefix, "the file is of no known kind")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }))
	defer server.Close()
	c := testkit.NewHost(t).Collect("receivers::inference: {collection_interval: 200ms, endpoints: ['"+server.URL+"']}",
		"service::pipelines::metrics::receivers: [inference]")
	batch := c.With("inference.status", "inference.state", "up", "inference.engine", engines[prefix])

	agreed := 0
	for series, families := range figures {
		// A series that a file repeats counts once.
		values, want := map[string]float64{}, 0.0
		for _, m := range regexp.MustCompile(`(?m)^(`+prefix+`(?:`+families+`)(?:\{.*\})?) (\S+)`).FindAllStringSubmatch(text, -1) {
			v, err := strconv.ParseFloat(m[2], 64)
			require.NoError(t, err)
			want, values[m[1]] = want+v-values[m[1]], v
		}
		words := strings.Fields(series)
		points := batch.Named(words[0], words[1:]...)
		if assert.Equal(t, len(values) > 0, len(points) > 0, series) && len(points) > 0 {
			assert.InDelta(t, want, points.Sum(), 1e-9, series)
			agreed++
		}
	}
	if h := batch.Named("gen_ai.server.request.duration"); len(h) > 0 {
		const line = `(?:e2e_request_latency_seconds|request_duration)_bucket\{.*le="([\d.e-]+)".*\} (\S+)`
		buckets := regexp.MustCompile(`(?m)^`+prefix+line).FindAllStringSubmatch(text, -1)
		require.Len(t, h[0].Histogram.Bounds, len(buckets))
		below := 0.0
		for i, m := range buckets {
			bound, _ := strconv.ParseFloat(m[1], 64)
			count, _ := strconv.ParseFloat(m[2], 64)
			below += h[0].Histogram.Counts[i]
			assert.Equal(t, [2]float64{bound, count}, [2]float64{h[0].Histogram.Bounds[i], below})
		}
	}
	require.Positive(t, agreed)
	t.Logf("%d series agree", agreed)
}
