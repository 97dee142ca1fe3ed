//go:build dist

package fleet

import (
	"encoding/json"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// silence stands in place of a status for a request that gets no answer.
const silence = -1

// outages is the table of faults. Each lasts for several collections, and some end the collector meanwhile.
var outages = []struct {
	name   string
	status int32
	signal syscall.Signal
}{
	{"429", http.StatusTooManyRequests, 0},
	{"500", http.StatusInternalServerError, 0},
	{"503", http.StatusServiceUnavailable, 0},
	{"silence", silence, 0},
	{"a restart", http.StatusServiceUnavailable, syscall.SIGTERM},
	{"a kill", http.StatusTooManyRequests, syscall.SIGKILL},
}

// faultyPrometheus is a real server behind a proxy that can fail. It takes no point out of order.
type faultyPrometheus struct {
	*testkit.Prometheus
	front            string
	status, refusals atomic.Int32
}

func startFaultyPrometheus(t *testing.T) *faultyPrometheus {
	t.Helper()
	address, dir := testkit.Address(t), testkit.WriteFiles(t, t.TempDir(), map[string]string{"prometheus.yml": "{}"})
	p := &faultyPrometheus{Prometheus: testkit.StartServer(t, address, exec.Command(current("prometheus"),
		"--config.file="+dir+"/prometheus.yml", "--storage.tsdb.path="+dir+"/data", "--web.listen-address="+address,
		"--web.enable-otlp-receiver", "--web.enable-remote-write-receiver"))}
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address})
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status := p.status.Load()
		if status == 0 {
			forward.ServeHTTP(w, r)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		if status == silence {
			<-r.Context().Done()
		} else {
			w.WriteHeader(int(status))
		}
		p.refusals.Add(1)
	}))
	t.Cleanup(proxy.Close)
	p.front = proxy.URL
	return p
}

