package nvmlsource

import (
	"sync"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

const mib = 1 << 20

// gpmMetrics are in percent or in MiB/s.
var gpmMetrics = [...]struct {
	id    nvml.GpmMetricId
	field gpu.Field
	rate  bool
}{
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
	{nvml.GPM_METRIC_PCIE_TX_PER_SEC, gpu.PCIeTransmit, true},
	{nvml.GPM_METRIC_PCIE_RX_PER_SEC, gpu.PCIeReceive, true},
	{nvml.GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC, gpu.NVLinkReceive, true},
	{nvml.GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC, gpu.NVLinkTransmit, true},
}

// gpmSpacing is just over the 100 ms that must lie between two samples.
const gpmSpacing = 102 * time.Millisecond

// gpmRequests saves allocating 20 KB per call.
var gpmRequests = sync.Pool{New: func() any { return new(nvml.GpmMetricsGetType) }}

// gpmReader reads profiling counters as means over the time between two samples.
type gpmReader struct {
	call         call
	sample       func(nvml.GpmSample) nvml.Return
	older, newer nvml.GpmSample
	// olderAt is when older was taken, or zero.
	olderAt time.Time
	// lacksPCIe says that the last attempt gave no PCIe figures.
	lacksPCIe bool
}

func newGPMReader(s *session, which call, sample func(nvml.GpmSample) nvml.Return) *gpmReader {
	g := &gpmReader{call: which, sample: sample}
	for _, slot := range []*nvml.GpmSample{&g.older, &g.newer} {
		if !s.has[which] {
			break
		}
		if allocated, ret := s.lib.GpmSampleAlloc(); ret == nvml.SUCCESS {
			*slot = allocated
		}
	}
	return g
}

// read updates d's counters, and returns the PCIe bytes since the last sample.
// After too short a time it leaves the last values standing.
func (g *gpmReader) read(d *target) (pcieBytes [2]opt.Float) {
	if time.Since(g.olderAt) < gpmSpacing {
		return pcieBytes
	}
	sampled := g.older != nil && g.newer != nil && d.do(g.call, func() nvml.Return { return g.sample(g.newer) })
	now, first := time.Now(), g.olderAt.IsZero()

	request := gpmRequests.Get().(*nvml.GpmMetricsGetType)
	defer gpmRequests.Put(request)
	request.NumMetrics, request.Sample1, request.Sample2 = uint32(len(gpmMetrics)), g.older, g.newer
	for i, m := range gpmMetrics {
		request.Metrics[i] = nvml.GpmMetric{MetricId: uint32(m.id)}
	}
	ok := sampled && !first && d.do(callGPMMetrics, func() nvml.Return { return d.session.lib.GpmMetricsGet(request) })
	for i, m := range gpmMetrics {
		result := &request.Metrics[i]
		v := opt.Float{Value: result.Value / 100, OK: ok && nvml.Return(result.NvmlReturn) == nvml.SUCCESS}
		if m.rate {
			v.Value = result.Value * mib
		}
		d.values.Set(m.field, v)
	}

	seconds := now.Sub(g.olderAt).Seconds()
	pcieBytes = [2]opt.Float{d.values.Get(gpu.PCIeReceive).Times(seconds), d.values.Get(gpu.PCIeTransmit).Times(seconds)}
	g.lacksPCIe = !pcieBytes[0].OK && (!sampled || !first)
	g.older, g.newer, g.olderAt = g.newer, g.older, now
	if !sampled {
		g.olderAt = time.Time{}
	}
	return pcieBytes
}

func (g *gpmReader) release() {
	if g == nil {
		return
	}
	for _, sample := range []nvml.GpmSample{g.older, g.newer} {
		if sample != nil {
			_ = sample.Free()
		}
	}
}
