//go:build conformance

package conformance

import (
	"encoding/csv"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// Every file must be of a kind that is checked, so none is passed over.
func TestCaptures(t *testing.T) {
	files := 0
	require.NoError(t, filepath.WalkDir(os.Getenv("GPUPROC_DATA"), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || entry.Name() == "SOURCES.tsv" || entry.Name() == expectedName {
			return err
		}
		content, err := os.ReadFile(path)
		files++
		t.Run(entry.Name(), func(t *testing.T) {
			want, isLog := expectedOf(t, path)
			switch text := string(content); {
			case isLog:
				checkLog(t, path, want)
			case strings.Contains(text, "DCGM_FI_"):
				checkExporter(t, path, text)
			case strings.Contains(text, "#Entity"):
				checkDmon(t, path, text)
			default:
				checkEngine(t, text)
			}
		})
		return err
	}))
	require.Positive(t, files)
}

// The expectations come from this table and a plain reading of the files, not from the product's parsers.
var fields = []struct {
	exporter, dmon, column string
	factor                 float64
	ofBoard                bool
}{
	{"DEV_SM_CLOCK", "SMCLK", "sm_clock_mhz", 1, true},
	{"DEV_MEM_CLOCK", "MMCLK", "mem_clock_mhz", 1, true},
	{"DEV_GPU_TEMP", "TMPTR GTMP", "gpu_temp_c", 1, true},
	{"DEV_MEMORY_TEMP", "MMTMP MTMP", "mem_temp_c", 1, true},
	{"DEV_POWER_USAGE", "POWER", "power_w", 1, true},
	{"DEV_TOTAL_ENERGY_CONSUMPTION", "TOTEC", "energy_j", 0.001, true},
	{"DEV_GPU_UTIL", "GPUTL", "gpu_util_pct", 1, true},
	{"DEV_MEM_COPY_UTIL", "MCUTL", "memcpy_util_pct", 1, true},
	{"DEV_NVLINK_BANDWIDTH_TOTAL", "NBWLT NVLBW", "nvlink_gbps", 0.001, true},
	{"PROF_PCIE_RX_BYTES", "PCIRX", "pcie_rx_bytes_s", 1, true},
	{"PROF_PCIE_TX_BYTES", "PCITX", "pcie_tx_bytes_s", 1, true},
	{"DEV_FB_USED", "FBUSD", "mem_used_mib", 1, false},
	{"PROF_GR_ENGINE_ACTIVE", "GRACT", "gr_engine_active_pct", 100, false},
	{"PROF_SM_ACTIVE", "SMACT", "sm_active_pct", 100, false},
	{"PROF_PIPE_TENSOR_ACTIVE", "TENSO", "tensor_active_pct", 100, false},
	{"PROF_DRAM_ACTIVE", "DRAMA DRACT", "dram_active_pct", 100, false},
}

// expected holds, by GPU and column, the values of each tick. Absent ones are left out.
type expected map[[2]string][]float64

func (e expected) add(gpu, column, cell string, factor float64) {
	// A sentinel is no value, and neither is the 0 of a card without that sensor.
	if v, err := strconv.ParseFloat(cell, 64); err == nil && v < 1e14 && (v > 0 || !strings.Contains(column, "temp")) {
		e[[2]string{gpu, column}] = append(e[[2]string{gpu, column}], v*factor)
	}
}

func (e expected) check(t *testing.T, path string) {
	t.Helper()
	out, err := testkit.Command(nil, testkit.Binary(t, "gpuproc"), "top", "--replay", path, "--export", "all").Output()
	if len(e) == 0 {
		assert.Error(t, err, "a file without a value shows no GPU")
		assert.Empty(t, out)
		return
	}
	require.NoError(t, err)
	rows, err := csv.NewReader(strings.NewReader(string(out))).ReadAll()
	require.NoError(t, err)
	got := expected{}
	for _, row := range rows[1:] {
		cell := func(column string) string { return row[slices.Index(rows[0], column)] }
		for _, f := range fields {
			if v, err := strconv.ParseFloat(cell(f.column), 64); err == nil {
				key := [2]string{cell("gpu_id"), f.column}
				got[key] = append(got[key], v)
			}
		}
		assert.Equal(t, cell("sm_active_pct") != "" && cell("dram_active_pct") != "", cell("real_util_pct") != "", "a score needs its counters")
	}
	assert.Len(t, got, len(e), "nothing is made up")
	for key, want := range e {
		if assert.Len(t, got[key], len(want), key) {
			assert.InDeltaSlice(t, want, got[key], 0.1, key)
		}
	}
	t.Logf("%d series agree", len(e))
}

func checkExporter(t *testing.T, path, text string) {
	e := expected{}
	for _, f := range fields {
		// Instances repeat their board's value, so only the first one's rows count for it.
		first := map[string]string{}
		row := regexp.MustCompile(`(?m)^DCGM_FI_` + f.exporter + `\{gpu="(\d+)"(?:.*GPU_I_ID="(\d+)")?.*\} (\S+)`)
		for _, m := range row.FindAllStringSubmatch(text, -1) {
			gpu, instance := m[1], m[2]
			if _, seen := first[gpu]; !seen {
				first[gpu] = instance
			}
			if instance != "" && !f.ofBoard {
				e.add(gpu+"-mig"+instance, f.column, m[3], f.factor)
			} else if first[gpu] == instance {
				e.add(gpu, f.column, m[3], f.factor)
			}
		}
	}
	e.check(t, path)
}

func checkDmon(t *testing.T, path, text string) {
	e := expected{}
	names := strings.Fields(regexp.MustCompile(`(?m)^#Entity(.*)`).FindStringSubmatch(text)[1])
	for _, m := range regexp.MustCompile(`(?m)^GPU (\d+)(.*)`).FindAllStringSubmatch(text, -1) {
		for i, cell := range strings.Fields(m[2]) {
			for _, f := range fields {
				if slices.Contains(strings.Fields(f.dmon), names[i]) {
					e.add(m[1], f.column, cell, f.factor)
				}
			}
		}
	}
	e.check(t, path)
}
