package engine

import (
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
	page, err := Parse([]byte(content))
	require.NoError(t, err)
	registry := series.NewRegistry(&series.Scope{}, 0)
	for _, f := range page.Figures {
		subject := registry.Group(series.Labels{}, series.NewLabels(series.Str("model", f.Model)))
		if f.Metric.Kind == schema.Gauge {
			subject.Set(f.Metric, f.Labels, f.Reading())
			continue
		}
		var total Total
		total.Take(f, time.Time{})
		total.Write(subject, f.Labels, false)
	}
	lines := []string{"# " + page.Engine}
	for _, p := range flat.Of(registry.Flush(time.Now())) {
		line := fmt.Sprint(p.Name, " ", strings.TrimPrefix(fmt.Sprint(p.Attributes), "map"), " ", p.Value)
		if p.Histogram != nil {
			line += fmt.Sprint(" ", *p.Histogram)
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n") + "\n"
}

// The pages are written from each engine's source, with made-up values.
func TestEveryEngineGivesTheSameNames(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.prom")
	require.Len(t, paths, 7)
	for _, path := range paths {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		got := describe(t, string(content))
		testkit.Golden(t, strings.TrimSuffix(filepath.Base(path), ".prom")+".want", got)

		for _, other := range [][2]string{{"\nsglang:", "\nsglang_"}, {"\nvllm_omni:", "\nvllm:omni_"}, {"\nvllm:", "\nray_vllm:"}, {"\nvllm:", "\nray_vllm_"}, {"\n", "\r\n"}} {
			assert.Equal(t, got, describe(t, strings.ReplaceAll(string(content), other[0], other[1])), "%s with %q", path, other[1])
		}
	}
}

func TestOtherPagesAreNoEngines(t *testing.T) {
	for _, content := range []string{"", "<html>", "process_start_time_seconds 5\ngo_goroutines 3\n"} {
		_, err := Parse([]byte(content))
		assert.ErrorIs(t, err, ErrUnknown)
	}
}

func TestSeriesAreBounded(t *testing.T) {
	var content strings.Builder
	for i := range MaxFigures + 5 {
		fmt.Fprintf(&content, "vllm:num_requests_running{model_name=\"%d\"} 1\n", i)
	}
	page, err := Parse([]byte(content.String()))
	require.NoError(t, err)
	assert.Len(t, page.Figures, MaxFigures)
	assert.Equal(t, 5, page.Dropped)
}

func TestAModelsNameLosesItsCredentials(t *testing.T) {
	page, err := Parse([]byte(`vllm:num_requests_running{model_name="https://bob:SECRET@host/m?sig=SECRET"} 1` + "\n"))
	require.NoError(t, err)
	assert.Equal(t, "https://host/m", page.Figures[0].Model)
}
