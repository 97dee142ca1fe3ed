package render

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

func jobReport() *report.Report {
	return &report.Report{
		Source: "a test", Job: &report.Job{ID: "7", User: "ada", Command: "<b>train.py", Hosts: []string{"gpu17"}},
		Notes: []report.Note{{Text: "A gap."}}, GPUs: make([]report.GPU, 2),
		Limit: &report.Limit{
			Cause: "hang", Explanation: "It hangs.", Advice: "Look at its stack.",
			Culprit: &judge.Culprit{Host: "gpu17", GPU: new(0), Rank: new(8)},
		},
		Period: report.Period{
			Cost:  report.Values{{Key: "steps", Number: 99.6}, {Key: "joules", Number: 781.4}, {Key: "avg_gpu_utilization", Number: 0.6}},
			Marks: report.Marks{Estimated: []string{"joules"}, Partial: []string{"joules"}},
		},
	}
}

func TestBothFormsLeadWithTheJobTheNotesAndTheVerdict(t *testing.T) {
	var text, page strings.Builder
	require.NoError(t, Text(&text, jobReport()))
	require.NoError(t, HTML(&page, jobReport()))
	const order = `(?s)train.py\) of ada on 2 GPUs of gpu17.*A gap.*The job hangs.*` +
		`host gpu17, GPU 0, rank 8.*Look at its stack.*Energy, joules`
	assert.Regexp(t, order, text.String())
	assert.Regexp(t, order, page.String())
	assert.Regexp(t, `Steps +steps +100\n`, text.String())
	assert.Contains(t, text.String(), "!~ 781.4")
	assert.Contains(t, page.String(), "joules, partial, estimated")
	assert.NotContains(t, page.String(), "<b>train")
	assert.NotContains(t, page.String(), "avg_gpu_utilization")
}

func TestChangesTellPercentFromPointsAndKeepMarks(t *testing.T) {
	r, old := jobReport(), jobReport()
	old.Cost = report.Values{{Key: "joules", Number: 390.7}, {Key: "avg_gpu_utilization", Number: 0.5}}
	r.Compare(old)
	var text strings.Builder
	require.NoError(t, Text(&text, r))
	assert.Regexp(t, `(?s)!~ 390.7 +!~ 781.4 +~! \+100.0%.*50.0% +60.0% +\+10.0 points`, text.String())
}

func TestManyStagesGoOnInFurtherTables(t *testing.T) {
	r := jobReport()
	for i := range 11 {
		r.Stages = append(r.Stages, report.Period{Name: fmt.Sprint(i), Cost: r.Cost})
	}
	all := periods(r, "Cost", report.CostKeys, nil)
	require.Len(t, all, 3)
	assert.Equal(t, []string{"", "9", "10"}, all[2].Rows[0])
}

func TestALineBreaksWhereDataIsMissing(t *testing.T) {
	v := opt.Some(50)
	line := report.Line{Values: []opt.Float{v, v, {}, v, v}, Broken: []bool{false, false, true, false, true}}
	assert.Equal(t, "M0.0 50.0h200.0V50.0H400.0M600.0 50.0h200.0M866.7 50.0h66.7", pathOf(line, 100))
}

func TestThePageSetsCodeAndNumbersForReading(t *testing.T) {
	r := jobReport()
	r.Limit.Advice = "Run `py-spy <PID>`."
	r.Summary = report.Values{{Key: "avg_gpu_utilization", Number: 0.6}, {Key: "gpu_seconds", Number: 1234567}}
	var page strings.Builder
	require.NoError(t, HTML(&page, r))
	assert.Regexp(t, `(?s)no profiling counters.*Run <code>py-spy &lt;PID&gt;</code>\..*<b>1,234,567</b>`, page.String())
	assert.Equal(t, "~ 12,345.67891 of 999 and -1,000", grouped("~ 12345.67891 of 999 and -1000"))
}

func TestTheLostHoursAreOfTheBill(t *testing.T) {
	r := jobReport()
	r.Budget = report.Values{{Key: "compute", Number: 900}, {Key: "idle", Number: 2700}, {Key: "unmeasured"}}
	r.Allocation = &report.Allocation{}
	r.Allocation.Figures = report.Values{{Key: "gpu_hours", Number: 10}, {Key: "unmeasured_gpu_hours", Number: 2}}
	var out strings.Builder
	require.NoError(t, Screen(&out, r))
	assert.Regexp(t, `10(\.0)? GPU-hours, of which 6\.0+ lost`, out.String())
}
