package fleet

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func TestPanelsFollowGrafanasConventions(t *testing.T) {
	fixedRate := regexp.MustCompile(`rate\([^\[]*\[\d`)
	for _, name := range []string{"fleet", "job", "pod", "engine", "node"} {
		d := loadDashboard(t, name)
		assert.Equal(t, "datasource", d.Templating.List[0].Name)
		for _, panel := range d.Panels {
			assert.NotEmpty(t, panel.Description, panel.Title)
			assert.NotEmpty(t, panel.FieldConfig.Defaults.Unit, panel.Title)
			assert.Equal(t, "${datasource}", panel.Datasource.UID, panel.Title)
			for _, target := range panel.Targets {
				assert.NotRegexp(t, fixedRate, target.Expr, "use $__rate_interval")
			}
		}
	}
}

// Without thresholds of its own, Grafana colours a value green under 80 and red from there.
func TestStatsHaveSensibleColours(t *testing.T) {
	colourOf := func(title string, value float64) (colour string) {
		for _, panel := range loadDashboard(t, "fleet").Panels {
			for _, step := range panel.FieldConfig.Defaults.Thresholds.Steps {
				if panel.Type == "stat" && panel.Title == title && value >= step.Value {
					colour = step.Color
				}
			}
		}
		return colour
	}
	assert.Equal(t, "green", colourOf("Not healthy", 0))
	assert.Equal(t, "red", colourOf("Not healthy", 5))
	assert.Equal(t, "orange", colourOf("Allocated and idle", 0.5))
	assert.Equal(t, "red", colourOf("Real Utilization", 0.05))
	for _, neutral := range []string{"GPUs", "Allocated", "Power"} {
		assert.Equal(t, "text", colourOf(neutral, 1000), neutral)
	}
}

// Prometheus turns a job into a pod here. test/cluster shows that real pods get these labels.
func TestPodsHaveADashboardOfTheirOwn(t *testing.T) {
	t.Parallel()
	host, address := testkit.NewHost(t, "h100"), testkit.Address(t)
	require.NoError(t, host.SetSlurmJobs(sim.SlurmJob{ID: 1, User: "a", GPUs: []int{0}}))
	spec := sim.Spec{Command: []string{"python3", "train.py"}, Env: []string{"SLURM_JOB_ID=1"}}
	host.RunSpec(spec).On(0, 100, sim.Load{Utilization: 98, SM: 72, Tensor: 55, DRAM: 40})
	testkit.Shipped(t, host, "default.yaml", []string{"GPUPROC_LISTEN=" + address})
	config := `scrape_configs:
  - job_name: gpuproc
    scrape_interval: 1s
    honor_labels: true
    static_configs: [{targets: ["` + address + `"]}]
    metric_relabel_configs:
      - {source_labels: [hpc_job_id], regex: .+, target_label: k8s_namespace_name, replacement: ml}
      - {source_labels: [hpc_job_id], regex: .+, target_label: k8s_workload_name, replacement: chat}
      - {source_labels: [hpc_job_id], regex: .+, target_label: k8s_pod_name, replacement: chat-0}
      - {action: labeldrop, regex: hpc_.*}`
	server := testkit.StartPrometheusIn(t, testkit.WriteFiles(t, t.TempDir(), map[string]string{"prometheus.yml": config}))
	requireDashboardData(t, server, "pod")

	// With no job to choose, Grafana leaves the variable empty. That must not match every pod.
	withoutJob := strings.NewReplacer("$job", "", "$__rate_interval", "1m")
	for _, panel := range loadDashboard(t, "job").Panels {
		for _, target := range panel.Targets {
			assert.Empty(t, server.Query(withoutJob.Replace(target.Expr), time.Now()), target.Expr)
		}
	}
}

func TestTheChartHasTheSameRules(t *testing.T) {
	for _, name := range []string{"rules.yml", "alerts.yml", "dcgm-rules.yml"} {
		assert.Equal(t, read(t, "deploy/prometheus/"+name), read(t, "deploy/helm/gpuproc/files/"+name),
			"run: cp deploy/prometheus/%s deploy/helm/gpuproc/files", name)
	}
}
