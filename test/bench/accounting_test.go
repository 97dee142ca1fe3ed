package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/testing/clustersim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// BenchmarkAccounting times `usage` and `jobs` on a week of 200 hosts and 5,000 jobs, against one increase() over that week.
// BENCH_SCALE multiplies the hosts and the jobs. In the rough week, every collector restarts once and every host has a gap.
func BenchmarkAccounting(b *testing.B) {
	scale := scaled(time.Second).Seconds()
	week := clustersim.Last(7*24*time.Hour, time.Now().Add(-time.Hour))
	for events, name := range []string{"calm", "rough"} {
		history := clustersim.Generate(clustersim.Options{
			Seed: 1, Span: week, Hosts: max(int(200*scale), 2), Jobs: max(int(5000*scale), 50), Restarts: events, Gaps: events,
		})
		history.AccountingOnly = true
		for _, program := range testkit.Servers {
			b.Run(name+"/"+program, func(b *testing.B) { timeAccounting(b, history, testkit.ServeHistory(b, program, history)) })
		}
	}
}

func listing(program, command string, history *clustersim.History, server *testkit.Prometheus) *exec.Cmd {
	return testkit.Command(nil, program, command, "--json", "--prometheus", server.URL,
		"--from", fmt.Sprint(history.From), "--to", fmt.Sprint(history.To))
}

func requireTrueHours(b *testing.B, cmd *exec.Cmd, history *clustersim.History) {
	out, err := cmd.Output()
	require.NoError(b, err)
	var answer struct {
		Rows []struct {
			Hours float64 `json:"gpu_hours"`
		}
	}
	require.NoError(b, json.Unmarshal(out, &answer))
	var hours float64
	for _, row := range answer.Rows {
		hours += row.Hours
	}
	require.InEpsilon(b, history.Truth(history.Span, func(gpu.Holder) string { return "" })[""].Hours(), hours, 0.01)
}

func timeAccounting(b *testing.B, history *clustersim.History, server *testkit.Prometheus) {
	command := func(name string) func() {
		return func() { requireTrueHours(b, listing(testkit.Binary(b, "gpuproc"), name, history, server), history) }
	}
	reference := func() {
		require.NotEmpty(b, server.Query(`sum by (process_owner) (increase(gpu_allocation_time_seconds_total[7d]))`, time.Unix(history.To, 0)))
	}

	// They take turns, so that all three meet the same load on the machine.
	const rounds = 3
	var seconds [3][]float64
	for range rounds {
		for i, work := range []func(){reference, command("usage"), command("jobs")} {
			began := time.Now()
			work()
			seconds[i] = append(seconds[i], time.Since(began).Seconds())
		}
	}
	median := func(i int) float64 { return slices.Sorted(slices.Values(seconds[i]))[rounds/2] }
	b.ReportMetric(float64(len(history.Hosts)), "hosts")
	b.ReportMetric(float64(len(history.Jobs)), "jobs")
	b.ReportMetric(median(0), "increase-s")
	atMost(b, 10, median(1)/median(0), "x-increase/usage")
	atMost(b, 10, median(2)/median(0), "x-increase/jobs")
}

// cpuSeconds returns the CPU time that a Prometheus with a history and each program take for one command, whose hours must be true.
func cpuSeconds(b *testing.B, history *clustersim.History, command string, programs ...string) (seconds []float64) {
	server := testkit.ServeHistory(b, "prometheus", history)
	defer func() { require.NoError(b, server.Stop()) }()
	for _, program := range programs {
		before := cpuTime(b, server.PID())
		cmd := listing(program, command, history, server)
		requireTrueHours(b, cmd, history)
		seconds = append(seconds, (cpuTime(b, server.PID()) - before + cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds())
	}
	return seconds
}

// releasedCLI is the gpuproc of commit 34e947e, whose collectors stored a counter for every class.
func releasedCLI(b *testing.B) string {
	path := testkit.Path("build/34e947e/bin/gpuproc")
	_, err := os.Stat(path)
	testkit.Need(b, err == nil, "commit 34e947e, which `make bench` builds")
	return path
}

// BenchmarkAMonthsBill runs `usage` on 30 days, at two numbers of hosts that BENCH_SCALE multiplies.
// Each week, every collector restarts once and every host has a gap.
func BenchmarkAMonthsBill(b *testing.B) {
	span := clustersim.Last(30*24*time.Hour, time.Now().Add(-time.Hour))
	month := func(hosts int, sparse bool) *clustersim.History {
		history := clustersim.Generate(clustersim.Options{Seed: 1, Span: span, Hosts: hosts, Jobs: 107 * hosts, Restarts: 4, Gaps: 4})
		history.AccountingOnly, history.SparseClasses = true, sparse
		return history
	}
	hosts, today := max(int(20*scaled(time.Second).Seconds()), 2), testkit.Binary(b, "gpuproc")
	few, many := cpuSeconds(b, month(hosts, true), "usage", today)[0], cpuSeconds(b, month(4*hosts, true), "usage", today)[0]
	dense := cpuSeconds(b, month(hosts, false), "usage", releasedCLI(b), today)
	b.ReportMetric(float64(4*hosts), "hosts")
	b.ReportMetric(many, "cpu-s")
	b.ReportMetric(dense[1]/dense[0], "x-released-on-its-data")
	atMost(b, 4, many/few, "x-at-4x-hosts")
	atMost(b, 0.1, few/dense[0], "x-released")
}

// BenchmarkAWeeksJobs runs `jobs` on all series of 200 hosts, which BENCH_SCALE multiplies.
func BenchmarkAWeeksJobs(b *testing.B) {
	hosts, span := max(int(200*scaled(time.Second).Seconds()), 2), clustersim.Last(7*24*time.Hour, time.Now().Add(-time.Hour))
	week := func(sparse bool) *clustersim.History {
		history := clustersim.Generate(clustersim.Options{Seed: 1, Span: span, Hosts: hosts, Jobs: 25 * hosts, Restarts: 1, Gaps: 1})
		history.SparseClasses = sparse
		return history
	}
	today := cpuSeconds(b, week(true), "jobs", testkit.Binary(b, "gpuproc"))[0]
	b.ReportMetric(float64(hosts), "hosts")
	b.ReportMetric(today, "cpu-s")
	atMost(b, 1, today/cpuSeconds(b, week(false), "jobs", releasedCLI(b))[0], "x-released")
}
