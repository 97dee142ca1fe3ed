// Package dcgm knows DCGM's fields under each of their names and units, and the
// labels of dcgm-exporter.
package dcgm

import (
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/device/nvidia"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Fields that are no metric of their own continue gpu.Field's numbering.
const (
	// ThrottleMask is the bit mask of clock event reasons.
	ThrottleMask = gpu.NumFields + iota
	// LastXid is the code of the latest Xid error, not a count.
	LastXid
	// MemoryFree and MemoryReserved are in bytes.
	MemoryFree
	MemoryReserved
	// The NVLink error counters are summed into gpu.NVLinkErrors. DCGM has the first four before Hopper,
	// and the other three on Hopper.
	nvlinkFlitCRCErrors
	nvlinkDataCRCErrors
	nvlinkReplayErrors
	nvlinkRecoveryErrors
	nvlinkLayerCRCErrors
	nvlinkLayerRecoveries
	nvlinkLayerReplays
	// NumFields counts gpu's fields and these.
	NumFields
)

// Column is a DCGM field under one of its names.
type Column struct {
	Field gpu.Field
	// scale turns DCGM's unit into the field's.
	scale float64
}

const (
	mib     = 1 << 20
	mhz     = 1e6
	percent = 0.01
	// Field 449 says MB/s and holds KiB per second divided by 1000.
	nvlinkUnit = 1024 * 1000
)

// Definition is one row of DCGM's field table.
type Definition struct {
	ID int
	// Short is the column heading of dcgmi dmon.
	Short string
	// Name lacks the prefix DCGM_FI_.
	Name string
	Column
	// renamed is the name in dcgm-exporter 4.9, whose unit is the field's own.
	renamed string
}

// Definitions lists the fields that gpuproc reads.
var Definitions = slices.Concat(essential, Supplementary)

var essential = []Definition{
	{100, "SMCLK", "DEV_SM_CLOCK", Column{gpu.SMClock, mhz}, "DEV_SM_CLOCK_HERTZ"},
	{101, "MMCLK", "DEV_MEM_CLOCK", Column{gpu.MemoryClock, mhz}, "DEV_MEMORY_CLOCK_HERTZ"},
	{112, "DVCCTR", "DEV_CLOCK_THROTTLE_REASONS", Column{ThrottleMask, 1}, "DEV_CLOCKS_EVENT_REASONS"},
	{140, "MMTMP", "DEV_MEMORY_TEMP", Column{gpu.MemoryTemperature, 1}, "DEV_MEMORY_TEMP_CELSIUS"},
	{150, "TMPTR", "DEV_GPU_TEMP", Column{gpu.Temperature, 1}, "DEV_GPU_TEMP_CELSIUS"},
	{155, "POWER", "DEV_POWER_USAGE", Column{gpu.Power, 1}, "DEV_BOARD_POWER_WATTS"},
	{156, "TOTEC", "DEV_TOTAL_ENERGY_CONSUMPTION", Column{gpu.Energy, 0.001}, "DEV_GPU_ENERGY_JOULES_TOTAL"},
	{202, "RPCTR", "DEV_PCIE_REPLAY_COUNTER", Column{gpu.PCIeReplays, 1}, "DEV_PCIE_REPLAY_TOTAL"},
	{203, "GPUTL", "DEV_GPU_UTIL", Column{gpu.Utilization, percent}, "DEV_GPU_UTIL_RATIO"},
	{204, "MCUTL", "DEV_MEM_COPY_UTIL", Column{gpu.MemoryController, percent}, "DEV_MEMORY_UTIL_RATIO"},
	{206, "ECUTL", "DEV_ENC_UTIL", Column{gpu.EncoderUtilization, percent}, ""},
	{207, "DCUTL", "DEV_DEC_UTIL", Column{gpu.DecoderUtilization, percent}, ""},
	{230, "XIDER", "DEV_XID_ERRORS", Column{LastXid, 1}, "DEV_XID_ERROR"},
	{250, "FBTTL", "DEV_FB_TOTAL", Column{gpu.MemoryLimit, mib}, "DEV_FB_CAPACITY_BYTES"},
	{251, "FBFRE", "DEV_FB_FREE", Column{MemoryFree, mib}, "DEV_FB_FREE_BYTES"},
	{252, "FBUSD", "DEV_FB_USED", Column{gpu.MemoryUsed, mib}, "DEV_FB_USED_BYTES"},
	{253, "FBRSV", "DEV_FB_RESERVED", Column{MemoryReserved, mib}, "DEV_FB_RESERVED_BYTES"},
	{310, "ESVTL", "DEV_ECC_SBE_VOL_TOTAL", Column{gpu.ECCCorrected, 1}, ""},
	{311, "EDVTL", "DEV_ECC_DBE_VOL_TOTAL", Column{gpu.ECCUncorrected, 1}, ""},
	{393, "URMPS", "DEV_UNCORRECTABLE_REMAPPED_ROWS", Column{gpu.RowRemapUncorrected, 1}, "DEV_ROW_REMAP_UNCORRECTABLE_TOTAL"},
	{394, "CRMPS", "DEV_CORRECTABLE_REMAPPED_ROWS", Column{gpu.RowRemapCorrected, 1}, "DEV_ROW_REMAP_CORRECTABLE_TOTAL"},
	{395, "RRF", "DEV_ROW_REMAP_FAILURE", Column{gpu.RowRemapFailure, 1}, "DEV_ROW_REMAP_FAILED"},
	{449, "NBWLT", "DEV_NVLINK_BANDWIDTH_TOTAL", Column{gpu.NVLinkTotal, nvlinkUnit}, "DEV_NVLINK_THROUGHPUT_BYTES_PER_SECOND"},
	{1001, "GRACT", "PROF_GR_ENGINE_ACTIVE", Column{gpu.Graphics, 1}, "PROF_GR_ENGINE_UTIL_RATIO"},
	{1002, "SMACT", "PROF_SM_ACTIVE", Column{gpu.SM, 1}, "PROF_SM_UTIL_RATIO"},
	{1003, "SMOCC", "PROF_SM_OCCUPANCY", Column{gpu.SMOccupancy, 1}, "PROF_SM_OCCUPANCY_RATIO"},
	{1004, "TENSO", "PROF_PIPE_TENSOR_ACTIVE", Column{gpu.Tensor, 1}, "PROF_TENSOR_UTIL_RATIO"},
	{1005, "DRAMA", "PROF_DRAM_ACTIVE", Column{gpu.DRAM, 1}, "PROF_DRAM_UTIL_RATIO"},
	{1006, "FP64A", "PROF_PIPE_FP64_ACTIVE", Column{gpu.FP64, 1}, "PROF_FP64_UTIL_RATIO"},
	{1007, "FP32A", "PROF_PIPE_FP32_ACTIVE", Column{gpu.FP32, 1}, "PROF_FP32_UTIL_RATIO"},
	{1008, "FP16A", "PROF_PIPE_FP16_ACTIVE", Column{gpu.FP16, 1}, "PROF_FP16_UTIL_RATIO"},
	{1009, "PCITX", "PROF_PCIE_TX_BYTES", Column{gpu.PCIeTransmit, 1}, ""},
	{1010, "PCIRX", "PROF_PCIE_RX_BYTES", Column{gpu.PCIeReceive, 1}, ""},
	{1011, "NVLTX", "PROF_NVLINK_TX_BYTES", Column{gpu.NVLinkTransmit, 1}, ""},
	{1012, "NVLRX", "PROF_NVLINK_RX_BYTES", Column{gpu.NVLinkReceive, 1}, ""},
	{1013, "TIMMA", "PROF_PIPE_TENSOR_IMMA_ACTIVE", Column{gpu.IMMA, 1}, "PROF_IMMA_UTIL_RATIO"},
	{1014, "THMMA", "PROF_PIPE_TENSOR_HMMA_ACTIVE", Column{gpu.HMMA, 1}, "PROF_HMMA_UTIL_RATIO"},
	{1015, "TDFMA", "PROF_PIPE_TENSOR_DFMA_ACTIVE", Column{gpu.DFMA, 1}, "PROF_DFMA_UTIL_RATIO"},
}

// Supplementary lists the fields that many cards or versions of DCGM lack, so that their absence is no fault.
var Supplementary = []Definition{
	{113, "SMMAX", "DEV_MAX_SM_CLOCK", Column{gpu.SMClockLimit, mhz}, ""},
	{151, "GMMOT", "DEV_MEM_MAX_OP_TEMP", Column{gpu.MemoryTemperatureLimit, 1}, "DEV_MEMORY_MAX_OP_TEMP_CELSIUS"},
	{152, "GGMOT", "DEV_GPU_MAX_OP_TEMP", Column{gpu.TemperatureLimit, 1}, "DEV_GPU_MAX_OP_TEMP_CELSIUS"},
	{235, "PCIMG", "DEV_PCIE_MAX_LINK_GEN", Column{gpu.PCIeGenerationLimit, 1}, ""},
	{236, "PCIMW", "DEV_PCIE_MAX_LINK_WIDTH", Column{gpu.PCIeWidthLimit, 1}, ""},
	{237, "PCILG", "DEV_PCIE_LINK_GEN", Column{gpu.PCIeGeneration, 1}, ""},
	{238, "PCILW", "DEV_PCIE_LINK_WIDTH", Column{gpu.PCIeWidth, 1}, ""},
	{396, "RRP", "DEV_ROW_REMAP_PENDING", Column{gpu.RowRemapPending, 1}, ""},
	{409, "NFELT", "DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL", Column{nvlinkFlitCRCErrors, 1}, "DEV_NVLINK_CRC_FLIT_ERROR_TOTAL"},
	{419, "NDELT", "DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL", Column{nvlinkDataCRCErrors, 1}, "DEV_NVLINK_CRC_DATA_ERROR_TOTAL"},
	{429, "NRELT", "DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL", Column{nvlinkReplayErrors, 1}, "DEV_NVLINK_REPLAY_ERROR_TOTAL"},
	{439, "NRCLT", "DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL", Column{nvlinkRecoveryErrors, 1}, "DEV_NVLINK_RECOVERY_ERROR_TOTAL"},
	{497, "NLCRC", "DEV_NVLINK_ERROR_DL_CRC", Column{nvlinkLayerCRCErrors, 1}, "DEV_NVLINK_CRC_ERROR_TOTAL"},
	{498, "NLREC", "DEV_NVLINK_ERROR_DL_RECOVERY", Column{nvlinkLayerRecoveries, 1}, "DEV_NVLINK_RECOVERY_TOTAL"},
	{499, "NLREP", "DEV_NVLINK_ERROR_DL_REPLAY", Column{nvlinkLayerReplays, 1}, "DEV_NVLINK_REPLAY_TOTAL"},
	{1076, "C2CTXAB", "PROF_C2C_TX_ALL_BYTES", Column{gpu.C2CTransmit, 1}, ""},
	{1078, "C2CRXAB", "PROF_C2C_RX_ALL_BYTES", Column{gpu.C2CReceive, 1}, ""},
	{1523, "GPURECOV", "DEV_GET_GPU_RECOVERY_ACTION", Column{gpu.ResetRequired, 1}, "DEV_GPU_RECOVERY_ACTION"},
}

var byName = func() map[string]Column {
	m := map[string]Column{"DEV_NVLINK_THROUGHPUT_TOTAL": {gpu.NVLinkTotal, nvlinkUnit}}
	for _, d := range Definitions {
		m[d.Name] = d.Column
		if d.renamed != "" {
			m[d.renamed] = Column{d.Field, 1}
		}
	}
	return m
}()

// ByName returns the column of a dcgm-exporter metric, under its old or new name.
func ByName(metric string) (Column, bool) {
	name, ok := strings.CutPrefix(metric, "DCGM_FI_")
	if !ok {
		return Column{}, false
	}
	// OpenMetrics scrapes add _total to whatever is typed as a counter.
	c, ok := byName[strings.TrimSuffix(name, "_total")]
	return c, ok
}

// The first of each type's four sentinels: blank, not found, not supported, no permission.
const (
	blankInt32   = 2147483632
	blankFloat64 = 140737488355328
)

// fullInstance is the most activity that is taken for 1. DCGM has given 1.13 for a MIG instance that was full.
const fullInstance = 1.25

// Convert returns a raw DCGM value in the field's unit. A sentinel has no value.
func (c Column) Convert(raw opt.Float) opt.Float {
	v := raw.Value
	// The int64 sentinels lie above the float64 ones. An energy count passes through the int32 ones.
	if !raw.OK || v >= blankFloat64 || (v >= blankInt32 && v <= blankInt32+3 && c.Field != gpu.Energy) {
		return opt.Float{}
	}
	switch c.Field {
	case gpu.ResetRequired:
		return nvidia.RecoveryNeedsReset(raw)
	case gpu.TemperatureLimit, gpu.MemoryTemperatureLimit:
		return nvidia.PlausibleTemperatureLimit(raw)
	case gpu.PCIeWidth, gpu.PCIeWidthLimit, gpu.PCIeGeneration, gpu.PCIeGenerationLimit, gpu.SMClockLimit:
		return opt.Float{Value: v * c.scale, OK: v > 0}
	case gpu.Graphics, gpu.SM, gpu.SMOccupancy, gpu.Tensor, gpu.DRAM:
		if v > 1 && v <= fullInstance {
			return opt.Some(1)
		}
	}
	// DCGM 4.6 gives the name GPU_UTIL_RATIO to a field that still runs to 100. Exporter decides what 1 means.
	if c.scale == percent || (c.Field == gpu.Utilization && v > 1) {
		return opt.Some(v / 100)
	}
	return opt.Some(v * c.scale)
}
