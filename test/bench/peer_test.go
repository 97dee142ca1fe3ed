package bench

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/service/pace"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// served starts default.yaml, and returns its address.
func served(b *testing.B, host *testkit.Host, interval time.Duration) (*testkit.Process, string) {
	b.Helper()
	address := testkit.Address(b)
	return testkit.Shipped(b, host, "default.yaml", []string{"GPUPROC_LISTEN=" + address, "GPUPROC_INTERVAL=" + interval.String()}), address
}

// scrapeEvery scrapes until the benchmark ends, and returns what counts the series.
func scrapeEvery(b *testing.B, address string, period time.Duration) (series func() float64) {
	b.Helper()
	page := func() string { return testkit.Get("http://" + address + "/metrics") }
	testkit.AwaitText(b, "(?i)gpu", page)
	go pace.Every(b.Context(), period, func(time.Time) { page() })
	return func() float64 { return float64(len(regexp.MustCompile(`(?m)^\w`).FindAllString(page(), -1))) }
}

// Each has a host of its own, since the simulated driver refuses some calls from two programs at once.
func BenchmarkBesideNvitopExporter(b *testing.B) {
	python := os.Getenv("NVITOP_PYTHON")
	testkit.Need(b, python != "", "NVITOP_PYTHON, a Python that has nvitop-exporter")
	addSleepers(b, 1000)
	for _, c := range []struct {
		interval, scrape, length time.Duration
		target                   float64
	}{
		{10 * time.Second, 15 * time.Second, 3 * time.Minute, 1},
		{time.Second, 15 * time.Second, time.Minute, 0.5},
		{200 * time.Millisecond, time.Second, time.Minute, 0.5},
	} {
		b.Run(c.interval.String(), func(b *testing.B) {
			collector, address := served(b, busyHost(b, 32), c.interval)
			theirAddress := testkit.Address(b)
			_, port, _ := strings.Cut(theirAddress, ":")
			seconds := strconv.FormatFloat(c.interval.Seconds(), 'f', -1, 64)
			exporter := testkit.Start(b, testkit.Command(busyHost(b, 32), python, "peer_exporter.py", seconds, port))
			series, theirSeries := scrapeEvery(b, address, c.scrape), scrapeEvery(b, theirAddress, c.scrape)
			costs := measure(b, scaled(c.length), collector.PID(), exporter.PID())
			b.ReportMetric(costs[0].cpu, "%core")
			b.ReportMetric(costs[0].resident, "MiB")
			b.ReportMetric(series(), "series")
			b.ReportMetric(costs[1].cpu, "peer-%core")
			b.ReportMetric(theirSeries(), "peer-series")
			atMost(b, c.target, costs[0].cpu/costs[1].cpu, "x-peer")
		})
	}
}

// driverTime returns how long a host's calls so far would take on a real H100. The simulated ones sleep for that long.
func driverTime(host *testkit.Host) (sum time.Duration) {
	latencies := sim.RealLatencies()
	latencies["GetFieldValues"] = latencies["GetTotalEnergyConsumption"] // Each of ours asks for the energy.
	for call, count := range host.Calls() {
		sum += time.Duration(count) * latencies[call]
	}
	return sum
}

// The calls' whole time is counted as CPU time, which is the worst case.
func BenchmarkWithAnH100sCallTimes(b *testing.B) {
	host := testkit.NewHost(b, "h100")
	host.Change(func(w *sim.World) { w.Latency = sim.RealLatencies() })
	host.Run("python3", "train.py").On(0, 1000, sim.Load{Utilization: 98, SM: 72, Tensor: 55, DRAM: 40})
	collector, address := served(b, host, 10*time.Second)
	scrapeEvery(b, address, 15*time.Second)
	time.Sleep(settle)
	began, before := time.Now(), driverTime(host)
	own := measure(b, scaled(3*time.Minute), collector.PID())[0].cpu
	driver := 100 * float64(driverTime(host)-before) / float64(time.Since(began))
	require.Positive(b, driver)
	b.ReportMetric(own, "own-%core")
	b.ReportMetric(driver, "driver-%core")
	atMost(b, 0.65/3, own+driver, "%core")
}
