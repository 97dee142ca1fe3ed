package accounting

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/testing/clustersim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func TestJobsAreListedByWasteWithTheirReasons(t *testing.T) {
	t.Parallel()
	span := recently(30 * time.Hour)
	period := clustersim.Span{From: span.From + 6*hour, To: span.To}
	history := &clustersim.History{Span: span, Interval: 60}
	at := func(hours int64) int64 { return period.From + hours*hour }
	add := func(from, to int64, hosts int, load *clustersim.Load) *clustersim.Job {
		id := strconv.Itoa(len(history.Jobs) + 1)
		job := clustersim.Job{
			Holder: gpu.Holder{Scheduler: "slurm", Job: id, User: "user" + id, JobName: "name" + id},
			Span:   clustersim.Span{From: at(from), To: at(to)}, Phases: []clustersim.Phase{{Load: load}},
		}
		for range hosts {
			job.Slots = append(job.Slots, clustersim.Slot{Host: len(history.Hosts)})
			history.Hosts = append(history.Hosts, clustersim.Host{Name: "h" + strconv.Itoa(len(history.Hosts)), GPUs: 1})
		}
		history.Jobs = append(history.Jobs, job)
		return &history.Jobs[len(history.Jobs)-1]
	}
	add(1, 99, 2, clustersim.Idle)
	add(2, 12, 3, clustersim.Idle).ByRank = map[int][]clustersim.Phase{0: {{Load: clustersim.Training}}}
	add(-5, 10, 1, clustersim.Idle)
	add(3, 99, 1, clustersim.Starved)
	add(4, 20, 1, clustersim.Unprofiled)
	add(5, 15, 1, clustersim.Spinning).Holder = gpu.Holder{PodUID: "u", PodName: "web-0", Namespace: "prod"}
	add(6, 99, 1, clustersim.Training)
	history.Hosts[len(history.Hosts)-1].Gaps = []clustersim.Span{{From: at(12), To: at(99)}}
	add(7, 99, 1, clustersim.Training)
	history.Hosts[len(history.Hosts)-1].Gaps = []clustersim.Span{{From: period.To - 2*minute, To: at(99)}}
	add(-5, -1, 1, clustersim.Idle)

	want := []row{
		{Job: "1", State: "running", Cause: "never_used", GPUs: 2},
		{Job: "2", State: "ended", Cause: "unused_gpus", GPUs: 3},
		{Job: "3", State: "ended", Cause: "idle", GPUs: 1, BeganEarlier: true},
		{Job: "4", State: "running", Cause: "data_loading", GPUs: 1},
		{Job: "5", State: "ended", Cause: "one_process", GPUs: 1},
		{Job: "prod/web-0", State: "ended", Cause: "small_kernels", GPUs: 1},
		{Job: "7", State: "unknown", Cause: "gpu", GPUs: 1},
		{Job: "8", State: "unknown", Cause: "gpu", GPUs: 1},
	}
	onBothServers(t, history, func(t *testing.T, server *testkit.Prometheus) {
		got := ask(t, nil, during(server, period, "jobs")...)
		assertTruth(t, history, period, "job", got, 0)
		require.Len(t, got.Rows, len(want))
		assert.Equal(t, []string{"1", "2", "4", "3"}, []string{got.Rows[0].Job, got.Rows[1].Job, got.Rows[2].Job, got.Rows[3].Job})
		for i := range want {
			r := got.by(keys["job"].ofRow)[want[i].Job]
			assert.Equal(t, want[i], row{Job: r.Job, State: r.State, Cause: r.Cause, GPUs: r.GPUs, BeganEarlier: r.BeganEarlier})
			assert.Len(t, r.Hosts, r.GPUs)
			assert.Equal(t, r.BeganEarlier, r.Start.IsZero(), r.Job)
			assert.Equal(t, r.State == "ended", !r.End.IsZero(), r.Job)
			if !r.Start.IsZero() {
				assert.InDelta(t, history.Jobs[i].From, r.Start.Unix(), 2*minute, r.Job)
			}
			if !r.End.IsZero() {
				assert.InDelta(t, history.Jobs[i].To, r.End.Unix(), 2*minute, r.Job)
			}
		}
		assert.Len(t, ask(t, nil, during(server, period, "jobs", "--running")...).Rows, 4)

		table, _, err := run(t, nil, during(server, period, "jobs", "--user", "user2")...)
		require.NoError(t, err)
		assert.Regexp(t, `REASON\n2 +user2 +name2 +ended .* 2 of its 3 GPUs did nothing\n\n`, table)
	})
}

func TestAGapIsNotTakenForAJobsStartOrEnd(t *testing.T) {
	t.Parallel()
	history, day := ordeals()
	jobs := ask(t, nil, during(testkit.ServeHistory(t, "prometheus", history), day, "jobs")...).by(keys["job"].ofRow)
	for job, state := range map[string]string{"ends in a gap": "ended", "gap at the end": "unknown", "long gap": "running"} {
		assert.Equal(t, state, jobs[job].State, job)
		assert.Zero(t, jobs[job].End, job)
	}
	assert.Zero(t, jobs["begins in a gap"].Start)
	assert.False(t, jobs["begins in a gap"].BeganEarlier)
	assert.True(t, jobs["gap at the start"].BeganEarlier)
}
