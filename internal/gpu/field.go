package gpu

import (
	"math"

	"github.com/gpuproc/gpuproc/internal/opt"
	"github.com/gpuproc/gpuproc/internal/schema"
	"github.com/gpuproc/gpuproc/internal/series"
)

// Field is one per-GPU figure, in the unit of its metric. Every source
// produces fields, and every reader of the pipeline gets them back.
type Field uint8

// The fields. Specs gives each one's metric and attributes.
const (
	Utilization Field = iota
	EncoderUtilization
	DecoderUtilization
	MemoryUsed
	MemoryLimit
	Graphics
	SM
	Tensor
	DRAM
	MemoryController
	FP16
	FP32
	FP64
	HMMA
	IMMA
	DFMA
	DMMA
	SMOccupancy
	PCIeReceive
	PCIeTransmit
	NVLinkReceive
	NVLinkTransmit
	NVLinkTotal
	Power
	PowerLimit
	Energy
	Temperature
	MemoryTemperature
	SMClock
	MemoryClock
	ECCCorrected
	ECCUncorrected
	PCIeReplays
	RowRemapCorrected
	RowRemapUncorrected
	RowRemapFailure
	ThrottlePowerCap
	ThrottleHWSlowdown
	ThrottleSWThermal
	ThrottleHWThermal
	ThrottlePowerBrake
	ThrottleApplicationClocks
	ThrottleSyncBoost
	ThrottleDisplayClock
	ThrottleBoardLimit
	ThrottleReliability
	StatusOK
	StatusDegraded
	StatusFailed
	NumFields
)

// Spec says how a field appears in OTLP.
type Spec struct {
	Metric *schema.Metric
	// Selector tells the field from the metric's other fields.
	Selector series.Labels
	// Labels is Selector, plus hw.type where the conventions require it.
	Labels series.Labels
}

func spec(m *schema.Metric, key, value string) Spec {
	s := Spec{Metric: m, Selector: series.NewLabels(series.Str(key, value))}
	s.Labels = s.Selector
	if m == schema.HWPower || m == schema.HWEnergy || m == schema.HWErrors || m == schema.HWStatus {
		s.Labels = s.Labels.With(series.Str(schema.AttrHWType, "gpu"))
	}
	return s
}

func plain(m *schema.Metric) Spec { return spec(m, "", "") }
func task(name string) Spec       { return spec(schema.HWGPUUtilization, schema.AttrHWGPUTask, name) }
func unit(name string) Spec       { return spec(schema.GPUActivity, schema.AttrGPUUnit, name) }
func fault(name string) Spec      { return spec(schema.HWErrors, schema.AttrErrorType, name) }
func throttle(name string) Spec   { return spec(schema.GPUThrottled, schema.AttrGPUThrottleReason, name) }
func status(name string) Spec     { return spec(schema.HWStatus, schema.AttrHWState, name) }

