// Package gpucsv knows the columns of KempnerPulse's CSV, and writes them.
package gpucsv

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Column is one column.
type Column struct {
	Name string
	// A cell times Scale is the Field. Scale is 0 on a column that holds no reading.
	Field gpu.Field
	Scale float64
	cell  func(g *Row) string
}

// number never rounds up to a whole number. The rules' thresholds are whole
// numbers, so the written value has the class of the measured one.
func number(v opt.Float, decimals int) string {
	if !v.OK {
		return ""
	}
	unit := math.Pow10(-decimals)
	if gap := math.Ceil(v.Value) - v.Value; gap > 1e-9*max(1, v.Value/1e6) && gap <= unit/2 {
		v.Value = math.Ceil(v.Value) - unit
	}
	return strconv.FormatFloat(v.Value, 'f', decimals, 64)
}

func reading(name string, f gpu.Field, scale float64, decimals int) *Column {
	cell := func(g *Row) string { return number(g.Get(f).Times(1/scale), decimals) }
	return &Column{Name: name, Field: f, Scale: scale, cell: cell}
}

func percent(name string, f gpu.Field) *Column { return reading(name, f, 0.01, 2) }

const (
	mib = 1 << 20
	// nvlinkUnit is KempnerPulse's gigabyte, a million KiB: it divides DCGM's field 449, which is KiB/s over 1000, by 1000.
	nvlinkUnit = 1024e6
)

// The columns that identify a row.
var (
	Timestamp = &Column{Name: "timestamp", cell: func(g *Row) string { return fmt.Sprintf("%.2f", float64(g.At.UnixMicro())/1e6) }}
	GPUID     = &Column{Name: "gpu_id", cell: func(g *Row) string { return text.Cell(g.Name()) }}
	Model     = &Column{Name: "model", cell: func(g *Row) string { return text.Cell(ShortModel(g.Model)) }}
)

var all = []*Column{
	Timestamp, GPUID, Model,
	{Name: "real_util_pct", cell: func(g *Row) string { return number(g.Score.Times(100), 2) }},
	{Name: "status", cell: func(g *Row) string { return g.Status }},
	{Name: "health", cell: func(g *Row) string { return text.Cell(strings.ToUpper(g.Health)) }},
	percent("sm_active_pct", gpu.SM),
	percent("tensor_active_pct", gpu.Tensor),
	percent("dram_active_pct", gpu.DRAM),
	percent("gr_engine_active_pct", gpu.Graphics),
	percent("gpu_util_pct", gpu.Utilization),
	reading("mem_used_mib", gpu.MemoryUsed, mib, 4),
	reading("mem_total_mib", gpu.MemoryLimit, mib, 1),
	{Name: "mem_used_pct", cell: func(g *Row) string { return number(g.memoryShare().Times(100), 2) }},
	reading("power_w", gpu.Power, 1, 4),
	reading("gpu_temp_c", gpu.Temperature, 1, 4),
	reading("mem_temp_c", gpu.MemoryTemperature, 1, 4),
	percent("sm_occupancy_pct", gpu.SMOccupancy),
	percent("fp16_pipe_pct", gpu.FP16),
	percent("fp32_pipe_pct", gpu.FP32),
	percent("fp64_pipe_pct", gpu.FP64),
	percent("memcpy_util_pct", gpu.MemoryController),
	reading("pcie_rx_bytes_s", gpu.PCIeReceive, 1, 4),
	reading("pcie_tx_bytes_s", gpu.PCIeTransmit, 1, 4),
	{Name: "nvlink_gbps", Field: gpu.NVLinkTotal, Scale: nvlinkUnit, cell: func(g *Row) string { return number(g.nvlink(), 4) }},
	reading("sm_clock_mhz", gpu.SMClock, 1e6, 4),
	reading("mem_clock_mhz", gpu.MemoryClock, 1e6, 4),
	// The column is a rate, which a reader has to add up.
	{Name: "pcie_replay_rate_s", Field: gpu.PCIeReplays, Scale: 1, cell: func(g *Row) string { return number(g.ReplayRate, 2) }},
	reading("energy_j", gpu.Energy, 1, 1),
	percent("tc_hmma_pct", gpu.HMMA),
	percent("tc_imma_pct", gpu.IMMA),
	percent("tc_dfma_pct", gpu.DFMA),
	percent("tc_dmma_pct", gpu.DMMA),
	{Name: "tc_qmma_pct", cell: func(*Row) string { return "" }}, // no source has this counter
}

var byName = func() map[string]*Column {
	m := map[string]*Column{}
	for _, c := range all {
		m[c.Name] = c
	}
	return m
}()

// Lookup returns a column in whatever letter case, or nil.
func Lookup(name string) *Column {
	return byName[strings.ReplaceAll(strings.ToLower(strings.TrimSpace(name)), " ", "_")]
}

// Select returns the columns of --export's value: default, all, or a list.
func Select(list string) (columns []*Column, err error) {
	switch strings.ToLower(list) {
	case "all":
		return all, nil
	case "default":
		list = "timestamp,gpu_id,model,gpu_util_pct,mem_used_mib,real_util_pct,sm_active_pct,tensor_active_pct,dram_active_pct"
	}
	for name := range strings.SplitSeq(strings.Trim(list, ", "), ",") {
		if Lookup(name) == nil {
			return nil, fmt.Errorf("there is no column %q; use all, or some of %s", name, strings.Join(names(all), ", "))
		}
		columns = append(columns, Lookup(name))
	}
	return columns, nil
}

func names(columns []*Column) (names []string) {
	for _, c := range columns {
		names = append(names, c.Name)
	}
	return names
}

var shortModel = regexp.MustCompile(`^(Simulated )?(?:NVIDIA\s+)?(?:(RTX)\s*(\d+)|([^\s-]*))`)

// ShortModel returns KempnerPulse's short name of a model. A simulated one stays marked.
func ShortModel(model string) string {
	if short := strings.Join(shortModel.FindStringSubmatch(strings.TrimSpace(model))[1:], ""); short != "" {
		return short
	}
	return "GPU"
}

// unindexed matches the names of GPUs whose index was not known: a UUID, a PCI bus id, or just gpu.
var unindexed = regexp.MustCompile(`^(gpu|GPU-[\w-]{1,64}|[[:xdigit:]]{4,8}:[[:xdigit:]:.]{7})$`)

// Device returns the GPU that a cell of gpu_id names.
func Device(name string) (gpu.Device, bool) {
	if unindexed.MatchString(name) {
		return gpu.Device{ID: name, Index: -1, Minor: -1}, true
	}
	return gpu.Named(name)
}
