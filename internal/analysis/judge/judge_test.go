package judge_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
)

type script = func(rank, tick int) moment

func always(m moment, change func(*moment)) script {
	change(&m)
	return func(int, int) moment { return m }
}

// oneRank makes the others spin while they wait for one rank, whose GPU computes for a share of the time.
func oneRank(culprit int, share float64, own moment) script {
	return func(rank, _ int) moment {
		if rank == culprit {
			return own
		}
		m := healthy()
		m.computes, m.spins, m.clock, m.throttle = share, 1-share, 1980, ""
		return m
	}
}

// during plays a script at some collections of a healthy job.
func during(when func(tick int) bool, then script) script {
	return func(rank, tick int) moment {
		if when(tick) {
			return then(rank, tick)
		}
		return healthy()
	}
}

func starting(ticks int) func(int) bool { return func(tick int) bool { return tick < ticks } }

func from(first int) func(int) bool { return func(tick int) bool { return tick >= first } }

func with(m moment, change func(*moment)) moment {
	change(&m)
	return m
}

func loaderThat(a activity) script { return always(starved(0.17), func(m *moment) { m.worker = a }) }

func leaking(_, tick int) moment {
	return with(healthy(), func(m *moment) { m.gibibytes, m.gone = 30+49.8*float64(tick)/110, tick > 110 })
}

// climbing holds 30 GiB, and then adds some in each collection up to the story's last.
func climbing(each, last float64) script {
	return func(_, tick int) moment {
		return with(healthy(), func(m *moment) { m.gibibytes = max(last-each*float64(storyLength-tick), 30) })
	}
}

var (
	stuck      = with(starved(0), func(m *moment) { m.worker = activity{} })
	saving     = oneRank(0, 0, with(stuck, func(m *moment) { m.trainer = activity{cpu: 0.4, storage: 0.6, writes: 500e6} }))
	evaluating = oneRank(0, 0, healthy())
	nowAndThen = func(tick int) bool { return tick%30 >= 15 && tick%30 < 22 }
)

