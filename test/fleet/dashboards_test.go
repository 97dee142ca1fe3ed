package fleet

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

type dashboard struct {
	Templating struct {
		List []struct{ Name, Type, Query string }
	}
	Panels []struct {
		Title, Type, Description string
		Datasource               struct{ UID string }
		FieldConfig              struct {
			Defaults struct {
				Unit       string
				Thresholds struct {
					Steps []struct {
						Color string
						Value float64
					}
				}
			}
		}
		Targets []struct{ Expr string }
	}
}

func read(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(testkit.Path(name))
	require.NoError(t, err)
	return string(content)
}

func loadDashboard(t *testing.T, name string) (d dashboard) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(read(t, "deploy/grafana/"+name+".json")), &d))
	require.NotEmpty(t, d.Panels)
	return d
}

func promtool(t *testing.T, args ...string) {
	t.Helper()
	out, err := exec.Command(testkit.Program(t, "promtool"), args...).CombinedOutput()
	assert.NoError(t, err, "%s", out)
}

func TestRulesAndAlerts(t *testing.T) {
	t.Parallel()
	promtool(t, "check", "config", testkit.Path("deploy/prometheus/prometheus.yml"))
	promtool(t, "test", "rules", "testdata/alerts_test.yml", "testdata/dcgm_test.yml", "testdata/jobs_test.yml", "testdata/engines_test.yml")
}

// startAgent starts a host with something for every panel, which sends to a gateway.
func startAgent(t *testing.T, gateway string) {
	t.Helper()
	host, load := testkit.NewHost(t, "h100", "h100", "h100"), sim.Load{Utilization: 98, SM: 72, Tensor: 55, DRAM: 40}
	require.NoError(t, host.SetSlurmJobs(sim.SlurmJob{ID: 1, User: "a", GPUs: []int{0}}, sim.SlurmJob{ID: 2, User: "b", GPUs: []int{1}}))
	host.RunSpec(sim.Spec{Command: []string{"python3", "train.py"}, Env: []string{"SLURM_JOB_ID=1"}}).On(0, 100, load)
	host.Change(func(w *sim.World) { w.GPUs[0].Celsius = 99 })
	engine, worker := host.Engine("org/model")
	worker.On(2, 100, load)
	engine.Serve(sim.Serving{Tokens: 1000})
	testkit.Shipped(t, host, "otlp.yaml", []string{"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + gateway},
		fmt.Sprintf("receivers::inference: {collection_interval: 200ms, endpoints: ['http://localhost:%d']}", engine.Port),
		"service::pipelines::metrics::receivers: [gpuproc, inference]")
}

// hurriedSettings returns a directory with the servers' shipped settings, only faster and with another target.
func hurriedSettings(t *testing.T, target string) string {
	t.Helper()
	hurried, files := strings.NewReplacer("localhost:9464", target, "15s", "3s", "interval: 1m", "interval: 1s"), map[string]string{}
	entries, err := os.ReadDir(testkit.Path("deploy/prometheus"))
	require.NoError(t, err)
	for _, entry := range entries {
		files[entry.Name()] = hurried.Replace(read(t, "deploy/prometheus/"+entry.Name()))
	}
	return testkit.WriteFiles(t, t.TempDir(), files)
}

func requireDashboardData(t *testing.T, server *testkit.Prometheus, names ...string) {
	t.Helper()
	server.Await(`system_memory_usage_bytes{job="gpuproc", instance!=""}`) // as the alerts name a host
	for _, name := range names {
		d, values := loadDashboard(t, name), []string{"$__rate_interval", "1m"}
		for _, variable := range d.Templating.List {
			if variable.Type == "query" {
				m := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).FindStringSubmatch(variable.Query)
				// Grafana offers no choice for the series that lack the label.
				const withLabel = "count by (%s) (%s) unless vector(1)"
				choices := server.Await(fmt.Sprintf(withLabel, m[2], strings.NewReplacer(values...).Replace(m[1])))
				value := choices[0].Labels[m[2]]
				for _, other := range choices {
					value = min(value, other.Labels[m[2]])
				}
				require.NotEmpty(t, value, variable.Query)
				values = append(values, "$"+variable.Name, value)
			}
		}
		for _, panel := range d.Panels {
			for _, target := range panel.Targets {
				query := strings.NewReplacer(values...).Replace(target.Expr)
				testkit.Eventually(t, query+" at "+server.URL, func() bool {
					results := server.Query(query, time.Now())
					return len(results) > 0 && results[0].Value >= 0 // and so not NaN
				})
			}
		}
	}
}

func requireReport(t *testing.T, server *testkit.Prometheus) {
	t.Helper()
	testkit.AwaitText(t, `(?i)output.tokens.per.second +(9[5-9]\d|10[0-4]\d)\b`, func() string {
		report := testkit.Command(nil, testkit.Binary(t, "gpuproc"), "report", "--prometheus", server.URL, "--from", "-1m")
		out, _ := report.CombinedOutput() // it fails until there is data
		return string(out)
	})
}

// An agent sends to a gateway, which both servers scrape.
func TestEveryDashboardQueryHasData(t *testing.T) {
	t.Parallel()
	gateway, listen := testkit.Address(t), testkit.Address(t)
	env := []string{"GPUPROC_LISTEN=" + listen, "GPUPROC_HTTP=" + gateway, "GPUPROC_GRPC=" + testkit.Address(t)}
	testkit.Shipped(t, nil, "gateway-scrape.yaml", env).Await("Everything is ready")
	startAgent(t, gateway)
	dir := hurriedSettings(t, listen)
	prometheus := testkit.StartPrometheusIn(t, dir)
	victoria := testkit.StartVictoriaMetrics(t, testkit.Program(t, "victoria-metrics"), dir, "-promscrape.config="+dir+"/victoriametrics.yml")
	requireDashboardData(t, prometheus, "fleet", "job", "engine", "node")
	requireDashboardData(t, victoria, "fleet", "job", "engine", "node")
	requireReport(t, victoria)
}
