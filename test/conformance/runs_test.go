//go:build conformance

package conformance

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// runsPath returns the path of a file among the real runs. The expected values are from the README files there.
func runsPath(t *testing.T, name ...string) string {
	t.Helper()
	dir := os.Getenv("GPUPROC_RUNS")
	testkit.Need(t, dir != "", "a directory of real runs: make conformance RUNS=dir")
	return filepath.Join(append([]string{dir}, name...)...)
}

// verdict is what these tests read of a report's JSON.
type verdict struct {
	Budget     map[string]float64
	ExitStatus *int `json:"exit_status"`
	Limit      struct {
		Cause, Explanation string
		Speedup            *float64
		Culprit            *struct{ GPU, Rank *int }
	}
}

// share returns the percent of the held time that is in some parts of the budget.
func (v verdict) share(parts ...string) float64 {
	var held, sum float64
	for _, seconds := range v.Budget {
		held += seconds
	}
	for _, part := range parts {
		sum += v.Budget[part]
	}
	return 100 * sum / held
}

func judged(t *testing.T, host *testkit.Host, args ...string) (v verdict) {
	t.Helper()
	cmd := testkit.Command(host, testkit.Binary(t, "gpuproc"), append([]string{"report", "--json", "-"}, args...)...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, stderr.String())
	require.NoError(t, json.Unmarshal(out, &v))
	t.Logf("%s: %s\n%v", v.Limit.Cause, v.Limit.Explanation, v.Budget)
	require.NotEmpty(t, v.Budget)
	return v
}

func TestRunsOnAnH100(t *testing.T) {
	t.Parallel()
	// Without stacks, a loader in the trainer's process is like any other host code.
	withoutStacks := []string{"data_loading", "one_process", "host_wait"}
	acceptable := map[string][]string{"loader-0-workers": withoutStacks, "loader-threads": withoutStacks}
	// These jobs were run again with their cause removed.
	gained := map[string]float64{"gpt-fp32": 6.3, "mlp-small": 6.1, "loader-0-workers": 1.9}

	truths, err := filepath.Glob(runsPath(t, "h100", "*", "truth.json"))
	require.NoError(t, err)
	require.NotEmpty(t, truths)
	for _, path := range truths {
		name := filepath.Base(filepath.Dir(path))
		t.Run(name, func(t *testing.T) {
			var truth struct {
				Limit      string
				ExitStatus int `json:"exit_status"`
				Start, End float64
			}
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			require.NoError(t, json.Unmarshal(text, &truth))
			args := []string{"--recording", filepath.Join(filepath.Dir(path), "recording.jsonl.gz")}
			// The jobs are so short that start-up can outweigh their steady part.
			if truth.ExitStatus == 0 && truth.Limit != "idle" {
				args = append(args, "--from", fmt.Sprintf("%.3f", truth.Start), "--to", fmt.Sprintf("%.3f", truth.End))
			}
			v := judged(t, nil, args...)
			if name == "oom-at-once" { // Its recording cannot show why it failed.
				assert.Regexp(t, `^[^.]*(fail|exit|out of memory)`, v.Limit.Explanation, "the verdict leads with the failure")
				return
			}
			assert.Contains(t, append(acceptable[name], truth.Limit), v.Limit.Cause)
			if gain, ok := gained[name]; ok && v.Limit.Speedup != nil {
				assert.GreaterOrEqual(t, *v.Limit.Speedup, gain, "the speed-up is an upper bound")
			}
		})
	}
}

func TestRunsThatOthersRecorded(t *testing.T) {
	t.Parallel()
	for name, cause := range map[string]string{
		"h100-bf16-tuned.dcgm":   "gpu",
		"h100-fp32-untuned.dcgm": "precision",
		"h100-vllm-decode.dcgm":  "memory_bandwidth",
		"t4-launch-bound.dcgm":   "small_kernels",
		"k520-caffe-oom.dmon":    "startup",
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, cause, judged(t, nil, "--recording", runsPath(t, name)).Limit.Cause)
		})
	}
}