// stories holds jobs with their verdicts. A culprit is written as its host, GPU and rank.
var stories = map[string]struct {
	story
	cause, culprit, text string
	// needs is the worst signal with which the cause shows. With a worse one, the verdict may not blame anybody.
	needs signal
}{
	"a healthy run at its power cap": {
		story: story{ranks: 4, at: always(healthy(), func(*moment) {})}, cause: "gpu",
	},
	"a healthy run at 81%": {
		story: story{ranks: 1, at: always(starved(0.81), func(m *moment) { m.trainer.cpu = 1 })}, cause: "gpu",
	},
	"a healthy run on one core": {
		story: story{ranks: 1, cpus: 1, at: always(healthy(), func(*moment) {})}, cause: "gpu",
	},
	"fp32": {
		story: story{ranks: 1, at: always(healthy(), func(m *moment) { m.kernels = fp32 })}, cause: "precision", needs: fromProfiling,
	},
	"decoding": {
		story: story{ranks: 1, at: always(healthy(), func(m *moment) { m.kernels = decoding })}, cause: "memory_bandwidth", needs: fromProfiling,
	},
	"two ranks that decode with half of their SMs": {
		story: story{ranks: 2, at: always(starved(0.9),
			func(m *moment) { m.kernels = &kernels{sm: 0.47, tensor: 0.1, dram: 0.75, watts: 330} })},
		cause: "memory_bandwidth", needs: fromProfiling,
	},
	"a CUDA graph of tiny kernels": {
		story: story{ranks: 1, at: always(starved(0.98), func(m *moment) { m.kernels = tiny })}, cause: "small_kernels", needs: fromPower,
	},
	"the same on two ranks": {
		story: story{ranks: 2, at: always(starved(0.98), func(m *moment) { m.kernels = tiny })}, cause: "small_kernels", needs: fromPower,
	},
	"most of the time in evaluation with small kernels": {
		story: story{ranks: 1, at: during(func(tick int) bool { return tick%40 >= 15 },
			always(starved(0.9), func(m *moment) { m.kernels = tiny }))},
		cause: "small_kernels", needs: fromPower,
	},
	"two fifths of the time in evaluation with small kernels": {
		story: story{ranks: 1, at: during(func(tick int) bool { return tick%20 >= 12 },
			always(starved(0.98), func(m *moment) { m.kernels = tiny }))},
		cause: "small_kernels", text: "of the working time the kernels are too small", needs: fromPower,
	},
	"a tenth of the time in such evaluation": {
		story: story{ranks: 1, at: during(func(tick int) bool { return tick%20 >= 18 },
			always(starved(0.98), func(m *moment) { m.kernels = tiny }))},
		cause: "gpu",
	},
	"loaders that stall in turn, while the other ranks wait in a collective": {
		story: story{ranks: 4, at: func(rank, tick int) moment {
			return oneRank(tick%4, 0.5, with(starved(0.5), func(m *moment) { m.worker.storage = 0.9 }))(rank, tick)
		}},
		cause: "data_loading", text: "their peers wait for them", needs: fromPower,
	},
	"rank 0 uploads its logs now and then": {
		story: story{ranks: 8, at: during(func(tick int) bool { return tick%30 >= 14 && tick%30 < 20 },
			oneRank(0, 0, with(stuck, func(m *moment) { m.trainer.timer = 1 })))},
		cause: "host_wait", text: "their peers wait for them", needs: fromPower,
	},
	"a quarter computed, and the rest in all-reduce": {
		story: story{ranks: 2, at: oneRank(-1, 0.26, stuck)}, cause: "communication", needs: fromPower,
	},
	"a trainer that reads and decodes its own input": {
		story: story{ranks: 1, cpus: 16, noWorkers: true,
			at: always(starved(0.06), func(m *moment) { m.trainer = activity{cpu: 15, reads: 23e6} })},
		cause: "data_loading", text: "no loader workers",
	},
	"a minute of work, and then the GPU stays held": {
		story: story{ranks: 1, at: during(from(12), always(stuck, func(m *moment) { m.gone = true }))}, cause: "idle", text: "no work since",
	},
	"a model that is being loaded": {
		story: story{ranks: 1, at: func(_, tick int) moment {
			return with(stuck, func(m *moment) { m.gibibytes, m.copies, m.pcie, m.trainer.reads = float64(tick)/2, 0.04, 1.5e9, 1e9 })
		}},
		cause: "startup",
	},
	"a clock that is locked low": {
		story: story{ranks: 1, at: always(healthy(), func(m *moment) { m.clock, m.throttle = 345, "" })},
		cause: "throttling", culprit: "node0 0 0", text: "345 of 1980 MHz",
	},
	"a long start-up": {
		story: story{ranks: 2, began: true, at: during(starting(40), always(stuck, func(m *moment) { m.trainer.cpu = 1 }))},
		cause: "gpu", text: "start-up took",
	},
	"a start-up that outweighs the work": {
		story: story{ranks: 2, began: true, at: during(starting(90), always(stuck, func(m *moment) { m.trainer.cpu = 1 }))}, cause: "startup",
	},
	"rank 0 evaluates now and then": {
		story: story{ranks: 4, at: during(func(tick int) bool { return tick%40 >= 32 }, evaluating)}, cause: "communication", needs: fromPower,
	},
	"pipeline stages that wait in turn, some with an idle GPU": {
		story: story{ranks: 4, at: func(rank, tick int) moment {
			m := oneRank(-1, 0.5, stuck)(rank, tick)
			if rank == tick%4 {
				m.spins, m.trainer = 0.2, activity{}
			}
			return m
		}},
		cause: "communication", needs: fromPower,
	},
	"a last stage of two ranks, of which one waits a little now and then": {
		story: story{ranks: 8, at: func(rank, tick int) moment {
			return with(healthy(), func(m *moment) {
				if m.computes = 0.95; rank < 6 {
					m.computes = 0.5
				} else if rank == 6 && tick%3 == 0 {
					m.computes = 0.75
				}
				m.spins = 1 - m.computes
			})
		}},
		cause: "communication", needs: fromPower,
	},
	"pipeline stages": {
		story: story{ranks: 4, at: func(rank, _ int) moment {
			return with(healthy(), func(m *moment) {
				m.gibibytes, m.computes = 70-12*float64(rank), []float64{0.6, 0.6, 0.6, 0.95}[rank]
				m.spins = 1 - m.computes
			})
		}},
		cause: "communication", needs: fromPower,
	},

	"CPU-bound workers that are made anew each epoch": {
		story: story{ranks: 1, epoch: 8, at: loaderThat(activity{cpu: 0.97})},
		cause: "data_loading", text: "Raise num_workers from 2",
	},
	"CPU-bound workers without ranks": {
		story: story{ranks: 2, noRanks: true, epoch: 20, at: loaderThat(activity{cpu: 0.97})},
		cause: "data_loading", text: "num_workers from 2",
	},
	"CPU-bound workers on a crowded host": {
		story: story{ranks: 1, at: loaderThat(activity{cpu: 0.2, runQueue: 0.78})},
		cause: "data_loading", text: "CPUs of its own",
	},
	"workers that wait for storage": {
		story: story{ranks: 2, at: loaderThat(activity{cpu: 0.1, storage: 0.85})}, cause: "data_loading", text: "for storage",
	},
	"workers that wait for a socket": {
		story: story{ranks: 2, at: loaderThat(activity{cpu: 0.1, network: 0.85})},
		cause: "data_loading", text: "wait for the network",
	},
	"workers that poll an object store": {
		story: story{ranks: 2, at: loaderThat(activity{cpu: 0.1, tcp: 4e6})}, cause: "data_loading", text: "need little CPU",
	},
	"too few CPUs": {
		story: story{ranks: 2, cpus: 2, at: loaderThat(activity{cpu: 0.4, runQueue: 0.6})},
		cause: "cpu", text: "of its 2 cores",
	},
	"too few CPUs, which others use too": {
		story: story{ranks: 2, cpus: 2, at: loaderThat(activity{cpu: 0.1, runQueue: 0.9})},
		cause: "cpu", text: "CPUs of its own",
	},
	"a trainer that computes on the CPU": {
		story: story{ranks: 1, at: always(starved(0.3), func(m *moment) { m.trainer.cpu = 0.98 })}, cause: "one_process",
	},
	"a trainer that reads from the disk": {
		story: story{ranks: 1, at: always(starved(0.3), func(m *moment) { m.trainer.storage = 0.6 })}, cause: "io",
	},
	"copies from pinned memory": {
		story: story{ranks: 1, at: always(starved(0.05), func(m *moment) { m.copies, m.pcie = 0.94, 43e9 })},
		cause: "pcie", needs: fromProfiling,
	},
	"copies from pageable memory": {
		story: story{ranks: 1, at: always(starved(0.01), func(m *moment) { m.copies, m.pcie, m.trainer.cpu = 0.16, 8.4e9, 1 })}, cause: "pcie",
	},
	"a trainer that sleeps while its loader streams": {
		story: story{ranks: 1, at: always(starved(0.3), func(m *moment) { m.trainer.timer, m.worker.tcp = 0.7, 4e6 })},
		cause: "host_wait",
	},
	"a trainer that spins half of the time": {
		story: story{ranks: 1, at: always(starved(0.5), func(*moment) {})}, cause: "host_wait",
	},
	"checkpoints": {
		story: story{ranks: 2, at: during(nowAndThen, saving)}, cause: "checkpoint", culprit: "node0 0 0", needs: fromPower,
	},
	"writes that stall nothing": {
		story: story{ranks: 2, at: during(nowAndThen, always(healthy(), func(m *moment) { m.trainer.writes = 500e6 }))},
		cause: "gpu",
	},

	"slow kernels on rank 1 of 2": {
		story: story{ranks: 2, cpus: 2, at: oneRank(1, 0.5, healthy())},
		cause: "lagging_gpu", culprit: "node0 1 1", text: "kernels", needs: fromPower,
	},
	"slow kernels on one of three hosts, from the middle on": {
		story: story{ranks: 3, perHost: 1, at: during(from(60), oneRank(2, 0.6, healthy()))},
		cause: "lagging_gpu", culprit: "node2 0 2", needs: fromPower,
	},
	"kernels that are too little slower to blame": {
		story: story{ranks: 2, at: oneRank(1, 0.9, with(healthy(), func(m *moment) { m.clock = 1980 }))}, cause: "gpu",
	},
	"a slow host beside one that waits": {
		story: story{ranks: 2, at: oneRank(0, 0.4, starved(0.4))},
		cause: "lagging_gpu", culprit: "node0 0 0", text: "its host", needs: fromPower,
	},
	"one rank's loader": {
		story: story{ranks: 4, at: oneRank(2, 0.5, with(starved(0.5), func(m *moment) { m.worker.cpu = 1 }))},
		cause: "lagging_gpu", culprit: "node0 2 2", text: "CPU-bound",
	},
	"one rank's loader, where the others wait on the CPU": {
		story: story{ranks: 2, at: func(rank, _ int) moment {
			return with(starved(0.4), func(m *moment) { m.worker.storage = 0.9 * float64(rank) })
		}},
		cause: "lagging_gpu", culprit: "node0 1 1", text: "storage",
	},
	"a hot GPU that waits for another rank's loader": {
		story: story{ranks: 2, at: func(rank, _ int) moment {
			if rank == 1 {
				return with(starved(0.3), func(m *moment) { m.worker.timer = 0.8 })
			}
			return with(healthy(), func(m *moment) { m.computes, m.spins, m.throttle, m.clock = 0.6, 0.4, "hw_thermal", 1000 })
		}},
		cause: "lagging_gpu", culprit: "node0 1 1", text: "sleep calls",
	},
	"independent experiments are no ranks": {
		story: story{ranks: 2, noRanks: true, at: func(rank, _ int) moment {
			return with(starved([]float64{0.98, 0.6}[rank]), func(m *moment) { m.trainer.timer = 0.4 * float64(rank) })
		}},
		cause: "host_wait",
	},
	"a small file in a pause is no checkpoint": {
		story: story{ranks: 1, at: during(func(tick int) bool { return tick%30 >= 10 && tick%30 < 25 },
			always(stuck, func(m *moment) { m.trainer = activity{timer: 1, writes: 2e6} }))},
		cause: "host_wait",
	},
	"memory that is filled, used for a while, and then another error": {
		story: story{ranks: 1, exitStatus: new(1), at: during(from(110), always(healthy(), func(m *moment) { m.gibibytes = 76 }))},
		cause: "gpu",
	},
	"memory that is filled at once": {
		story: story{ranks: 1, exitStatus: new(1), at: during(from(118), always(stuck, func(m *moment) { m.gibibytes = 79 }))},
		cause: "out_of_memory", culprit: "node0 0 0",
	},
	"memory that climbs fast, and is last seen at 88%": {
		story: story{ranks: 1, exitStatus: new(1), at: climbing(8, 70.4)}, cause: "out_of_memory", culprit: "node0 0 0", text: "climbing fast",
	},
	"memory that climbs, and is far from full at another error": {
		story: story{ranks: 1, exitStatus: new(1), at: climbing(8, 56)}, cause: "gpu",
	},
	"memory that leaps once to 88%, and then another error": {
		story: story{ranks: 1, exitStatus: new(1), at: climbing(50, 70.4)}, cause: "gpu",
	},
	"a leak that a timeout cuts short": {
		story: story{ranks: 1, exitStatus: new(124), at: leaking}, cause: "gpu", text: "grows by",
	},
	"a hot GPU": {
		story: story{ranks: 2, at: oneRank(1, 0.6, with(healthy(), func(m *moment) { m.throttle, m.clock = "hw_thermal", 1100 }))},
		cause: "throttling", culprit: "node0 1 1", text: "cooling",
	},
	"a low power limit": {
		story: story{ranks: 1, at: always(healthy(), func(m *moment) { m.clock = 900 })},
		cause: "throttling", culprit: "node0 0 0",
	},

	"a rank hangs": {
		story: story{ranks: 4, at: during(from(70), oneRank(3, 0, stuck))},
		cause: "hang", culprit: "node0 3 3", needs: fromPower,
	},
	"a rank hung before the data": {
		story: story{ranks: 4, at: oneRank(3, 0, stuck)}, cause: "hang", culprit: "node0 3 3", needs: fromPower,
	},
	"every rank hangs in a collective": {
		story: story{ranks: 2, at: during(from(70), oneRank(-1, 0, stuck))}, cause: "hang", needs: fromPower,
	},
	"a rank has exited": {
		story: story{ranks: 3, at: during(from(70), oneRank(1, 0, moment{gone: true}))},
		cause: "hang", culprit: "node0 1 1", text: "for why it ended", needs: fromPower,
	},
	"communication is no hang": {
		story: story{ranks: 2, at: during(from(70), always(stuck, func(m *moment) { m.spins, m.nvlink = 1, 105e9 }))},
		cause: "communication", needs: fromPower,
	},
	"small kernels are no hang": {
		story: story{ranks: 2, at: during(from(40), always(stuck, func(m *moment) { m.spins = 0.9 }))}, cause: "small_kernels", needs: fromPower,
	},
	"one GPU that stays in a kernel until its job fails": {
		story: story{ranks: 1, noRanks: true, exitStatus: new(1), at: during(from(70), oneRank(-1, 0, stuck))}, cause: "hang", needs: fromPower,
	},
	"a trainer that gets no CPU": {
		story: story{ranks: 1, at: always(starved(0.3), func(m *moment) { m.trainer = activity{cpu: 0.02, runQueue: 0.96} })},
		cause: "one_process", text: "CPUs of its own",
	},
	"a job that grows to 96% and ends": {
		story: story{ranks: 1, at: func(_, tick int) moment {
			return with(healthy(), func(m *moment) { m.gibibytes, m.gone = 77.4*float64(tick)/110, tick > 110 })
		}},
		cause: "gpu",
	},
	"a last checkpoint is no hang": {
		story: story{ranks: 1, at: during(from(90), saving)}, cause: "checkpoint",
	},
	"a notebook at rest is no hang": {
		story: story{ranks: 1, noRanks: true, exitStatus: new(0), at: during(from(40), always(stuck, func(*moment) {}))},
		cause: "idle",
	},
	"nor is one with several GPUs": {
		story: story{ranks: 2, noRanks: true, noWorkers: true, at: during(from(40), always(stuck, func(*moment) {}))},
		cause: "idle",
	},
	"nor are ranks that rest and then end well": {
		story: story{ranks: 2, exitStatus: new(0), at: during(from(40), always(stuck, func(*moment) {}))},
		cause: "idle",
	},
	"nor are ranks with workers that rest": {
		story: story{ranks: 2, at: during(from(40), always(stuck, func(*moment) {}))}, cause: "idle",
	},
	"ranks that wait on the CPU until they fail": {
		story: story{ranks: 2, exitStatus: new(1), at: during(from(40), always(stuck, func(*moment) {}))},
		cause: "hang", text: "if it sticks again",
	},
	"a leak that ends the job": {
		story: story{ranks: 1, exitStatus: new(1), at: leaking},
		cause: "out_of_memory", culprit: "node0 0 0", text: "exit status 1",
	},
	"the same, seen from afar": {
		story: story{ranks: 1, at: leaking}, cause: "out_of_memory", culprit: "node0 0 0", text: "status is not known",
	},
	"a leak that the job outran": {
		story: story{ranks: 1, exitStatus: new(0), at: leaking}, cause: "gpu", text: "grows by",
	},
	"a full GPU and another error": {
		story: story{ranks: 1, exitStatus: new(1), at: always(healthy(), func(m *moment) { m.gibibytes = 79 })},
		cause: "gpu", text: "for why it failed",
	},
	"no process": {
		story: story{ranks: 2, began: true, exitStatus: new(0), at: always(stuck, func(m *moment) { m.gone = true })},
		cause: "never_used", text: "no model",
	},
	"no process, in a job that may have worked before": {
		story: story{ranks: 2, at: always(stuck, func(m *moment) { m.gone = true })}, cause: "idle", text: "maybe for longer",
	},
	"a long evaluation on the CPU at the end": {
		story: story{ranks: 1, exitStatus: new(0), at: during(from(40), always(stuck, func(m *moment) { m.trainer.cpu = 1 }))},
		cause: "idle", text: "in a job without GPUs",
	},
	"only GPU memory": {
		story: story{ranks: 1, at: always(stuck, func(m *moment) { m.trainer.cpu = 1 })}, cause: "never_used",
	},
	"a lost GPU": {
		story: story{ranks: 2, at: during(from(30), oneRank(1, 0, moment{health: "gpu_lost"}))},
		cause: "gpu_failed", culprit: "node0 1 1",
	},
	"the only GPU is lost": {
		story: story{ranks: 1, at: during(from(30), oneRank(0, 0, moment{health: "gpu_lost"}))},
		cause: "gpu_failed", culprit: "node0 0 0",
	},
	"an Xid stops a rank": {
		story: story{ranks: 2, at: during(from(100), oneRank(1, 0, with(stuck, func(m *moment) { m.health = "xid" })))},
		cause: "gpu_failed", culprit: "node0 1 1",
	},
	"a GPU that came back": {
		story: story{ranks: 1, at: during(nowAndThen, oneRank(0, 0, moment{health: "gpu_lost"}))}, cause: "gpu",
	},
	"a GPU that works though unfit": {
		story: story{ranks: 1, at: always(healthy(), func(m *moment) { m.health = "needs_reset" })}, cause: "gpu",
	},
	"a parked job beside a busy neighbour": {
		story: story{ranks: 1, share: 0.5, at: always(stuck, func(m *moment) { m.neighbour = 0.9 })}, cause: "idle",
	},
	"a job that uses its half of a GPU": {
		story: story{ranks: 1, share: 0.5, at: always(starved(0.47), func(m *moment) { m.neighbour = 0.5 })}, cause: "gpu", text: "share",
	},
}

