package bench

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// queryLog writes what nvidia-smi --query-gpu would, once a second.
func queryLog(b *testing.B, gpus, rows int) string {
	b.Helper()
	log := bytes.NewBufferString("timestamp, index, name, utilization.gpu [%], utilization.memory [%], " +
		"memory.used [MiB], memory.total [MiB], power.draw [W], temperature.gpu\n")
	random, start := rand.New(rand.NewPCG(1, 2)), time.Date(2026, 3, 17, 9, 0, 0, 0, time.UTC)
	for row := range rows {
		at := start.Add(time.Duration(row/gpus)*time.Second + time.Duration(row%gpus)*time.Millisecond)
		fmt.Fprintf(log, "%s, %d, NVIDIA H100 80GB HBM3, %d %%, %d %%, 61234 MiB, 81559 MiB, %.2f W, %d\n",
			at.Format("2006/01/02 15:04:05.000"), row%gpus, 80+random.IntN(21), 30+random.IntN(31), 500+150*random.Float64(), 60+random.IntN(11))
	}
	path := filepath.Join(b.TempDir(), "gpu.csv")
	require.NoError(b, os.WriteFile(path, log.Bytes(), 0o600))
	return path
}

// Today's code and an earlier release sum up the same file three times in turn, and the best run of each counts.
func BenchmarkReportOfAFile(b *testing.B) {
	const earlier = "34e947e"
	programs := [2]string{today: testkit.Binary(b, "gpuproc"), released: testkit.Path("build/" + earlier + "/bin/gpuproc")}
	_, err := os.Stat(programs[released])
	testkit.Need(b, err == nil, "commit "+earlier+", which `make bench` builds if the git history has it")
	recording, rows := filepath.Join(b.TempDir(), "recording.jsonl"), int(scaled(50*time.Hour).Seconds())
	lengthen(b, record(b, busyHost(b, 8)), recording, int(scaled(20*time.Minute).Seconds()))
	for _, c := range []struct {
		name, path string
		faster     float64
	}{{"csv-of-8", queryLog(b, 8, rows), 5}, {"csv-of-1", queryLog(b, 1, rows), 5}, {"recording", recording, 4}} {
		b.Run(c.name, func(b *testing.B) {
			var seconds, peaks [2][]float64
			for range 3 {
				for i, program := range programs {
					s, peak := runProgram(b, program, "report", "--recording", c.path)
					seconds[i], peaks[i] = append(seconds[i], s), append(peaks[i], peak)
				}
			}
			compare(b, 1/c.faster, "cpu-s", [2]float64{slices.Min(seconds[today]), slices.Min(seconds[released])})
			compare(b, 1.25, "peak-MiB", [2]float64{slices.Min(peaks[today]), slices.Min(peaks[released])})
		})
	}
}

// The positions in a pair of values.
const (
	today = iota
	released
)

// compare reports a value of both versions, and today's as a multiple of the release's.
func compare(b *testing.B, limit float64, unit string, values [2]float64) {
	b.Helper()
	b.ReportMetric(values[today], unit)
	b.ReportMetric(values[released], "release-"+unit)
	atMost(b, limit, values[today]/values[released], "x-release-"+unit)
}
