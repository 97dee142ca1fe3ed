package nvmlsource

import (
	"sync"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

const mib = 1 << 20

// gpmMetric is a rate in MiB/s, or else in percent.
type gpmMetric struct {
	id    nvml.GpmMetricId
	field gpu.Field
	rate  bool
}

var commonGPMMetrics = []gpmMetric{
	{nvml.GPM_METRIC_GRAPHICS_UTIL, gpu.Graphics, false},
	{nvml.GPM_METRIC_SM_UTIL, gpu.SM, false},
	{nvml.GPM_METRIC_SM_OCCUPANCY, gpu.SMOccupancy, false},
	{nvml.GPM_METRIC_ANY_TENSOR_UTIL, gpu.Tensor, false},
	{nvml.GPM_METRIC_DFMA_TENSOR_UTIL, gpu.DFMA, false},
	{nvml.GPM_METRIC_HMMA_TENSOR_UTIL, gpu.HMMA, false},
	{nvml.GPM_METRIC_DMMA_TENSOR_UTIL, gpu.DMMA, false},
	{nvml.GPM_METRIC_IMMA_TENSOR_UTIL, gpu.IMMA, false},
	{nvml.GPM_METRIC_DRAM_BW_UTIL, gpu.DRAM, false},
	{nvml.GPM_METRIC_FP64_UTIL, gpu.FP64, false},
	{nvml.GPM_METRIC_FP32_UTIL, gpu.FP32, false},
	{nvml.GPM_METRIC_FP16_UTIL, gpu.FP16, false},
	{nvml.GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC, gpu.NVLinkReceive, true},
	{nvml.GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC, gpu.NVLinkTransmit, true},
}

// A GPU reaches its host over PCIe or over NVLink-C2C, and the other link reads 0.
var (
	pcieGPMMetrics = append([]gpmMetric{
		{nvml.GPM_METRIC_PCIE_TX_PER_SEC, gpu.PCIeTransmit, true},
		{nvml.GPM_METRIC_PCIE_RX_PER_SEC, gpu.PCIeReceive, true},
	}, commonGPMMetrics...)
	c2cGPMMetrics = append([]gpmMetric{
		{nvml.GPM_METRIC_C2C_TOTAL_TX_PER_SEC, gpu.C2CTransmit, true},
		{nvml.GPM_METRIC_C2C_TOTAL_RX_PER_SEC, gpu.C2CReceive, true},
	}, commonGPMMetrics...)
)

// gpmAttempts is how many readings in a row must fail before GPM counts as refused.
const gpmAttempts = 3

// gpmSpacing is just over the 100 ms that must lie between two samples.
const gpmSpacing = 102 * time.Millisecond

// gpmRequests saves allocating 20 KB per call.
var gpmRequests = sync.Pool{New: func() any { return new(nvml.GpmMetricsGetType) }}

// gpmReader reads profiling counters as means over the time between two samples.
type gpmReader struct {
	call         call
	sample       func(nvml.GpmSample) nvml.Return
	older, newer nvml.GpmSample
	// olderAt is when older was sampled, or zero.
	olderAt time.Time
	reading schedule
	// lacksPCIe says that the last attempt gave no PCIe traffic.
	lacksPCIe bool
	// onlyBase says that the last attempt gave a first sample, from which nothing follows yet.
	onlyBase bool
	// failures counts the attempts in a row that gave no counters.
	failures int
}

// askGPMSupport is repeated until the driver has answered, so that a passing fault does not cost a GPU its counters.
func (r *gpuReader) askGPMSupport() {
	if !r.enter(gpmGate, true) {
		return
	}
	defer gpmGate.leave()
	support, ok := answer(&r.caller, callGPMSupport, r.handle().GpmQueryDeviceSupport)
	r.hasGPM = ok && support.IsSupportedDevice != 0
	if !ok && !r.failed() {
		r.gpmQueryFailures++
	}
	r.gpmKnown = ok || !r.muted[callGPMSupport].IsZero()
}

// lacksGPM reports whether profiling counters must come from elsewhere.
func (r *gpuReader) lacksGPM() bool {
	if r.hasGPM {
		return r.gpm.refused()
	}
	return r.gpmKnown || r.gpmQueryFailures >= gpmAttempts
}

// refused reports whether the driver gives no counters although it supports GPM, as in some containers (DCGM#214).
func (g *gpmReader) refused() bool { return g != nil && g.failures >= gpmAttempts }

// warmingUp reports whether a reading would be emitted between the first sample and the second, as after a
// recovery. It would look like that of a card without profiling counters.
func (g *gpmReader) warmingUp(request request) bool {
	return g != nil && g.onlyBase && g.failures == 0 && request.Full && !request.opening
}

// restart forgets the last sample, so that no mean spans a failure.
func (g *gpmReader) restart() {
	if g != nil {
		*g = gpmReader{call: g.call, sample: g.sample, older: g.older, newer: g.newer}
	}
}

// read updates d's counters, and returns the PCIe bytes since the last sample.
// After too short a time it leaves the last values standing.
func (g *gpmReader) read(d *target, round device.Round) (pcieBytes [2]opt.Float) {
	needsBase := g.olderAt.IsZero() && g.failures == 0
	if (!needsBase && !g.reading.due(round, 0)) || time.Since(g.olderAt) < gpmSpacing {
		return pcieBytes
	}
	metrics := pcieGPMMetrics
	if d.c2c {
		metrics = c2cGPMMetrics
	}
	if !d.enter(gpmGate, g.reading.skipped || needsBase) {
		if g.reading.skip(round.Now, 0, d.session.options.Interval) {
			g.onlyBase = false
			storeGPM(&d.values, metrics, nil)
		}
		return pcieBytes
	}
	g.reading.done(round.Now)
	request := gpmRequests.Get().(*nvml.GpmMetricsGetType)
	defer gpmRequests.Put(request)
	sampled := g.allocate(d.session) && d.do(g.call, func() nvml.Return { return g.sample(g.newer) })
	now := time.Now()
	g.onlyBase = sampled && g.olderAt.IsZero()
	computed := sampled && !g.onlyBase && g.compute(d, metrics, request)
	gpmGate.leave()

	if computed {
		storeGPM(&d.values, metrics, request)
	} else if !g.refused() { // Once GPM is refused, NVLink traffic comes from fields.
		storeGPM(&d.values, metrics, nil)
	}
	switch {
	case d.values.Get(gpu.SM).OK:
		g.failures = 0
	case now.Before(d.muted[g.call]) || now.Before(d.muted[callGPMMetrics]) || computed:
		g.failures = gpmAttempts
	case !g.onlyBase:
		g.failures++
	}
	if computed {
		seconds := now.Sub(g.olderAt).Seconds()
		pcieBytes[0] = d.values.Get(gpu.PCIeReceive).Times(seconds)
		pcieBytes[1] = d.values.Get(gpu.PCIeTransmit).Times(seconds)
	}
	g.lacksPCIe = !pcieBytes[0].OK && !g.onlyBase
	g.older, g.newer, g.olderAt = g.newer, g.older, now
	if !sampled {
		g.olderAt = time.Time{}
	}
	return pcieBytes
}

func (g *gpmReader) allocate(s *session) bool {
	for _, slot := range []*nvml.GpmSample{&g.older, &g.newer} {
		if *slot != nil || !s.has[g.call] {
			continue
		}
		allocated, ret := s.lib.GpmSampleAlloc()
		if ret == nvml.SUCCESS {
			*slot = allocated
		}
	}
	return g.older != nil && g.newer != nil
}

func (g *gpmReader) compute(d *target, metrics []gpmMetric, request *nvml.GpmMetricsGetType) bool {
	request.NumMetrics, request.Sample1, request.Sample2 = uint32(len(metrics)), g.older, g.newer
	for i, m := range metrics {
		request.Metrics[i] = nvml.GpmMetric{MetricId: uint32(m.id)}
	}
	return d.do(callGPMMetrics, func() nvml.Return { return d.session.lib.GpmMetricsGet(request) })
}

// storeGPM sets the metrics from an answer, or removes them if it is nil.
func storeGPM(values *gpu.Values, metrics []gpmMetric, answer *nvml.GpmMetricsGetType) {
	for i, m := range metrics {
		var v opt.Float
		if answer != nil && nvml.Return(answer.Metrics[i].NvmlReturn) == nvml.SUCCESS {
			v = opt.Some(answer.Metrics[i].Value / 100)
			if m.rate {
				v.Value = answer.Metrics[i].Value * mib
			}
		}
		values.Set(m.field, v)
	}
}

// release frees the samples. Behind a hung call it leaves them, which costs a few kilobytes.
func (g *gpmReader) release() {
	if g == nil || !gpmGate.enter(maxPatience, time.Time{}) {
		return
	}
	defer gpmGate.leave()
	for _, sample := range []nvml.GpmSample{g.older, g.newer} {
		if sample != nil {
			_ = sample.Free()
		}
	}
}
