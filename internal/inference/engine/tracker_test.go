package engine

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/testing/flat"
)

// emitted returns what a metric gets in each scrape. A scrape is the values of its ranks, as in "5,-", where a dash
// is a missing line. In the result a dash is no point, "end" a staleness marker, and "!" a new start time.
func emitted(t *testing.T, family, metric, scrapes string) string {
	prefix, _, _ := strings.Cut(family, ":")
	var tracker Tracker
	var results []string
	var start time.Time
	registry := series.NewRegistry(&series.Scope{}, time.Minute)
	for i, ranks := range strings.Fields(scrapes) {
		content := fmt.Sprintf("%s:num_requests_waiting 0\n%[1]s:num_queue_reqs 0\n", prefix)
		for rank, value := range strings.Split(ranks, ",") {
			if value != "-" {
				content += fmt.Sprintf("%s{engine=\"%d\"} %s\n", family, rank, value)
			}
		}
		scrape, err := Parse([]byte(content), Hints{})
		require.NoError(t, err)
		now := time.Unix(int64(1e9+i), 0)
		tracker.Write(scrape, now, func(string) *series.Group { return registry.Group(series.Labels{}, series.Labels{}) }, true)
		result, points := "-", flat.Of(registry.Flush(now)).Named(metric)
		switch {
		case len(points) == 0:
		case len(points.Live()) == 0:
			result = "end"
		default:
			result = fmt.Sprintf("%.0f", points[0].Value)
			if !start.IsZero() && !start.Equal(points[0].Start) {
				result += "!"
			}
			start = points[0].Start
		}
		results = append(results, result)
	}
	return strings.Join(results, " ")
}

func TestAMissingSampleIsNoResetAndNoZero(t *testing.T) {
	for _, row := range []struct{ name, scrapes, want string }{
		{"a missing line", "1000000 - 1000200", "1000000 - 1000200"},
		{"NaN", "1000000 NaN 1000200", "1000000 - 1000200"},
		{"a zero for one scrape", "1000000 0 1000200", "1000000 - 1000200"},
		{"missing at first", "- - - 5000 5100", "- - - 5000 5100"},
		{"missing for long", "100 - - - - - - - 900", "100 - - - - - end - 900"},
		{"a missing rank", "100,5000 110,- 120,5020", "5100 - 5140"},
		{"a rank that is missing at first", "100,- 110,5010 120,5020", "100 end 130"},
		{"a new rank that has counted nothing", "100,- 110,0 120,10", "100 110 130"},
		{"a rank that is NaN at first", "100,NaN 110,NaN 120,5020 130,5030", "- - 5140 5160"},
		{"a rank that is NaN for long", "1,50 2,NaN 3,NaN 4,NaN 5,NaN 6,NaN 7,NaN 8,NaN 9,60", "51 - - - - - end - 69"},
		{"a rank that has gone", "1,50 2,- 3,- 4,- 5,- 6,- 7,- 8,- 9,60", "51 - - - - - 57 58 69"},
		{"a restart", "1000 5 15", "1000 - 15!"},
		{"one rank's restart", "1000,5000 5,5010 10,5020", "6000 - 30!"},
	} {
		assert.Equal(t, row.want, emitted(t, "vllm:generation_tokens_total", "inference.tokens", row.scrapes), row.name)
	}
	assert.Equal(t, "5 - 7", emitted(t, "vllm:num_requests_running", "inference.requests.running", "2,3 2,- 3,4"), "a gauge's rank")
}

func TestACounterThatBeginsWithItsFirstCountOpensWithZero(t *testing.T) {
	for _, row := range []struct{ name, scrapes, want string }{
		{"the first request", "- - 600 700", "- - 0 700"},
		{"the first request of another kind", "10 20 30,600", "10 20 630"},
		{"more than one interval can hold", "- - 9000000", "- - 9000000"},
		{"unreadable until then", "NaN NaN 600", "- - 600"},
	} {
		assert.Equal(t, row.want, emitted(t, "sglang:generation_tokens_total", "inference.tokens", row.scrapes), row.name)
	}
}

func TestALateRankBringsNoPastRequests(t *testing.T) {
	const lines = `vllm:generation_tokens_total{engine="%[1]d"} %[2]d00
vllm:request_success_total{engine="%[1]d",finished_reason="%[3]s"} %[2]d
vllm:e2e_request_latency_seconds_bucket{engine="%[1]d",le="+Inf"} %[2]d
vllm:e2e_request_latency_seconds_sum{engine="%[1]d"} %[2]d
`
	var tracker Tracker
	group := series.NewRegistry(&series.Scope{}, time.Minute).Group(series.Labels{}, series.Labels{})
	for i := range 6 {
		content := fmt.Sprintf(lines, 0, i, "stop")
		if i >= 3 {
			content += fmt.Sprintf(lines, 1, 1000+i, "length")
		}
		scrape, err := Parse([]byte(content), Hints{})
		require.NoError(t, err)
		tracker.Write(scrape, time.Unix(int64(1e9+i), 0), func(string) *series.Group { return group }, true)
	}
	var requests float64
	for key, known := range tracker.tracks {
		assert.False(t, known.fromZero, key.metric.Name)
		if h := known.cumulative().Histogram; h != nil {
			requests += h.Counts[0]
		}
	}
	assert.InDelta(t, 5+2, requests, 0)
}
