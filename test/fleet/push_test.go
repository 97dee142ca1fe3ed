//go:build dist

package fleet

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// Debian's servers are too old to take OTLP, so `make dist-test` builds these.
func current(name string) string { return testkit.Path(".tools/servers/" + name) }

// startReceiving starts a Prometheus with the shipped settings that takes OTLP.
func startReceiving(t *testing.T, dir, address string) *testkit.Prometheus {
	t.Helper()
	return testkit.StartServer(t, address, exec.Command(current("prometheus"), "--config.file="+dir+"/prometheus.yml",
		"--storage.tsdb.path="+dir+"/data", "--web.listen-address="+address, "--web.enable-otlp-receiver"))
}

func TestEveryDashboardQueryHasDataThatWasPushed(t *testing.T) {
	t.Parallel()
	through := func(t *testing.T, endpoint string) {
		t.Helper()
		_, url := startGateway(t, "gateway.yaml", endpoint, nil)
		startAgent(t, strings.TrimPrefix(url, "http://"))
	}
	t.Run("Prometheus", func(t *testing.T) {
		server := startReceiving(t, hurriedSettings(t, testkit.Address(t)), testkit.Address(t))
		through(t, server.URL+"/api/v1/otlp")
		requireDashboardData(t, server, "fleet", "job", "engine")
		requireReport(t, server)
	})
	t.Run("VictoriaMetrics", func(t *testing.T) {
		dir := hurriedSettings(t, testkit.Address(t))
		server := testkit.StartVictoriaMetrics(t, current("victoria-metrics"), dir,
			"-opentelemetry.usePrometheusNaming", "-relabelConfig="+dir+"/victoriametrics-relabel.yml")
		through(t, server.URL+"/opentelemetry")
		requireDashboardData(t, server, "fleet", "job", "engine")
		requireReport(t, server)
	})
}

func TestPrometheusKeepsEveryQueuedPoint(t *testing.T) {
	t.Parallel()
	dir, address := hurriedSettings(t, testkit.Address(t)), testkit.Address(t)
	server, witness := startReceiving(t, dir, address), testkit.NewSink(t)
	start := witnessed(t, witness, server.URL+"/api/v1/otlp")
	collector := start()
	server.Await("hw_power_watts")
	require.NoError(t, server.Stop())
	witness.After(10)
	require.NoError(t, collector.Cmd.Process.Signal(syscall.SIGKILL))
	require.Error(t, collector.Wait())
	queued := times(witness)

	server = startReceiving(t, dir, address)
	collector = start()
	last := time.Unix(0, queued[len(queued)-1])
	query := `count_over_time(system_memory_usage_bytes{system_memory_state="used"}[1h])`
	testkit.Eventually(t, fmt.Sprint(len(queued), " points"), func() bool {
		results := server.Query(query, last)
		return len(results) == 1 && int(results[0].Value) == len(queued)
	})
	assert.NotContains(t, collector.Output(), "Dropping data")
}
