package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// monitor starts `gpuproc monitor` at an address. It leaves other tests' engines alone unless told otherwise.
func monitor(t *testing.T, host *testkit.Host, address string, flags ...string) *testkit.Process {
	t.Helper()
	_, port, _ := net.SplitHostPort(address)
	p := testkit.Start(t, gpuproc(t, host, append([]string{"monitor", "--discover=false", "--port", port}, flags...)...))
	p.Await("http://" + address + "/")
	return p
}

func dial(t *testing.T, address string, header http.Header) (conn *websocket.Conn, status int) {
	t.Helper()
	options := &websocket.DialOptions{HTTPHeader: header, Host: header.Get("Host")}
	conn, response, err := websocket.Dial(t.Context(), "ws://"+address+"/ws", options) //nolint:bodyclose // Dial does
	require.NotNil(t, response, err)
	if conn != nil {
		conn.SetReadLimit(-1)
		t.Cleanup(func() { _ = conn.CloseNow() })
	}
	return conn, response.StatusCode
}

// frameTimes returns the times of the next n frames.
func frameTimes(t *testing.T, conn *websocket.Conn, n int) (times []int64) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	for len(times) < n {
		_, data, err := conn.Read(ctx)
		require.NoError(t, err)
		var message struct{ Frames []struct{ T int64 } }
		require.NoError(t, json.Unmarshal(data, &message))
		for _, frame := range message.Frames {
			times = append(times, frame.T)
		}
	}
	return times
}

func TestDynamosGauges(t *testing.T) {
	t.Parallel()
	host, address := testkit.NewHost(t, "h100", "gb10"), testkit.Address(t)
	job := host.Run("python3", "train.py").On(0, 2048, sim.Load{Utilization: 50, PCIeRx: 512, PCIeTx: 256})
	host.Run("a\"b\nc").On(1, 512, sim.Load{})
	_, worker := host.Engine("org/model")
	worker.On(0, 1024, sim.Load{})
	require.NoError(t, job.Work(0.2, 0, 0))
	monitor(t, host, address)
	var page string
	testkit.Eventually(t, "twelve gauges", func() bool {
		page = testkit.Get("http://" + address + "/metrics")
		return strings.Count(page, "# TYPE dynamo_") == 12 && strings.Contains(page, `dynamo_cpu_process_percent{process_name="python3"}`)
	})
	for _, want := range []string{
		fmt.Sprintf(`dynamo_gpu_memory_used_gib{gpu="0",pid="%s",process_name="train.py, PID=%[1]s"} 2`, job.ID),
		fmt.Sprintf(`dynamo_gpu_memory_used_gib{gpu="0",pid="%s",process_name="VLLM::EngineCore, org/model, PID=%[1]s"} 1`, worker.ID),
		`dynamo_gpu_memory_total_gib{gpu="0"} 79.6474609375`, `dynamo_gpu_utilization_percent{gpu="0"} 50`,
		`dynamo_gpu_temperature_celsius{gpu="0"} 33`,
	} {
		assert.Contains(t, page, want+"\n")
	}
	assert.Regexp(t, `dynamo_gpu_pcie_rx_gbps\{gpu="0"\} 0\.(5|49999)`, page)
	assert.NotContains(t, page, `dynamo_gpu_memory_total_gib{gpu="1"}`, "unknown is absent")
	testkit.Golden(t, "dynamo-names.txt", strings.Join(regexp.MustCompile(`(?m)^# TYPE .*\n`).FindAllString(page, -1), ""))

	check := exec.Command(testkit.Program(t, "promtool"), "check", "metrics")
	check.Stdin = strings.NewReader(page)
	out, err := check.CombinedOutput()
	assert.NoError(t, err, "%s", out)
}

func TestMonitorsMistakesNameTheRemedy(t *testing.T) {
	t.Parallel()
	host, address := testkit.NewHost(t), testkit.Address(t)
	monitor(t, host, address)
	testkit.Eventually(t, "host gauges without a GPU", func() bool {
		return strings.Contains(testkit.Get("http://"+address+"/metrics"), "dynamo_cpu_utilization_percent")
	})
	_, port, _ := net.SplitHostPort(address)
	for flags, want := range map[string]string{
		"--port " + port:      "address already in use; choose a free port",
		"--port 70000":        "use 1 to 65535",
		"--main-interval 5":   "use 100 to 60000 milliseconds",
		"--main-interval 0.2": "is no whole number.*--help",
		"--window 1":          "use 10 to 86400 seconds",
		"--top-n 0":           "use 1 to 100",
		"--match (":           "use RE2 syntax",
	} {
		assert.Regexp(t, want, refuse(t, gpuproc(t, host, strings.Fields("monitor "+flags)...)))
	}
}

func TestWhatIsNoHistoryFileIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	dir := testkit.WriteFiles(t, t.TempDir(), map[string]string{"notes.txt": "keep me\n"})
	_, port, _ := net.SplitHostPort(testkit.Address(t))
	for _, path := range []string{dir, dir + "/notes.txt"} {
		said := refuse(t, gpuproc(t, testkit.NewHost(t), "monitor", "--discover=false", "--port", port, "--history-file", path))
		assert.Regexp(t, "is no history file.*name a new file", said)
	}
	files, _ := filepath.Glob(dir + "/*")
	assert.Equal(t, []string{dir + "/notes.txt"}, files)
	kept, err := os.ReadFile(files[0])
	require.NoError(t, err)
	assert.Equal(t, "keep me\n", string(kept))
}

func TestTheDashboardRefusesStrangers(t *testing.T) {
	t.Parallel()
	address := testkit.Address(t)
	monitor(t, testkit.NewHost(t, "h100"), address)
	for want, headers := range map[int][]http.Header{
		http.StatusSwitchingProtocols: {{}, {"Origin": {"http://" + address}}, {"Host": {"localhost:9"}, "Origin": {"http://localhost:9"}}},
		http.StatusForbidden: {
			{"Origin": {"http://other.example"}}, {"Origin": {"http://127.0.0.1:1"}},
			{"Host": {"other.example"}, "Origin": {"http://other.example"}}, {"Host": {"localhost.other.example"}},
		},
	} {
		for _, header := range headers {
			_, status := dial(t, address, header)
			assert.Equal(t, want, status, header)
		}
	}
}

func TestStalledBrowsersAreDroppedAndHoldUpNobody(t *testing.T) {
	t.Parallel()
	address := testkit.Address(t)
	monitor(t, testkit.NewHost(t, "h100"), address)
	reader, _ := dial(t, address, nil)
	for range 31 {
		dial(t, address, nil) // and never reads
	}
	_, status := dial(t, address, nil)
	require.Equal(t, http.StatusServiceUnavailable, status)
	var times []int64
	testkit.Eventually(t, "a free place", func() bool {
		times = append(times, frameTimes(t, reader, 2)...)
		_, status := dial(t, address, nil)
		return status == http.StatusSwitchingProtocols
	})
	assert.Greater(t, len(times), 20)
	assert.IsIncreasing(t, times, "history comes once, and then increments")
}

func TestHistorySurvivesAndADamagedFileIsSetAside(t *testing.T) {
	t.Parallel()
	host, address := testkit.NewHost(t, "h100"), testkit.Address(t)
	first := func() (p *testkit.Process, oldest int64) {
		p = monitor(t, host, address)
		conn, _ := dial(t, address, nil)
		return p, frameTimes(t, conn, 3)[0]
	}
	p, oldest := first()
	require.NoError(t, p.Stop())
	files, _ := filepath.Glob(host.Dir + "/home/gpuproc/*")
	require.Len(t, files, 1)
	saved, err := os.ReadFile(files[0])
	require.NoError(t, err)

	require.NoError(t, os.WriteFile(files[0], append(slices.Clone(saved), `{"frames":[{"t":`...), 0o600))
	p, again := first()
	assert.Equal(t, oldest, again, "a kill can cut the last line")
	require.NoError(t, p.Cmd.Process.Signal(syscall.SIGKILL))
	require.Error(t, p.Wait())

	damaged := strings.Replace(string(saved), `"g":`, "\x00\x00", 1)
	require.NoError(t, os.WriteFile(files[0], []byte(damaged), 0o600))
	p, again = first()
	assert.Greater(t, again, oldest)
	aside, err := os.ReadFile(regexp.MustCompile(`set aside as (\S+)`).FindStringSubmatch(p.Output())[1])
	require.NoError(t, err)
	assert.Equal(t, damaged, string(aside))
}

func TestTheDashboardInACollectorWithTLS(t *testing.T) {
	t.Parallel()
	donor := httptest.NewTLSServer(nil) // for its certificate
	donor.Close()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	dir := testkit.WriteFiles(t, t.TempDir(), map[string]string{
		"cert": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw})),
		"key":  string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})),
	})
	address := testkit.Address(t)
	settings := fmt.Sprintf("exporters::gpudashboard: {endpoint: '%s', tls: {cert_file: %s/cert, key_file: %[2]s/key}}", address, dir)
	testkit.NewHost(t, "h100").Collect(settings, "service::pipelines::metrics::exporters: [gpudashboard, otlp_grpc]").With("hw.power")

	roots := x509.NewCertPool()
	roots.AddCert(donor.Certificate())
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	options := &websocket.DialOptions{HTTPClient: client}
	conn, _, err := websocket.Dial(t.Context(), "wss://"+address+"/ws", options) //nolint:bodyclose // Dial does
	require.NoError(t, err)
	defer func() { _ = conn.CloseNow() }()
	assert.Positive(t, frameTimes(t, conn, 1)[0])
	assert.NotContains(t, testkit.Get("http://"+address+"/"), "gpuproc")
}
