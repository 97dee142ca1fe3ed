package bench

import (
	"bufio"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pmetric"
)

// decode returns the CPU seconds that it takes only to decode a recording.
func decode(b *testing.B, path string) float64 {
	b.Helper()
	file, err := os.Open(path)
	require.NoError(b, err)
	defer file.Close()
	before := cpuTime(b, os.Getpid())
	lines := bufio.NewScanner(file)
	for lines.Buffer(nil, 32<<20); lines.Scan(); {
		_, err := new(pmetric.JSONUnmarshaler).UnmarshalMetrics(lines.Bytes())
		require.NoError(b, err)
	}
	return (cpuTime(b, os.Getpid()) - before).Seconds()
}

func BenchmarkReport(b *testing.B) {
	host := busyHost(b, 8)
	batch, hour, long := record(b, host), filepath.Join(b.TempDir(), "hour"), filepath.Join(b.TempDir(), "long")
	lengthen(b, batch, hour, int(scaled(time.Hour).Seconds()))
	seconds, peak := run(b, "report", "--recording", hour)
	b.ReportMetric(seconds, "s")
	atMost(b, 2, seconds/decode(b, hour), "x-decoding")
	atMost(b, 150, peak, "peak-MiB")

	// Ten hours would take 10 GB of disk, so they come through a pipe.
	require.NoError(b, syscall.Mkfifo(long, 0o600))
	go lengthen(b, batch, long, int(scaled(10*time.Hour).Seconds()))
	_, later := run(b, "report", "--recording", long)
	atMost(b, 1.1, later/peak, "x-memory-at-10h")
}
