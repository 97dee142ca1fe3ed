package fleet

import (
	"crypto/sha1"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// An agent starts with the wrong secret. Once its file is mended, what it collected meanwhile arrives.
func TestAgentsAndGatewaysAuthenticate(t *testing.T) {
	t.Parallel()
	digest := sha1.Sum([]byte("right"))
	for _, kind := range []string{"basic", "bearer"} {
		t.Run(kind, func(t *testing.T) {
			dir := testkit.WriteFiles(t, t.TempDir(), map[string]string{
				"gateway/htpasswd": "gpuproc:{SHA}" + base64.StdEncoding.EncodeToString(digest[:]) + "\n",
				"gateway/tokens":   "other\nright\n",
				"agent/secret":     "wrong\n",
			})
			backend := newStrictBackend(t)
			_, url := startGateway(t, "gateway.yaml gateway-"+kind+"-auth.yaml", backend.URL,
				[]string{"GPUPROC_HTPASSWD_FILE=" + dir + "/gateway/htpasswd", "GPUPROC_TOKEN_FILE=" + dir + "/gateway/tokens"})
			assert.Equal(t, http.StatusUnauthorized, post(t, url, map[string]time.Time{"stranger": time.Now()}, 0))

			secret := dir + "/agent/secret"
			agent := testkit.Shipped(t, testkit.NewHost(t, "h100"), "otlp.yaml otlp-"+kind+"-auth.yaml",
				[]string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + url, "GPUPROC_PASSWORD_FILE=" + secret, "GPUPROC_TOKEN_FILE=" + secret},
				quickRetries, "receivers::gpuproc::host_name: agent")
			agent.Await("401 Unauthorized")
			mended := time.Now()
			testkit.WriteFiles(t, dir, map[string]string{"agent/secret": "right\n"})
			testkit.Eventually(t, "the agent's points", func() bool { return len(backend.times("agent")) > 0 })
			assert.Less(t, backend.times("agent")[0], mended.UnixNano())
			assert.Empty(t, backend.times("stranger"))
		})
	}
}

func TestARevokedCredentialStopsWorking(t *testing.T) {
	t.Parallel()
	htpasswd := func(password string) string {
		digest := sha1.Sum([]byte(password))
		return "bob:{SHA}" + base64.StdEncoding.EncodeToString(digest[:]) + "\n"
	}
	for kind, c := range map[string]struct{ header, right, other string }{
		"basic":  {"Basic " + base64.StdEncoding.EncodeToString([]byte("bob:right")), htpasswd("right"), htpasswd("other")},
		"bearer": {"Bearer right", "right\n", "other\n# right\n"},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			path := testkit.WriteFiles(t, t.TempDir(), map[string]string{"secrets": c.right}) + "/secrets"
			_, url := startGateway(t, "gateway.yaml gateway-"+kind+"-auth.yaml", newStrictBackend(t).URL,
				[]string{"GPUPROC_HTPASSWD_FILE=" + path, "GPUPROC_TOKEN_FILE=" + path})
			await := func(status int) {
				testkit.Eventually(t, http.StatusText(status), func() bool {
					request, err := http.NewRequest(http.MethodPost, url+"/v1/metrics", nil)
					require.NoError(t, err)
					request.Header = http.Header{"Authorization": {c.header}, "Content-Type": {"application/x-protobuf"}}
					response, err := http.DefaultClient.Do(request)
					require.NoError(t, err)
					require.NoError(t, response.Body.Close())
					return response.StatusCode == status
				})
			}
			write := func(content string) error { return os.WriteFile(path, []byte(content), 0o600) }
			for _, revoke := range []func() error{
				func() error { return write("") }, func() error { return os.Remove(path) }, func() error { return write(c.other) },
			} {
				await(http.StatusOK)
				require.NoError(t, revoke())
				await(http.StatusUnauthorized)
				require.NoError(t, write(c.right))
			}
		})
	}
}