func culpritOf(v judge.Verdict) string {
	if v.Culprit == nil {
		return ""
	}
	words := []string{v.Culprit.Host}
	for _, number := range []*int{v.Culprit.GPU, v.Culprit.Rank} {
		if number != nil {
			words = append(words, fmt.Sprint(*number))
		}
	}
	return strings.Join(words, " ")
}

func TestWhatLimitsATrainingRun(t *testing.T) {
	for name, want := range stories {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The gap lies before anything begins in the middle of a story.
			for _, way := range []struct {
				signal signal
				step   float64
				gap    [2]int
			}{
				{signal: fromProfiling, step: 0.5}, {signal: fromProfiling, step: 10, gap: [2]int{8, 28}},
				{signal: fromPower, step: 10}, {signal: fromUtilization, step: 0.5},
			} {
				s := want.story
				s.signal, s.step, s.gap = way.signal, way.step, way.gap
				v := s.judged().Verdict
				about := fmt.Sprintf("%+v: %s %s %v", way, v.Explanation, v.Advice, v.Checks)
				if way.signal < want.needs {
					assert.Contains(t, []string{"", want.culprit}, culpritOf(v), about)
					continue
				}
				assert.Equal(t, want.cause, v.Cause, about)
				assert.Equal(t, want.culprit, culpritOf(v), about)
				assert.Contains(t, about, want.text)
				assert.NotEmpty(t, v.Advice, about)
			}
		})
	}
}

