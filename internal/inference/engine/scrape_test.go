package engine

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/testing/flat"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func describe(t *testing.T, content string) string {
	t.Helper()
	scrape, err := Parse([]byte(content), Hints{})
	require.NoError(t, err)
	registry := series.NewRegistry(&series.Scope{}, 0)
	(&Tracker{}).Write(scrape, time.Now(), func(model string) *series.Group {
		return registry.Group(series.Labels{}, series.NewLabels(series.Str("model", model)))
	}, true)
	lines := []string{"# " + scrape.Engine}
	for _, p := range flat.Of(registry.Flush(time.Now())) {
		delete(p.Attributes, schema.AttrGenAIProviderName)
		delete(p.Attributes, schema.AttrGenAIOperationName)
		line := fmt.Sprint(p.Name, " ", strings.TrimPrefix(fmt.Sprint(p.Attributes), "map"), " ", p.Value)
		if p.Histogram != nil {
			line += fmt.Sprint(" ", *p.Histogram)
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n") + "\n"
}

// The scrapes are written from each engine's source, with made-up values.
func TestEveryEngineGivesTheSameNames(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.prom")
	require.Len(t, paths, 12)
	for _, path := range paths {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		got := describe(t, string(content))
		testkit.Golden(t, strings.TrimSuffix(filepath.Base(path), ".prom")+".want", got)

		for _, other := range [][2]string{
			{"\nsglang:", "\nsglang_"}, {"\nvllm_omni:", "\nvllm:omni_"}, {"\nvllm:", "\nray_vllm:"}, {"\nvllm:", "\nray_vllm_"}, {"\n", "\r\n"},
		} {
			assert.Equal(t, got, describe(t, strings.ReplaceAll(string(content), other[0], other[1])), "%s with %q", path, other[1])
		}
	}
}

func TestOtherAnswersAreNoEngines(t *testing.T) {
	for _, content := range []string{"", "<html>", "process_start_time_seconds 5\ngo_goroutines 3\n"} {
		_, err := Parse([]byte(content), Hints{})
		assert.ErrorIs(t, err, ErrUnknown)
	}
}

func TestSeriesAreBounded(t *testing.T) {
	var content strings.Builder
	for i := range MaxSeries + 5 {
		fmt.Fprintf(&content, "vllm:num_requests_running{model_name=\"%d\"} 1\n", i)
	}
	scrape, err := Parse([]byte(content.String()), Hints{})
	require.NoError(t, err)
	assert.Len(t, scrape.Series, MaxSeries)
	assert.Equal(t, 5, scrape.Dropped)
}

func TestAModelsNameLosesItsCredentials(t *testing.T) {
	scrape, err := Parse([]byte(`vllm:num_requests_running{model_name="https://bob:SECRET@host/m?sig=SECRET"} 1`+"\n"), Hints{})
	require.NoError(t, err)
	assert.Equal(t, "https://host/m", scrape.Series[0].Model)
}

func TestABadLineCostsOnlyItself(t *testing.T) {
	const good, want = "vllm:generation_tokens_total 7\n", "# vllm\ninference.tokens [gen_ai.token.type:output] 7\n"
	for _, rest := range []string{
		" NaN 1700000000000", " -nan", " +Inf", " -1", " 1e300", " seven", "{model_name=\"\xff\"} 1", `{model_name="m} 1`, "{a=1} 1", "{} ",
	} {
		bad := "vllm:prompt_tokens_total" + rest + "\n"
		assert.Equal(t, want, describe(t, bad+good), rest)
		assert.Equal(t, want, describe(t, good+bad), rest)
	}
	assert.Equal(t, want, describe(t, `vllm:generation_tokens_total 7 # {trace_id="a"} 1 1700000000.5`), "an exemplar")
}

func TestSGLangsOutputIsCountedWhileRequestsRun(t *testing.T) {
	const scrape = `sglang:generation_tokens_total %d
sglang:realtime_tokens_total{mode="decode",tp_rank="0"} 930
sglang:realtime_tokens_total{mode="decode",tp_rank="1"} 930
sglang:realtime_tokens_total{mode="prefill_compute",tp_rank="0"} 5000
`
	assert.Contains(t, describe(t, fmt.Sprintf(scrape, 600)), "output] 930\n")
	assert.Contains(t, describe(t, fmt.Sprintf(scrape, 9000)), "output] 9000\n", "it lacks most ranks")
}

func TestDynamosWaitingRequestsAreNotRunning(t *testing.T) {
	const stages = `dynamo_frontend_stage_requests{stage="route",phase="decode"} 2
dynamo_frontend_stage_requests{stage="dispatch",phase="decode"} 5
dynamo_frontend_stage_requests{stage="postprocess"} 1
dynamo_frontend_active_requests{model="m"} 10
`
	const want = "# dynamo\ninference.requests.running [model:m] 3\ninference.requests.waiting [model:m] 7\n"
	assert.Equal(t, want, describe(t, `dynamo_frontend_inflight_requests{model="m"} 10`+"\n"+`dynamo_frontend_queued_requests{model="m"} 7`))
	assert.Equal(t, want, describe(t, stages))
	assert.NotContains(t, describe(t, stages+`dynamo_frontend_active_requests{model="n"} 4`), "requests", "two models share the queue")
}

// BenchmarkScrape reads 100 KB, all of it in families that are wanted, as a large vLLM's is at worst.
func BenchmarkScrape(b *testing.B) {
	var content bytes.Buffer
	for rank := 0; content.Len() < 100<<10; rank++ {
		labels := fmt.Sprintf(`engine="%d",model_name="meta-llama/Llama-3.1-8B-Instruct"`, rank)
		for _, bound := range strings.Fields("0.3 0.5 0.8 1 1.5 2 2.5 5 10 15 20 30 40 50 60 120 240 480 960 1920 7680 +Inf") {
			fmt.Fprintf(&content, "vllm:e2e_request_latency_seconds_bucket{%s,le=%q} 12345.0\n", labels, bound)
		}
		fmt.Fprintf(&content, "vllm:e2e_request_latency_seconds_sum{%s} 99.5\n", labels)
	}
	tracker, group := &Tracker{}, series.NewGroup(series.Labels{})
	for b.Loop() {
		scrape, err := Parse(content.Bytes(), Hints{})
		require.NoError(b, err)
		tracker.Write(scrape, time.Now(), func(string) *series.Group { return group }, true)
	}
}
