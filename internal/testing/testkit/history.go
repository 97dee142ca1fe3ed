package testkit

import (
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/clustersim"
)

// Servers are the programs that ServeHistory can start.
var Servers = []string{"prometheus", "victoria-metrics"}

// ServeHistory starts one of the Servers with further flags, and loads a history into it as far as the present.
func ServeHistory(t testing.TB, program string, history *clustersim.History, flags ...string) *Prometheus {
	t.Helper()
	dir, address := WriteFiles(t, t.TempDir(), map[string]string{"prometheus.yml": ""}), Address(t)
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
