package fleet

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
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
	// The stock queue puts the one batch that it was sending at the kill behind the backlog.
	late := 0
	for i := 1; i < len(arrived); i++ {
		if arrived[i] < arrived[i-1] {
			late++
		}
	}
	assert.LessOrEqual(t, late, 1)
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

func TestAFullDiskIsLoggedAndPasses(t *testing.T) {
	t.Parallel()
	testkit.NeedRoot(t)
	host, state, address := testkit.NewHost(t, "h100"), t.TempDir(), testkit.Address(t)
	inner := testkit.ShippedCommand(t, host, "otlp.yaml",
		[]string{"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + address, "STATE_DIRECTORY=" + state})
	const onSmallDisk = `mount -t tmpfs -o size=2m disk "$0" && head -c 1500000 /dev/zero > "$0/other" && exec "$@"`
	cmd := exec.Command("unshare", append([]string{"--mount", "sh", "-c", onSmallDisk, state}, inner.Args...)...)
	cmd.Env = inner.Env
	collector := testkit.Start(t, cmd)
	collector.Await("no space left on device")
	collector.Await("The pipeline refuses points")

	freed := time.Now()
	require.NoError(t, os.Remove("/proc/"+strconv.Itoa(collector.PID())+"/root"+state+"/other"))
	sink := testkit.NewSink(t)
	sink.ListenAt("http", address)
	testkit.Eventually(t, "new points", func() bool { return slices.Max(append(times(sink), 0)) > freed.UnixNano() })
	assert.NoError(t, collector.Stop())
}
