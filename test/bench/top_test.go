package bench

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/testing/clustersim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// The scenario's loads waver, so that every frame differs from the last.
func BenchmarkTop(b *testing.B) {
	host := testkit.Play(b, "cluster-node")
	cmd := testkit.Command(host, "sh", "-c", `read -r go; exec "$0" top --poll 0.1`, testkit.Binary(b, "gpuproc"))
	term := testkit.NewTerminal(b, 200, 50, cmd)
	time.Sleep(time.Second)
	began := time.Now()
	term.Press("Enter")
	term.Await("Real/util")
	atMost(b, 300, float64(time.Since(began).Milliseconds()), "first-frame-ms")
	pid, err := strconv.Atoi(term.Ask("pane_pid"))
	require.NoError(b, err)
	c := measure(b, window, pid)[0]
	atMost(b, 5, c.cpu, "%core")
	b.ReportMetric(c.resident, "MiB")
}

// run is runProgram for today's gpuproc.
func run(b *testing.B, args ...string) (seconds, peak float64) {
	b.Helper()
	return runProgram(b, testkit.Binary(b, "gpuproc"), args...)
}

// runProgram returns the CPU seconds and the peak MiB of a command that ends by itself.
func runProgram(b *testing.B, program string, args ...string) (seconds, peak float64) {
	b.Helper()
	// Linux starts a child's peak at its parent's size, so a small shell stands between.
	cmd := testkit.Command(nil, "sh", append([]string{"-c", `"$@" >/dev/null & p=$!
while s=$(grep VmHWM /proc/$p/status 2>/dev/null); do peak=$s; sleep 0.05; done; echo $peak; wait $p`, "sh", program}, args...)...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	require.NoError(b, err)
	kib, err := strconv.ParseFloat(strings.Fields(string(out))[1], 64)
	require.NoError(b, err)
	usage := cmd.ProcessState.SysUsage().(*syscall.Rusage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds(), kib / 1024
}

func BenchmarkReplayTenTimesLonger(b *testing.B) {
	batch := record(b, busyHost(b, 32))
	var seconds, peak []float64
	for _, length := range []int{300, 3000} {
		path := filepath.Join(b.TempDir(), "recording.jsonl")
		lengthen(b, batch, path, length)
		s, p := run(b, "top", "--replay", path, "--export", "all")
		seconds, peak = append(seconds, s), append(peak, p)
	}
	atMost(b, 11, seconds[1]/seconds[0], "x-time")
	atMost(b, 1.1, slices.Max(peak)/peak[0], "x-memory")
}

// BenchmarkTopOfACluster is one snapshot of 200 hosts from a Prometheus, with the last hour of their jobs.
func BenchmarkTopOfACluster(b *testing.B) {
	now := time.Now().Unix()
	history := &clustersim.History{Span: clustersim.Span{From: now - 3600, To: now + 3600}, Interval: 30}
	for host := range 200 {
		history.Hosts = append(history.Hosts, clustersim.Host{Name: "node" + strconv.Itoa(host), GPUs: 8})
		if host%4 == 0 {
			history.Jobs = append(history.Jobs, clustersim.Job{
				Holder: gpu.Holder{Scheduler: "slurm", Job: strconv.Itoa(host), User: "ann"}, Span: history.Span,
				Phases: []clustersim.Phase{{Since: history.From, Load: clustersim.Training}},
			})
		}
		job := &history.Jobs[len(history.Jobs)-1]
		for index := range 8 {
			job.Slots = append(job.Slots, clustersim.Slot{Host: host, GPU: index})
		}
	}
	seconds, peak := run(b, "top", "--once", "--prometheus", testkit.ServeHistory(b, "prometheus", history).URL)
	b.ReportMetric(seconds, "cpu-s")
	b.ReportMetric(peak, "MiB")
}
