package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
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

func timeAccounting(b *testing.B, history *clustersim.History, server *testkit.Prometheus) {
	truth := history.Truth(history.Span, func(gpu.Holder) string { return "" })[""].Hours()
	command := func(name string) func() {
		return func() {
			out, err := testkit.Command(nil, testkit.Binary(b, "gpuproc"), name, "--json", "--prometheus", server.URL,
				"--from", fmt.Sprint(history.From), "--to", fmt.Sprint(history.To)).Output()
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
			require.InEpsilon(b, truth, hours, 0.01)
		}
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

// BenchmarkAMonthsBill measures the CPU time that a Prometheus and `usage` take for 30 days, at two numbers of hosts that
// BENCH_SCALE multiplies. Each week, every collector restarts once and every host has a gap.
// BENCH_BASELINE may name an earlier gpuproc, which is then run on the counters of all classes that its collectors stored.
func BenchmarkAMonthsBill(b *testing.B) {
	month := clustersim.Last(30*24*time.Hour, time.Now().Add(-time.Hour))
	cpuSeconds := func(hosts int, sparse bool, programs ...string) (seconds []float64) {
		history := clustersim.Generate(clustersim.Options{Seed: 1, Span: month, Hosts: hosts, Jobs: 107 * hosts, Restarts: 4, Gaps: 4})
		history.AccountingOnly, history.SparseClasses = true, sparse
		server := testkit.ServeHistory(b, "prometheus", history)
		defer func() { require.NoError(b, server.Stop()) }()
		served := func() (seconds float64) {
			_, rest, _ := strings.Cut(testkit.Get(server.URL+"/metrics"), "\nprocess_cpu_seconds_total ")
			_, err := fmt.Sscan(rest, &seconds)
			require.NoError(b, err)
			return seconds
		}
		for _, program := range programs {
			before := served()
			cmd := testkit.Command(nil, program, "usage", "--json", "--prometheus", server.URL, "--from", fmt.Sprint(month.From),
				"--to", fmt.Sprint(month.To))
			out, err := cmd.Output()
			require.NoError(b, err)
			seconds = append(seconds, served()-before+(cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()).Seconds())
			var answer struct {
				Total struct {
					Hours float64 `json:"gpu_hours"`
				}
			}
			require.NoError(b, json.Unmarshal(out, &answer))
			require.InEpsilon(b, history.Truth(month, func(gpu.Holder) string { return "" })[""].Hours(), answer.Total.Hours, 0.01)
		}
		return seconds
	}
	hosts, today := max(int(20*scaled(time.Second).Seconds()), 2), testkit.Binary(b, "gpuproc")
	few, many := cpuSeconds(hosts, true, today)[0], cpuSeconds(4*hosts, true, today)[0]
	b.ReportMetric(float64(4*hosts), "hosts")
	b.ReportMetric(many, "cpu-s")
	atMost(b, 4, many/few, "x-at-4x-hosts")
	if baseline := os.Getenv("BENCH_BASELINE"); baseline != "" {
		dense := cpuSeconds(hosts, false, baseline, today)
		b.ReportMetric(dense[1]/dense[0], "x-baseline-on-its-data")
		atMost(b, 0.1, few/dense[0], "x-baseline")
	}
}
