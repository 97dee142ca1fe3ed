package report

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/store/timerange"
	"github.com/gpuproc/gpuproc/internal/testing/batch"
)

func eventAt(second float64, kind EventKind, text string, number float64) Event {
	return Event{Kind: kind, At: timerange.Time(origin + second), Text: text, Number: number}
}

// during is a gauge that has points only between two times.
func during(v, from, to float64) func(float64) float64 {
	return func(t float64) float64 {
		if t < from || t > to {
			return -1
		}
		return v
	}
}

// hostOf is some GPUs that each draw 400 W and are idle.
func hostOf(gpus int) story {
	s := story{}
	for i := range gpus {
		g := gpuAttributes(i)
		s["hw.power"+g], s["hw.energy"+g], s["hw.gpu.utilization hw.gpu.task=general"+g] = steady(400), rising(400, 0, 1e9), steady(0)
	}
	return s
}

func gpuAttributes(index int) string { return fmt.Sprintf(" hw.id=GPU-%d gpu.index=%[1]d", index) }

// running adds a process that keeps a GPU 90% busy between two times.
func (s story) running(gpu int, process string, from, to float64) story {
	s["process.gpu.memory.usage "+process+gpuAttributes(gpu)] = during(4<<30, from, to)
	s["hw.gpu.utilization hw.gpu.task=general"+gpuAttributes(gpu)] = steady(0.9)
	return s
}

const trainer = "process.pid=11 process.title=train.py process.owner=ada"

// command is a watched command, PID 10, that runs from second 2 to 102 and starts PID 11.
func command(status float64, more ...Event) []Event {
	return slices.Concat(
		[]Event{eventAt(2, EventStart, "sh", 0), eventAt(2, EventProcess, "10", 0), eventAt(2, EventProcess, "11", 10)},
		more,
		[]Event{eventAt(102, EventExit, "", status), eventAt(102, EventEnd, "", 0)},
	)
}

// watch tells 104 seconds of a story, with its events among them.
func (s story) watch(o Options, events []Event) (*Report, error) {
	data := o.NewData()
	for t := 0.0; t <= 104; t++ {
		for len(events) > 0 && timerange.Seconds(events[0].At) <= origin+t {
			o.Read(data, EventBatch(events[0]))
			events = events[1:]
		}
		o.Read(data, batch.Of("node", s.points(t)...))
	}
	return Build(data, &o, Source{Name: "a test"})
}

func (s story) watched(t *testing.T, o Options, events []Event) *Report {
	t.Helper()
	r, err := s.watch(o, events)
	require.NoError(t, err)
	return r
}

func noteOfKind(r *Report, kind NoteKind) (texts string) {
	for _, n := range r.Notes {
		if n.Kind == kind {
			texts += n.Text
		}
	}
	return texts
}

func gpuNames(r *Report) (names []string) {
	for _, g := range r.GPUs {
		names = append(names, g.Name)
	}
	return names
}

func TestAWatchedCommandHasItsOwnGPUsTimeAndStatus(t *testing.T) {
	s := hostOf(4).running(2, trainer, 0, 104).running(0, "process.pid=7 process.title=other.py", 0, 104)
	r := s.watched(t, Options{Price: 3.6}, command(0))
	assert.Equal(t, []string{"2"}, gpuNames(r))
	assertFigures(t, map[string]float64{"joules": 40000, "gpu_seconds": 100, "cost": 0.1}, &r.Period)
	assert.Equal(t, new(0), r.ExitStatus)
	assert.Equal(t, &Job{User: "ada", Command: "train.py", Hosts: []string{"node"}}, r.Job)
	assert.Empty(t, r.Notes)

	r = s.watched(t, Options{}, append(command(137), eventAt(103, EventSurvivor, "11", 60<<30)))
	assert.Contains(t, noteOfKind(r, NoteCommandFailed), "137, which stands for SIGKILL")
	assert.Contains(t, noteOfKind(r, NoteSurvivor), "PID 11 (train.py) outlived the command and still holds 60.0 GiB")
}

