package probe

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>

typedef struct { uint64_t timestamp; uint32_t pid, sm, others[5]; } usage_entry;

// go-nvml's wrapper of this call passes no buffer.
static int ask_usage_info(uintptr_t device, usage_entry *entries, uint32_t *count, uint64_t since) {
	struct { uint32_t version, count; uint64_t since; usage_entry *entries; } request = {sizeof request | 1 << 24, *count, since, entries};
	int (*get)(void *, void *) = dlsym(RTLD_DEFAULT, "nvmlDeviceGetProcessesUtilizationInfo");
	int ret = get ? get((void *)device, &request) : 13;
	*count = request.count;
	return ret;
}
*/
import "C"

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"reflect"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// askFixed makes the calls whose answers do not depend on the load.
func (p *prober) askFixed(d nvml.Device) {
	ask(p, "nvmlDeviceGetName", "", d.GetName)
	ask(p, "nvmlDeviceGetMinorNumber", "", d.GetMinorNumber)
	ask(p, "nvmlDeviceGetEnforcedPowerLimit", "", d.GetEnforcedPowerLimit)
	ask(p, "nvmlDeviceGetMaxPcieLinkWidth", "", d.GetMaxPcieLinkWidth)
	ask(p, "nvmlDeviceGetMaxPcieLinkGeneration", "", d.GetMaxPcieLinkGeneration)
	ask(p, "nvmlDeviceGetMemoryInfo", "", d.GetMemoryInfo)
	ask(p, "nvmlDeviceGetMaxClockInfo", "sm", func() (uint32, nvml.Return) { return d.GetMaxClockInfo(nvml.CLOCK_SM) })
	for threshold := range nvml.TemperatureThresholds(4) {
		ask(p, "nvmlDeviceGetTemperatureThreshold", fmt.Sprint(int(threshold)), func() (uint32, nvml.Return) {
			return d.GetTemperatureThreshold(threshold)
		})
	}
}

// askChanging makes the calls that a collector repeats.
func (p *prober) askChanging(d nvml.Device) {
	ask(p, "nvmlDeviceGetMemoryInfo_v2", "", d.GetMemoryInfo_v2)
	ask(p, "nvmlDeviceGetUtilizationRates", "", d.GetUtilizationRates)
	ask(p, "nvmlDeviceGetEncoderUtilization", "", both(d.GetEncoderUtilization))
	ask(p, "nvmlDeviceGetDecoderUtilization", "", both(d.GetDecoderUtilization))
	ask(p, "nvmlDeviceGetPowerUsage", "", d.GetPowerUsage)
	ask(p, Energy, "", d.GetTotalEnergyConsumption)
	ask(p, "nvmlDeviceGetTemperature", "", func() (uint32, nvml.Return) { return d.GetTemperature(nvml.TEMPERATURE_GPU) })
	ask(p, "nvmlDeviceGetMarginTemperature", "", d.GetMarginTemperature)
	ask(p, "nvmlDeviceGetClockInfo", "sm", func() (uint32, nvml.Return) { return d.GetClockInfo(nvml.CLOCK_SM) })
	ask(p, "nvmlDeviceGetCurrentClocksEventReasons", "", d.GetCurrentClocksEventReasons)
	ask(p, "nvmlDeviceGetFanSpeed", "", d.GetFanSpeed)
	ask(p, "nvmlDeviceGetCurrPcieLinkWidth", "", d.GetCurrPcieLinkWidth)
	ask(p, "nvmlDeviceGetCurrPcieLinkGeneration", "", d.GetCurrPcieLinkGeneration)
	ask(p, "nvmlDeviceGetTotalEccErrors", "uncorrected", func() (uint64, nvml.Return) {
		return d.GetTotalEccErrors(nvml.MEMORY_ERROR_TYPE_UNCORRECTED, nvml.VOLATILE_ECC)
	})
	p.askField(d, nvml.FI_DEV_ECC_DBE_VOL_TOTAL)
	ask(p, PCIeThroughput, "transmit", func() (uint32, nvml.Return) { return d.GetPcieThroughput(nvml.PCIE_UTIL_TX_BYTES) })
	ask(p, PCIeThroughput, "receive", func() (uint32, nvml.Return) { return d.GetPcieThroughput(nvml.PCIE_UTIL_RX_BYTES) })
	p.askProcesses(d)
}

func both(call func() (uint32, uint32, nvml.Return)) func() ([2]uint32, nvml.Return) {
	return func() ([2]uint32, nvml.Return) {
		first, second, ret := call()
		return [2]uint32{first, second}, ret
	}
}

