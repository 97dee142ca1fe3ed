package judge_test

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/gpuproc/gpuproc/internal/analysis/evidence"
	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/store"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
	"github.com/gpuproc/gpuproc/internal/testing/batch"
)

// signal is the best evidence that a story's GPUs give.
type signal int

const (
	fromUtilization signal = iota
	fromPower
	fromProfiling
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
	// kernels says what the GPU does while it computes. Without any, it trains in bf16.
	kernels *kernels
	// copies is the share of the time in which only a copy runs.
	copies float64
	// gone says that the rank's processes are not there.
	gone bool

	trainer, worker activity
	// neighbour is the utilization of another job's process on the GPU.
	neighbour float64
}

type activity struct{ cpu, runQueue, storage, network, timer, tcp, reads, writes float64 }

// kernels are activities while one runs, and the watts above those at rest. All are of real H100s.
type kernels struct{ sm, tensor, dram, fp32, watts float64 }

var (
	bf16     = &kernels{sm: 0.87, tensor: 0.53, dram: 0.41, fp32: 0.04, watts: 560}
	fp32     = &kernels{sm: 0.94, tensor: 0.03, dram: 0.12, fp32: 0.62, watts: 550}
	decoding = &kernels{sm: 0.67, tensor: 0.03, dram: 0.68, watts: 330}
	tiny     = &kernels{sm: 0.12, fp32: 0.01, watts: 22}
)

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
	// began says that the job is known to begin with the story, and share is its part of each GPU if that is not all.
	began    bool
	share    float64
	seed     uint64
	counters map[string]float64
}

const storyLength, origin, workersPerRank = 120, 1.7e9, 2

func (s story) judged() *judge.Result { return judge.Judge(s.job()) }

func (s story) job() *judge.Job {
	s.counters, s.perHost = map[string]float64{}, cmp.Or(s.perHost, 8)
	random := rand.New(rand.NewPCG(s.seed, 1))
	data := timerange.NewOfSize(1<<20, evidence.Metrics, func(float64) (timerange.Window, []float64) { return timerange.Always, nil })
	var seats []evidence.Seat
	for rank := range s.ranks {
		device := gpu.Device{ID: fmt.Sprint("GPU-", rank), Index: rank % s.perHost, Model: "H100"}
		seats = append(seats, evidence.Seat{Host: fmt.Sprint("node", rank/s.perHost), Device: device, Share: cmp.Or(s.share, 1)})
	}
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
	reader := evidence.Reader{Store: &store.Memory{Data: data}, Grid: store.Cut(s.step, data.Span.From, data.Span.To)}
	job, _ := reader.One(context.Background(), data.Span, seats, func(h gpu.Holder) bool { return h.User == "" })
	job.ExitStatus, job.Began, job.Over = s.exitStatus, s.began, s.exitStatus != nil
	return &job.Job
}

func (s story) points(rank, tick int, random *rand.Rand) (points []batch.Point) {
	m, at := s.at(rank, tick), origin+float64(tick)*s.step
	card := fmt.Sprintf(" hw.id=GPU-%d gpu.index=%d hw.model=H100", rank, rank%s.perHost)
	gauge := func(series string, value float64) {
		points = append(points, batch.Point{Series: series, At: at, Value: value})
	}
	if m.health != "" {
		gauge("gpu.health gpu.health.level=crit gpu.health.reason="+m.health+card, 1)
	} else {
		gauge("gpu.health gpu.health.level=ok gpu.health.reason=none"+card, 1)
	}
	if m.health == "gpu_lost" {
		return points
	}

	computes := math.Min(m.computes*(0.95+0.1*random.Float64()), 1-m.spins) + m.neighbour
	k := cmp.Or(m.kernels, bf16)
	sm, tensor, dram := k.sm*computes+0.18*m.spins, k.tensor*computes, k.dram*computes
	gauge("hw.gpu.utilization hw.gpu.task=general"+card, computes+m.spins+m.copies)
	gauge("hw.gpu.memory.limit"+card, 80<<30)
	gauge("gpu.clock.frequency gpu.clock=sm"+card, m.clock*1e6)
	gauge("gpu.clock.limit gpu.clock=sm"+card, 1980e6)
	gauge("gpu.pcie.throughput network.io.direction=receive"+card, m.pcie)
	gauge("gpu.nvlink.throughput network.io.direction=receive"+card, m.nvlink)
	for _, reason := range []string{"sw_power_cap", "hw_thermal"} {
		gauge("gpu.throttled gpu.throttle.reason="+reason+card, map[bool]float64{true: 1}[reason == m.throttle])
	}
	if s.signal >= fromPower {
		gauge("hw.power"+card, 118+k.watts*computes*min(m.clock/1400, 1)+8*m.spins)
		gauge("gpu.power.limit"+card, 700)
	}
	if s.signal == fromProfiling {
		gauge("gpu.activity gpu.unit=sm"+card, sm)
		gauge("gpu.activity gpu.unit=tensor"+card, tensor)
		gauge("gpu.activity gpu.unit=dram"+card, dram)
		gauge("gpu.activity gpu.unit=fp32"+card, k.fp32*computes)
		gauge("gpu.activity gpu.unit=graphics"+card, computes+m.spins)
	}
	if m.neighbour > 0 {
		gauge("process.gpu.memory.usage process.pid=9 process.title=neighbour process.owner=bo"+card, 300<<20)
		gauge("process.gpu.utilization process.pid=9 process.title=neighbour process.owner=bo"+card, m.neighbour)
	}
	if m.gone {
		return points
	}

	trainer := 1000 * (rank + 1)
	gauge("process.gpu.memory.usage"+s.labels(rank, trainer)+card, m.gibibytes*(1<<30))
	gauge("process.gpu.utilization"+s.labels(rank, trainer)+card, computes+m.spins-m.neighbour)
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
	points = append(points, batch.Point{Series: "process.memory.usage" + labels, At: at, Value: 1 << 30})
	for series, rate := range map[string]float64{
		"process.cpu.time cpu.mode=user": a.cpu, "process.io.wait.time": a.storage,
		"process.wait.time process.wait.reason=cpu": a.runQueue, "process.wait.time process.wait.reason=network": a.network,
		"process.wait.time process.wait.reason=timer": a.timer, "process.network.io network.io.direction=receive": a.tcp,
		"process.io disk.io.direction=write": a.writes, "process.io disk.io.direction=read": a.reads,
	} {
		s.counters[series+labels] += rate * s.step
		// A large job would reach the limit on series, so counters that never rose are left out.
		if total := s.counters[series+labels]; total > 0 || s.ranks <= 8 {
			points = append(points, batch.Point{Series: series + labels, At: at, Start: start, Value: total})
		}
	}
	return points
}
