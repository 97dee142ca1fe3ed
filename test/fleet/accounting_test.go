package fleet

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/consumer/consumertest"
	"go.opentelemetry.io/collector/processor"
	"go.opentelemetry.io/collector/processor/processortest"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/testing/flat"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
	"github.com/gpuproc/gpuproc/processor/gpuclassifyprocessor"
)

// job holds a GPU between two seconds, in one of the panel's columns or else in "busy".
type job struct {
	id, gpu, from, to int
	user, column      string
}

const (
	day                 = 24 * 3600
	collectEvery        = 10
	scrapeEvery         = 15
	restartEvery, pause = 4*3600 + 7, 5
)

// history has jobs of 2 to 10 minutes on two GPUs, which begin and end between collections.
func history() (jobs []job) {
	random := rand.New(rand.NewPCG(1, 2))
	for g := range 2 {
		for at := 60; at < day-900; {
			length := 120 + random.IntN(480)
			user, column := []string{"ada", "bo"}[random.IntN(2)], []string{"busy", "idle", "low", "unknown"}[random.IntN(4)]
			jobs = append(jobs, job{id: len(jobs), gpu: g, from: at, to: at + length, user: user, column: column})
			at += length + 20 + random.IntN(120)
		}
	}
	return jobs
}

// scraped runs a day through the real processor, which restarts every four hours, and returns what a scraper sees of each series.
func scraped(t *testing.T, jobs []job) map[string]map[int]float64 {
	t.Helper()
	factory, sink := gpuclassifyprocessor.NewFactory(), new(consumertest.MetricsSink)
	var classifier processor.Metrics
	var registry *series.Registry
	exposed, samples := map[string]float64{}, map[string]map[int]float64{}
	for second := range day {
		switch since := second % restartEvery; {
		case since == 0:
			var err error
			classifier, err = factory.CreateMetrics(t.Context(), processortest.NewNopSettings(factory.Type()), factory.CreateDefaultConfig(), sink)
			require.NoError(t, err)
			registry = series.NewRegistry(&series.Scope{}, 0)
			clear(exposed)
		case since%collectEvery == pause:
			collect(registry, jobs, second)
			require.NoError(t, classifier.ConsumeMetrics(t.Context(), registry.Flush(time.Unix(int64(1e9+second), 0))))
			for _, p := range flat.Of(sink.AllMetrics()[0]).Named(schema.GPUAllocationTime.Name) {
				name := fmt.Sprintf("gpu_allocation_time_seconds_total{hpc_job_id=%q,process_owner=%q,gpu_workload_class=%q}",
					p.Attributes["hpc.job.id"], p.Attributes["process.owner"], p.Attributes["gpu.workload.class"])
				exposed[name] = p.Value
				if p.Ended {
					delete(exposed, name)
				}
			}
			sink.Reset()
		}
		for name, v := range exposed {
			if second%scrapeEvery == 0 {
				if samples[name] == nil {
					samples[name] = map[int]float64{}
				}
				samples[name][second/scrapeEvery] = v
			}
		}
	}
	return samples
}

func collect(registry *series.Registry, jobs []job, second int) {
	for g := range 2 {
		labels, activity := series.DeviceLabels(&gpu.Device{ID: strconv.Itoa(g)}), opt.Some(0)
		for _, j := range jobs {
			if j.gpu == g && j.from <= second && second < j.to {
				activity = map[string]opt.Float{"busy": opt.Some(0.9), "idle": opt.Some(0), "low": opt.Some(0.1)}[j.column]
				holder := series.HolderLabels(gpu.Holder{Job: strconv.Itoa(j.id), User: j.user})
				registry.Group(series.Labels{}, labels.Join(holder)).Set(schema.GPUAllocation, series.Labels{}, opt.Some(1))
			}
		}
		group := registry.Group(series.Labels{}, labels)
		group.Set(schema.HWGPUMemoryUsage, series.Labels{}, opt.Some(1))
		for _, f := range []gpu.Field{gpu.SM, gpu.Tensor, gpu.DRAM, gpu.Graphics} {
			group.Set(gpu.Specs[f].Metric, series.FieldLabels[f], activity)
		}
	}
}

// promtool evaluates the shipped rule and the panel's own queries.
func TestGPUHoursMatchAKnownHistoryWithinOnePercent(t *testing.T) {
	t.Parallel()
	jobs := history()
	var test strings.Builder
	fmt.Fprintf(&test, "rule_files: [%s]\ntests:\n- interval: %ds\n  input_series:\n",
		testkit.Path("deploy/prometheus/rules.yml"), scrapeEvery)
	for name, samples := range scraped(t, jobs) {
		if slices.Max(slices.Collect(maps.Values(samples))) == 0 {
			continue // it adds nothing, and would take promtool most of its time
		}
		at := slices.Sorted(maps.Keys(samples))
		values := fmt.Sprintf("_x%d", at[0])
		for i := at[0]; i <= at[len(at)-1]; i++ {
			if v, ok := samples[i]; ok {
				values += fmt.Sprint(" ", v)
			} else {
				values += " stale"
			}
		}
		fmt.Fprintf(&test, "  - {series: %q, values: %q}\n", name, values+" stale")
	}
	known := map[[2]string]float64{}
	for _, j := range jobs {
		known[[2]string{j.user, j.column}] += float64(j.to-j.from) / 3600
		known[[2]string{j.user, "allocated"}] += float64(j.to-j.from) / 3600
	}
	test.WriteString("  promql_expr_test:\n")
	panels := loadDashboard(t, "fleet").Panels
	for _, panel := range panels {
		for i, column := range []string{"allocated", "idle", "low", "unknown"} {
			for _, user := range []string{"ada", "bo"} {
				if strings.Contains(panel.Title, "GPU-hours") {
					// A miss shows as a sample: the relative error.
					ofUser := fmt.Sprintf(`label_replace(vector(1), "process_owner", %q, "", "")`, user)
					miss := fmt.Sprintf(`abs((sum((%s) and on (process_owner) %s) or vector(0)) / %g - 1) > 0.01`,
						panel.Targets[i].Expr, ofUser, known[[2]string{user, column}])
					fmt.Fprintf(&test, "  - {eval_time: 24h, expr: %q, exp_samples: []}\n", miss)
				}
			}
		}
	}
	require.Equal(t, 8, strings.Count(test.String(), "eval_time"))
	promtool(t, "test", "rules", testkit.WriteFiles(t, t.TempDir(), map[string]string{"test.yml": test.String()})+"/test.yml")
}
