package gpuclassifyprocessor

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/flat"
)

const (
	interval = 10
	hour     = 3600
	day      = 24 * hour
)

// collection returns the points of a busy GPU that job 7 holds. It is taken at one second and stamped with another.
func collection(taken, stamped int, metered bool) []string {
	lines := busy("a", stamped)
	if metered {
		lines = append(lines, fmt.Sprintf("a %d hw.energy hw.id=GPU-1 %d", stamped, 1000+300*taken))
	}
	return append(lines, fmt.Sprintf("a %d gpu.allocation hw.id=GPU-1 hpc.job.id=7 1", stamped))
}

// ledger adds up the rise of the time counters, as a backend would, by metric and class.
type ledger struct{ last, seconds map[[2]string]float64 }

func newLedger() *ledger {
	return &ledger{last: map[[2]string]float64{}, seconds: map[[2]string]float64{}}
}

func (l *ledger) add(points flat.Points) {
	for _, p := range slices.Concat(points.Named("gpu.workload.time"), points.Named("gpu.allocation.time")).Live() {
		key := [2]string{p.Name, p.Attributes["gpu.workload.class"]}
		l.seconds[key] += max(p.Value-l.last[key], 0)
		l.last[key] = p.Value
	}
}

func (l *ledger) sum(metric string) (seconds float64) {
	for key, s := range l.seconds {
		if key[0] == metric {
			seconds += s
		}
	}
	return seconds
}

func TestAClockStepCostsOneCollectionAndOneWarning(t *testing.T) {
	for _, step := range []int{-day, -hour, -200, 60, hour, day} {
		for _, metered := range []bool{false, true} {
			b, l, verdicts := newBench(t, nil), newLedger(), 0
			for taken := 0; taken <= 600; taken += interval {
				stamped := taken
				if taken > 300 {
					stamped += step
				}
				b.now = b.now.Add(interval * time.Second)
				out := b.send(collection(taken, stamped, metered)...)
				l.add(out)
				for _, p := range out.Named("gpu.workload.state").Live() {
					require.Equal(t, timestamp(stamped).AsTime(), p.At)
					verdicts++
				}
			}
			assert.Equal(t, 60, verdicts, step)
			assert.Equal(t, 590.0, l.sum("gpu.workload.time"), step)
			assert.Equal(t, 590.0, l.sum("gpu.allocation.time"), step)
			assert.Equal(t, 1, b.logs.Len(), step)
		}
	}
}

func TestOneBatchADayAheadIsNotBilledAndPoisonsNothing(t *testing.T) {
	b, l := newBench(t, nil), newLedger()
	for taken := 0; taken <= 100; taken += interval {
		stamped := taken
		if taken == 50 {
			stamped += day
		}
		// The second GPU is missing from the wrong batch, and must not be taken for silent.
		lines := collection(taken, stamped, false)
		if taken != 50 {
			lines = append(lines, fmt.Sprintf("a %d hw.gpu.memory.usage hw.id=GPU-2 1", stamped))
		}
		out := b.send(lines...)
		assert.Empty(t, out.Ended())
		assert.Equal(t, taken != 50, len(out.Named("gpu.workload.state")) == 2)
		l.add(out.Where(func(p *flat.Point) bool { return p.Attributes["hw.id"] == "GPU-1" }))
	}
	assert.Equal(t, 100.0, l.sum("gpu.allocation.time"))
	assert.Equal(t, 1, b.logs.Len())
}

func TestAGPUThatFallsSilentInAReplayIsForgotten(t *testing.T) {
	b := newBench(t, nil)
	b.send(append(busy("a", 0), "a 0 hw.gpu.memory.usage hw.id=GPU-2 1")...)
	var out flat.Points
	for second := interval; second <= 130; second += interval {
		out = b.send(busy("a", second)...)
	}
	assert.Len(t, out.Named("gpu.workload.state", "hw.id", "GPU-2").Ended(), 1)
}

// A run is damaged at random, and then cut and merged at random. Whatever happens, no more time is counted than has
// passed, and each kind of damage loses no more than it must.
func TestTimeIsNeverCountedTwiceOrInvented(t *testing.T) {
	const collections = 60
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 11))
		live, metered, damaged := random.IntN(2) == 0, random.IntN(2) == 0, seed%8 != 0
		b, l := newBench(t, nil), newLedger()
		var sent [][]string
		var waiting []string
		send := func(lines []string, flush bool) {
			waiting = append(waiting, lines...)
			n := len(waiting)
			if !flush {
				n = random.IntN(n + 1)
			}
			l.add(b.send(waiting[:n]...))
			waiting = waiting[n:]
		}
		taken, offset, mayLose, calm := 0, 0, 0, 0
		next := func() []string {
			taken += interval
			if live {
				b.now = b.now.Add(interval * time.Second)
			}
			sent = append(sent, collection(taken, taken+offset, metered))
			return sent[len(sent)-1]
		}
		for range collections {
			calm++
			if !damaged || calm < 5 {
				send(next(), false)
				continue
			}
			calm = 0
			send(nil, true)
			switch random.IntN(7) {
			case 0: // A queue sends a run of collections again.
				from := max(len(sent)-1-random.IntN(20), 0)
				send(slices.Concat(sent[from:min(from+1+random.IntN(4), len(sent))]...), true)
			case 1: // Two collections change places.
				first, second := next(), next()
				send(second, true)
				send(first, true)
			case 2: // Collections are lost.
				lost := 1 + random.IntN(30)
				for range lost {
					next()
					sent = sent[:len(sent)-1]
				}
				mayLose += (lost + 2) * interval
			case 3: // The clock steps, further than any run is long.
				offset += []int{-1, 1}[random.IntN(2)] * (2*hour + random.IntN(day))
				mayLose += interval
			case 4: // One batch has a wrong time.
				next()
				sent = sent[:len(sent)-1]
				send(collection(taken, taken+offset+[]int{-day, day}[random.IntN(2)], metered), true)
			case 5: // The processor restarts.
				now := b.now
				b = newBench(t, nil)
				b.now, sent = now, nil
				mayLose += interval
			}
		}
		for range 3 {
			send(next(), true)
		}

		truth := float64(taken - interval)
		for _, metric := range []string{"gpu.workload.time", "gpu.allocation.time"} {
			require.LessOrEqual(t, l.sum(metric), truth, "seed %d, %s", seed, metric)
			require.GreaterOrEqual(t, l.sum(metric), truth-float64(mayLose), "seed %d, %s", seed, metric)
			require.Zero(t, l.seconds[[2]string{metric, "idle"}], "seed %d, %s", seed, metric)
			if !damaged {
				require.Equal(t, truth, l.seconds[[2]string{metric, "tensor_heavy_compute"}], "seed %d, %s", seed, metric)
			}
		}
	}
}
