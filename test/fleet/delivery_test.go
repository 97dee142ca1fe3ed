package fleet

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric/pmetricotlp"

	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// strictBackend takes OTLP over HTTP. Like Prometheus 3, it refuses a whole request for one point that is more than
// ten minutes in the future.
type strictBackend struct {
	URL string
	// status, unless it is 0, answers every request, and refusals counts those answers.
	status, refusals atomic.Int32

	mu sync.Mutex
	// arrived holds the times of each host's collections.
	arrived map[string][]int64
}

func newStrictBackend(t *testing.T) *strictBackend {
	t.Helper()
	backend := &strictBackend{arrived: map[string][]int64{}}
	server := httptest.NewServer(backend)
	t.Cleanup(server.Close)
	backend.URL = server.URL
	return backend
}

func (b *strictBackend) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if status := b.status.Load(); status != 0 {
		_, _ = io.Copy(io.Discard, r.Body)
		b.refusals.Add(1)
		w.WriteHeader(int(status))
		return
	}
	request, err := decodeRequest(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusUnprocessableEntity)
		return
	}
	collections := map[string][]int64{}
	for _, resource := range request.Metrics().ResourceMetrics().All() {
		host, _ := resource.Resource().Attributes().Get("host.name")
		for _, metric := range resource.ScopeMetrics().At(0).Metrics().All() {
			if metric.Name() != "system.memory.usage" {
				continue
			}
			at := metric.Sum().DataPoints().At(0).Timestamp().AsTime()
			if time.Until(at) > 10*time.Minute {
				http.Error(w, "out of bounds: timestamp is too far in the future", http.StatusBadRequest)
				return
			}
			collections[host.Str()] = append(collections[host.Str()], at.UnixNano())
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for host, times := range collections {
		b.arrived[host] = append(b.arrived[host], times...)
	}
}

func decodeRequest(body io.Reader) (pmetricotlp.ExportRequest, error) {
	request := pmetricotlp.NewExportRequest()
	unpacked, err := gzip.NewReader(body)
	if err != nil {
		return request, err
	}
	encoded, err := io.ReadAll(unpacked)
	if err != nil {
		return request, err
	}
	return request, request.UnmarshalProto(encoded)
}

func (b *strictBackend) times(host string) []int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.arrived[host])
}

// refuse answers with a status until it has done so twice.
func (b *strictBackend) refuse(t *testing.T, status int32) {
	t.Helper()
	b.status.Store(status)
	b.refusals.Store(0)
	testkit.Eventually(t, "two refusals", func() bool { return b.refusals.Load() >= 2 })
}

// startGateway starts a gateway's ready configuration, and returns the URL at which it takes OTLP over HTTP.
func startGateway(t *testing.T, config, backend string, env []string, settings ...string) (*testkit.Process, string) {
	t.Helper()
	address := testkit.Address(t)
	env = append(env, "OTEL_EXPORTER_OTLP_ENDPOINT="+backend, "GPUPROC_HTTP="+address, "GPUPROC_GRPC="+testkit.Address(t))
	gateway := testkit.Shipped(t, nil, config, env, settings...)
	gateway.Await("Everything is ready")
	return gateway, "http://" + address
}

// post sends one collection of each host, with its time and some padding, and returns the answer's status.
func post(t *testing.T, url string, collected map[string]time.Time, padding int) int {
	t.Helper()
	request := pmetricotlp.NewExportRequest()
	for host, at := range collected {
		resource := request.Metrics().ResourceMetrics().AppendEmpty()
		resource.Resource().Attributes().PutStr("host.name", host)
		metric := resource.ScopeMetrics().AppendEmpty().Metrics().AppendEmpty()
		metric.SetName("system.memory.usage")
		metric.SetDescription(strings.Repeat("x", padding))
		metric.SetEmptySum().DataPoints().AppendEmpty().SetTimestamp(pcommon.NewTimestampFromTime(at))
	}
	encoded, err := request.MarshalProto()
	require.NoError(t, err)
	response, err := http.Post(url+"/v1/metrics", "application/x-protobuf", bytes.NewReader(encoded))
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	return response.StatusCode
}

const quickRetries = "exporters::otlp_http::retry_on_failure: {initial_interval: 100ms, max_interval: 200ms}"

// The extension's own tests run through the two hours of 500 on a simulated clock.
func TestTheBacklogWaitsThroughRefusals(t *testing.T) {
	t.Parallel()
	backend := newStrictBackend(t)
	backend.status.Store(http.StatusServiceUnavailable)
	gateway, url := startGateway(t, "gateway.yaml", backend.URL, nil, quickRetries)
	var sent []int64
	for _, status := range []int32{503, 401, 403, 500, 404} {
		now := time.Now()
		require.Equal(t, http.StatusOK, post(t, url, map[string]time.Time{"a": now}, 0))
		sent = append(sent, now.UnixNano())
		backend.refuse(t, status)
	}
	backend.status.Store(0)
	testkit.Eventually(t, "the backlog", func() bool { return slices.Equal(sent, backend.times("a")) })
	assert.Contains(t, gateway.Output(), "401 Unauthorized, and the backlog waits; check the exporter's credentials")
	assert.NotContains(t, gateway.Output(), "Dropping data")
}

func TestAWrongClockCostsNoOtherHostsPoints(t *testing.T) {
	t.Parallel()
	backend := newStrictBackend(t)
	gateway, url := startGateway(t, "gateway.yaml", backend.URL, nil)
	const collections = 30
	for range collections {
		now := time.Now()
		post(t, url, map[string]time.Time{"a": now, "b": now, "ahead": now.Add(24 * time.Hour), "c": now}, 0)
	}
	for _, host := range []string{"a", "b", "c"} {
		testkit.Eventually(t, "all points of "+host, func() bool { return len(backend.times(host)) == collections })
	}
	gateway.Await(`refuses the points of host "ahead"`)
	assert.Equal(t, 1, strings.Count(gateway.Output(), "refuses the points of host"))
}