func TestARecordingThatIsCutOrJoinedSaysSo(t *testing.T) {
	s := hostOf(1).running(0, trainer, 0, 104)
	r := s.watched(t, Options{}, command(0)[:3])
	assert.Nil(t, r.ExitStatus)
	assert.Contains(t, noteOfKind(r, NoteGap), "ends before the command did")

	two := command(5, eventAt(40, EventExit, "", 0), eventAt(40, EventEnd, "", 0), eventAt(60, EventStart, "sh", 0),
		eventAt(60, EventProcess, "11", 0))
	_, err := s.watch(Options{}, two)
	require.ErrorIs(t, err, ErrSeveralRuns)
	r = s.watched(t, Options{From: timerange.Time(origin + 50)}, two)
	assert.Equal(t, new(5), r.ExitStatus)
	assertFigures(t, map[string]float64{"seconds": 42}, &r.Period)
}

func TestFlagsThatChooseNothingDoNotCostAWatchedRun(t *testing.T) {
	s := hostOf(2).running(1, trainer, 0, 104)
	for _, selector := range []Selector{{Port: "1"}, {Job: "1"}, {Pod: "p"}, {Host: "elsewhere"}, {GPUs: []string{"7"}}} {
		r := s.watched(t, Options{Selector: selector, JustWatched: true}, command(0))
		assert.Equal(t, []string{"1"}, gpuNames(r), selector)
		assert.NotEmpty(t, noteOfKind(r, NoteChoice), selector)
		_, err := s.watch(Options{Selector: selector}, command(0))
		require.Error(t, err, "a recording can be read again with the right flags")
	}

	r := hostOf(2).watched(t, Options{Selector: Selector{Port: "1"}, JustWatched: true}, command(0))
	assert.Len(t, r.GPUs, 2)
	assert.Contains(t, r.Estimated, "joules")
}

func TestInAContainerWithTheHostsPIDs(t *testing.T) {
	inContainer := eventAt(2, EventContainer, "", 0)
	s := hostOf(4).running(0, "process.pid=7001", 0, 104).running(1, "process.pid=7002", 12, 92)
	r := s.watched(t, Options{}, command(0, inContainer))
	assert.Equal(t, []string{"1"}, gpuNames(r), "the other process was there before the command")
	assertFigures(t, map[string]float64{"joules": 40000}, &r.Period)
	assert.Subset(t, r.Estimated, []string{"joules", "gpu_seconds", "avg_gpu_utilization"})
	assert.Contains(t, noteOfKind(r, NoteWholeGPU), "whole GPU's")

	assert.Equal(t, []string{"0"}, gpuNames(s.watched(t, Options{}, command(0, inContainer, eventAt(2, EventVisibleGPU, "0", 0)))))
	assert.Empty(t, hostOf(2).watched(t, Options{}, command(0, inContainer)).GPUs, "nothing used a GPU")
	r = s.watched(t, Options{}, command(0))
	assert.Empty(t, r.GPUs, "on a host, other processes are not the command's")
	assert.Contains(t, noteOfKind(r, NoteNotOnGPU), "others used GPU 0, GPU 1")
}

// counts are lines of GPUPROC_MARKS, one each second after a time.
func counts(kind EventKind, from, to, first, perSecond float64) (events []Event) {
	for t := from + 1; t <= to; t++ {
		events = append(events, eventAt(t, kind, "", first+(t-from)*perSecond))
	}
	return events
}

func stageAt(second float64, name string) []Event {
	return []Event{eventAt(second+0.001, EventStage, name, 0)}
}