func TestTheBudgetHasTheTruthOfAStory(t *testing.T) {
	// Of 120 collections, 20 are start-up, 10 are lost, and the last 30 are rest. In the others the peer computes for 60%.
	r := story{ranks: 2, step: 10, began: true, signal: fromProfiling, gap: [2]int{51, 60}, at: func(rank, tick int) moment {
		if tick <= 20 || tick > 90 {
			return stuck
		}
		return oneRank(0, 0.6, with(healthy(), func(m *moment) { m.computes, m.spins = 1, 0 }))(rank, tick)
	}}.judged()
	for part, ticks := range map[judge.Part]float64{
		judge.Startup: 40, judge.NotMeasured: 20, judge.Idle: 60, judge.Compute: 96, judge.Communication: 24,
	} {
		assert.InDelta(t, 10*ticks, r.Budget[part], 0.02*2400, part.String())
	}
	assert.InDelta(t, 2400, r.Budget.Held(), 1e-6)
	assert.InEpsilon(t, 1/0.6, r.Verdict.Speedup, 0.1)
	assert.EqualValues(t, origin+900, r.IdleSince)
	first := r.Between(origin, origin+200)
	assert.InDelta(t, 400, first[judge.Startup], 1e-6)
}

func TestARankThatHasBeenSlowForTheLastSixthIsNamed(t *testing.T) {
	v := story{ranks: 4, step: 30, signal: fromProfiling, at: during(from(101), oneRank(2, 0.67, healthy()))}.judged().Verdict
	assert.Equal(t, "lagging_gpu node0 2 2", v.Cause+" "+culpritOf(v))
	assert.EqualValues(t, origin+3000, v.Since.Unix())
}

