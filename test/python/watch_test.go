// Package python tests the package in python/ with the built program. test/dist has the trainers and the notebook, from the wheel.
package python

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

type period struct {
	Name string
	Cost map[string]float64
}

type report struct {
	period
	ExitStatus int `json:"exit_status"`
	Budget     map[string]float64
	Partial    []string
	Stages     []period
	GPUs       []struct{ Name string }
	Notes      []struct{ Text string }
	Lines      []struct{ File, Function string }
	Limit      struct{ Cause string }
}

// outcome is what a block of testdata/blocks.py prints.
type outcome struct {
	Report            *report
	Text, Page, Error string
	Watchers          []int
	Modules           []string
	Count             int
	Children          bool
	Seconds           map[string]float64

	stderr string
}

// block returns the command that runs one, with the directory of gpuproc as all of its PATH.
func block(t testing.TB, host *testkit.Host, name string, before ...string) *exec.Cmd {
	t.Helper()
	// A launcher such as pyenv's would need the PATH.
	python, err := exec.Command(testkit.Program(t, "python3"), "-c", "import sys; print(sys.executable, end='')").Output()
	require.NoError(t, err)
	argv := slices.Concat(before, []string{string(python), "-B", "-W", "error", "testdata/blocks.py", name})
	cmd := testkit.Command(host, argv[0], argv[1:]...)
	cmd.Env = append(cmd.Env, "PATH="+filepath.Dir(testkit.Binary(t, "gpuproc")),
		"PYTHONPATH="+testkit.Path("python")+":"+filepath.Join(host.Dir, "site-packages"))
	return cmd
}

func run(t testing.TB, cmd *exec.Cmd) (o outcome) {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	o.stderr = stderr.String()
	require.NoError(t, err, o.stderr)
	require.NoError(t, json.Unmarshal(out, &o), "%s", out)
	return o
}

func gpus(t testing.TB, models ...string) *testkit.Host {
	return testkit.NewHost(t, models...).WithCUDA()
}

func awaitEnd(t *testing.T, watchers []int) {
	t.Helper()
	require.Len(t, watchers, 1)
	testkit.Eventually(t, "the watcher's end", func() bool {
		command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", watchers[0]))
		return len(command) == 0
	})
}

func assertCounts(t *testing.T, p period, steps, tokens float64) {
	t.Helper()
	assert.Equal(t, []float64{steps, tokens}, []float64{p.Cost["steps"], p.Cost["tokens"]}, p.Name)
}

func assertStages(t *testing.T, r *report) {
	t.Helper()
	require.NotNil(t, r)
	assertCounts(t, r.period, 30, 2900+1900)
	require.Len(t, r.Stages, 2)
	assert.Equal(t, []string{"train", "eval steps 999"}, []string{r.Stages[0].Name, r.Stages[1].Name})
	assertCounts(t, r.Stages[0], 20, 2900)
	assertCounts(t, r.Stages[1], 10, 1900)
}

func TestABlockGetsItsReport(t *testing.T) {
	t.Parallel()
	host := gpus(t, "h100", "h100")
	host.Run("python3", "neighbour.py").On(1, 100, sim.States["transformer"])
	o := run(t, block(t, host, "stages"))
	assert.Empty(t, o.stderr)
	assert.Empty(t, o.Modules, "no framework is imported")
	assertStages(t, o.Report)
	r := o.Report
	assert.Len(t, r.GPUs, 1)
	assert.InEpsilon(t, 30*0.05, r.Budget["compute"], 0.25)
	assert.InEpsilon(t, r.Cost["gpu_seconds"], r.Cost["cost"], 0.001)
	assert.Equal(t, "host_wait", r.Limit.Cause)
	require.NotEmpty(t, r.Lines)
	assert.Equal(t, "train", r.Lines[0].Function)
	assert.Contains(t, o.Text, "time.sleep(pause)")
	assert.LessOrEqual(t, strings.Count(o.Text, "\n"), 30)
	assert.Regexp(t, `^<iframe [^<>]*srcdoc="&lt;![^<>"]*"></iframe>$`, o.Page)
	awaitEnd(t, o.Watchers)
}

func TestABlockUnderReportUsesItsWatcher(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "report.json")
	o := run(t, block(t, gpus(t, "h100"), "stages", testkit.Binary(t, "gpuproc"), "report", "--discover=false", "--json", path, "--"))
	assert.Empty(t, o.Watchers)
	assertStages(t, o.Report)
	assert.NotContains(t, fmt.Sprint(o.Report.Notes), "before the command")
	var whole report
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &whole))
	assertStages(t, &whole)
	assert.Greater(t, whole.Cost["seconds"], o.Report.Cost["seconds"]+1, "the block is a part of the command")
}

