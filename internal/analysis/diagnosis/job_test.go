package diagnosis

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
	"github.com/gpuproc/gpuproc/internal/testing/batch"
)

// moment is what one rank does at a time. Shares are from 0 to 1, and rates are per second.
type moment struct {
	// The GPU computes for a share of the time, and waits in a collective for another.
	computes, spins float64
	gibibytes       float64
	clock           float64
	throttle        string
	health          string
	pcie, nvlink    float64
	// gone says that the rank's processes are not there.
	gone bool

	trainer, worker activity
	// neighbour is the utilization of another job's process on the GPU.
	neighbour float64
}

type activity struct{ cpu, runQueue, storage, network, timer, tcp, writes float64 }

// healthy is a rank as real ones are: its trainer spins on a core, and its GPU is at its power cap.
func healthy() moment {
	return moment{
		computes: 0.95, spins: 0.03, gibibytes: 60, clock: 1700, throttle: "sw_power_cap",
		trainer: activity{cpu: 1}, worker: activity{cpu: 0.3},
	}
}

// starved is a rank whose GPU computes for a share of the time, and is idle for the rest.
func starved(share float64) moment {
	return moment{computes: share, gibibytes: 60, clock: 1980, trainer: activity{cpu: share}, worker: activity{cpu: 0.1}}
}

// story is a job. Its times count collections, so that it can be told at any interval.
type story struct {
	ranks, perHost int
	// at returns what a rank does at a collection, from 0 to storyLength.
	at func(rank, tick int) moment
	// cpus is the allowance of each host, 64 by default. epoch is how many collections a worker lives.
	cpus       float64
	epoch      int
	exitStatus *int
	// signal is the best that the GPUs have.
	signal    signal
	step      float64
	gap       [2]int
	noRanks   bool
	noWorkers bool
	seed      uint64
	counters  map[string]float64
}

const storyLength, origin, workersPerRank = 120, 1.7e9, 2

func (s story) job() Job {
	s.counters, s.perHost = map[string]float64{}, cmp.Or(s.perHost, 8)
	random := rand.New(rand.NewPCG(s.seed, 1))
	data := timerange.New(Metrics, func(float64) (timerange.Window, []float64) { return timerange.Always, nil })
	for tick := range storyLength + 1 {
		for first := 0; first < s.ranks; first += s.perHost {
			var points []batch.Point
			for rank := first; rank < min(first+s.perHost, s.ranks); rank++ {
				points = append(points, s.points(rank, tick, random)...)
			}
			if tick < s.gap[0] || tick >= s.gap[1] {
				data.Read(batch.Of(fmt.Sprint("node", first/s.perHost), points...))
			}
		}
	}
	job := Job{Data: data, Run: data.Span, Window: data.Span, ExitStatus: s.exitStatus}
	job.Owns = func(p *timerange.Series) bool { return p.Get(schema.AttrProcessTitle) != "neighbour" }
	job.GPUs = data.Of(schema.HWGPUUtilization)
	if on := data.Of(schema.ProcessGPUMemoryUsage).Where(job.Owns).Span(); on.Length() > 0 {
		job.Window = on
	}
	return job
}

func (s story) points(rank, tick int, random *rand.Rand) (points []batch.Point) {
	m, at := s.at(rank, tick), origin+float64(tick)*s.step
	gpu := fmt.Sprintf(" hw.id=GPU-%d gpu.index=%d hw.model=H100", rank, rank%s.perHost)
	gauge := func(series string, value float64) {
		points = append(points, batch.Point{Series: series, At: at, Value: value})
	}
	if m.health != "" {
		gauge("gpu.health gpu.health.level=crit gpu.health.reason="+m.health+gpu, 1)
	} else {
		gauge("gpu.health gpu.health.level=ok gpu.health.reason=none"+gpu, 1)
	}
	if m.health == "gpu_lost" {
		return points
	}

	computes := math.Min(m.computes*(0.95+0.1*random.Float64()), 1-m.spins) + m.neighbour
	sm, tensor, dram := 0.85*computes+0.15*m.spins, 0.55*computes, 0.4*computes
	gauge("hw.gpu.utilization hw.gpu.task=general"+gpu, computes+m.spins)
	gauge("hw.gpu.memory.limit"+gpu, 80<<30)
	gauge("gpu.clock.frequency gpu.clock=sm"+gpu, m.clock*1e6)
	gauge("gpu.clock.limit gpu.clock=sm"+gpu, 1980e6)
	gauge("gpu.pcie.throughput network.io.direction=receive"+gpu, m.pcie)
	gauge("gpu.nvlink.throughput network.io.direction=receive"+gpu, m.nvlink)
	for _, reason := range []string{"sw_power_cap", "hw_thermal"} {
		gauge("gpu.throttled gpu.throttle.reason="+reason+gpu, map[bool]float64{true: 1}[reason == m.throttle])
	}
	if s.signal >= fromPower {
		gauge("hw.power"+gpu, 75+560*computes+35*m.spins)
		gauge("gpu.power.limit"+gpu, 700)
	}
	if s.signal == fromProfiling {
		gauge("gpu.activity gpu.unit=sm"+gpu, sm)
		gauge("gpu.activity gpu.unit=tensor"+gpu, tensor)
		gauge("gpu.activity gpu.unit=dram"+gpu, dram)
		gauge("gpu.flop_utilization"+gpu, tensor)
	}
	if m.neighbour > 0 {
		gauge("process.gpu.memory.usage process.pid=9 process.title=neighbour"+gpu, 300<<20)
		gauge("process.gpu.utilization process.pid=9 process.title=neighbour"+gpu, m.neighbour)
	}
	if m.gone {
		return points
	}

	trainer := 1000 * (rank + 1)
	gauge("process.gpu.memory.usage"+s.labels(rank, trainer)+gpu, m.gibibytes*(1<<30))
	points = append(points, s.processPoints(s.labels(rank, trainer), m.trainer, origin, at)...)
	if s.noWorkers {
		return points
	}
	epoch := cmp.Or(s.epoch, storyLength)
	born := max(tick-1, 0) / epoch * epoch
	for worker := range workersPerRank {
		labels := s.labels(rank, trainer+1+worker+born*workersPerRank)
		points = append(points, s.processPoints(labels, m.worker, origin+float64(born)*s.step, at)...)
	}
	return points
}

func (s story) labels(rank, pid int) string {
	if s.noRanks {
		return fmt.Sprintf(" process.pid=%d process.title=train.py", pid)
	}
	return fmt.Sprintf(" process.pid=%d process.title=train.py process.rank=%d", pid, rank)
}

func (s story) processPoints(labels string, a activity, start, at float64) []batch.Point {
	points := []batch.Point{{Series: "process.cpu.limit cpu.pool=job" + labels, At: at, Value: cmp.Or(s.cpus, 64)}}
	for series, rate := range map[string]float64{
		"process.cpu.time cpu.mode=user": a.cpu, "process.io.wait.time": a.storage,
		"process.wait.time process.wait.reason=cpu": a.runQueue, "process.wait.time process.wait.reason=network": a.network,
		"process.wait.time process.wait.reason=timer": a.timer, "process.network.io network.io.direction=receive": a.tcp,
		"process.io disk.io.direction=write": a.writes,
	} {
		s.counters[series+labels] += rate * s.step
		// A large job would reach the limit on series, so counters that never rose are left out.
		if total := s.counters[series+labels]; total > 0 || s.ranks <= 8 {
			points = append(points, batch.Point{Series: series + labels, At: at, Start: start, Value: total})
		}
	}
	return points
}
