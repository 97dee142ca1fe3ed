package job

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	sim "github.com/gpuproc/gpuproc/internal/testing/clustersim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// The alerts are PromQL, with thresholds of their own. They may miss what the judge finds, but never page for what it does not.
func TestTheAlertsFireOnlyWhereTheJudgeFindsSomething(t *testing.T) {
	t.Parallel()
	// promtool holds 10,000 samples at once.
	const jobs, minutes = 20, 70
	h := newHistory(jobs/2, minutes*time.Minute)
	slowed := func(by float64) *sim.Load {
		load := *sim.Training
		load.SM, load.Tensor, load.DRAM, load.Watts = by*load.SM, by*load.Tensor, by*load.DRAM, 120+by*(load.Watts-120)
		return &load
	}
	for i := range jobs {
		own := []*sim.Load{sim.Training, absent, sim.Starved, waiting}[i%4]
		others := []*sim.Load{slowed(0.45), slowed(0.8), slowed(0.95), waiting, absent}[i/4]
		change(add(h, slurm(strconv.Itoa(i), "ann"), 4*i, 4, (minutes-2)*minute, 0, sim.Training), h.To-30*minute, i%3, own, others)
	}
	s := serve(t, "prometheus", h)

	input := seriesOf(t, s, h.Span, `{__name__=~"gpu_allocation|hw_gpu_utilization_ratio|gpu_real_utilization_ratio|hw_power_watts|`+
		`hw_gpu_memory_usage_bytes|gpu_power_limit_watts|process_tree_io_bytes_total"}`)
	var listed struct{ Rows []struct{ Job, Cause string } }
	require.NoError(t, json.Unmarshal([]byte(s.text(t, "jobs", "--json")), &listed))
	require.Len(t, listed.Rows, jobs)
	for _, row := range listed.Rows {
		if row.Cause != "gpu" && row.Cause != "unknown" {
			input = append(input, map[string]string{"series": fmt.Sprintf("judged{hpc_job_id=%q}", row.Job), "values": fmt.Sprint("1x", minutes)})
		}
	}
	assert.True(t, slices.ContainsFunc(listed.Rows, func(row struct{ Job, Cause string }) bool { return row.Cause == "gpu" }))

	var rules struct{ Groups []map[string]any }
	shipped, err := os.ReadFile(testkit.Path("deploy/prometheus/alerts.yml"))
	require.NoError(t, err)
	require.NoError(t, yaml.Unmarshal(shipped, &rules))
	ofJobs, err := yaml.Marshal(map[string]any{
		"groups": slices.DeleteFunc(rules.Groups, func(group map[string]any) bool { return group["name"] != "gpuproc-jobs" }),
	})
	require.NoError(t, err)
	fired := `group by (alertname, hpc_job_id) (count_over_time(ALERTS{alertstate="firing", alertname=~"GPUJobStraggler|GPUJobHangs"}[1h]))`
	at := fmt.Sprint(minutes-2, "m")
	test, err := json.Marshal(map[string]any{
		"rule_files": []string{"rules.yml"},
		"tests": []any{map[string]any{"interval": "1m", "input_series": input, "promql_expr_test": []any{
			map[string]any{"expr": fired + " unless on (hpc_job_id) judged", "eval_time": at},
			map[string]any{
				"expr": "count(count by (alertname) (" + fired + "))", "eval_time": at, "exp_samples": []any{map[string]any{"value": 2}},
			},
		}}},
	})
	require.NoError(t, err)
	dir := testkit.WriteFiles(t, t.TempDir(), map[string]string{"test.yml": string(test), "rules.yml": string(ofJobs)})
	output, err := exec.Command(testkit.Program(t, "promtool"), "test", "rules", filepath.Join(dir, "test.yml")).CombinedOutput()
	assert.NoError(t, err, "%s\n%v", output, listed.Rows)
}

// seriesOf returns a value of each minute, as promtool takes them.
func seriesOf(t *testing.T, s *server, span sim.Span, selector string) (input []map[string]string) {
	t.Helper()
	form := url.Values{"query": {selector}, "start": {fmt.Sprint(span.From)}, "end": {fmt.Sprint(span.To)}, "step": {"60"}}
	var answer struct{ Data struct{ Result model.Matrix } }
	require.NoError(t, json.Unmarshal([]byte(testkit.Get(s.url+"/api/v1/query_range?"+form.Encode())), &answer))
	for _, series := range answer.Data.Result {
		values := slices.Repeat([]string{"_"}, int(span.Seconds()/minute)+1)
		for _, v := range series.Values {
			values[(v.Timestamp.Unix()-span.From)/minute] = v.Value.String()
		}
		input = append(input, map[string]string{"series": series.Metric.String(), "values": strings.Join(values, " ")})
	}
	return input
}
