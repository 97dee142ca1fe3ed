//go:build conformance

package conformance

import (
	"cmp"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/flat"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// logSettings holds what some captures do not say themselves. Their sources give it.
var logSettings = map[string]map[string]string{
	"query-noheader-nounits-4gpu.csv": {"columns": "timestamp,utilization.gpu,memory.used"},
	"query-noheader-units-power.csv": {
		"columns": "timestamp,utilization.gpu,utilization.memory,memory.used,memory.free,temperature.gpu,power.draw",
	},
	"smi-dmon-hopper-8gpu.txt": {"step": "5s"},
}

// expectedName is the table of a directory of logs. Its values were computed without this project's code.
const expectedName = "EXPECTED.tsv"

// expectedOf returns the row of the table beside a file, by column. isLog says that there is such a table.
func expectedOf(t *testing.T, path string) (row map[string]string, isLog bool) {
	t.Helper()
	file, err := os.Open(filepath.Join(filepath.Dir(path), expectedName))
	if err != nil {
		return nil, false
	}
	defer file.Close()
	reader := csv.NewReader(file)
	reader.Comma, reader.LazyQuotes, reader.FieldsPerRecord = '\t', true, -1
	table, err := reader.ReadAll()
	require.NoError(t, err)
	at := slices.IndexFunc(table, func(cells []string) bool { return cells[0] == filepath.Base(path) })
	require.Positive(t, at, "%s has no row for this file", expectedName)
	row = map[string]string{}
	for i, cell := range table[at] {
		row[table[0][i]] = cell
	}
	return row, true
}

// emitted plays a log through otelcol-gpu, and returns the OTLP points that arrive and what the collector has logged.
func emitted(t *testing.T, path string) (flat.Points, string) {
	t.Helper()
	replay := map[string]any{"path": path, "speed": 0}
	for key, value := range logSettings[filepath.Base(path)] {
		replay[key] = value
	}
	settings, err := json.Marshal(map[string]any{"backend": "replay", "collection_interval": "1s", "replay": replay})
	require.NoError(t, err)
	sink := testkit.NewSink(t)
	collector := testkit.Start(t, testkit.CollectorCommand(nil, sink,
		"receivers::gpuproc: "+string(settings), "exporters::otlp_grpc::sending_queue::enabled: false"))
	collector.Await("The replay is over")
	require.NoError(t, collector.Stop())
	return sink.All().Live(), collector.Output()
}

func byGPU(points flat.Points) (series []flat.Points) {
	groups := map[string]flat.Points{}
	for _, p := range points {
		key := fmt.Sprintf("%4s %s", p.Attributes["gpu.index"], p.Attributes["hw.id"])
		groups[key] = append(groups[key], p)
	}
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		series = append(series, groups[key])
	}
	return series
}

// measured works out the table's columns from the points. A column that the points do not give is absent.
func measured(points flat.Points) map[string][]float64 {
	got := map[string][]float64{}
	utilization := points.Named("hw.gpu.utilization", "hw.gpu.task", "general")
	if len(utilization) == 0 {
		utilization = points.Named("gpu.activity", "gpu.unit", "graphics")
	}
	if len(utilization) > 0 {
		got["mean_util_pct_of_samples"] = []float64{100 * utilization.Sum() / float64(len(utilization))}
	}
	for _, series := range byGPU(utilization) {
		got["mean_util_pct_per_gpu"] = append(got["mean_util_pct_per_gpu"], 100*series.Sum()/float64(len(series)))
	}
	if memory := points.Named("hw.gpu.memory.usage").Values(); len(memory) > 0 {
		got["peak_memory_mib_one_gpu"] = []float64{slices.Max(memory) / (1 << 20)}
	}
	var joules float64
	for _, series := range byGPU(points.Named("hw.energy", "gpu.attribution", "estimated")) {
		joules += series[len(series)-1].Value
		got["energy_j_trapezoid"] = []float64{joules}
	}
	return got
}

// checkTimes holds each GPU's readings to the table's count, duration and longest step.
func checkTimes(t *testing.T, points flat.Points, want map[string]string) {
	t.Helper()
	gpus := byGPU(points.Named("hw.status", "hw.state", "ok"))
	if want["gpus"] == "" { // The log has only MIG instances, and a tick without a value has no point.
		require.NotEmpty(t, gpus)
		return
	}
	require.Equal(t, want["gpus"], strconv.Itoa(len(gpus)))
	for _, series := range gpus {
		assert.Equal(t, want["readings_per_gpu"], strconv.Itoa(len(series)))
		var longest time.Duration
		for i := 1; i < len(series); i++ {
			longest = max(longest, series[i].At.Sub(series[i-1].At))
		}
		assert.InEpsilon(t, 1+number(t, want["duration_s"]), 1+series[len(series)-1].At.Sub(series[0].At).Seconds(), 0.001)
		assert.InDelta(t, number(t, want["longest_step_s"]), longest.Seconds(), 0.051, "the table has one decimal")
	}
}

func number(t *testing.T, cell string) float64 {
	t.Helper()
	v, err := strconv.ParseFloat(cmp.Or(cell, "0"), 64)
	require.NoError(t, err)
	return v
}

func checkLog(t *testing.T, path string, want map[string]string) {
	points, logged := emitted(t, path)
	checkTimes(t, points, want)
	got := measured(points)
	for _, column := range []string{"mean_util_pct_of_samples", "mean_util_pct_per_gpu", "peak_memory_mib_one_gpu", "energy_j_trapezoid"} {
		cells := strings.Fields(want[column])
		if len(cells) == 0 && (column == "mean_util_pct_per_gpu" || want["readings_per_gpu"] == "1") && len(got[column]) == 1 {
			assert.True(t, column == "mean_util_pct_per_gpu" || got[column][0] == 0, "%s is made up", column)
			continue
		}
		require.Len(t, got[column], len(cells), column)
		for i, cell := range cells {
			// The table rounds to two decimals, which is more than 1% of its smallest values.
			assert.InDelta(t, number(t, cell), got[column][i], max(number(t, cell)/100, 0.005), column)
		}
	}
	t.Logf("%v", got)
	if strings.Contains(want["note"], "assumed") {
		assert.Contains(t, logged, "a step of 1s between its readings is assumed")
	}
	assert.NotContains(t, logged, "skipped")
	checkProcesses(t, points, want)

	// The CLI's views accept what the collector does.
	var flags []string
	for key, value := range logSettings[filepath.Base(path)] {
		flags = append(flags, "--"+key, value)
	}
	for _, command := range [][]string{{"top", "--once", "--replay", path}, {"top", "--export", "all", "--replay", path}} {
		out, err := testkit.Command(nil, testkit.Binary(t, "gpuproc"), append(command, flags...)...).CombinedOutput()
		assert.NoError(t, err, "%s", out)
	}
}

// checkProcesses holds the process series of a process log to the table too, which gives their sums.
func checkProcesses(t *testing.T, points flat.Points, want map[string]string) {
	t.Helper()
	if !strings.Contains(want["note"], "processes") {
		assert.Empty(t, points.Named("process.gpu.memory.usage"))
		return
	}
	readings := number(t, want["readings_per_gpu"])
	assert.InDelta(t, number(t, want["mean_util_pct_of_samples"]), 100*points.Named("process.gpu.utilization").Sum()/readings, 0.01)
	assert.InDelta(t, number(t, want["peak_memory_mib_one_gpu"]), points.Named("process.gpu.memory.usage").Sum()/(1<<20)/readings, 0.01)
}
