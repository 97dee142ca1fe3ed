package accounting

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/testing/clustersim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func TestJobsOfOneIDAreKeptApart(t *testing.T) {
	t.Parallel()
	span := recently(12 * time.Hour)
	at := func(from, to int64) clustersim.Span {
		return clustersim.Span{From: span.From + from*hour, To: span.From + to*hour}
	}
	job := func(id, user string, during clustersim.Span, load *clustersim.Load, hosts ...int) clustersim.Job {
		j := clustersim.Job{Holder: gpu.Holder{Scheduler: "slurm", Job: id, User: user}, Span: during, Phases: []clustersim.Phase{{Load: load}}}
		for _, host := range hosts {
			j.Slots = append(j.Slots, clustersim.Slot{Host: host})
		}
		return j
	}
	history := &clustersim.History{
		Span: span, Interval: 60,
		Hosts: []clustersim.Host{
			{Name: "node1", Cluster: "A", GPUs: 1},
			{Name: "node1", Cluster: "B", GPUs: 1, Gaps: []clustersim.Span{at(8, 99)}},
			{Name: "node2", Cluster: "A", GPUs: 1, ClusterSince: span.From + 6*hour},
			{Name: "node3", Cluster: "A", GPUs: 1},
			{Name: "node4", Cluster: "B", GPUs: 1},
		},
		Jobs: []clustersim.Job{
			job("2", "twin", at(2, 99), clustersim.Training, 0, 2),
			job("13", "old", at(2, 3), clustersim.Training, 3),
			job("3", "bo", at(3, 99), clustersim.Training, 1),
			job("13", "new", at(5, 7), clustersim.Training, 3),
			job("2", "twin", at(9, 99), clustersim.Idle, 4),
		},
	}
	onBothServers(t, history, func(t *testing.T, server *testkit.Prometheus) {
		name := func(r row) string { return fmt.Sprintf("%s %s %s", r.Cluster, r.Job, r.User) }
		jobs, usage := ask(t, nil, during(server, at(1, 11), "jobs")...), ask(t, nil, during(server, at(1, 11), "usage", "--by", "job")...)
		for _, got := range []answer{jobs, usage} {
			require.Len(t, got.Rows, 5)
			for key, hours := range map[string]float64{"A 2 twin": 18, "B 2 twin": 2, "A 13 old": 1, "A 13 new": 2, "B 3 bo": 5} {
				assert.InDelta(t, hours, got.by(name)[key].Hours, 0.05, key)
				assert.Equal(t, key == "B 3 bo", len(got.by(name)[key].Partial) > 0, key)
			}
			assert.InDelta(t, 3.0/50, got.NoData, 0.003)
		}
		rows := jobs.by(name)
		assert.Equal(t, []string{"gpu", "never_used"}, []string{rows["A 2 twin"].Cause, rows["B 2 twin"].Cause})
		assert.Equal(t, []string{"running", "unknown"}, []string{rows["A 2 twin"].State, rows["B 3 bo"].State})
		assert.InDelta(t, at(2, 99).From, rows["A 2 twin"].Start.Unix(), 2*minute)
		assert.InDelta(t, at(9, 99).From, rows["B 2 twin"].Start.Unix(), 2*minute)

		report := testkit.Command(nil, testkit.Binary(t, "gpuproc"), during(server, at(9, 10), "report", "--job", "2", "--full")...)
		out, err := report.CombinedOutput()
		require.NoError(t, err, "%s", out)
		assert.Regexp(t, `(?s)2\s+clusters.*B/node4`, string(out))
	})
}

func TestAnAccountCannotPassForTheTotalAndHostsNeedNames(t *testing.T) {
	t.Parallel()
	span := recently(2 * time.Hour)
	history := &clustersim.History{Span: span, Interval: 60, AccountingOnly: true, Hosts: []clustersim.Host{{GPUs: 3}}}
	for i, account := range []string{"(total)", "(none)", ""} {
		history.Jobs = append(history.Jobs,
			clustersim.Job{Holder: gpu.Holder{Job: fmt.Sprint(i), Account: account}, Span: span, Slots: []clustersim.Slot{{GPU: i}}})
	}
	table, stderr, err := run(t, nil, during(testkit.ServeHistory(t, "prometheus", history), span, "usage", "--by", "account")...)
	require.NoError(t, err, stderr)
	assert.Regexp(t, `\n\(none\) .*\n"\(none\)" .*\n"\(total\)" .*\n\(total\) `, table)
	assert.Contains(t, table, "victoriametrics-relabel.yml")
}
