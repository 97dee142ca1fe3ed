// Package stalls runs real PyTorch, Lightning and transformers jobs, in which one known line stalls a simulated GPU,
// under `gpuproc report`.
package stalls

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

//go:embed train.py
var script string

// Faults are those that every framework can have. A job of plain PyTorch may also have thread_read.
var Faults = []string{"slow_read", "decode", "collate", "remote_read", "worker_decode", "worker_start", "logging", "metric", "checkpoint"}

// Job is a training job. One whose Fault is "healthy" or "healthy_workers" has none.
type Job struct {
	// Framework is torch, lightning or transformers.
	Framework string `json:"framework"`
	Fault     string `json:"fault"`
	// Seed decides the length of a step and of the stall, and how often that comes.
	Seed int `json:"seed"`
	// Seconds is how long it trains with the fault, and FixedSeconds how long without it afterwards.
	Seconds      float64 `json:"seconds"`
	FixedSeconds float64 `json:"fixed_seconds"`
}

// Line returns the fault's line in train.py, or 0.
func (j Job) Line() int {
	return 1 + slices.IndexFunc(strings.Split(script, "\n"), func(line string) bool {
		_, comment, _ := strings.Cut(line, "  # ")
		return slices.Contains(strings.Fields(comment), j.Fault)
	})
}

// Phase is what a job has measured of itself.
type Phase struct{ From, To, Rate float64 }

// Outcome is a job that has been watched.
type Outcome struct {
	// Report and Text are of the whole run.
	Report        *report.Report
	Text          string
	Recording     string
	Faulty, Fixed Phase
}

// Run watches the job with a Python that has its framework. flags are for the report.
func (j Job) Run(t testing.TB, python string, flags ...string) (o Outcome) {
	t.Helper()
	host, dir := testkit.NewHost(t, "h100").WithCUDA(), testkit.WriteFiles(t, t.TempDir(), map[string]string{"train.py": script})
	argument, err := json.Marshal(struct {
		Job
		Directory string `json:"directory"`
	}{j, dir})
	require.NoError(t, err)
	o.Recording = dir + "/run.jsonl.gz"
	cmd := testkit.Command(host, testkit.Binary(t, "gpuproc"), slices.Concat(
		[]string{"report", "--discover=false", "--json", dir + "/report.json", "--record", o.Recording}, flags,
		[]string{"--", python, dir + "/train.py", string(argument)})...)
	cmd.Dir, cmd.Env = dir, append(cmd.Env, "OMP_NUM_THREADS=1", "HF_HUB_OFFLINE=1")
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	truth, err := os.ReadFile(dir + "/truth.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(truth, &o))
	o.Text = string(output)
	o.Report, err = report.Load(dir + "/report.json")
	require.NoError(t, err)
	return o
}

// WhileFaulty returns the report and the screen of the time with the fault, from the recording.
func (o Outcome) WhileFaulty(t testing.TB) (*report.Report, string) {
	t.Helper()
	path := t.TempDir() + "/report.json"
	text, err := testkit.Command(nil, testkit.Binary(t, "gpuproc"), "report", "--recording", o.Recording, "--json", path,
		"--from", fmt.Sprintf("%.3f", o.Faulty.From), "--to", fmt.Sprintf("%.3f", o.Faulty.To)).CombinedOutput()
	require.NoError(t, err, "%s", text)
	r, err := report.Load(path)
	require.NoError(t, err)
	return r, string(text)
}