// Specs maps each field to its metric. Of one metric's fields, the one without
// a selector comes last.
var Specs = [NumFields]Spec{
	Utilization:               task("general"),
	EncoderUtilization:        task("encoder"),
	DecoderUtilization:        task("decoder"),
	MemoryUsed:                plain(schema.HWGPUMemoryUsage),
	MemoryLimit:               plain(schema.HWGPUMemoryLimit),
	Graphics:                  unit("graphics"),
	SM:                        unit("sm"),
	Tensor:                    unit("tensor"),
	DRAM:                      unit("dram"),
	MemoryController:          unit("memory_controller"),
	FP16:                      unit("fp16"),
	FP32:                      unit("fp32"),
	FP64:                      unit("fp64"),
	HMMA:                      unit("hmma"),
	IMMA:                      unit("imma"),
	DFMA:                      unit("dfma"),
	DMMA:                      unit("dmma"),
	SMOccupancy:               plain(schema.GPUSMOccupancy),
	PCIeReceive:               spec(schema.GPUPCIeThroughput, schema.AttrNetworkIODirection, "receive"),
	PCIeTransmit:              spec(schema.GPUPCIeThroughput, schema.AttrNetworkIODirection, "transmit"),
	NVLinkReceive:             spec(schema.GPUNVLinkThroughput, schema.AttrNetworkIODirection, "receive"),
	NVLinkTransmit:            spec(schema.GPUNVLinkThroughput, schema.AttrNetworkIODirection, "transmit"),
	NVLinkTotal:               plain(schema.GPUNVLinkThroughput),
	Power:                     plain(schema.HWPower),
	PowerLimit:                plain(schema.GPUPowerLimit),
	Energy:                    plain(schema.HWEnergy),
	Temperature:               spec(schema.HWTemperature, schema.AttrHWSensorLocation, "gpu"),
	MemoryTemperature:         spec(schema.HWTemperature, schema.AttrHWSensorLocation, "memory"),
	SMClock:                   spec(schema.GPUClockFrequency, schema.AttrGPUClock, "sm"),
	MemoryClock:               spec(schema.GPUClockFrequency, schema.AttrGPUClock, "memory"),
	ECCCorrected:              fault("corrected"),
	ECCUncorrected:            fault("uncorrected"),
	PCIeReplays:               fault("pcie_replay"),
	RowRemapCorrected:         fault("row_remap_corrected"),
	RowRemapUncorrected:       fault("row_remap_uncorrected"),
	RowRemapFailure:           fault("row_remap_failure"),
	ThrottlePowerCap:          throttle("sw_power_cap"),
	ThrottleHWSlowdown:        throttle("hw_slowdown"),
	ThrottleSWThermal:         throttle("sw_thermal"),
	ThrottleHWThermal:         throttle("hw_thermal"),
	ThrottlePowerBrake:        throttle("hw_power_brake"),
	ThrottleApplicationClocks: throttle("application_clocks"),
	ThrottleSyncBoost:         throttle("sync_boost"),
	ThrottleDisplayClock:      throttle("display_clock"),
	ThrottleBoardLimit:        throttle("board_limit"),
	ThrottleReliability:       throttle("reliability"),
	StatusOK:                  status("ok"),
	StatusDegraded:            status("degraded"),
	StatusFailed:              status("failed"),
}

// Values holds a GPU's fields. The zero value has none.
type Values struct {
	present uint64
	values  [NumFields]float64
}

// Get returns a field.
func (v *Values) Get(f Field) opt.Float {
	if v.present&(1<<f) == 0 {
		return opt.Float{}
	}
	return opt.Some(v.values[f])
}

// maxPlausible lies above any real reading in base units, and below the 64-bit
// sentinels of NVML and DCGM.
const maxPlausible = 1e15

// Set stores a field. A value that no GPU can have, such as a sentinel or a
// ratio above 1, makes the field absent.
func (v *Values) Set(f Field, x opt.Float) {
	low, high := 0.0, maxPlausible
	switch Specs[f].Metric.Unit {
	case "1":
		// Counters sampled at slightly different times can overshoot a little.
		if high = 1; x.Value < 1.05 {
			x.Value = math.Min(x.Value, 1)
		}
	case "Cel":
		// Cards without a memory sensor report 0.
		low, high = math.SmallestNonzeroFloat64, 200
	case "W":
		high = 1e5
	case "Hz":
		high = 1e12
	}
	if x.OK && x.Value >= low && x.Value <= high {
		v.present |= 1 << f
		v.values[f] = x.Value
	} else {
		v.present &^= 1 << f
	}
}

// Empty reports whether no field is present.
func (v *Values) Empty() bool { return v.present == 0 }

// throttleBits are the clock event reasons that NVML and DCGM share. Bit 0x1,
// "idle", is no throttling.
var throttleBits = [...]struct {
	field Field
	bit   uint64
}{
	{ThrottlePowerCap, 0x4}, {ThrottleHWSlowdown, 0x8}, {ThrottleSWThermal, 0x20}, {ThrottleHWThermal, 0x40},
	{ThrottlePowerBrake, 0x80}, {ThrottleApplicationClocks, 0x2}, {ThrottleSyncBoost, 0x10},
	{ThrottleDisplayClock, 0x100}, {ThrottleBoardLimit, 0x200}, {ThrottleReliability, 0x400},
}

// SetThrottle stores the driver's mask of clock event reasons. The rare
// reasons are present only while they hold.
func (v *Values) SetThrottle(mask opt.Float) {
	for _, t := range throttleBits {
		active := uint64(mask.Value)&t.bit != 0
		v.Set(t.field, opt.Float{Value: flag(active), OK: mask.OK && (active || t.field <= ThrottlePowerBrake)})
	}
}

// SetStatus makes state, one of the Status fields, 1 and the other two 0.
func (v *Values) SetStatus(state Field) {
	for f := StatusOK; f <= StatusFailed; f++ {
		v.Set(f, opt.Some(flag(f == state)))
	}
}

func flag(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