const queueFile = "queue/exporter_otlp_http__metrics"

func TestACutQueueIsSetAsideAndNewPointsFlow(t *testing.T) {
	t.Parallel()
	backend, state := newStrictBackend(t), t.TempDir()
	env := []string{"STATE_DIRECTORY=" + state}
	backend.status.Store(http.StatusServiceUnavailable)
	gateway, url := startGateway(t, "gateway.yaml", backend.URL, env)
	post(t, url, map[string]time.Time{"old": time.Now()}, 1<<20)
	backend.refuse(t, http.StatusServiceUnavailable)
	require.NoError(t, gateway.Stop())
	require.NoError(t, os.Truncate(filepath.Join(state, queueFile), 20000))

	backend.status.Store(0)
	gateway, url = startGateway(t, "gateway.yaml", backend.URL, env)
	assert.Contains(t, gateway.Output(), "was set aside as "+filepath.Join(state, queueFile))
	post(t, url, map[string]time.Time{"new": time.Now()}, 0)
	testkit.Eventually(t, "the new point", func() bool { return len(backend.times("new")) == 1 })
}

func TestTwoCollectorsOnOneStateDirectory(t *testing.T) {
	t.Parallel()
	backend, state := newStrictBackend(t), t.TempDir()
	startGateway(t, "gateway.yaml", backend.URL, []string{"STATE_DIRECTORY=" + state})
	env := []string{"STATE_DIRECTORY=" + state, "OTEL_EXPORTER_OTLP_ENDPOINT=" + backend.URL}
	second := testkit.Shipped(t, testkit.NewHost(t, "h100"), "otlp.yaml", env)
	require.Error(t, second.Wait())
	assert.Contains(t, second.Output(), state+"/queue is in use by another collector")
}

func TestTheQueuesFileShrinksAfterAnOutage(t *testing.T) {
	t.Parallel()
	backend, state := newStrictBackend(t), t.TempDir()
	backend.status.Store(http.StatusServiceUnavailable)
	_, url := startGateway(t, "gateway.yaml", backend.URL, []string{"STATE_DIRECTORY=" + state},
		quickRetries, "extensions::file_storage::compaction::check_interval: 200ms", "exporters::otlp_http::sending_queue::batch::min_size: 1")
	mebibytes := func() int64 {
		info, err := os.Stat(filepath.Join(state, queueFile))
		require.NoError(t, err)
		return info.Size() >> 20
	}
	const collections = 24
	for range collections {
		post(t, url, map[string]time.Time{"a": time.Now()}, 1<<20)
	}
	testkit.Eventually(t, "a large file", func() bool { return mebibytes() >= collections })
	backend.status.Store(0)
	testkit.Eventually(t, "a small file", func() bool { return mebibytes() <= 16 }) // The size above which it is compacted.
	testkit.Eventually(t, "the backlog", func() bool { return len(backend.times("a")) == collections })
}

// The names that alerts.yml reads are the stock Collector's, which have changed between its versions.
func TestTheCollectorsOwnMetricsShowDropsAndTheQueue(t *testing.T) {
	t.Parallel()
	backend, address := newStrictBackend(t), testkit.Address(t)
	backend.status.Store(http.StatusUnprocessableEntity)
	config := strings.Replace(read(t, "configs/gateway.yaml"), "port: 8888", "port: "+strings.Split(address, ":")[1], 1)
	_, url := startGateway(t, "gateway.yaml", backend.URL, []string{"GPUPROC_OWN_METRICS=normal"}, config)
	post(t, url, map[string]time.Time{"a": time.Now()}, 0)
	for _, name := range []string{"send_failed_metric_points", "queue_size", "queue_capacity"} {
		testkit.AwaitText(t, `(?m)^otelcol_exporter_`+name+`\{.*exporter="otlp_http"`, func() string {
			return testkit.Get("http://" + address + "/metrics")
		})
	}

	backend.status.Store(0)
	post(t, url, map[string]time.Time{"a": time.Now(), "ahead": time.Now().Add(24 * time.Hour)}, 0)
	testkit.AwaitText(t, `(?m)^otelcol_gpudelivery_refused_metric_points(_total)?(\{.*\})? 1$`, func() string {
		return testkit.Get("http://" + address + "/metrics")
	})
}

func TestAMistypedPathAndAStopLoseNothing(t *testing.T) {
	t.Parallel()
	// The answer is that of VictoriaMetrics 1.79.
	mistyped := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, fmt.Sprintf("requestURI: %s; unsupported path requested: %[1]q", r.URL.Path), http.StatusBadRequest)
	}))
	defer mistyped.Close()
	env := []string{"STATE_DIRECTORY=" + t.TempDir()}
	gateway, url := startGateway(t, "gateway.yaml", mistyped.URL, env)
	post(t, url, map[string]time.Time{"a": time.Now(), "b": time.Now()}, 0)
	gateway.Await("the backlog waits; check the exporter's endpoint")
	require.NoError(t, gateway.Stop())
	assert.Contains(t, gateway.Output(), "Stopping with a backlog")
	assert.NotRegexp(t, "Dropping data|dropped_items|refuses the points", gateway.Output())

	backend := newStrictBackend(t)
	startGateway(t, "gateway.yaml", backend.URL, env)
	testkit.Eventually(t, "the backlog", func() bool { return len(backend.times("a"))+len(backend.times("b")) == 2 })
}