func TestMarks(t *testing.T) {
	s := hostOf(1).running(0, trainer, 0, 104)
	report := func(events ...[]Event) *Report {
		return s.watched(t, Options{}, command(0, slices.Concat(events...)...))
	}

	t.Run("stages", func(t *testing.T) {
		r := report(stageAt(10, "train"), stageAt(10, "train"), counts(EventSteps, 10, 50, 0, 2), stageAt(50, "eval"),
			stageAt(60, "train"), counts(EventSteps, 60, 100, 80, 4))
		require.Len(t, r.Stages, 2)
		assert.Len(t, r.Stages[0].Spans, 2)
		// 80 steps in 40 s and 160 in 40 s, at 400 W, and 2 s more before the command's end.
		assertFigures(t, map[string]float64{
			"steps": 240, "steps_per_second": 3, "joules_per_step": 400.0 / 3, "seconds": 82, "joules": 32800, "avg_gpu_utilization": 0.9,
		}, &r.Stages[0])
		assert.InEpsilon(t, 0.9*82, r.Stages[0].Budget.Get("compute").Value, 0.01)
		assert.Empty(t, r.Stages[0].Partial)
		assertFigures(t, map[string]float64{"steps": 240}, &r.Period)
		assert.Equal(t, "the command counted no steps in that time", r.Stages[1].Absent["joules_per_step"])
	})
	t.Run("a resumed job", func(t *testing.T) {
		r := report(counts(EventTokens, 30, 100, 5e9, 1000))
		assertFigures(t, map[string]float64{"tokens": 69000, "tokens_per_second": 1000, "joules_per_1000_tokens": 400}, &r.Period)
	})
	t.Run("a shell loop with one count per stage", func(t *testing.T) {
		r := report(stageAt(10, "a"), counts(EventTokens, 29, 30, 0, 9000), stageAt(30, "b"), counts(EventTokens, 59, 60, 9000, 3000))
		assertFigures(t, map[string]float64{"tokens": 9000, "tokens_per_second": 450}, &r.Stages[0])
		assertFigures(t, map[string]float64{"tokens": 3000, "tokens_per_second": 100}, &r.Stages[1])
		assertFigures(t, map[string]float64{"tokens": 12000, "tokens_per_second": 240}, &r.Period)
	})
	t.Run("a total that starts over", func(t *testing.T) {
		r := report(counts(EventSteps, 10, 50, 0, 1), counts(EventSteps, 50, 90, 0, 1))
		assertFigures(t, map[string]float64{"steps": 80, "steps_per_second": 1}, &r.Period)
		assert.Contains(t, r.Partial, "steps_per_second")
		assert.Contains(t, noteOfKind(r, NoteMarks), "started over")
	})
	t.Run("lines that a buffer lets out at the end", func(t *testing.T) {
		r := report([]Event{eventAt(101, EventSteps, "", 1), eventAt(101.001, EventSteps, "", 2), eventAt(101.002, EventSteps, "", 500)})
		assertFigures(t, map[string]float64{"steps": 500, "steps_per_second": 5}, &r.Period)
		assert.Contains(t, r.Estimated, "steps_per_second")
	})
	t.Run("too many stages", func(t *testing.T) {
		var events []Event
		for i := range 90 {
			events = append(events, stageAt(float64(3+i), fmt.Sprint(i))...)
		}
		r := report(events)
		require.Len(t, r.Stages, MaxStages)
		assertFigures(t, map[string]float64{"seconds": 1}, &r.Stages[MaxStages-1])
		assert.Contains(t, noteOfKind(r, NoteMarks), "more than 64 names")
	})
	t.Run("a stage that comes too often", func(t *testing.T) {
		events := stageAt(3, "load")
		for i := range 1100 {
			events = append(events, stageAt(4+float64(i)/20, []string{"train", "eval"}[i%2])...)
		}
		r := report(events)
		require.Len(t, r.Stages, 3)
		assert.NotContains(t, r.Stages[0].Partial, "seconds")
		assert.Contains(t, r.Stages[1].Partial, "seconds")
	})
}

func TestAStageWhoseBeginningWasReadAfterAGapIsPartial(t *testing.T) {
	s := hostOf(1).running(0, trainer, 0, 104)
	for name, value := range s {
		s[name] = func(t float64) float64 { return max(during(value(t), 0, 30)(t), during(value(t), 50, 104)(t)) }
	}
	// The job takes a step each second, and began b at second 40.
	r := s.watched(t, Options{}, command(0, slices.Concat(stageAt(10, "a"), counts(EventSteps, 10, 30, 0, 1),
		[]Event{eventAt(50, EventSteps, "", 30)}, stageAt(50, "b"), counts(EventSteps, 50, 80, 40, 1),
		stageAt(80, "c"), counts(EventSteps, 80, 100, 70, 1))...))
	assert.Subset(t, r.Stages[1].Partial, []string{"seconds", "joules", "steps_per_second"})
	assert.Empty(t, r.Stages[2].Partial)
}

