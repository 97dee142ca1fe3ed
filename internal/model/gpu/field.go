package gpu

import (
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// Field is one per-GPU value, in the unit of its metric. Every source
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
	FanSpeed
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
	TemperatureLimit
	MemoryTemperatureLimit
	SMClockLimit
	PCIeWidth
	PCIeWidthLimit
	PCIeGeneration
	PCIeGenerationLimit
	NVLinksUp
	NVLinksDown
	NVLinkErrors
	C2CReceive
	C2CTransmit
	ResetRequired
	RowRemapPending
	FaultXid
	FaultECC
	FaultNVLinkDown
	FaultNVLinkErrors
	FaultSensors
	FaultXidCode
	FaultXidTime
	StatusOK
	StatusDegraded
	StatusFailed
	NumFields
)

// Spec says how a field appears in OTLP.
type Spec struct {
	Metric *schema.Metric
	// Key and Value are the attribute that tells the field from the metric's other fields, if any.
	Key, Value string
}

func spec(m *schema.Metric, key, value string) Spec { return Spec{Metric: m, Key: key, Value: value} }

func plain(m *schema.Metric) Spec { return spec(m, "", "") }
func task(name string) Spec       { return spec(schema.HWGPUUtilization, schema.AttrHWGPUTask, name) }
func unit(name string) Spec       { return spec(schema.GPUActivity, schema.AttrGPUUnit, name) }
func fault(name string) Spec      { return spec(schema.HWErrors, schema.AttrErrorType, name) }
func throttle(name string) Spec   { return spec(schema.GPUThrottled, schema.AttrGPUThrottleReason, name) }
func kept(name string) Spec       { return spec(schema.GPUFault, schema.AttrGPUFaultKind, name) }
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
	FanSpeed:                  plain(schema.HWFanSpeedRatio),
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
	TemperatureLimit:          spec(schema.GPUTemperatureLimit, schema.AttrHWSensorLocation, "gpu"),
	MemoryTemperatureLimit:    spec(schema.GPUTemperatureLimit, schema.AttrHWSensorLocation, "memory"),
	SMClockLimit:              spec(schema.GPUClockLimit, schema.AttrGPUClock, "sm"),
	PCIeWidth:                 plain(schema.GPUPCIeWidth),
	PCIeWidthLimit:            plain(schema.GPUPCIeWidthLimit),
	PCIeGeneration:            plain(schema.GPUPCIeGeneration),
	PCIeGenerationLimit:       plain(schema.GPUPCIeGenerationLimit),
	NVLinksUp:                 spec(schema.GPUNVLinkLinks, schema.AttrGPUNVLinkState, "up"),
	NVLinksDown:               spec(schema.GPUNVLinkLinks, schema.AttrGPUNVLinkState, "down"),
	NVLinkErrors:              fault("nvlink"),
	C2CReceive:                spec(schema.GPUC2CThroughput, schema.AttrNetworkIODirection, "receive"),
	C2CTransmit:               spec(schema.GPUC2CThroughput, schema.AttrNetworkIODirection, "transmit"),
	ResetRequired:             spec(schema.GPUResetRequired, schema.AttrGPUResetReason, "driver"),
	RowRemapPending:           spec(schema.GPUResetRequired, schema.AttrGPUResetReason, "row_remap_pending"),
	FaultXidCode:              {Metric: schema.GPUFaultXid},
	FaultXidTime:              {Metric: schema.GPUFaultTime},
	FaultXid:                  kept("xid"),
	FaultECC:                  kept("ecc_uncorrected"),
	FaultNVLinkDown:           kept("nvlink_down"),
	FaultNVLinkErrors:         kept("nvlink_errors"),
	FaultSensors:              kept("sensors"),
	StatusOK:                  status("ok"),
	StatusDegraded:            status("degraded"),
	StatusFailed:              status("failed"),
}

var fieldsByMetric = func() map[string][]Field {
	m := map[string][]Field{}
	for f, s := range Specs {
		m[s.Metric.Name] = append(m[s.Metric.Name], Field(f))
	}
	return m
}()

// FieldsOf returns the fields that a metric carries, if any.
func FieldsOf(metric string) []Field { return fieldsByMetric[metric] }

// Select returns the one of fields that a series with these attributes holds.
func Select(fields []Field, attribute func(key string) string) (Field, bool) {
	var key, value string
	for _, f := range fields {
		spec := &Specs[f]
		if spec.Key == "" {
			return f, true
		}
		if spec.Key != key {
			key, value = spec.Key, attribute(spec.Key)
		}
		if value == spec.Value {
			return f, true
		}
	}
	return 0, false
}
