package testkit

import (
	"cmp"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/clustersim"
)

// Servers are the programs that ServeHistory can start. `make servers-test` names others, with their current releases first in PATH.
var Servers = strings.Fields(cmp.Or(os.Getenv("GPUPROC_SERVERS"), "prometheus victoria-metrics"))

// ServeHistory starts one of the Servers with further flags, and loads a history into it as far as the present.
func ServeHistory(t testing.TB, program string, history *clustersim.History, flags ...string) *Prometheus {
	t.Helper()
	if program == "thanos" {
		return behindThanos(t, ServeHistory(t, "prometheus", history, flags...))
	}
	// Thanos needs an external label, which no query of the Prometheus itself shows.
	config := map[string]string{"prometheus.yml": "global: {external_labels: {replica: a}}"}
	dir, address := WriteFiles(t, t.TempDir(), config), Address(t)
	if program == "prometheus" {
		flags = append(append(flags, clustersim.PrometheusFlags...),
			"--config.file="+dir+"/prometheus.yml", "--storage.tsdb.path="+dir+"/data", "--web.listen-address="+address)
	} else {
		flags = append(flags, "-storageDataPath="+dir+"/data", "-httpListenAddr="+address, "-retentionPeriod=10y", "-search.disableCache")
	}
	server := StartServer(t, address, exec.Command(Program(t, program), flags...))
	_, err := history.Write(t.Context(), server.URL+"/api/v1/write", clustersim.Span{From: history.From, To: time.Now().Unix()})
	require.NoError(t, err)
	if program != "prometheus" {
		Get(server.URL + "/internal/force_flush") // VictoriaMetrics shows new samples only after some seconds.
	}
	return server
}

// behindThanos puts a sidecar, a querier and a query frontend before a Prometheus, to which writes still go.
func behindThanos(t testing.TB, prometheus *Prometheus) *Prometheus {
	t.Helper()
	thanos, sidecar, querier, frontend := Program(t, "thanos"), Address(t), Address(t), Address(t)
	// The sidecar learns only now and then how far back the samples reach, so it starts with the first query.
	start := sync.OnceFunc(func() {
		Start(t, exec.Command(thanos, "sidecar", "--prometheus.url="+prometheus.URL, "--grpc-address="+sidecar, "--http-address="+Address(t)))
		Start(t, exec.Command(thanos, "query", "--endpoint="+sidecar, "--query.replica-label=replica",
			"--grpc-address="+Address(t), "--http-address="+querier))
		Start(t, exec.Command(thanos, "query-frontend", "--query-frontend.downstream-url=http://"+querier, "--http-address="+frontend))
		for deadline := time.Now().Add(Patience); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
			if strings.Contains(Get("http://"+frontend+"/api/v1/stores"), `"sidecar"`) {
				return
			}
		}
	})
	front := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host = "http", strings.TrimPrefix(prometheus.URL, "http://")
		if path := r.In.URL.Path; strings.HasPrefix(path, "/api/") && path != "/api/v1/write" {
			start()
			r.Out.URL.Host = frontend
		}
	}})
	t.Cleanup(front.Close)
	return &Prometheus{prometheus.Process, front.URL, t}
}
