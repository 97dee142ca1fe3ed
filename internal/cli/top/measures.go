package top

import (
	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// measure is a value that has a bar, a trend or a plot.
type measure struct {
	name   string
	get    func(*live.GPU) opt.Float
	format func(opt.Float) string
	// full returns the top of the scale. Where it is absent, the highest value so far is.
	full func(*live.GPU) opt.Float
	// rare says that the row is left out of a GPU that lacks the value.
	rare bool
}

func field(f gpu.Field) func(*live.GPU) opt.Float {
	return func(g *live.GPU) opt.Float { return g.Get(f) }
}

func flopUtilization(g *live.GPU) opt.Float { return g.FLOPUtilization }

func constant(v opt.Float) func(*live.GPU) opt.Float { return func(*live.GPU) opt.Float { return v } }

func ratio(name string, get func(*live.GPU) opt.Float) measure {
	return measure{name: name, get: get, format: unit.Percent, full: constant(opt.Some(1))}
}

func rare(name string, f gpu.Field) measure {
	m := ratio(name, field(f))
	m.rare = true
	return m
}

func traffic(name string, get func(*live.GPU) opt.Float) measure {
	return measure{name: name, get: get, format: unit.Rate, full: constant(opt.Float{})}
}

// plotted are the Plot view's charts. The Focus view's rows are these and more.
var (
	plotted = []measure{
		ratio("Real Utilization", func(g *live.GPU) opt.Float { return g.Score }),
		ratio("GPU utilization", field(gpu.Utilization)),
		{name: "VRAM", get: field(gpu.MemoryUsed), format: unit.Bytes, full: field(gpu.MemoryLimit)},
		ratio("SM active", field(gpu.SM)),
		ratio("Tensor", field(gpu.Tensor)),
		ratio("DRAM", field(gpu.DRAM)),
		{name: "Power", get: field(gpu.Power), format: unit.Watts, full: field(gpu.PowerLimit)},
		{name: "Temperature", get: field(gpu.Temperature), format: unit.Celsius, full: constant(opt.Some(100))},
		traffic("PCIe ↓+↑", func(g *live.GPU) opt.Float { return g.Get(gpu.PCIeReceive).Plus(g.Get(gpu.PCIeTransmit)) }),
	}
	focused = append(plotted[:len(plotted):len(plotted)],
		ratio("Graphics engine", field(gpu.Graphics)), ratio("SM occupancy", field(gpu.SMOccupancy)),
		ratio("Mem busy", field(gpu.MemoryController)), rare("Fan", gpu.FanSpeed),
		traffic("NVLink", (*live.GPU).NVLink),
		ratio("FP16", field(gpu.FP16)), ratio("FP32", field(gpu.FP32)), ratio("FP64", field(gpu.FP64)),
		measure{name: "FLOP util (est.)", get: flopUtilization, format: unit.Percent, full: constant(opt.Some(1)), rare: true},
		rare("Tensor HMMA", gpu.HMMA), rare("Tensor IMMA", gpu.IMMA), rare("Tensor DFMA", gpu.DFMA), rare("Tensor DMMA", gpu.DMMA),
	)
)

// top returns the top of the measure's scale for one GPU.
func (ms *measure) top(g *live.GPU, t trace) opt.Float {
	top := ms.full(g)
	if !top.OK {
		for i := range t {
			top = top.Max(ms.get(&t[i]))
		}
		top.Value = max(top.Value, 1)
	}
	return top
}
