package report

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func earlierReport() *Report {
	return &Report{
		Period: Period{
			Cost:    Values{{"joules", 1000}, {"avg_gpu_utilization", 0.5}, {"gpu_seconds", 40}, {"seconds", 10}},
			Classes: Values{{"idle", 10}, {"tensor_compute", 30}},
			Marks:   Marks{Estimated: []string{"joules"}, Partial: []string{"seconds"}},
		},
		GPUs: make([]GPU, 4), Processes: []Process{{Peak: 100}}, Startup: []Phase{{Name: "imports", Seconds: new(10.0)}},
		Stages: []Period{{Name: "warm", Cost: Values{{"joules", 1}}}},
	}
}

func laterReport() *Report {
	return &Report{
		Period: Period{
			Cost:    Values{{"joules", 1200}, {"avg_gpu_utilization", 0.6}, {"gpu_seconds", 20}, {"seconds", 10}},
			Classes: Values{{"tensor_compute", 20}},
			Marks:   Marks{Partial: []string{"gpu_seconds"}, Absent: map[string]string{"avg_real_utilization": noProfiling}},
		},
		GPUs: make([]GPU, 2), Processes: []Process{{Peak: 400}}, Startup: []Phase{{Name: "imports", Seconds: new(9.5)}},
		Stages: []Period{{Name: "steady", Cost: Values{{"joules", 2}}}},
	}
}

func TestAComparisonRanksChangesAndKeepsTheirMarks(t *testing.T) {
	r := laterReport()
	r.Compare(earlierReport())
	var keys []string
	for _, c := range r.Comparison.Changes {
		keys = append(keys, c.Key)
	}
	require.Equal(t, []string{
		"peak_vram_bytes", "gpu_seconds", "class.idle", "class.tensor_compute", "joules", "avg_gpu_utilization", "startup.imports",
	}, keys)
	joules, utilization := r.Comparison.Changes[4], r.Comparison.Changes[5]
	assert.InDelta(t, 20, *joules.Percent, 1e-9)
	assert.Equal(t, []string{MarkEstimated}, joules.MarksBefore)
	assert.InDelta(t, 10, *utilization.Points, 1e-9)
	assert.Nil(t, utilization.Percent)
	assert.Contains(t, noteOfKind(r, NoteUnlikeRuns), "the number of GPUs was 4 before, and 2 now")
	assert.Contains(t, noteOfKind(r, NoteUnlikeRuns), "warm before, and steady now")

	r = laterReport()
	r.Compare(laterReport())
	assert.Empty(t, r.Comparison.Changes)
	assert.Empty(t, r.Notes)
}

func TestRules(t *testing.T) {
	for text, fails := range map[string]bool{
		"joules>1000": true, "joules>1200": false, "joules>=1200": true, "Joules < 1.3e3": true, "joules<1200": false,
		"joules>+10%": true, "joules>+20%": false, "joules+10%": true, "joules<-10%": false, "joules<+30%": true,
		"avg_gpu_utilization<70%": true, "avg_gpu_utilization<0.55": false,
		// These are absent, partial, and partial in the earlier report.
		"avg_real_utilization<0.1": true, "avg_request_latency>9": true, "gpu_seconds>99": true, "seconds>+50%": true,
	} {
		rule, err := ParseRule(text, earlierReport())
		require.NoError(t, err, text)
		assert.Equal(t, fails, len(laterReport().Check([]Rule{rule})) == 1, text)
	}
	for text, complaint := range map[string]string{
		"joules": "no rule", "joules=5": "no rule", "joules 5": "no rule", "joules>NaN": "no rule", "joules>1.2.3": "no rule",
		"joules>1,5": "no rule", "jouls>5": "use one of", "joules>10%": "without a sign", "avg_gpu_utilization<70": "write 0.7 or 70%",
		"steps>+5%": "has no steps",
	} {
		_, err := ParseRule(text, earlierReport())
		require.ErrorContains(t, err, complaint, text)
	}
	_, err := ParseRule("joules>+5%", nil)
	require.ErrorContains(t, err, "add --compare")
}

func TestRulesOnStagesTheBudgetTheCauseMemoryAndTheClient(t *testing.T) {
	run := func(evalSeconds float64) *Report {
		return &Report{
			Period: Period{Budget: Values{{"compute", 60}, {"data_loading", 40}, {"host", 0}}},
			Stages: []Period{
				{Name: "eval: val", Cost: Values{{"seconds", evalSeconds}}, ClientSummary: Values{{"p99_request_latency", 3}}},
				{Name: "cut", Budget: Values{{"host", 0}, {"unmeasured", 9}}, Marks: Marks{Partial: []string{BudgetKey}}},
			},
			Limit: &Limit{Cause: "data_loading"}, Client: Values{{"p99_request_latency", 2}},
			Processes: []Process{{Peak: 20 << 30}}, GPUs: []GPU{{Figures: Values{{GPUPeakKey, 40 << 30}}}},
		}
	}
	for text, fails := range map[string]bool{
		"eval: val:seconds>+10%": true, "eval: val:seconds>13": false, "test:seconds>13": true,
		"budget.data_loading>30%": true, "budget.compute<0.5": false, "budget.host>+10%": false, "cut:budget.host>5%": true,
		"cause=data_loading": true, "cause=hang,cpu": false, "cause!=gpu": true, "Cause != gpu, data_loading": false,
		"peak_vram_bytes>39GiB": true, "peak_vram_bytes>41GB": true, "peak_vram_bytes>41GiB": false,
		"client_p99_request_latency>2.5": false, "eval: val:client.p99_request_latency>2.5": true, "client_avg_request_latency>9": true,
	} {
		rule, err := ParseRule(text, run(10))
		require.NoError(t, err, text)
		assert.Equal(t, fails, len(run(12).Check([]Rule{rule})) == 1, text)
	}
	for text, complaint := range map[string]string{
		"cause=slow": "no cause", "budget.loading>5%": "use one of", "budget.host>5": "write 0.05", "joules>5GiB": "not in bytes",
		"cut:peak_vram_bytes>1": "whole run", "test:seconds>+5%": "has no test:seconds",
	} {
		_, err := ParseRule(text, run(10))
		require.ErrorContains(t, err, complaint, text)
	}
	rule, err := ParseRule("cause=hang", nil)
	require.NoError(t, err)
	assert.Len(t, (&Report{Limit: &Limit{Cause: "unknown"}}).Check([]Rule{rule}), 1, "no verdict passes no gate")

	sweep := run(10)
	sweep.Client = nil
	rule, err = ParseRule("client_p99_request_latency>9", nil)
	require.NoError(t, err)
	assert.Contains(t, sweep.Check([]Rule{rule})[0].Text, "name a stage")
}

func TestAnOlderReportsNumberedStagesAreAddedUp(t *testing.T) {
	path := filepath.Join(t.TempDir(), "old.json")
	require.NoError(t, os.WriteFile(path, []byte(`{"format": "gpuproc-report", "version": 2, "stages": [
		{"name": "eval", "cost": {"joules": 5}}, {"name": "train"}, {"name": "eval (2)", "cost": {"joules": 7}}]}`), 0o600))
	old, err := Load(path)
	require.NoError(t, err)
	require.Len(t, old.Stages, 2)
	assert.InDelta(t, 12, old.Stages[0].Cost.Get("joules").Value, 0)
}
