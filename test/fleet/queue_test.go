package fleet

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// times returns when each batch was collected, in the order of their arrival.
func times(sink *testkit.Sink) (all []int64) {
	for _, batch := range sink.Batches() {
		all = append(all, batch.Named("system.memory.usage")[0].At.UnixNano())
	}
	return all
}

// witnessed returns what starts a collector, each time on the same queue. The witness gets each batch just after the queue has.
func witnessed(t *testing.T, witness *testkit.Sink, endpoint string) (start func() *testkit.Process) {
	t.Helper()
	host, state := testkit.NewHost(t, "h100"), t.TempDir()
	return func() *testkit.Process {
		return testkit.Shipped(t, host, "otlp.yaml",
			[]string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + endpoint, "STATE_DIRECTORY=" + state, "GPUPROC_INTERVAL=1s"},
			"exporters::otlp_grpc: {endpoint: '"+witness.Listen("grpc")+"', tls: {insecure: true}}",
			"service::pipelines::metrics::exporters: [otlp_http, otlp_grpc]")
	}
}

func TestAnOutageAndAKillLoseNothingThatWasQueued(t *testing.T) {
	t.Parallel()
	backend, witness, address := testkit.NewSink(t), testkit.NewSink(t), testkit.Address(t)
	start := witnessed(t, witness, "http://"+address)
	stopBackend := backend.ListenAt("http", address)
	collector := start()
	backend.After(2)
	stopBackend()
	sent := len(times(backend))
	witness.After(8)
	require.NoError(t, collector.Cmd.Process.Signal(syscall.SIGKILL))
	require.Error(t, collector.Wait())

	queued := times(witness)
	require.Greater(t, len(queued), sent+5)
	backend.ListenAt("http", address)
	start()
	testkit.Eventually(t, "the backlog and a new batch", func() bool { return slices.Max(times(backend)) > slices.Max(queued) })
	arrived := times(backend)
	assert.Subset(t, arrived, queued)
	assert.IsNonDecreasing(t, arrived)
}

func TestABackendThatHangsIsLoggedAndGetsEverythingLater(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: sink.Listen("http")})
	var works atomic.Bool
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if works.Load() {
			proxy.ServeHTTP(w, r)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}))
	t.Cleanup(backend.Close)
	began := time.Now()
	collector := testkit.Shipped(t, testkit.NewHost(t, "h100"), "otlp.yaml", []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + backend.URL},
		"exporters::otlp_http::timeout: 5s")
	collector.Await("Will retry the request")
	assert.Regexp(t, "Timeout|deadline exceeded", collector.Output())
	works.Store(true)
	sink.After(10)
	assert.Less(t, times(sink)[0], began.Add(5*time.Second).UnixNano())
	assert.IsIncreasing(t, times(sink))
}

// onASmallDisk starts a collector with a disk of its own at a directory, and returns the path of a file there as this process sees it.
func onASmallDisk(t *testing.T, directory string, inner *exec.Cmd) (collector *testkit.Process, other string) {
	t.Helper()
	testkit.NeedRoot(t)
	const script = `mount -t tmpfs -o size=4m disk "$0" && exec "$@"`
	cmd := exec.Command("unshare", append([]string{"--mount", "sh", "-c", script, directory}, inner.Args...)...)
	cmd.Env = inner.Env
	collector = testkit.Start(t, cmd)
	collector.Await("Everything is ready")
	return collector, "/proc/" + strconv.Itoa(collector.PID()) + "/root" + directory + "/other"
}

func fill(t *testing.T, path string) {
	t.Helper()
	require.ErrorIs(t, os.WriteFile(path, make([]byte, 5<<20), 0o600), syscall.ENOSPC)
}

func TestAFullDiskIsCountedAndPasses(t *testing.T) {
	t.Parallel()
	state, address := t.TempDir(), testkit.Address(t)
	collector, other := onASmallDisk(t, state, testkit.ShippedCommand(t, testkit.NewHost(t, "h100"), "otlp.yaml",
		[]string{"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + address, "STATE_DIRECTORY=" + state}, quickRetries))
	fill(t, other)
	collector.Await("no space left on device")
	collector.Await("The pipeline refuses points")

	require.NoError(t, os.Remove(other))
	sink := testkit.NewSink(t)
	sink.ListenAt("http", address)
	assert.Positive(t, sink.With("gpuproc.dropped").Named("gpuproc.dropped", "gpuproc.drop.cause", "queue").Sum())
	assert.NoError(t, collector.Stop())
}

func TestARecordingGoesOnAfterAFullDisk(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	collector, other := onASmallDisk(t, directory, testkit.ShippedCommand(t, testkit.NewHost(t, "h100"), "record.yaml",
		[]string{"GPUPROC_RECORDING=" + directory + "/recording"}, "receivers::inference::discover: false"))
	fill(t, other)
	collector.Await("no space left on device")
	require.NoError(t, os.Remove(other))
	testkit.AwaitText(t, `"name":"gpuproc.dropped"`, func() string { return string(testkit.Unpacked(filepath.Dir(other) + "/recording")) })
}

func TestAGatewayTellsOfItsOwnLosses(t *testing.T) {
	t.Parallel()
	sink := testkit.NewSink(t)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: sink.Listen("http")})
	var refused atomic.Bool
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if refused.Swap(true) {
			proxy.ServeHTTP(w, r)
		} else {
			w.WriteHeader(http.StatusUnprocessableEntity)
		}
	}))
	t.Cleanup(backend.Close)
	_, gateway := startGateway(t, "gateway.yaml", backend.URL, nil, "receivers::gpuloss::collection_interval: 200ms")
	now := time.Now()
	post(t, gateway, map[string]time.Time{"a": now, "b": now}, 0)
	assert.Equal(t, []float64{2}, sink.With("gpuproc.dropped").Named("gpuproc.dropped", "gpuproc.drop.cause", "export").Values()[:1])
}