func TestStacksSayWhatTheHostDid(t *testing.T) {
	job := story{ranks: 1, step: 1, signal: fromProfiling, at: always(starved(0.3), func(m *moment) { m.trainer.cpu = 1 })}.job()
	job.GPUs[0].Stacks = slices.Repeat([]judge.Wait{{Parts: judge.Budget{judge.DataLoading: 0.9}}}, storyLength)
	r := judge.Judge(job)
	assert.Equal(t, "data_loading", r.Verdict.Cause)
	assert.InEpsilon(t, 0.9*0.7*storyLength, r.Budget[judge.DataLoading], 0.02)
}

func TestAHangSaysSinceWhen(t *testing.T) {
	v := story{ranks: 2, step: 10, signal: fromProfiling, at: during(from(71), oneRank(1, 0, stuck))}.judged().Verdict
	assert.EqualValues(t, origin+700, v.Since.Unix())
	assert.InDelta(t, 2*500, v.LostGPUSeconds, 1)
}

func TestAJobThatCountsStepsDoesNotHang(t *testing.T) {
	job := story{ranks: 2, step: 10, signal: fromProfiling, at: during(from(40), oneRank(-1, 0, stuck))}.job()
	job.Advanced = origin + 10*storyLength - 1
	assert.NotEqual(t, "hang", judge.Judge(job).Verdict.Cause)

	job.Advanced = origin + 695
	v := judge.Judge(job).Verdict
	assert.Equal(t, "hang", v.Cause)
	assert.EqualValues(t, origin+700, v.Since.Unix())
}

