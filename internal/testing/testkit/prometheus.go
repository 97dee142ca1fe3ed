package testkit

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Prometheus is a real server.
type Prometheus struct {
	*Process
	URL string
	t   testing.TB
}

// StartPrometheus starts a server that scrapes targets twice a second, and keeps its data in dir.
func StartPrometheus(t testing.TB, dir string, targets ...string) *Prometheus {
	t.Helper()
	list, _ := json.Marshal(targets)
	config := fmt.Sprintf("scrape_configs: [{job_name: gpuproc, honor_labels: true, scrape_interval: 500ms, "+
		"static_configs: [{targets: %s}]}]", list)
	return StartPrometheusIn(t, WriteFiles(t, dir, map[string]string{"prometheus.yml": config}))
}

// StartPrometheusIn starts a server with dir's prometheus.yml.
func StartPrometheusIn(t testing.TB, dir string) *Prometheus {
	t.Helper()
	address := Address(t)
	return StartServer(t, address, exec.Command(Program(t, "prometheus"), "--config.file="+dir+"/prometheus.yml",
		"--storage.tsdb.path="+dir+"/data", "--storage.tsdb.retention.time=30y", "--web.listen-address="+address))
}

// StartServer starts a Prometheus or a VictoriaMetrics, and waits until it answers queries at address.
func StartServer(t testing.TB, address string, cmd *exec.Cmd) *Prometheus {
	t.Helper()
	p := &Prometheus{Start(t, cmd), "http://" + address, t}
	Eventually(t, cmd.Path, func() bool { return strings.Contains(Get(p.URL+"/api/v1/query?query=1"), "success") })
	return p
}

// StartVictoriaMetrics starts that program with flags, and a vmalert that records dir's rules.yml in it.
func StartVictoriaMetrics(t testing.TB, program, dir string, flags ...string) *Prometheus {
	t.Helper()
	address := Address(t)
	flags = append(flags, "-storageDataPath="+dir+"/victoria", "-httpListenAddr="+address, "-search.latencyOffset=1s", "-search.disableCache")
	p := StartServer(t, address, exec.Command(program, flags...))
	Start(t, exec.Command(Program(t, "vmalert"), "-rule="+dir+"/rules.yml",
		"-datasource.url="+p.URL, "-remoteWrite.url="+p.URL, "-httpListenAddr="+Address(t)))
	return p
}

// Result is one series of an answer.
type Result struct {
	Labels map[string]string
	Value  float64
}

// Query returns an instant query's series.
func (p *Prometheus) Query(query string, at time.Time) (results []Result) {
	p.t.Helper()
	var answer struct {
		Status, Error string
		Data          struct {
			Result []struct {
				Metric map[string]string
				Value  [2]json.RawMessage
			}
		}
	}
	form := url.Values{"query": {query}, "time": {at.Format(time.RFC3339Nano)}}
	require.NoError(p.t, json.Unmarshal([]byte(Get(p.URL+"/api/v1/query?"+form.Encode())), &answer))
	require.Equal(p.t, "success", answer.Status, "%s: %s", query, answer.Error)
	for _, r := range answer.Data.Result {
		value, err := strconv.ParseFloat(strings.Trim(string(r.Value[1]), `"`), 64)
		require.NoError(p.t, err)
		results = append(results, Result{r.Metric, value})
	}
	return results
}

// Await returns a query's series once it has any.
func (p *Prometheus) Await(query string) (results []Result) {
	p.t.Helper()
	Eventually(p.t, query, func() bool { results = p.Query(query, time.Now()); return len(results) > 0 })
	return results
}