func TestRanksShareOneWatcher(t *testing.T) {
	t.Parallel()
	o := run(t, block(t, gpus(t, "h100", "h100", "h100"), "ranks"))
	require.NotNil(t, o.Report, o.stderr)
	assert.Len(t, o.Report.GPUs, 2)
	assert.Len(t, o.Report.Stages, 1)
	assertCounts(t, o.Report.period, 40, 2*4900)
	awaitEnd(t, o.Watchers)
}

func TestAShortBlockGetsNoVerdict(t *testing.T) {
	t.Parallel()
	o := run(t, block(t, gpus(t, "h100"), "brief"))
	require.NotNil(t, o.Report, o.stderr)
	assert.Equal(t, o.Report.Cost["seconds"] < 1, o.Report.Limit.Cause == "unknown", o.Text)
}

func TestTheJobGoesOnWithOneWarning(t *testing.T) {
	t.Parallel()
	broken := t.TempDir()
	require.NoError(t, os.WriteFile(broken+"/gpuproc", []byte("#!/bin/sh\necho out of order >&2; exit 1\n"), 0o755))
	for reason, c := range map[string]struct{ block, variable string }{
		"is not installed":     {"unwatched", "PATH=" + t.TempDir()},
		"out of order":         {"unwatched", "PATH=" + broken},
		"no GPU can be read":   {"unwatched", "GPUSIM_STATE=/nonexistent"},
		"the watcher has died": {"watcher_dies", "A=b"},
	} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			cmd := block(t, gpus(t, "h100"), c.block)
			cmd.Env = append(cmd.Env, c.variable)
			o := run(t, cmd)
			assert.Nil(t, o.Report)
			assert.Regexp(t, "^gpuproc: [^\n]*"+reason+"[^\n]*\n$", o.stderr)
			assert.Contains(t, o.Text, reason)
		})
	}
}

func TestMarksReachAReportThatHasNoSocket(t *testing.T) {
	t.Parallel()
	marks := testkit.WriteFiles(t, t.TempDir(), map[string]string{"marks": ""}) + "/marks"
	cmd := block(t, gpus(t, "h100"), "unwatched")
	cmd.Env = append(cmd.Env, "PATH=", "GPUPROC_MARKS="+marks)
	run(t, cmd)
	text, err := os.ReadFile(marks)
	require.NoError(t, err)
	assert.Equal(t, strings.Repeat("stage train\nsteps 1\ntokens 7\n", 2), string(text))
}

func TestAStoppedWatcherHoldsUpNoStep(t *testing.T) {
	t.Parallel()
	o := run(t, block(t, gpus(t, "h100"), "watcher_stalls"))
	require.NotNil(t, o.Report, o.stderr)
	assertCounts(t, o.Report.period, 100_030, 203_900)
}

func TestAnExceptionPassesThrough(t *testing.T) {
	t.Parallel()
	o := run(t, block(t, gpus(t, "h100"), "raises"))
	assert.Equal(t, "the job's own", o.Error)
	require.NotNil(t, o.Report)
	assertCounts(t, o.Report.period, 31, 3900)
	assert.Equal(t, 130, o.Report.ExitStatus)
	assert.Contains(t, o.stderr, "number of tokens")
}

func TestAForkStartsNoWatcher(t *testing.T) {
	t.Parallel()
	o := run(t, block(t, gpus(t, "h100"), "forks"))
	assert.Empty(t, o.stderr)
	assert.Equal(t, 1, o.Count, "watchers")
	assert.False(t, o.Children, "the job would wait for the watcher")
	require.NotNil(t, o.Report)
	assert.Len(t, o.Report.GPUs, 1, "the child's")
	assertCounts(t, o.Report.period, 30, 3900)
}

func TestNothingIsLeftAfterAKill(t *testing.T) {
	t.Parallel()
	cmd, temporary := block(t, gpus(t, "h100"), "is_killed"), t.TempDir()
	cmd.Env = append(cmd.Env, "TMPDIR="+temporary)
	// The job's forked child lives for as long as this input is open.
	input, held, err := os.Pipe()
	require.NoError(t, err)
	defer held.Close()
	defer input.Close()
	cmd.Stdin = input
	job := testkit.Start(t, cmd)
	require.ErrorContains(t, job.Wait(), "killed")
	var o outcome
	require.NoError(t, json.Unmarshal([]byte(job.Output()), &o))
	awaitEnd(t, o.Watchers)
	left, err := os.ReadDir(temporary)
	require.NoError(t, err)
	assert.Empty(t, left)
}

// BenchmarkStep times run.step in a tight loop, and after a millisecond's sleep, when the caches are cold.
func BenchmarkStep(b *testing.B) {
	o := run(b, block(b, gpus(b, "h100"), "step_cost"))
	require.Empty(b, o.stderr)
	b.ReportMetric(0, "ns/op")
	for name, seconds := range o.Seconds {
		b.ReportMetric(seconds*1e6, "µs-"+name)
		if seconds > 20e-6 {
			b.Logf("MISSED: the target is at most 20 µs")
		}
	}
}