func TestTooLittleDataGivesNoVerdict(t *testing.T) {
	v := story{ranks: 2, step: 1, gap: [2]int{20, 100}, at: always(healthy(), func(*moment) {})}.judged().Verdict
	assert.Equal(t, "unknown", v.Cause)
	assert.Contains(t, v.Explanation, "missing")
}

func TestRanksThatTakeTurnsAtBeingLateAreNotBlamed(t *testing.T) {
	for seed := range uint64(10) {
		late := rand.New(rand.NewPCG(seed, 2)).Perm(storyLength + 1)
		v := story{ranks: 4, step: 10, seed: seed, signal: fromProfiling, at: func(rank, tick int) moment {
			return oneRank(late[tick]%4, 0.6, healthy())(rank, tick)
		}}.judged().Verdict
		assert.Nil(t, v.Culprit, "seed %d: %s", seed, v.Explanation)
	}
}

func TestASlowHostAmongMany(t *testing.T) {
	v := story{ranks: 32, step: 10, signal: fromProfiling, at: func(rank, tick int) moment {
		return oneRank(16+rank%8, 0.6, starved(0.6))(rank, tick)
	}}.judged().Verdict
	require.Equal(t, "lagging_gpu", v.Cause)
	assert.Equal(t, "node2", culpritOf(v))
}

