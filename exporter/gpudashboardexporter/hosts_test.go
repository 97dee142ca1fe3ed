package gpudashboardexporter

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component/componenttest"

	"github.com/gpuproc/gpuproc/internal/analysis/history"
	"github.com/gpuproc/gpuproc/internal/testing/batch"
)

func unstarted() *dashboard {
	return newDashboard(createDefaultConfig().(*Config), componenttest.NewNopTelemetrySettings())
}

func feed(t *testing.T, d *dashboard, host string, second int, series ...string) {
	t.Helper()
	var points []batch.Point
	for _, s := range series {
		points = append(points, batch.Point{Series: s, At: 1.7e9 + float64(second), Value: 1})
	}
	require.NoError(t, d.ConsumeMetrics(t.Context(), batch.Of(host, points...)))
}

func TestTheMetricsAloneSayWhichGPUsAreMissing(t *testing.T) {
	const failed, third = "gpuproc.errors gpuproc.source=driver", "hw.power hw.id=GPU-c gpu.index=2"
	for want, series := range map[string][]string{
		"^No GPU can be read":       {failed},
		"^This host reports no GPU": {"system.cpu.utilization cpu.mode=user"},
		"^GPU 1 does not answer":    {failed, third, "gpuproc.unreadable gpuproc.source=driver gpu.index=1"},
		"^$":                        {failed, third},
	} {
		d := unstarted()
		for second := range 5 {
			feed(t, d, "a", second, series...)
		}
		assert.Regexp(t, want, append(d.tiles()[0].Problems, "")[0])
	}
}

func TestAHostWithOnlyEnginesHasFrames(t *testing.T) {
	d := unstarted()
	for second := range 5 {
		feed(t, d, "a", second, "inference.requests.waiting inference.engine=vllm gen_ai.request.model=org/model")
	}
	_, shown := d.view("")
	message, _ := shown.Next(new(history.Cursor))
	assert.Contains(t, string(message), "org/model")
	assert.NotContains(t, string(message), "no GPU")
}

func TestHostsPastTheLimitAreLeftOutAndThePageSaysSo(t *testing.T) {
	d := unstarted()
	for i := range maxHosts + 1 {
		feed(t, d, fmt.Sprint("host", i), 0, "hw.power hw.id=GPU-a")
	}
	greeting, shown := d.view("")
	assert.Nil(t, shown)
	assert.Len(t, d.tiles(), maxHosts)
	assert.Equal(t, []string{tooManyHosts.Problem}, greeting.Trouble)
}

func TestAWipedFileOfTheDefaultNameDoesNotStopTheService(t *testing.T) {
	t.Setenv("STATE_DIRECTORY", t.TempDir())
	d := unstarted()
	require.NoError(t, os.WriteFile(d.cfg.historyPath(), make([]byte, 100), 0o600))
	require.NoError(t, d.loadHistory())
	assert.NoFileExists(t, d.cfg.historyPath())
}
