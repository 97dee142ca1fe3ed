package live

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
	"github.com/gpuproc/gpuproc/internal/testing/batch"
)

const (
	origin = 1.7e9
	card   = " hw.id=GPU-a gpu.index=0"
	ended  = -1
)

// apply applies one collection of a host, in which the value ended stands for a staleness marker.
func apply(s *State, host string, second float64, values map[string]float64) *Snapshot {
	var points []batch.Point
	for name, v := range values {
		points = append(points, batch.Point{Series: name, At: origin + second, Value: v, Ended: v == ended})
	}
	snapshots := s.Apply(batch.Of(host, points...))
	if len(snapshots) > 0 {
		return snapshots[0]
	}
	return nil
}

func TestEachHostHasItsOwnState(t *testing.T) {
	s := NewState()
	apply(s, "b", 0, map[string]float64{"hw.power" + card: 100})
	apply(s, "a", 9000, map[string]float64{"hw.power" + card: 700})
	hosts := s.Hosts()
	require.Len(t, hosts, 2)
	assert.Equal(t, "a", hosts[0].Host)
	assert.Equal(t, opt.Some(700), hosts[0].GPUs[0].Get(gpu.Power))
	assert.Equal(t, opt.Some(100), hosts[1].GPUs[0].Get(gpu.Power))
}

func TestTheLatestStateCountsAndAnEndedHolderGoes(t *testing.T) {
	const state, held = "gpu.workload.state" + card + " gpu.workload.class=", "gpu.allocation hpc.job.id=7" + card
	s := NewState()
	g := apply(s, "h", 0, map[string]float64{"hw.power" + card: 1, state + "idle": 1, held: 1}).GPUs[0]
	assert.Equal(t, "job 7", g.HeldBy())
	g = apply(s, "h", 1, map[string]float64{"hw.power" + card: 1, state + "memory_bound": 1, held: ended}).GPUs[0]
	assert.Equal(t, classify.MemoryBound, g.Class)
	assert.Empty(t, g.Holders)
}

// To scancel, the last task's own number means the whole array.
func TestAProcessOfAnArrayIsNamedByItsTask(t *testing.T) {
	s := apply(NewState(), "h", 0, map[string]float64{
		"hw.power" + card: 1, "gpu.allocation hpc.job.id=600 hpc.job.array.id=600 hpc.job.array.task=12" + card: 1,
		"process.gpu.memory.usage process.pid=5 hpc.job.id=600" + card: 1, "process.gpu.memory.usage process.pid=6 hpc.job.id=7" + card: 1,
	})
	require.Len(t, s.Processes, 2)
	assert.Equal(t, []string{"600_12", "7"}, []string{s.Processes[0].JobID(), s.Processes[1].JobID()})
}

func TestLingeringCountersShowNothing(t *testing.T) {
	s := NewState()
	collection := func(gauge float64) map[string]float64 {
		return map[string]float64{
			"hw.power" + card: gauge, "hw.energy" + card: 5, "process.memory.usage process.pid=7": gauge, "process.io process.pid=7": 5,
		}
	}
	now := apply(s, "h", 0, collection(1))
	assert.Equal(t, []int{1, 1}, []int{len(now.GPUs), len(now.Processes)})
	now = apply(s, "h", 1, collection(ended))
	assert.Empty(t, now.GPUs)
	assert.Empty(t, now.Processes)
}

func TestAProcessKeepsItsStartWhenOnlyItsCountersStartAnew(t *testing.T) {
	const born = origin - 60
	for name, c := range map[string]struct {
		title       string
		start, want float64
	}{
		"it is renamed":               {title: "b", start: origin + 1, want: born},
		"its start is not known":      {title: "a", start: origin + 2, want: born},
		"another process has its PID": {title: "b", start: origin + 1.5, want: origin + 1.5},
	} {
		s := NewState()
		startedAt := func(second, start float64, title string) time.Time {
			process := " process.pid=7 process.title=" + title
			return s.Apply(batch.Of("h",
				batch.Point{Series: "process.memory.usage" + process, At: origin + second, Value: 1},
				batch.Point{Series: "process.cpu.time cpu.mode=user" + process, At: origin + second, Start: start, Value: origin + second - start},
			))[0].Processes[0].Started
		}
		assert.Equal(t, reader.Time(born), startedAt(0, born, "a"), name)
		assert.Equal(t, reader.Time(born), startedAt(1, born, "a"), name)
		assert.Equal(t, reader.Time(c.want), startedAt(2, c.start, c.title), name)
		assert.Equal(t, reader.Time(c.want), startedAt(3, c.start, c.title), name)
	}
}

func TestARateNeverReachesAcrossAGapOrAReset(t *testing.T) {
	s := NewState()
	for _, c := range []struct {
		second, bytes float64
		want          opt.Float
		afterGap      bool
	}{
		{second: 0, bytes: 100}, {second: 1, bytes: 150, want: opt.Some(50)}, {second: 2, bytes: 170, want: opt.Some(20)},
		{second: 9, bytes: 900, afterGap: true}, {second: 10, bytes: 910, want: opt.Some(10)}, {second: 11, bytes: 5},
	} {
		now := apply(s, "h", c.second, map[string]float64{"system.disk.io disk.io.direction=write": c.bytes})
		assert.Equal(t, c.want, now.System.Disk[1], "at %g s", c.second)
		assert.Equal(t, c.afterGap, now.AfterGap, "at %g s", c.second)
	}
}

func TestTheViewFollowsAClockThatStepsBack(t *testing.T) {
	for name, lostCollections := range map[string]int{"hw.energy" + card: 0, "hw.gpu.memory.usage" + card: lateBatches} {
		s := NewState()
		for i := range 10 {
			second := float64(i)
			if i >= 3 {
				second -= 3600
			}
			now := apply(s, "h", second, map[string]float64{"hw.power" + card: float64(i), name: 400 * float64(i)})
			if i >= 3 && i < 3+lostCollections {
				continue
			}
			require.NotNil(t, now, "%s, collection %d", name, i)
			assert.Equal(t, opt.Some(float64(i)), now.GPUs[0].Get(gpu.Power))
			assert.Equal(t, reader.Time(origin+second), now.At)
		}
	}
}

func TestAnEngineThatIsDownShowsNoValues(t *testing.T) {
	const engine = " server.address=h server.port=1"
	const status, tokens = "inference.status" + engine + " inference.state=", "inference.tokens gen_ai.token.type=output" + engine
	s := NewState()
	apply(s, "h", 0, map[string]float64{status + "up": 1, tokens: 10})
	now := apply(s, "h", 1, map[string]float64{status + "up": 1, tokens: 50})
	assert.False(t, now.Collected)
	assert.Equal(t, []Engine{{Address: "h:1", State: "up", OutputRate: opt.Some(40)}}, now.Engines)
	now = apply(s, "h", 2, map[string]float64{status + "up": ended, status + "down": 1, tokens: 50})
	assert.Equal(t, []Engine{{Address: "h:1", State: "down"}}, now.Engines)
}

func TestSilenceIsJudgedByTheHostsOwnStep(t *testing.T) {
	heard := time.Now()
	s := Snapshot{Heard: heard, Step: 10 * time.Second}
	assert.Zero(t, s.Silence(heard.Add(20*time.Second)))
	assert.Equal(t, 30*time.Second, s.Silence(heard.Add(30*time.Second)))
}
