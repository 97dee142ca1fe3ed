//go:build conformance

package conformance

import (
	"cmp"
	"compress/gzip"
	"encoding/csv"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
)

// timeline is what one rank's GPU does, over and over.
type timeline struct {
	period  time.Duration
	kernels []sim.Kernel
}

// event is a row of a trace. Columns that a file lacks are zero.
type event struct {
	rank, step    int
	start, length time.Duration
	kind          string
	blocksPerSM   float64
}

// readEvents returns a trace's rows in the order of their start.
func readEvents(t *testing.T, path string) (events []event) {
	t.Helper()
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	var text io.Reader = file
	if strings.HasSuffix(path, ".gz") {
		text, err = gzip.NewReader(file)
		require.NoError(t, err)
	}
	rows, err := csv.NewReader(text).ReadAll()
	require.NoError(t, err)
	for _, row := range rows[1:] {
		cell := func(column string) string {
			if i := slices.Index(rows[0], column); i >= 0 {
				return row[i]
			}
			return ""
		}
		number := func(column string) float64 {
			v, err := strconv.ParseFloat(cmp.Or(cell(column), "0"), 64)
			require.NoError(t, err)
			return v
		}
		events = append(events, event{
			rank: int(number("rank")), step: int(number("step")), kind: cell("kind"), blocksPerSM: number("blocks_per_sm"),
			start: time.Duration(1000 * number("start_us")), length: time.Duration(1000 * number("duration_us")),
		})
	}
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.start, b.start) })
	return events
}

// kernelLoad gives a profiler's event the counters that the trace lacks, from a ResNet's proportions.
// A copy has no size there, so it runs at the link's rate in MiB/s.
func kernelLoad(e event, link float64) sim.Load {
	filled, typical := min(e.blocksPerSM, 1), sim.States["convolution"]
	switch e.kind {
	case "compute":
		return sim.Load{
			Utilization: 100, SM: 100 * filled, Tensor: typical.Tensor * filled, DRAM: typical.DRAM * filled, FP32: typical.FP32 * filled,
		}
	case "nccl":
		return sim.Load{Utilization: 100, SM: 100 * filled}
	case "memcpy_HtoD":
		return sim.Load{Utilization: 100, Copying: 100, PCIeRx: link}
	case "memcpy_DtoH":
		return sim.Load{Utilization: 100, Copying: 100, PCIeTx: link}
	default: // within the GPU's memory
		return sim.Load{Utilization: 100, Copying: 100, DRAM: typical.DRAM}
	}
}

// readTrace returns a profiler trace by rank. A rank's first step begins when it asks its loader, if the trace says when.
func readTrace(t *testing.T, name string) map[int]*timeline {
	t.Helper()
	link := 12000.0 // PCIe 3, as on a V100
	if strings.Contains(name, "a100") {
		link *= 2
	}
	begins := map[int]time.Duration{}
	loader := runsPath(t, "trace-"+name+".loader.csv")
	_, err := os.Stat(loader)
	if err == nil {
		for _, e := range slices.Backward(readEvents(t, loader)) {
			begins[e.rank] = e.start
		}
	}
	ranks := map[int]*timeline{}
	for _, e := range readEvents(t, runsPath(t, "trace-"+name+".kernels.csv.gz")) {
		if ranks[e.rank] == nil {
			ranks[e.rank], begins[e.rank] = &timeline{}, min(begins[e.rank], e.start)
		}
		r, start := ranks[e.rank], e.start-begins[e.rank]
		r.kernels = append(r.kernels, sim.Kernel{Start: start, Length: e.length, Load: kernelLoad(e, link)})
		r.period = max(r.period, start+e.length)
	}
	return ranks
}

// readOperations returns a job's operations by rank, with its steps one after the other.
func readOperations(t *testing.T, name string) map[int]*timeline {
	t.Helper()
	events := readEvents(t, runsPath(t, "ops-bytedance-"+name+".csv.gz"))
	steps := map[int]time.Duration{}
	for _, e := range events {
		steps[e.step] = max(steps[e.step], e.start+e.length)
	}
	var period time.Duration
	for _, step := range slices.Sorted(maps.Keys(steps)) {
		steps[step], period = period, period+steps[step]
	}
	slices.SortStableFunc(events, func(a, b event) int { return a.step - b.step })

	ranks, communicating := map[int]*timeline{}, map[int]time.Duration{}
	for _, e := range events {
		start, end, state := steps[e.step]+e.start, steps[e.step]+e.start+e.length, "collective"
		switch {
		case e.kind == "gc":
			continue
		case e.kind == "optimizer":
			state = "matvec"
		case strings.HasSuffix(e.kind, "-compute"):
			state = "transformer"
		default: // A send and a receive at the same time are one kernel.
			start = max(start, communicating[e.rank])
			communicating[e.rank] = max(start, end)
		}
		ranks[e.rank] = cmp.Or(ranks[e.rank], &timeline{period: period})
		ranks[e.rank].kernels = append(ranks[e.rank].kernels, sim.Kernel{Start: start, Length: end - start, Load: sim.States[state]})
	}
	return ranks
}