func TestAMillionMarksTakeLittleMemoryAndStayExactAtStages(t *testing.T) {
	p := progress{}
	for i := 1.0; i <= 1e6; i++ {
		p.add(i/10, i)
		if i == 123456 {
			p.edges = append(p.edges, i/10+0.01)
		}
	}
	assert.Less(t, len(p.points), maxProgressPoints)
	a := p.over(timerange.Window{From: p.edges[0], To: 1e6})
	assert.InDelta(t, 1e6-123456, a.count.Value, 0)
	assert.InEpsilon(t, 10, a.rate.Value, 1e-9)
}

func TestAWatchOfAPartOfAJobNamesNoFlagThatWasNotGiven(t *testing.T) {
	s := hostOf(1).running(0, trainer+" hpc.job.id=1", 0, 104)
	events := []Event{eventAt(20, EventStart, "", 0), eventAt(80, EventEnd, "", 0)}
	note := noteOfKind(s.watched(t, Options{Selector: Selector{Job: "1"}}, events), NotePartOfJob)
	assert.Contains(t, note, "goes on after the watch")
	assert.NotContains(t, note, "--")
}

func TestALogWithoutProcessesHasThePeakOfItsGPUs(t *testing.T) {
	r, err := hostOf(1).with(story{
		"hw.gpu.utilization hw.gpu.task=general" + gpuAttributes(0): steady(0.9),
		"hw.gpu.memory.usage" + gpuAttributes(0):                    func(t float64) float64 { return (20 + min(t, 30)) * (1 << 30) },
	}).tell(&Options{}, 60, 1)
	require.NoError(t, err)
	peak, _, marks := r.PeakVRAM()
	assert.EqualValues(t, 50<<30, peak.Value)
	assert.Equal(t, []string{MarkEstimated}, marks)
}

func TestWorkersThatAreMadeAnewEachEpochLeaveEveryValueWhole(t *testing.T) {
	const seconds, epoch, workers, job = 300, 3, 32, " slurm.job.id=7 process.title=train.py process.owner=ada"
	o := &Options{}
	data := o.NewData()
	host := hostOf(1).running(0, "process.pid=11"+job, 0, seconds).with(story{
		"hw.gpu.utilization hw.gpu.task=general" + gpuAttributes(0): steady(0.2),
		"process.cpu.time cpu.mode=user process.pid=11" + job:       rising(0.2, 0, seconds),
		"process.memory.usage process.pid=11" + job:                 steady(1 << 30),
	})
	rates := map[string]float64{
		"process.cpu.time cpu.mode=user": 0.9, "process.cpu.time cpu.mode=system": 0.05, "process.io disk.io.direction=read": 1e6,
		"process.wait.time process.wait.reason=cpu": 0.01, "process.wait.time process.wait.reason=timer": 0.01,
	}
	require.Greater(t, seconds/epoch*workers*len(rates), timerange.MaxSeries)
	for second := range seconds + 1 {
		points, at, born := host.points(float64(second)), origin+float64(second), max(second-1, 0)/epoch*epoch
		for worker := range workers {
			labels, start := fmt.Sprint(" process.pid=", 100+born*workers+worker, job), origin+float64(born)
			points = append(points, batch.Point{Series: "process.memory.usage" + labels, At: at, Value: 1 << 30})
			for series, rate := range rates {
				points = append(points, batch.Point{Series: series + labels, At: at, Start: start, Value: rate * (at - start)})
			}
		}
		data.Read(batch.Of("node", points...))
	}
	r, err := Build(data, o, Source{Name: "a test"})
	require.NoError(t, err)
	assert.False(t, data.Dropped)
	assert.Empty(t, r.Partial)
	assert.InEpsilon(t, 400*seconds, r.Cost.Get("joules").Value, 0.01)
	assert.Equal(t, "data_loading", r.Limit.Cause)
	assert.Contains(t, r.Limit.Advice, "from 32")
}