func (p *prober) askProcesses(d nvml.Device) {
	ask(p, ComputeProcesses, "", d.GetComputeRunningProcesses)
	ask(p, "nvmlDeviceGetGraphicsRunningProcesses", "", d.GetGraphicsRunningProcesses)
	ask(p, MPSProcesses, "", d.GetMPSComputeRunningProcesses)
	since := p.usageSince
	ask(p, ProcessUsageInfo, "", func() (usage []Usage, _ nvml.Return) {
		entries := make([]C.usage_entry, 1024)
		count := C.uint32_t(len(entries))
		handle := C.uintptr_t(reflect.ValueOf(d).FieldByName("Handle").Pointer())
		ret := nvml.Return(C.ask_usage_info(handle, &entries[0], &count, C.uint64_t(since)))
		for i := 0; ret == nvml.SUCCESS && i < min(int(count), len(entries)); i++ {
			e := &entries[i]
			usage = append(usage, Usage{Pid: uint32(e.pid), TimeStamp: uint64(e.timestamp), SmUtil: uint32(e.sm)})
		}
		return usage, ret
	})
	samples, _ := ask(p, ProcessUsage, "", func() ([]nvml.ProcessUtilizationSample, nvml.Return) {
		return d.GetProcessUtilization(since)
	})
	for _, s := range samples {
		p.usageSince = max(p.usageSince, s.TimeStamp)
	}
}

// askField asks for one field alone, so that the answer's return code and duration are that field's.
func (p *prober) askField(d nvml.Device, id uint32) {
	ask(p, Fields, fmt.Sprint(id), func() (Field, nvml.Return) {
		request := []nvml.FieldValue{{FieldId: id}}
		ret := d.GetFieldValues(request)
		f := &request[0]
		if ret == nvml.SUCCESS {
			ret = nvml.Return(f.NvmlReturn)
		}
		return Field{
			Number: fieldNumber(f), Type: f.ValueType, Bytes: hex.EncodeToString(f.Value[:]),
			Timestamp: f.Timestamp, LatencyUsec: f.LatencyUsec,
		}, ret
	})
}

func fieldNumber(f *nvml.FieldValue) float64 {
	bits := binary.NativeEndian.Uint64(f.Value[:])
	switch nvml.ValueType(f.ValueType) {
	case nvml.VALUE_TYPE_DOUBLE:
		return math.Float64frombits(bits)
	case nvml.VALUE_TYPE_UNSIGNED_INT:
		return float64(uint32(bits))
	case nvml.VALUE_TYPE_SIGNED_LONG_LONG:
		return float64(int64(bits))
	case nvml.VALUE_TYPE_SIGNED_INT:
		return float64(int32(bits))
	case nvml.VALUE_TYPE_UNSIGNED_SHORT:
		return float64(uint16(bits))
	default:
		return float64(bits)
	}
}

// gpm holds the two samples between which metrics are computed. They are nil on a GPU without GPM.
type gpm struct {
	p       *prober
	device  nvml.Device
	samples [2]nvml.GpmSample
	// good counts the latest samples that succeeded in a row.
	good int
}

func (p *prober) openGPM(d nvml.Device) *gpm {
	g := &gpm{p: p, device: d}
	support, ok := ask(p, GPMSupport, "", d.GpmQueryDeviceSupport)
	for i := 0; ok && support.IsSupportedDevice != 0 && i < len(g.samples); i++ {
		_, ok = ask(p, "nvmlGpmSampleAlloc", "", func() (any, nvml.Return) {
			sample, ret := nvml.GpmSampleAlloc()
			if ret == nvml.SUCCESS {
				g.samples[i] = sample
			}
			return nil, ret
		})
	}
	return g
}

func (g *gpm) sample() {
	if g.samples[1] == nil {
		return
	}
	g.samples[0], g.samples[1] = g.samples[1], g.samples[0]
	g.good++
	_, ok := ask(g.p, GPMSample, "", func() (any, nvml.Return) { return nil, g.device.GpmSampleGet(g.samples[1]) })
	if !ok {
		g.good = 0
	}
}

// metric asks for one id alone, since an id that the driver does not know may fail the whole call.
func (g *gpm) metric(id uint32, argument string) {
	if g.good < 2 {
		return
	}
	ask(g.p, GPMMetrics, argument, func() (float64, nvml.Return) {
		request := &nvml.GpmMetricsGetType{NumMetrics: 1, Sample1: g.samples[0], Sample2: g.samples[1]}
		request.Metrics[0].MetricId = id
		ret := nvml.GpmMetricsGet(request)
		if ret != nvml.SUCCESS {
			return 0, ret
		}
		return request.Metrics[0].Value, nvml.Return(request.Metrics[0].NvmlReturn)
	})
}

func (g *gpm) close() {
	for _, sample := range g.samples {
		if sample != nil {
			_ = sample.Free()
		}
	}
}
