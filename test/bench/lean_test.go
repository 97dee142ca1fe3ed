package bench

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/gpuproc/gpuproc/internal/service/pace"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// The ready configurations run side by side at their own intervals, and two of them are scraped every 15 s.
func BenchmarkReadyConfigurations(b *testing.B) {
	host := busyHost(b, 8)
	backend := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer backend.Close()
	start := func(config string, isScraped bool) (pid int) {
		address := testkit.Address(b)
		cmd := testkit.Command(host, testkit.Binary(b, "otelcol-gpu"), "--config", testkit.Path("configs/"+config))
		cmd.Env = append(cmd.Env, "GPUPROC_LISTEN="+address, "STATE_DIRECTORY="+b.TempDir(),
			"GPUPROC_REMOTE_WRITE_URL="+backend.URL, "OTEL_EXPORTER_OTLP_ENDPOINT="+backend.URL)
		collector := testkit.Start(b, cmd)
		collector.Await("Everything is ready")
		if isScraped {
			go pace.Every(b.Context(), 15*time.Second, func(time.Time) { testkit.Get("http://" + address + "/metrics") })
		}
		return collector.PID()
	}
	costs := measure(b, scaled(2*time.Minute),
		start("default.yaml", true), start("lean.yaml", true), start("remote-write.yaml", false), start("otlp.yaml", false))
	b.ReportMetric(costs[0].cpu, "default-%core")
	atMost(b, 0.5, costs[1].cpu/costs[0].cpu, "lean-x-default")
	atMost(b, 60, costs[0].resident, "default-MiB")
	atMost(b, 60, costs[2].resident, "remote-write-MiB")
	atMost(b, 60, costs[3].resident, "otlp-MiB")
}
