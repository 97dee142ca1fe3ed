package diagnosis

import (
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// trace is one GPU over the run.
type trace struct {
	host    string
	device  gpu.Device
	metrics metrics
	// rank is noRank unless the GPU has exactly one, and is the only GPU that has it.
	rank int
	// trainers are the job's processes on the GPU, and loader their workers.
	trainers []*process
	loader   *loader
	// shared says that a process of another job works on the GPU too.
	shared bool

	samples  []sample
	measured []bool
	// hasProfiling and hasPower say that those values are there wherever utilization is, or nearly.
	hasProfiling, hasPower bool
}

// sample is what a GPU did in a bin, or on average in several. All but the clock are shares from 0 to 1.
type sample struct {
	busy, sm, tensor, dram float64
	// power is the share of the range from idle to the power limit.
	power float64
	clock float64
	// work is the best measure of real work that all of the job's GPUs have. Utilization is a poor one,
	// since a rank that waits in a collective runs a kernel too.
	work  float64
	state state
}

// signal is a measure of work, from the worst to the best.
type signal int

const (
	fromUtilization signal = iota
	fromPower
	fromProfiling
)

func (s signal) String() string {
	return [...]string{"utilization", "power above idle", "SM activity"}[s]
}

type state int

const (
	idle state = iota
	// spinning is a kernel that only waits, as NCCL's do for a late peer.
	spinning
	working
)

// idlePower is about what a GPU draws at rest, as a share of its limit.
const idlePower = 0.12

// utilization takes graphics activity where there is none, as on a MIG instance.
func (g *trace) utilization() timerange.Set {
	if set := g.metrics[schema.HWGPUUtilization].With(schema.AttrHWGPUTask, "general"); len(set) > 0 {
		return set
	}
	return g.activity("graphics")
}

func (g *trace) activity(unit string) timerange.Set {
	return g.metrics[schema.GPUActivity].With(schema.AttrGPUUnit, unit)
}

func (g *trace) read(bins []timerange.Window) {
	const leastShare = 0.5
	utilization, sm, tensor, dram := g.utilization(), g.activity("sm"), g.activity("tensor"), g.activity("dram")
	clock := g.metrics[schema.GPUClockFrequency].With(schema.AttrGPUClock, "sm")
	limit := g.metrics[schema.GPUPowerLimit].Peak()
	g.samples, g.measured = make([]sample, len(bins)), make([]bool, len(bins))
	profiled, powered := make([]bool, len(bins)), make([]bool, len(bins))
	for i, bin := range bins {
		busy := utilization.Mean(bin)
		if !busy.OK || busy.Share < leastShare {
			continue
		}
		active, power := sm.Mean(bin), g.metrics[schema.HWPower].Mean(bin).Float.Over(limit)
		g.measured[i], profiled[i], powered[i] = true, active.OK, power.OK
		g.samples[i] = sample{
			busy: busy.Value, sm: active.Value, tensor: tensor.Mean(bin).Value, dram: dram.Mean(bin).Value,
			power: max(power.Value-idlePower, 0) / (1 - idlePower), clock: clock.Mean(bin).Value,
		}
	}
	// Profiling counters can stick at 0, as when a profiler has taken them. No running kernel leaves every SM inactive.
	for i, s := range g.samples {
		profiled[i] = profiled[i] && (s.sm > 0 || s.busy < keptBusy)
	}
	const nearlyAll = 0.8
	enough := max(nearlyAll*float64(count(g.measured)), 1)
	g.hasProfiling, g.hasPower = float64(count(profiled)) >= enough, float64(count(powered)) >= enough
	switch {
	case g.hasProfiling:
		g.measured = profiled
	case g.hasPower:
		g.measured = powered
	}
}

func (g *trace) bestSignal() signal {
	switch {
	case g.hasProfiling:
		return fromProfiling
	case g.hasPower:
		return fromPower
	default:
		return fromUtilization
	}
}

func (g *trace) chooseWork(from signal) {
	for i := range g.samples {
		s := &g.samples[i]
		// A light load can stay under the assumed idle power, and still is some work.
		s.work = max([...]float64{s.busy, s.power, s.sm}[from], s.busy/100)
	}
}

// high returns what the GPU reaches when it works, without single peaks.
func (g *trace) high() sample {
	return summarize(g.samples, func(values []float64) float64 { return quantile(values, 0.97) })
}

// mean returns the average of some bins.
func (g *trace) mean(bins []int) sample {
	samples := each(bins, func(i int) sample { return g.samples[i] })
	return summarize(samples, func(values []float64) float64 { return sum(values) / float64(max(len(values), 1)) })
}

// summarize applies a statistic to each value of some samples.
func summarize(samples []sample, statistic func([]float64) float64) sample {
	of := func(value func(sample) float64) float64 { return statistic(each(samples, value)) }
	return sample{
		busy: of(func(s sample) float64 { return s.busy }), work: of(func(s sample) float64 { return s.work }),
		sm: of(func(s sample) float64 { return s.sm }), tensor: of(func(s sample) float64 { return s.tensor }),
		dram: of(func(s sample) float64 { return s.dram }), power: of(func(s sample) float64 { return s.power }),
		clock: of(func(s sample) float64 { return s.clock }),
	}
}

// intensity is the work while a kernel runs. Waiting in one dilutes it.
func (s sample) intensity() float64 { return s.work / max(s.busy, 0.02) }

func (s sample) max(other sample) sample { return summarize([]sample{s, other}, slices.Max) }

// classify calls a kernel a wait only if the job has been seen to do much more, since small kernels look the same.
func (s sample) classify(from signal, usual sample) state {
	const leastBusy = 0.02
	switch {
	case s.busy < leastBusy && s.sm < leastBusy/2:
		return idle
	case s.busy >= 0.5 && s.isEmpty(from) && (s.work <= usual.work/2 || usual.tensor >= 0.03):
		return spinning
	default:
		return working
	}
}

// WaitingDRAM is more DRAM activity than a kernel has that only polls for its peers.
const WaitingDRAM = 0.05

// isEmpty reports whether the GPU computes no more than one that waits for a peer.
func (s sample) isEmpty(from signal) bool {
	switch from {
	case fromProfiling:
		return s.sm < 0.3 && s.tensor < 0.01 && s.dram < WaitingDRAM
	case fromPower:
		return s.power < 0.15
	default:
		return false
	}
}

// hasBusyNeighbour passes over a process that only holds a context, such as a display server.
func (g *trace) hasBusyNeighbour(job Job) bool {
	const leastUse, contextBytes = 0.05, 1 << 30
	foreign := func(m *schema.Metric) timerange.Set {
		return g.metrics[m].In(job.Window).Where(func(s *timerange.Series) bool { return !job.Owns(s) })
	}
	// Where none of the processes is known as the job's, as in a container, the GPU was chosen as a whole.
	neighbours := foreign(schema.ProcessGPUMemoryUsage)
	if len(neighbours) == 0 || len(g.trainers) == 0 {
		return false
	}
	if use := foreign(schema.ProcessGPUUtilization); len(use) > 0 {
		return use.Increase(job.Window).Value >= leastUse*job.Window.Length()
	}
	return neighbours.Increase(job.Window).Value >= contextBytes*job.Window.Length()
}

// memory returns what the GPU's trainers hold, or all that is in use where they cannot be seen.
func (g *trace) memory() timerange.Set {
	own := g.metrics[schema.ProcessGPUMemoryUsage].Where(func(s *timerange.Series) bool {
		return slices.ContainsFunc(g.trainers, func(p *process) bool { return p.key == processKey(s) })
	})
	if len(own) > 0 {
		return own
	}
	return g.metrics[schema.HWGPUMemoryUsage]
}
