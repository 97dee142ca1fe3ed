package bench

import (
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

var (
	settle = scaled(12 * time.Second)
	window = scaled(20 * time.Second)
)

// scaled multiplies a length by BENCH_SCALE, which lets a short run show that the benchmarks work.
func scaled(length time.Duration) time.Duration {
	factor, err := strconv.ParseFloat(os.Getenv("BENCH_SCALE"), 64)
	if err != nil || factor <= 0 {
		return length
	}
	return time.Duration(factor * float64(length))
}

// cost is what a process took over a window.
type cost struct {
	// cpu is in percent of one core.
	cpu float64
	// resident and peak are in MiB.
	resident, peak float64
	// heap is the part of resident that is not the program's file.
	heap           float64
	threads, files int
}

// cpuTime reads the kernel's clock of a process, which is exact where /proc counts in ticks.
func cpuTime(b *testing.B, pid int) time.Duration {
	b.Helper()
	var t unix.Timespec
	require.NoError(b, unix.ClockGettime(int32(^pid<<3|2), &t))
	return time.Duration(t.Nano())
}

func footprint(b *testing.B, pid int) cost {
	b.Helper()
	p, err := procfs.NewProc(pid)
	require.NoError(b, err)
	status, err := p.NewStatus()
	require.NoError(b, err)
	stat, err := p.Stat()
	require.NoError(b, err)
	files, err := p.FileDescriptorsLen()
	require.NoError(b, err)
	return cost{
		resident: float64(status.VmRSS) / sim.MiB, peak: float64(status.VmHWM) / sim.MiB, heap: float64(status.RssAnon) / sim.MiB,
		threads: stat.NumThreads, files: files,
	}
}

// measure watches processes over the same stretch of time.
func measure(b *testing.B, length time.Duration, pids ...int) []cost {
	b.Helper()
	time.Sleep(settle)
	began, before := time.Now(), make([]time.Duration, len(pids))
	for i, pid := range pids {
		before[i] = cpuTime(b, pid)
	}
	time.Sleep(length)
	costs := make([]cost, len(pids))
	for i, pid := range pids {
		costs[i] = footprint(b, pid)
		costs[i].cpu = 100 * float64(cpuTime(b, pid)-before[i]) / float64(time.Since(began))
	}
	return costs
}

// atMost reports a value, and says so if it misses its target.
func atMost(b *testing.B, limit, value float64, unit string) {
	b.Helper()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(value, unit)
	if value > limit {
		b.Logf("MISSED: %.4g %s, where the target is at most %.4g", value, unit, limit)
	}
}

// busyHost has 8 GPUs, whose driver answers at once, and that many GPU processes.
func busyHost(b *testing.B, processes int) *testkit.Host {
	b.Helper()
	host := testkit.NewHost(b, slices.Repeat([]string{"h100"}, 8)...)
	share := 8 / float64(processes)
	for i := range processes {
		load := sim.Load{Utilization: 90 * share, SM: 72 * share, Tensor: 55 * share, DRAM: 40 * share, PCIeRx: 100}
		host.Run("python3", "train.py").On(i%8, 1000, load)
	}
	return host
}

// addSleepers starts unrelated processes.
func addSleepers(b *testing.B, n int) {
	b.Helper()
	for range n {
		cmd := testkit.Command(nil, "sleep", "1000")
		require.NoError(b, cmd.Start())
		b.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	}
}