func BenchmarkJudge512GPUs(b *testing.B) {
	job := story{ranks: 512, step: 10, signal: fromProfiling, at: oneRank(300, 0.7, healthy())}.job()
	for b.Loop() {
		require.Equal(b, "node37 4 300", culpritOf(judge.Judge(job).Verdict))
	}
}

func TestAHangIsFoundThoughItsLauncherIsSlowToExit(t *testing.T) {
	hangs := during(from(50), oneRank(1, 0, stuck))
	v := story{ranks: 2, step: 1, signal: fromProfiling, exitStatus: new(1), at: func(rank, tick int) moment {
		if tick >= 90 {
			return moment{gone: true}
		}
		return hangs(rank, tick)
	}}.judged().Verdict
	assert.Equal(t, "hang node0 1 1", v.Cause+" "+culpritOf(v))
}

func TestACrashBeforeAnyWorkIsAFailedStartUp(t *testing.T) {
	for _, cpu := range []float64{0, 1} {
		loaded := always(stuck, func(m *moment) { m.trainer.cpu = cpu })
		v := story{ranks: 2, step: 0.5, began: true, exitStatus: new(1), at: loaded}.judged().Verdict
		assert.Equal(t, "startup", v.Cause)
		assert.Contains(t, v.Explanation, "before its GPUs had begun to work")
		assert.Contains(t, v.Advice, "why it failed")
	}
}

