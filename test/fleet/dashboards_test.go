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

	"github.com/gpuproc/gpuproc/internal/sim"
	"github.com/gpuproc/gpuproc/internal/testkit"
)

type dashboard struct {
	Templating struct {
		List []struct{ Name, Type, Query string }
	}
	Panels []struct {
		Title   string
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
	promtool(t, "test", "rules", "testdata/alerts_test.yml")
}

// An agent sends to a gateway, which both servers scrape with the shipped settings, only faster.
func TestEveryDashboardQueryHasData(t *testing.T) {
	t.Parallel()
	host, gateway, listen, dir := testkit.NewHost(t, "h100", "h100", "h100"), testkit.Address(t), testkit.Address(t), t.TempDir()
	load := sim.Load{Utilization: 98, SM: 72, Tensor: 55, DRAM: 40}
	require.NoError(t, host.SetSlurmJobs(sim.SlurmJob{ID: 1, User: "a", GPUs: []int{0}}, sim.SlurmJob{ID: 2, User: "b", GPUs: []int{1}}))
	host.RunSpec(sim.Spec{Command: []string{"python3", "train.py"}, Env: []string{"SLURM_JOB_ID=1"}}).On(0, 100, load)
	host.Change(func(w *sim.World) { w.GPUs[0].Celsius = 99 })
	engine, worker := host.Engine("org/model")
	worker.On(2, 100, load)
	engine.Serve(sim.Serving{Tokens: 1000})
	testkit.Shipped(t, nil, "gateway-scrape.yaml", []string{"GPUPROC_LISTEN=" + listen, "GPUPROC_HTTP=" + gateway, "GPUPROC_GRPC=" + testkit.Address(t)}).Await("Everything is ready")
	testkit.Shipped(t, host, "otlp.yaml", []string{"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + gateway},
		fmt.Sprintf("receivers::inference: {collection_interval: 200ms, endpoints: ['http://localhost:%d']}", engine.Port), "service::pipelines::metrics::receivers: [gpuproc, inference]")

	hurried := strings.NewReplacer("localhost:9464", listen, "15s", "1s", "interval: 1m", "interval: 1s")
	files := map[string]string{}
	for _, name := range []string{"rules.yml", "alerts.yml", "victoriametrics.yml"} {
		files[name] = hurried.Replace(read(t, "deploy/prometheus/"+name))
	}
	prometheus := testkit.StartPrometheusWith(t, testkit.WriteFiles(t, dir, files), hurried.Replace(read(t, "deploy/prometheus/prometheus.yml")))
	victoria := testkit.StartVictoriaMetrics(t, dir, dir+"/victoriametrics.yml", dir+"/rules.yml")

	for _, server := range []*testkit.Prometheus{prometheus, victoria} {
		for _, name := range []string{"fleet", "job", "engine"} {
			d, values := loadDashboard(t, name), []string{"$__rate_interval", "1m"}
			for _, variable := range d.Templating.List {
				if m := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).FindStringSubmatch(variable.Query); variable.Type == "query" {
					first := server.Await(fmt.Sprintf("sort_desc(count by (%s) (%s))", m[2], strings.NewReplacer(values...).Replace(m[1])))
					value := first[0].Labels[m[2]]
					for _, other := range first {
						value = min(value, other.Labels[m[2]])
					}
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
}