// lacks returns those times of collections, in nanoseconds, of which the server has no sample.
func (p *faultyPrometheus) lacks(t *testing.T, collected []int64) []int64 {
	t.Helper()
	var answer struct {
		Data struct{ Result []struct{ Values [][2]any } }
	}
	query := url.Values{"query": {`system_memory_usage_bytes{system_memory_state="used"}[1h]`}}
	require.NoError(t, json.Unmarshal([]byte(testkit.Get(p.URL+"/api/v1/query?"+query.Encode())), &answer))
	stored := map[int64]bool{}
	for _, series := range answer.Data.Result {
		for _, sample := range series.Values {
			stored[int64(math.Round(sample[0].(float64)*1000))] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(collected), func(at int64) bool { return stored[at/1e6] })
}

// pushing returns what starts a ready configuration again and again on one state. The witness gets each batch after its queue.
func pushing(t *testing.T, config, state string, server *faultyPrometheus, witness *testkit.Sink) func() *exec.Cmd {
	t.Helper()
	host := testkit.NewHost(t, "h100")
	host.Run("python3", "train.py").On(0, 100, sim.Load{Utilization: 98, SM: 72, Tensor: 55, DRAM: 40})
	exporter, endpoint := "otlp_http", server.front+"/api/v1/otlp"
	env := []string{"STATE_DIRECTORY=" + state, "GPUPROC_REMOTE_WRITE_URL=" + server.front + "/api/v1/write", "GPUPROC_INTERVAL=500ms"}
	switch config {
	case "remote-write.yaml":
		exporter = "prometheus_remote_write"
	case "otlp-grpc.yaml": // A relay that keeps nothing passes the answers on, since Prometheus has no gRPC.
		address := testkit.Address(t)
		testkit.Shipped(t, nil, "gateway.yaml",
			[]string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + endpoint, "GPUPROC_GRPC=" + address, "GPUPROC_HTTP=" + testkit.Address(t)},
			"exporters::otlp_http: {sending_queue: {enabled: false}, retry_on_failure: {enabled: false}, middlewares: []}")
		exporter, endpoint = "otlp_grpc", "http://"+address
	case "gateway.yaml":
		address := testkit.Address(t)
		testkit.Shipped(t, host, "otlp.yaml", []string{"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + address, "GPUPROC_INTERVAL=500ms"}, quickRetries)
		env, host = append(env, "GPUPROC_HTTP="+address, "GPUPROC_GRPC="+testkit.Address(t)), nil
	}
	witnessAt := witness.Listen("grpc")
	return func() *exec.Cmd {
		return testkit.ShippedCommand(t, host, config, append(env, "OTEL_EXPORTER_OTLP_ENDPOINT="+endpoint),
			"exporters::"+exporter+": {timeout: 3s, retry_on_failure: {initial_interval: 100ms, max_interval: 200ms}}",
			"exporters::otlp_grpc/witness: {endpoint: '"+witnessAt+"', tls: {insecure: true}}",
			"service::pipelines::metrics::exporters: ["+exporter+", otlp_grpc/witness]")
	}
}

var pushingConfigs = []string{"otlp.yaml", "otlp-grpc.yaml", "remote-write.yaml", "gateway.yaml"}

func TestPrometheusKeepsEveryPointThroughEveryOutage(t *testing.T) {
	t.Parallel()
	for _, config := range pushingConfigs {
		t.Run(config, func(t *testing.T) {
			t.Parallel()
			server, witness := startFaultyPrometheus(t), testkit.NewSink(t)
			command := pushing(t, config, t.TempDir(), server, witness)
			collector := testkit.Start(t, command())
			server.Await("hw_power_watts")
			for _, outage := range outages {
				server.refusals.Store(0)
				server.status.Store(outage.status)
				witness.After(3)
				testkit.Eventually(t, "a refusal", func() bool { return server.refusals.Load() > 0 })
				if outage.signal != 0 {
					require.NoError(t, collector.Cmd.Process.Signal(outage.signal))
					_ = collector.Wait()
					collector = testkit.Start(t, command())
					witness.After(2)
				}
				collected := times(witness)
				server.status.Store(0)
				testkit.Eventually(t, "every collection after "+outage.name, func() bool { return len(server.lacks(t, collected)) == 0 })
			}
			assert.Empty(t, server.Query("last_over_time(gpuproc_dropped_total[1h])", time.Now()))
		})
	}
}

// A gateway loses nothing, since its agent keeps what it refuses.
func TestPrometheusKeepsCountOfWhatAFullDiskHasCost(t *testing.T) {
	t.Parallel()
	for _, config := range pushingConfigs {
		t.Run(config, func(t *testing.T) {
			t.Parallel()
			server, witness, state := startFaultyPrometheus(t), testkit.NewSink(t), t.TempDir()
			server.status.Store(http.StatusServiceUnavailable)
			collector, other := onASmallDisk(t, state, pushing(t, config, state, server, witness)())
			witness.After(3)
			queued := times(witness)
			fill(t, other)
			collector.Await("no space left on device")
			server.status.Store(0)
			testkit.Eventually(t, "the backlog, from a full disk", func() bool { return len(server.lacks(t, queued)) == 0 })
			require.NoError(t, os.Remove(other))
			witness.After(3)
			collected := times(witness)
			if config == "gateway.yaml" {
				testkit.Eventually(t, "every collection", func() bool { return len(server.lacks(t, collected)) == 0 })
				return
			}
			testkit.Eventually(t, "a count of the points that the server lacks", func() bool {
				var lost float64
				for _, batch := range witness.Batches() {
					at := batch.Named("system.memory.usage")[0].At.UnixNano()
					if at <= slices.Max(collected) && len(server.lacks(t, []int64{at})) > 0 {
						lost += float64(len(batch))
					}
				}
				counted := server.Query("gpuproc_dropped_total", time.Now())
				return len(counted) == 1 && counted[0].Value == lost
			})
		})
	}
}
