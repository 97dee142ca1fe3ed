package render

import (
	"fmt"
	"strings"
	"testing"

	"github.com/charmbracelet/x/ansi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
)

// sweepOf has every value of each stage. From the fourth on the engine is saturated, so their points lie on one another.
func sweepOf(names ...string) *report.Report {
	r := &report.Report{Engine: &report.Engine{Name: "vllm"}}
	for i, name := range names {
		point, load := report.Labelled{Name: name}, float64(min(i+1, 4))
		for n, key := range report.SweepKeys {
			least := []float64{11234.5, 0.0615, 1.795, 0.0201, 0.0245, 12.06, 24.4, 1228, 0.06468}[n]
			point.Figures = append(point.Figures, report.Value{Key: key, Number: load * least})
		}
		point.Estimated = []string{report.SweepAxis, "joules_per_1000_output_tokens", "cost_per_million_output_tokens"}
		point.Coarse = []string{"p99_time_to_first_token", "p99_request_latency"}
		r.Sweep, r.Stages = append(r.Sweep, point), append(r.Stages, report.Period{Name: name, Summary: point.Figures})
	}
	return r
}

func TestASweepIsOneTableOfAHundredColumns(t *testing.T) {
	const long = "llama-3.1-70b-instruct-fp8-sharegpt-concurrency-"
	r := sweepOf(long+"1", long+"8", long+"32")
	var screen, full strings.Builder
	require.NoError(t, Screen(&screen, r))
	require.NoError(t, Text(&full, r))
	for _, text := range []string{screen.String(), full.String()} {
		assert.Regexp(t, `tokens/s +TTFT +p99 +TPOT +p99 +latency +p99 +J/1,000 +cost/M\n`+
			` +llama.*y-1 +~11234 +61.5 +\*1795 +20.1 +24.5 +12060`, text)
		assert.Equal(t, 1, strings.Count(text, "-32"))
		for line := range strings.Lines(text) {
			assert.LessOrEqual(t, ansi.StringWidth(line), 100, line)
		}
	}
}

func TestEachPointOfASweepHasATagOfItsOwn(t *testing.T) {
	for _, names := range [][]string{
		{"2", "4", "16", "32", "64", "128", "256"}, {"concurrency-1", "concurrency-8", "concurrency-32", "4", "A", "x", "y"},
	} {
		r := sweepOf(names...)
		for _, chart := range sweepCharts(r.Sweep, tagsOf(r.Stages)) {
			seen := map[string]bool{}
			for _, p := range chart.Points {
				place := fmt.Sprint(p.X, p.DX, p.Y, p.DY)
				assert.False(t, p.Tag == "" || seen[p.Tag] || seen[place], "%s: %+v", chart.Title, p)
				seen[p.Tag], seen[place] = true, true
			}
		}
	}
	var page strings.Builder
	require.NoError(t, HTML(&page, sweepOf("2", "4", "1024")))
	assert.Contains(t, page.String(), "A = 2; B = 4; C = 1024")
}
