package bench

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/service/pace"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// release is the commit of the first release. `make bench` builds it from the git history.
const release = "b849819"

// version is today's code or the release's.
type version struct{ name, binaries, configs string }

// The positions in what versions returns.
const (
	today = iota
	released
)

func versions(b *testing.B) [2]version {
	b.Helper()
	old := testkit.Path("build/" + release)
	_, err := os.Stat(old + "/bin/gpuproc")
	testkit.Need(b, err == nil, "commit "+release+", which `make bench` builds if the git history has it")
	return [2]version{
		today:    {name: "today", binaries: filepath.Dir(testkit.Binary(b, "gpuproc")), configs: testkit.Path("configs")},
		released: {name: release, binaries: old + "/bin", configs: old + "/configs"},
	}
}

// command runs one of the version's programs. The release makes driver calls at once that the simulator now refuses.
func (v version) command(host *testkit.Host, program string, args ...string) *exec.Cmd {
	cmd := testkit.Command(host, filepath.Join(v.binaries, program), args...)
	if v.name == release {
		cmd.Env = append(cmd.Env, "GPUSIM_ALLOW_OVERLAP=1")
	}
	return cmd
}

// compare reports a value of both versions, and today's as a multiple of the release's.
func compare(b *testing.B, limit float64, unit string, values [2]float64) {
	b.Helper()
	b.ReportMetric(values[today], unit)
	b.ReportMetric(values[released], "release-"+unit)
	atMost(b, limit, values[today]/values[released], "x-release-"+unit)
}

func compareCosts(b *testing.B, cpuLimit float64, costs []cost) {
	b.Helper()
	compare(b, cpuLimit, "%core", [2]float64{costs[today].cpu, costs[released].cpu})
	compare(b, 1.1, "MiB", [2]float64{costs[today].resident, costs[released].resident})
}

// Both versions run at once with their default configuration, each on a simulated host of its own.
func BenchmarkReleaseCollector(b *testing.B) {
	for _, c := range []struct {
		interval  string
		length    time.Duration
		mostCalls float64
	}{{interval: "200ms", length: time.Minute, mostCalls: 300}, {interval: "10s", length: 3 * time.Minute, mostCalls: 40}} {
		b.Run(c.interval, func(b *testing.B) {
			var hosts [2]*testkit.Host
			var pids []int
			for i, v := range versions(b) {
				hosts[i] = busyHost(b, 32)
				address := testkit.Address(b)
				cmd := v.command(hosts[i], "otelcol-gpu", "--config", v.configs+"/default.yaml")
				cmd.Env = append(cmd.Env, "GPUPROC_LISTEN="+address, "GPUPROC_INTERVAL="+c.interval)
				collector, url := testkit.Start(b, cmd), "http://"+address+"/metrics"
				testkit.AwaitText(b, "process_gpu_memory_usage_bytes", func() string { return testkit.Get(url) })
				go pace.Every(b.Context(), 15*time.Second, func(time.Time) { testkit.Get(url) })
				pids = append(pids, collector.PID())
			}
			time.Sleep(settle) // The calls at the start are not those of a running collector.
			began, before := time.Now(), [2]float64{driverCalls(hosts[today]), driverCalls(hosts[released])}
			compareCosts(b, 1, measure(b, scaled(c.length), pids...))
			var calls [2]float64
			for i, host := range hosts {
				calls[i] = (driverCalls(host) - before[i]) / time.Since(began).Seconds()
			}
			compare(b, 1.1, "calls/s", calls)
			atMost(b, c.mostCalls, calls[today], "calls/s")
		})
	}
}

func BenchmarkReleaseTop(b *testing.B) {
	var pids []int
	for _, v := range versions(b) {
		cmd := v.command(testkit.Play(b, "cluster-node"), "gpuproc", "top", "--poll", "0.1", "--discover=false")
		term := testkit.NewTerminal(b, 200, 50, cmd)
		term.Await("H100")
		pid, err := strconv.Atoi(term.Ask("pane_pid"))
		require.NoError(b, err)
		pids = append(pids, pid)
	}
	compareCosts(b, 1.1, measure(b, 2*window, pids...))
}

func BenchmarkReleaseMonitor(b *testing.B) {
	addSleepers(b, 1000)
	var pids []int
	for _, v := range versions(b) {
		port := strings.TrimPrefix(testkit.Address(b), "127.0.0.1:")
		monitor := testkit.Start(b, v.command(busyHost(b, 32), "gpuproc", "monitor", "--port", port, "--discover=false"))
		monitor.Await("http://")
		pids = append(pids, monitor.PID())
	}
	compareCosts(b, 1.1, measure(b, 2*window, pids...))
}

// Both versions read the same recording three times in turn, and the best run of each counts.
func BenchmarkReleaseRecording(b *testing.B) {
	both, path := versions(b), filepath.Join(b.TempDir(), "recording.jsonl")
	lengthen(b, record(b, busyHost(b, 8)), path, int(scaled(20*time.Minute).Seconds()))
	for _, args := range [][]string{{"report", "--recording", path}, {"top", "--replay", path, "--export", "all"}} {
		b.Run(args[0], func(b *testing.B) {
			var seconds, peaks [2][]float64
			for range 3 {
				for i, v := range both {
					s, peak := runProgram(b, filepath.Join(v.binaries, "gpuproc"), args...)
					seconds[i], peaks[i] = append(seconds[i], s), append(peaks[i], peak)
				}
			}
			compare(b, 1.1, "cpu-s", [2]float64{slices.Min(seconds[today]), slices.Min(seconds[released])})
			compare(b, 1.1, "peak-MiB", [2]float64{slices.Min(peaks[today]), slices.Min(peaks[released])})
		})
	}
}