func TestNoCredentialIsLogged(t *testing.T) {
	t.Parallel()
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		code := http.StatusUnauthorized
		if strings.HasPrefix(r.URL.Path, "/refuses") {
			code = http.StatusBadRequest
		}
		http.Error(w, "unknown: "+r.Header.Get("X-Token"), code)
	}))
	t.Cleanup(echo.Close)
	down := "http://bob:SECRET@" + testkit.Address(t) + "/v1?api_key=SECRET"
	for _, c := range []struct{ config, endpoint, await string }{
		{"otlp.yaml", down, "Will retry"},
		{"otlp.yaml", echo.URL, "Will retry"},
		{"otlp.yaml", echo.URL + "/refuses", "Dropping data"},
		{"otlp.yaml", "http://bob:SECRET%@host", "Error: "},
		{"otlp-grpc.yaml", down, "Error: |Will retry"},
		{"remote-write.yaml", down, "Will retry"},
		{"remote-write.yaml", echo.URL, "Will retry"},
	} {
		collector := testkit.Shipped(t, testkit.NewHost(t, "h100"), c.config, []string{
			"OTEL_EXPORTER_OTLP_ENDPOINT=" + c.endpoint, "GPUPROC_REMOTE_WRITE_URL=" + c.endpoint,
			"GPUPROC_OTLP_HEADERS={X-Token: SECRET}", "GPUPROC_REMOTE_WRITE_HEADERS={X-Token: SECRET}",
		}, "service::telemetry::logs::level: debug")
		testkit.AwaitText(t, c.await, collector.Output)
		_ = collector.Stop() // Some have ended by themselves.
		assert.NotContains(t, collector.Output(), "SECRET", "%s to %s", c.config, c.endpoint)
	}
}

func TestAGatewayWithoutItsSecretsDoesNotStart(t *testing.T) {
	t.Parallel()
	missing := t.TempDir() + "/missing"
	for _, kind := range []string{"basic", "bearer"} {
		gateway := testkit.Shipped(t, nil, "gateway.yaml gateway-"+kind+"-auth.yaml", []string{
			"GPUPROC_HTPASSWD_FILE=" + missing, "GPUPROC_TOKEN_FILE=" + missing,
			"GPUPROC_HTTP=" + testkit.Address(t), "GPUPROC_GRPC=" + testkit.Address(t),
		})
		require.EqualError(t, gateway.Wait(), "exit status 1")
		assert.Contains(t, gateway.Output(), missing)
	}
}

func TestTheMetricsEndpointCanAskForAToken(t *testing.T) {
	t.Parallel()
	address := testkit.Address(t)
	testkit.Shipped(t, testkit.NewHost(t, "h100"), "default.yaml", []string{"GPUPROC_LISTEN=" + address},
		"extensions::bearertokenauth::token: right", "service::extensions: [bearertokenauth]",
		"exporters::prometheus::auth::authenticator: bearertokenauth").Await("Everything is ready")
	for token, want := range map[string]int{"wrong": http.StatusUnauthorized, "right": http.StatusOK} {
		request, err := http.NewRequest(http.MethodGet, "http://"+address+"/metrics", nil)
		require.NoError(t, err)
		request.Header.Set("Authorization", "Bearer "+token)
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, want, response.StatusCode)
	}
}

// A proxy with TLS stands before a real Prometheus, and refuses the first requests.
func TestRemoteWriteReachesPrometheus(t *testing.T) {
	t.Parallel()
	address, dir := testkit.Address(t), hurriedSettings(t, testkit.Address(t))
	server := testkit.StartServer(t, address, exec.Command(testkit.Program(t, "prometheus"), "--web.enable-remote-write-receiver",
		"--config.file="+dir+"/prometheus.yml", "--storage.tsdb.path="+dir+"/data", "--web.listen-address="+address))
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address})
	var requests, firstAt atomic.Int64
	proxy := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		firstAt.CompareAndSwap(0, time.Now().UnixNano())
		if requests.Add(1) <= 3 || r.Header.Get("X-Scope-OrgID") != "gpus" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: proxy.Certificate().Raw})
	testkit.WriteFiles(t, dir, map[string]string{"ca.pem": string(authority)})

	host := testkit.NewHost(t, "h100")
	job := host.Run("python3", "train.py").On(0, 100, sim.Load{Utilization: 98, SM: 72, Tensor: 55, DRAM: 40})
	testkit.Shipped(t, host, "remote-write.yaml",
		[]string{"GPUPROC_REMOTE_WRITE_URL=" + proxy.URL + "/api/v1/write", "GPUPROC_REMOTE_WRITE_HEADERS={X-Scope-OrgID: gpus}"},
		"exporters::prometheus_remote_write::http::tls::ca_file: "+dir+"/ca.pem", "receivers::gpuproc::host_name: node7")
	for _, name := range []string{"gpu_real_utilization_ratio", "hw_status", "hw_energy_joules_total", "process_cpu_limit"} {
		server.Await(name + `{job="gpuproc", instance="node7", otel_scope_name=""}`)
	}
	assert.NotEmpty(t, server.Query("system_memory_usage_bytes", time.Unix(0, firstAt.Load()).Add(time.Millisecond)),
		"the collection that was refused")

	memory := fmt.Sprintf("process_gpu_memory_usage_bytes{process_pid=%q}", job.ID)
	server.Await(memory)
	job.Exit()
	server.Await("absent(" + memory + ")")
}
