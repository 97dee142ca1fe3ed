package render

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/google/pprof/profile"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/analysis/stacks"
	"github.com/gpuproc/gpuproc/internal/model/stack"
)

var opening = stack.Frame{File: "/src/dataset.py", Function: "__getitem__", Line: 31, Source: "img = Image.open(path) # </span><script>"}

func starvedReport() *report.Report {
	frames := []stack.Frame{{File: "/src/train.py", Function: "<module>", Line: 70}, opening}
	return &report.Report{
		Source: "a test", Job: &report.Job{Command: "train.py", Hosts: []string{"gpu17"}},
		GPUs: []report.GPU{{
			Model:   "NVIDIA H100 80GB HBM3",
			Figures: report.Values{{Key: report.GPUPeakKey, Number: 31 << 30}, {Key: report.GPULimitKey, Number: 80 << 30}},
		}},
		Limit: &report.Limit{Cause: "data_loading", Speedup: 2.27, Explanation: "They wait.", Advice: "Set num_workers=4."},
		Period: report.Period{
			Cost:   report.Values{{Key: "gpu_seconds", Number: 720}, {Key: "joules", Number: 252000}, {Key: "steps_per_second", Number: 3.1}},
			Budget: report.Values{{Key: "compute", Number: 295}, {Key: "startup", Number: 50}, {Key: "data_loading", Number: 375}, {Key: "host"}},
		},
		Stacks: report.Stacks{
			Lines: []report.SourceLine{{Frame: opening, Part: "data_loading", GPUSeconds: 370}},
			Costs: []stacks.Cost{{Part: stacks.DataLoading, Seconds: 370, Frames: frames, Outline: frames}},
		},
	}
}

func screenOf(t *testing.T, r *report.Report) string {
	t.Helper()
	var text strings.Builder
	require.NoError(t, Screen(&text, r))
	return text.String()
}

func TestTheScreenNamesTheCauseTheGainAndTheLine(t *testing.T) {
	assert.Equal(t, `train.py on 1 H100: limited by data loading. Up to 2.3 times as fast without it.
They wait.

  compute       41%  ██████████
  data loading  52%  █████████████  dataset.py:31 in __getitem__   img = Image.open(path) # </span><script>
  start-up       7%  ██

Try: Set num_workers=4.
0.20 GPU-hours, of which 0.12 lost. 0.070 kWh. 3.1 steps a second. Peak VRAM 31 of 80 GiB.

From a test. --full has the tables.
`, screenOf(t, starvedReport()))
}

func TestACrowdedScreenKeepsWhatMattersInThirtyLines(t *testing.T) {
	r, old := starvedReport(), starvedReport()
	r.ExitStatus, r.Notes = new(1), []report.Note{{Kind: report.NoteCommandFailed, Text: "The command failed."}}
	for i := range 40 {
		r.Notes = append(r.Notes, report.Note{Text: strings.Repeat("A long note. ", 12)})
		r.Stages = append(r.Stages, report.Period{Name: fmt.Sprint(i), Cost: report.Values{{Key: "seconds", Number: 900}}})
		old.Stages = append(old.Stages, report.Period{Name: fmt.Sprint(i), Cost: report.Values{{Key: "seconds", Number: 1}}})
		r.Lines = append(r.Lines, report.SourceLine{Frame: stack.Frame{File: "a.py", Line: i}, Part: "data_loading", GPUSeconds: 1})
	}
	old.Limit.Cause, old.Cost[2].Number = "gpu", 3.4
	r.Compare(old)
	text := screenOf(t, r)
	assert.LessOrEqual(t, strings.Count(text, "\n"), 30)
	assert.Regexp(t, `(?s)^The command failed.\ntrain.py on 1 H100, against the earlier run:\n`+
		`.*change\n +Steps per second +3.4 +3.1 +-8.8%\n.*`+
		`Now: limited by data loading. Before: limited by the GPUs themselves.*`+
		`dataset.py:31.*Try:.*more notes in --full.*--full has the tables`, text)
}

func TestTheProfileAndTheFlameGraphHaveTheLostTime(t *testing.T) {
	var content, page bytes.Buffer
	require.NoError(t, Profile(&content, starvedReport()))
	p, err := profile.Parse(&content)
	require.NoError(t, err)
	require.Len(t, p.Sample, 1)
	leaf := p.Sample[0].Location[0].Line[0]
	assert.Equal(t, []any{int64(370e9), "__getitem__", int64(31)}, []any{p.Sample[0].Value[0], leaf.Function.Name, leaf.Line})

	require.NoError(t, HTML(&page, starvedReport()))
	assert.Regexp(t, `(?s)class="flames".*>data loading<.*>train.py:70<.*width: 100%.*`+
		`370 GPU-seconds.*>dataset.py:31 in __getitem__<`, page.String())
	assert.NotContains(t, page.String(), "<script>")
}

func TestAJobAtRestIsPromisedNoSpeed(t *testing.T) {
	r := starvedReport()
	r.Limit.Cause = "idle"
	assert.NotContains(t, screenOf(t, r), "as fast")
}

func TestAComparisonOfRunsOfOtherLengthsHasTheEnergyOfAStep(t *testing.T) {
	r, old := starvedReport(), starvedReport()
	for _, key := range report.CostKeys {
		r.Cost, old.Cost = append(r.Cost, report.Value{Key: key, Number: 0.9}), append(old.Cost, report.Value{Key: key, Number: 0.1})
	}
	r.Cost, old.Cost = append(r.Cost, report.Value{Key: "joules_per_step", Number: 70}),
		append(old.Cost, report.Value{Key: "joules_per_step", Number: 82})
	r.Compare(old)
	assert.Regexp(t, `Joules per step +82 +70`, screenOf(t, r))
}

func TestTheScreenExplainsNoMarkThatItDoesNotShow(t *testing.T) {
	r := starvedReport()
	r.Notes, r.Partial = []report.Note{{Kind: report.NotePartialAnswer, Text: report.SomeReadingsMissing}}, []string{"avg_real_utilization"}
	assert.NotContains(t, screenOf(t, r), "Note:")
	r.Partial = []string{"joules"}
	assert.Contains(t, screenOf(t, r), "Note: Some readings")
}
