package bench

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/service/pace"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// pipeline starts a collector. Each part is one component as YAML, "name: settings".
func pipeline(b *testing.B, host *testkit.Host, binary, receiver, processor, exporter string, settings ...string) *testkit.Process {
	b.Helper()
	name := func(part string) string { n, _, _ := strings.Cut(part, ":"); return n }
	args := []string{"--config", fmt.Sprintf("yaml:{receivers: {%s}, processors: {%s}, exporters: {%s}, "+
		"service: {telemetry: {metrics: {level: none}}, pipelines: {metrics: {receivers: [%s], processors: [%s], exporters: [%s]}}}}",
		receiver, processor, exporter, name(receiver), name(processor), name(exporter))}
	for _, setting := range settings {
		args = append(args, "--config", "yaml:"+setting)
	}
	p := testkit.Start(b, testkit.Command(host, testkit.Binary(b, binary), args...))
	p.Await("Everything is ready")
	return p
}

const nop = "nop: {}"

func ours(b *testing.B, host *testkit.Host, exporter string, settings ...string) *testkit.Process {
	b.Helper()
	return pipeline(b, host, "otelcol-gpu", "gpuproc: {collection_interval: 200ms}", "gpuclassify: {}", exporter, settings...)
}

// record returns a file with one batch of the host, as it leaves the processor.
func record(b *testing.B, host *testkit.Host) string {
	b.Helper()
	path := filepath.Join(b.TempDir(), "batch.json")
	recorder := ours(b, host, "file: {path: "+path+"}")
	time.Sleep(max(settle, 3*time.Second))
	require.NoError(b, recorder.Stop())
	data, err := os.ReadFile(path)
	require.NoError(b, err)
	lines := bytes.Split(bytes.TrimSpace(data), []byte("\n"))
	require.NoError(b, os.WriteFile(path, lines[len(lines)-1], 0o600))
	return path
}

func floor(b *testing.B, batch, exporter string) *testkit.Process {
	b.Helper()
	return pipeline(b, nil, "otelcol-floor", "floor: {interval: 200ms, path: "+batch+"}", "", exporter)
}

func BenchmarkAgainstTheFloor(b *testing.B) {
	host := busyHost(b, 32)
	addSleepers(b, 1000)
	batch := record(b, host)
	backend := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer backend.Close()
	exporter := func(b *testing.B, name string) string {
		b.Helper()
		switch name {
		case "otlp_http":
			return "otlp_http: {endpoint: " + backend.URL + "}"
		case "otlp_grpc":
			address := testkit.Address(b)
			pipeline(b, nil, "otelcol-gpu", "otlp: {protocols: {grpc: {endpoint: '"+address+"'}}}", "", nop)
			return "otlp_grpc: {tls: {insecure: true}, endpoint: '" + address + "'}"
		case "prometheus":
			address := testkit.Address(b)
			go pace.Every(b.Context(), 5*time.Second, func(time.Time) { testkit.Get("http://" + address + "/metrics") })
			return "prometheus: {endpoint: '" + address + "'}"
		case "file":
			return "file: {path: " + filepath.Join(b.TempDir(), "out") + "}"
		}
		return nop
	}
	for _, name := range []string{"nop", "otlp_http", "otlp_grpc", "prometheus", "file"} {
		b.Run(name, func(b *testing.B) {
			c := measure(b, window, ours(b, host, exporter(b, name)).PID(), floor(b, batch, exporter(b, name)).PID())
			b.ReportMetric(c[0].cpu, "%core")
			b.ReportMetric(c[0].heap, "anon-MiB")
			b.ReportMetric(c[1].cpu, "floor-%core")
			b.ReportMetric(c[1].resident, "floor-MiB")
			if name == "nop" {
				atMost(b, 3, c[0].cpu/c[1].cpu, "x-floor")
				atMost(b, 50, c[0].resident, "MiB")
			} else {
				atMost(b, 1.5, c[0].cpu/c[1].cpu, "x-floor")
				b.ReportMetric(c[0].resident, "MiB")
			}
		})
	}
}

// peer starts the Python baseline, or the command in PEER.
func peer(b *testing.B, host *testkit.Host) *testkit.Process {
	b.Helper()
	if command := os.Getenv("PEER"); command != "" {
		return testkit.Start(b, testkit.Command(host, "sh", "-c", "exec "+command))
	}
	return testkit.Start(b, testkit.Command(host, testkit.Program(b, testkit.Path(".tools/python/bin/python")), "baseline.py"))
}

func driverCalls(host *testkit.Host) (n float64) {
	for _, count := range host.Calls() {
		n += float64(count)
	}
	return n
}

// alone measures the only reader of a host, with its driver calls per second, and stops it.
func alone(b *testing.B, host *testkit.Host, p *testkit.Process, length time.Duration) (c cost, calls float64) {
	b.Helper()
	time.Sleep(time.Second)
	began, before := time.Now(), driverCalls(host)
	c = measure(b, length, p.PID())[0]
	calls = (driverCalls(host) - before) / time.Since(began).Seconds()
	_ = p.Stop() // Python ends by the signal
	return c, calls
}

func BenchmarkDefaultSettings(b *testing.B) {
	host := busyHost(b, 32)
	collector := ours(b, host, "prometheus: {endpoint: '"+testkit.Address(b)+"'}", "receivers::gpuproc::collection_interval: 10s")
	c, calls := alone(b, host, collector, scaled(time.Minute))
	atMost(b, 0.2, c.cpu, "%core")
	atMost(b, 50, c.resident, "MiB")
	b.ReportMetric(calls, "calls/s")
}

func BenchmarkUnrelatedProcesses(b *testing.B) {
	pid := ours(b, busyHost(b, 32), nop).PID()
	before := measure(b, window, pid)[0]
	addSleepers(b, 5000)
	atMost(b, 1.2, measure(b, window, pid)[0].cpu/before.cpu, "x-without")
}

func BenchmarkTenTimesTheGPUProcesses(b *testing.B) {
	c := measure(b, window, ours(b, busyHost(b, 32), nop).PID(), ours(b, busyHost(b, 320), nop).PID())
	atMost(b, 10, c[1].cpu/c[0].cpu, "x-cpu")
	atMost(b, 10, c[1].resident/c[0].resident, "x-memory")
}

func BenchmarkShortLivedProcesses(b *testing.B) {
	host := busyHost(b, 32)
	pid := ours(b, host, nop, "receivers::gpuproc::linger: 2s", "receivers::gpuproc::collection_interval: 100ms").PID()
	before := measure(b, window, pid)[0]
	for range 100 {
		var jobs []*testkit.Job
		for i := range 100 {
			jobs = append(jobs, host.Run("python3", "probe.py").On(i%8, 10, sim.Load{}))
		}
		for seen := host.Calls()["GetMemoryInfo"]; host.Calls()["GetMemoryInfo"] < seen+3*8; {
			time.Sleep(10 * time.Millisecond)
		}
		for _, job := range jobs {
			job.Exit()
		}
	}
	after := measure(b, scaled(time.Minute), pid)[0]
	atMost(b, 1.1, after.resident/before.resident, "x-memory")
	b.ReportMetric(after.peak, "peak-MiB")
}

func BenchmarkStopWithAHungGPU(b *testing.B) {
	host := busyHost(b, 32)
	collector := ours(b, host, nop)
	host.Change(func(w *sim.World) { w.GPUs[0].Fault = sim.Hang })
	time.Sleep(settle)
	began := time.Now()
	require.NoError(b, collector.Stop())
	atMost(b, 5, time.Since(began).Seconds(), "s")
}
