//go:build dist

package fleet

import (
	"os/exec"
	"strings"
	"testing"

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
