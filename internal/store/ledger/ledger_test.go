package ledger

import (
	"testing"
	"time"

	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
)

// The queries themselves run on real servers, in test/accounting.

func minute(n float64) time.Time {
	return time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(n * float64(time.Minute)))
}

func minutes(from, to float64) accounting.Span {
	return accounting.Span{From: minute(from), To: minute(to)}
}

func newReader(request Request) *reader {
	return &reader{Request: &request, ledger: accounting.NewLedger(request.Period)}
}

func seriesOf(job, class string) model.Metric {
	return model.Metric{
		"instance": "n1:9464", "hw_id": "GPU-0", "hw_model": "NVIDIA H100", "hpc_scheduler": "slurm", "hpc_job_id": model.LabelValue(job),
		"hpc_job_account": "physics", "process_owner": "ada", "gpu_workload_class": model.LabelValue(class),
	}
}

func TestTheLedgerIsKeptByWhatWasAskedFor(t *testing.T) {
	a, b := seriesOf("1", "idle"), seriesOf("2", "idle")
	byAccount := newReader(Request{By: []string{"hpc.job.account"}})
	assert.Equal(t, byAccount.keyOf(a), byAccount.keyOf(b))
	assert.Equal(t, "physics", byAccount.keyOf(a).Account)
	assert.Empty(t, byAccount.keyOf(a).GPU)

	byJob := newReader(Request{Jobs: true})
	assert.NotEqual(t, byJob.keyOf(a), byJob.keyOf(b))
	assert.Equal(t, "GPU-0", byJob.keyOf(a).GPU)
}

func TestAFilterStaysAValueInAQuery(t *testing.T) {
	r := newReader(Request{Only: map[string]string{"process.owner": `ada"} or up{a="`}})
	assert.Equal(t, `{process_owner="ada\"} or up{a=\""}`, r.held())
}

func TestAGapThatEndsJustAfterAnEdgeIsOnTheSideOfItsSample(t *testing.T) {
	period := minutes(60, 120)
	back := &presence{seen: []accounting.Span{minutes(0, 30), minutes(60.5, 130)}}
	assert.Equal(t, []accounting.Gap{{Span: minutes(30, 60.5)}}, back.gaps(period))
	back.atFrom = true
	assert.Empty(t, back.gaps(period))

	late := &presence{seen: []accounting.Span{minutes(0, 90), minutes(120.5, 130)}, atFrom: true, atTo: true}
	assert.Equal(t, []accounting.Gap{{Span: minutes(90, 120), Bridged: true}}, late.gaps(period))
}

func TestAJobThatRunsThroughAGapAtThePeriodsStartIsSplitByTime(t *testing.T) {
	r := newReader(Request{Period: minutes(60, 120), Jobs: true})
	counter, share := seriesOf("1", "idle"), seriesOf("1", "")
	readings := map[int]model.Vector{
		before: {{Metric: counter, Value: 1800}, {Metric: share, Value: 1}},
		after:  {{Metric: counter, Value: 5400}, {Metric: share, Value: 1}},
	}
	key := r.keyOf(counter)
	// The server's sum finds no baseline, and so has all 120 minutes.
	class, _ := counterOf(counter)
	r.ledger.Of(key).Amounts[class] = 7200

	gap := hostsGap{Gap: accounting.Gap{Span: minutes(30, 90)}, names: map[string]bool{key.Host: true}}
	r.correct(gap, func(reading int) model.Vector { return readings[reading] })
	assert.InDelta(t, 3600, r.ledger.Of(key).Seconds(), 1)
	assert.Empty(t, r.suspects)

	readings[after][0].Value = 600
	r.correct(gap, func(reading int) model.Vector { return readings[reading] })
	assert.Len(t, r.suspects, 1, "a counter that fell in the gap is counted again")
}

func TestAMIGInstanceCountsAsItsShare(t *testing.T) {
	for name, want := range map[model.LabelValue]struct {
		seconds  float64
		inferred bool
	}{"NVIDIA A100 MIG 3g.20gb": {3000, false}, "NVIDIA A100": {1000, true}} {
		r, labels := newReader(Request{}), seriesOf("1", "idle")
		labels["hw_model"], labels["hw_parent"] = name, "GPU-0"
		class, ok := counterOf(labels)
		require.True(t, ok)
		tally := r.ledger.Of(r.keyOf(labels))
		tally.Amounts[class] = 7000

		describe(r.ledger)
		assert.InDelta(t, want.seconds, tally.Held(), 0.01, name)
		assert.Equal(t, want.inferred, tally.Inferred > 0, name)
	}
}

func TestNoPeriodHasMoreStepsThanAServerTakes(t *testing.T) {
	for _, days := range []float64{0, 0.01, 7, 400} {
		period := minutes(0, days*24*60)
		step := stepFor(period)
		assert.Zero(t, step%time.Minute)
		assert.Less(t, int(period.Length()/step), 11000)
	}
}
