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
	URL string
	t   testing.TB
}

// StartPrometheus starts a server that scrapes targets twice a second, and keeps its data in dir.
func StartPrometheus(t testing.TB, dir string, targets ...string) *Prometheus {
	t.Helper()
	list, _ := json.Marshal(targets)
	return StartPrometheusWith(t, dir, fmt.Sprintf("scrape_configs: [{job_name: gpuproc, honor_labels: true, scrape_interval: 500ms, static_configs: [{targets: %s}]}]", list))
}

// StartPrometheusWith starts a server with a configuration.
func StartPrometheusWith(t testing.TB, dir, config string) *Prometheus {
	t.Helper()
	WriteFiles(t, dir, map[string]string{"prometheus.yml": config})
	address := Address(t)
	Start(t, exec.Command(Program(t, "prometheus"), "--config.file="+dir+"/prometheus.yml", "--storage.tsdb.path="+dir+"/data",
		"--storage.tsdb.retention.time=30y", "--web.listen-address="+address))
	p := &Prometheus{"http://" + address, t}
	Eventually(t, "Prometheus", func() bool { return strings.Contains(Get(p.URL+"/-/ready"), "Ready") })
	return p
}

// StartVictoriaMetrics starts a server with a scrape configuration, and a vmalert that records a file of rules in it.
func StartVictoriaMetrics(t testing.TB, dir, config, rules string) *Prometheus {
	t.Helper()
	address := Address(t)
	p := &Prometheus{"http://" + address, t}
	Start(t, exec.Command(Program(t, "victoria-metrics"), "-storageDataPath="+dir+"/victoria", "-httpListenAddr="+address, "-promscrape.config="+config,
		"-search.latencyOffset=1s", "-search.disableCache"))
	Eventually(t, "VictoriaMetrics", func() bool { return Get(p.URL+"/health") == "OK" })
	Start(t, exec.Command(Program(t, "vmalert"), "-rule="+rules, "-datasource.url="+p.URL, "-remoteWrite.url="+p.URL, "-httpListenAddr="+Address(t)))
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