func TestARunThatIsMostlyStartUpAlsoSaysWhatLimitsItsWork(t *testing.T) {
	v := story{ranks: 1, step: 0.5, began: true, signal: fromProfiling, at: func(_, tick int) moment {
		if tick < 80 {
			return stuck
		}
		return with(healthy(), func(m *moment) { m.kernels = fp32 })
	}}.judged().Verdict
	assert.Equal(t, "startup", v.Cause)
	assert.Contains(t, v.Explanation, "32-bit arithmetic")
	assert.Contains(t, v.Advice, "bf16")
}

func TestLowerPrecisionDoesNotShortenTheHostsTime(t *testing.T) {
	v := story{ranks: 1, step: 1, signal: fromProfiling, at: always(starved(0.85), func(m *moment) { m.kernels = fp32 })}.judged().Verdict
	require.Equal(t, "precision", v.Cause)
	assert.InEpsilon(t, 1/(0.15+0.85/16), v.Speedup, 0.05)
}

func TestASaveThatOnlyStacksShowIsChargedWithThePeersWait(t *testing.T) {
	uploads := func(tick int) bool { return tick%20 >= 10 }
	job := story{ranks: 4, step: 1, signal: fromProfiling, at: during(uploads, oneRank(0, 0, stuck))}.job()
	job.GPUs[0].Stacks = make([]judge.Wait, storyLength)
	for step := range storyLength {
		if uploads(step + 1) {
			job.GPUs[0].Stacks[step].Parts[judge.Checkpoint] = 1
		}
	}
	v := judge.Judge(job).Verdict
	assert.Equal(t, "checkpoint node0 0 0", v.Cause+" "+culpritOf(v))
	assert.InEpsilon(t, 2, v.Speedup, 0.1)
}

func TestTheSpeedUpIsAnUpperBound(t *testing.T) {
	v := story{ranks: 2, step: 1, signal: fromProfiling, at: oneRank(-1, 0.26, stuck)}.judged().Verdict
	require.Equal(t, "communication", v.Cause)
	assert.GreaterOrEqual(t, v.Speedup, 1/0.26)
	assert.Less(t, v.Speedup, 1.2/0.26)

	// All of the wait is for data, and the samples show nine tenths of it.
	job := story{ranks: 1, step: 1, signal: fromProfiling, at: always(starved(0.3), func(m *moment) { m.trainer.cpu = 1 })}.job()
	job.GPUs[0].Stacks = slices.Repeat([]judge.Wait{{Parts: judge.Budget{judge.DataLoading: 0.9}}}, storyLength)
	assert.InEpsilon(t, 1/0.3, judge.Judge(job).Verdict.Speedup, 0.02)
}

func TestSmallKernelsSayWhatFasterLaunchesWouldGain(t *testing.T) {
	v := story{ranks: 1, step: 1, signal: fromProfiling, at: always(starved(0.2), func(m *moment) { m.kernels = tiny })}.judged().Verdict
	assert.Contains(t, v.Explanation, "about 5.0 times as fast")
}

func TestAJobThatRestsMuchIsNotToldToTakeMoreGPUs(t *testing.T) {
	pauses := func(tick int) bool { return tick%60 >= 20 && tick%60 < 40 }
	v := story{ranks: 1, step: 10, signal: fromProfiling, at: during(pauses, always(stuck, func(*moment) {}))}.judged().Verdict
	require.Equal(t, "gpu", v.Cause)
	assert.Contains(t, v.Advice, "Rest takes 33%")
	assert.NotContains(t, v.Advice, "more GPUs")
}
