package e2e

import (
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// startHealthy starts a collector with health_check set up as docs/configuration.md says, and waits until it is healthy.
func startHealthy(t *testing.T, host *testkit.Host, settings ...string) (collector *testkit.Process, statusURL string) {
	t.Helper()
	address := testkit.Address(t)
	cmd := testkit.CollectorCommand(host, testkit.NewSink(t), append(settings,
		fmt.Sprintf("extensions::health_check: {http: {endpoint: %q}, component_health: "+
			"{include_permanent_errors: true, include_recoverable_errors: true, recovery_duration: 1m}}", address),
		"service::extensions: [health_check]")...)
	cmd.Args = append(cmd.Args, "--feature-gates=+extension.healthcheck.useComponentStatus")
	collector, statusURL = testkit.Start(t, cmd), "http://"+address+"/status?verbose"
	awaitStatus(t, statusURL, http.StatusOK)
	return collector, statusURL
}

func awaitStatus(t *testing.T, url string, code int) {
	t.Helper()
	testkit.Eventually(t, "the answer "+http.StatusText(code), func() bool {
		response, err := http.Get(url)
		return err == nil && response.Body.Close() == nil && response.StatusCode == code
	})
}

func TestHealthCheckKnowsOfAFailedReplay(t *testing.T) {
	t.Parallel()
	const recording = `{"resourceMetrics":[{"scopeMetrics":[{"metrics":[{"name":"hw.power","gauge":{"dataPoints":` +
		`[{"timeUnixNano":"1700000000000000000","asDouble":100,"attributes":[{"key":"hw.id","value":{"stringValue":"GPU-1"}}]}]}}]}]}]}` + "\n"
	path := filepath.Join(t.TempDir(), "recording.json")
	require.NoError(t, os.WriteFile(path, []byte(recording), 0o600))
	_, url := startHealthy(t, nil, fmt.Sprintf("receivers::gpuproc: {backend: replay, replay: {path: %q, loop: true}}", path))
	require.NoError(t, os.Remove(path)) // the next pass fails
	awaitStatus(t, url, http.StatusInternalServerError)
	assert.Contains(t, testkit.Get(url), "recording.json")
}

// shutDownListener makes a child's listening socket fail, through a copy of its descriptor.
func shutDownListener(t *testing.T, pid int, port uint16) {
	t.Helper()
	child, err := unix.PidfdOpen(pid, 0)
	testkit.Need(t, err == nil, "pidfd_open")
	defer unix.Close(child)
	process, err := procfs.NewProc(pid)
	require.NoError(t, err)
	descriptors, err := process.FileDescriptors()
	require.NoError(t, err)
	for _, descriptor := range descriptors {
		fd, err := unix.PidfdGetfd(child, int(descriptor), 0)
		if err != nil {
			continue
		}
		address, _ := unix.Getsockname(fd)
		inet, _ := address.(*unix.SockaddrInet4)
		found := inet != nil && inet.Port == int(port) && unix.Shutdown(fd, unix.SHUT_RD) == nil
		require.NoError(t, unix.Close(fd))
		if found {
			return
		}
	}
	testkit.Need(t, false, "pidfd_getfd")
}

func TestHealthCheckKnowsOfADeadDashboard(t *testing.T) {
	t.Parallel()
	address := testkit.Address(t)
	collector, url := startHealthy(t, testkit.NewHost(t, "h100"),
		fmt.Sprintf("exporters::gpudashboard: {endpoint: %q, history_file: none}", address),
		"service::pipelines::metrics::exporters: [gpudashboard]")
	shutDownListener(t, collector.PID(), netip.MustParseAddrPort(address).Port())
	awaitStatus(t, url, http.StatusInternalServerError)
	collector.Await("The dashboard's server has stopped")
}
