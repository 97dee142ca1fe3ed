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

func TestUsageByModelAndDayWithAPriceForEachModel(t *testing.T) {
	t.Parallel()
	midnight := time.Now().UTC().Truncate(24 * time.Hour).Add(-24 * time.Hour)
	hours := func(from, to int64) clustersim.Span {
		return clustersim.Span{From: midnight.Unix() + from*hour, To: midnight.Unix() + to*hour}
	}
	history := &clustersim.History{Span: hours(-7, 5), Interval: 30, Hosts: []clustersim.Host{
		{Name: "h", GPUs: 2}, {Name: "a", GPUs: 1, Model: "Simulated A100-SXM4-80GB", MIG: true},
		{Name: "spare", GPUs: 1, Model: "Simulated A10"},
	}}
	add := func(qos string, slot clustersim.Slot, instance int, life clustersim.Span, load *clustersim.Load) {
		history.Jobs = append(history.Jobs, clustersim.Job{
			Holder: gpu.Holder{Scheduler: "slurm", Job: fmt.Sprint(len(history.Jobs) + 1), User: "ada", Partition: "main", QOS: qos},
			Span:   life, Slots: []clustersim.Slot{slot}, Instance: instance, Phases: []clustersim.Phase{{Load: load}},
		})
	}
	add("high", clustersim.Slot{}, 0, hours(-5, 3), clustersim.Training)
	add("low", clustersim.Slot{GPU: 1}, 0, hours(-4, -2), clustersim.Parked)
	for instance := 1; instance <= 7; instance++ {
		add("low", clustersim.Slot{Host: 1}, instance, hours(-3, -1), clustersim.Training)
	}
	onBothServers(t, history, func(t *testing.T, server *testkit.Prometheus) {
		got := ask(t, nil, during(server, hours(-6, 4), "usage", "--by", "model,day", "--price", "A100=1,H100=3")...)
		var rows []string
		for _, r := range got.Rows {
			rows = append(rows, fmt.Sprintf("%s %s: %.1f of %.1f, %.1f computing, cost %.0f",
				r.Day, r.Model[len("Simulated "):], r.Hours, r.Installed, r.Computing, *r.Cost))
		}
		first, second := midnight.Add(-time.Hour).Format(time.DateOnly), midnight.Format(time.DateOnly)
		assert.Equal(t, []string{
			first + " H100 80GB HBM3: 7.0 of 12.0, 5.0 computing, cost 21", first + " A100-SXM4-80GB: 2.0 of 6.0, 2.0 computing, cost 2",
			first + " A10: 0.0 of 6.0, 0.0 computing, cost 0", second + " H100 80GB HBM3: 3.0 of 8.0, 3.0 computing, cost 9",
			second + " A10: 0.0 of 4.0, 0.0 computing, cost 0", second + " A100-SXM4-80GB: 0.0 of 4.0, 0.0 computing, cost 0",
		}, rows)
		assert.InDeltaSlice(t, []float64{0.4, 0.9}, []float64{got.Rows[0].MedianPeak / (80 << 30), got.Rows[0].HighestPeak / (80 << 30)}, 0.01)
		assert.InDelta(t, 40, got.Total.Installed, 0.01)

		got = ask(t, nil, during(server, hours(-6, 4), "usage", "--by", "partition,qos", "--price", "H100=3")...)
		require.Len(t, got.Rows, 2)
		assert.InDeltaSlice(t, []float64{8, 24, 4}, []float64{got.Rows[0].Hours, *got.Rows[0].Cost, got.Rows[1].Hours}, 0.05)
		assert.Contains(t, got.Rows[1].Absent["cost"], "A100-SXM4-80GB")
		assert.Nil(t, got.Total.Cost)
	})
}

func TestARowIsMarkedByItsOwnHosts(t *testing.T) {
	t.Parallel()
	span := recently(30 * time.Hour)
	minutes := func(from, to int64) clustersim.Span {
		return clustersim.Span{From: span.From + from*minute, To: span.From + to*minute}
	}
	history := &clustersim.History{Span: span, Interval: 15, AccountingOnly: true, SparseClasses: true}
	add := func(host clustersim.Host, lives ...clustersim.Span) {
		for _, life := range lives {
			holder := gpu.Holder{Scheduler: "slurm", Job: fmt.Sprint(len(history.Jobs)), User: host.Name}
			history.Jobs = append(history.Jobs, clustersim.Job{Holder: holder, Span: life, Slots: []clustersim.Slot{{Host: len(history.Hosts)}}})
		}
		host.GPUs = 1
		history.Hosts = append(history.Hosts, host)
	}
	add(clustersim.Host{Name: "sound"}, minutes(400, 460))
	add(clustersim.Host{Name: "unscraped", Gaps: []clustersim.Span{minutes(500, 1700)}}, minutes(400, 460), minutes(510, 1690))
	add(clustersim.Host{Name: "stopped", Stops: []clustersim.Span{minutes(430, 434)}}, minutes(420, 460))
	add(clustersim.Host{Name: "stopped on the hour", Stops: []clustersim.Span{minutes(478, 481)}}, minutes(460, 500))
	add(clustersim.Host{Name: "dark", Gaps: []clustersim.Span{minutes(100, 9999)}})
	onBothServers(t, history, func(t *testing.T, server *testkit.Prometheus) {
		got := ask(t, nil, during(server, minutes(300, 1790), "usage")...)
		require.Len(t, got.Rows, 4)
		for _, r := range got.Rows {
			assert.Equal(t, r.User == "sound", len(r.Partial) == 0, r.User)
		}
		assert.Contains(t, fmt.Sprint(got.Notes), "mostly on dark, unscraped")

		got = ask(t, nil, during(server, minutes(-9000, 90), "usage")...)
		assert.Equal(t, []string{"data_begins_later"}, got.kinds())
		assert.Contains(t, got.Total.Partial, "gpu_hours")
	})
}
