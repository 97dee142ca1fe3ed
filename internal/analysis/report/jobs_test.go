package report

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/batch"
)

func TestTheOnlyJobIsChosenWithItsGPUs(t *testing.T) {
	for name, s := range map[string]story{
		"a scheduled job": hostOf(4).running(1, "process.pid=1 hpc.job.id=7", 0, 60).running(3, "process.pid=2 hpc.job.id=7", 0, 60),
		"numbered ranks": hostOf(4).running(1, "process.pid=1 process.title=rank0", 0, 60).running(3,
			"process.pid=2 process.title=rank1", 0, 60),
		"beside a display server": hostOf(4).running(1, trainer, 0, 60).running(3, trainer, 0, 60).with(story{
			"process.gpu.memory.usage process.pid=5 process.title=Xorg" + gpuAttributes(0): steady(4 << 20),
			"process.gpu.utilization process.pid=5 process.title=Xorg" + gpuAttributes(0):  steady(0),
		}),
		"beside a desktop's GPU": hostOf(4).running(1, trainer, 0, 60).running(3, trainer, 0, 60).with(story{
			"hw.gpu.utilization hw.gpu.task=general" + gpuAttributes(0): steady(0.04),
		}),
	} {
		r := s.report(t, Options{}, 60, 1)
		assert.Equal(t, []string{"1", "3"}, gpuNames(r), name)
		assertFigures(t, map[string]float64{"joules": 48000, "avg_gpu_utilization": 0.9}, &r.Period)
		assert.Empty(t, r.Notes, name)
	}
}

func TestSeveralJobsGetAChoiceAndNoVerdict(t *testing.T) {
	s := hostOf(3).running(0, trainer, 0, 60).running(1, "process.pid=2 hpc.job.id=7", 0, 60).
		running(2, "process.pid=3 process.title=eval.py process.owner=bo", 0, 60)
	r := s.report(t, Options{}, 60, 1)
	assert.Equal(t, "unknown", r.Limit.Cause)
	for _, choice := range []string{"--pid 11 (ada train.py)", "--job 7", "--pid 3 (bo eval.py)"} {
		assert.Contains(t, noteOfKind(r, NoteSeveralJobs), choice)
	}
	assert.Equal(t, []string{"2"}, gpuNames(s.report(t, Options{Selector: Selector{PIDs: []string{"3"}}}, 60, 1)))
	_, err := s.tell(&Options{Selector: Selector{PIDs: []string{"99"}}}, 60, 1)
	require.ErrorIs(t, err, errNothingFits)
}

func TestAChosenProcessBringsItsWorkers(t *testing.T) {
	r := hostOf(2).running(0, trainer, 0, 60).running(1, "process.pid=3 process.title=eval.py process.owner=ada", 0, 60).with(story{
		"process.cpu.time " + trainer: rising(1, 0, 60),
		"process.cpu.time process.pid=12 process.title=train.py-worker process.owner=ada": rising(2, 0, 60),
		"process.cpu.time process.pid=13 process.title=eval.py-worker process.owner=ada":  rising(4, 0, 60),
	}).report(t, Options{Selector: Selector{PIDs: []string{"11"}}}, 60, 1)
	cpu := r.Plots[slices.IndexFunc(r.Plots, func(p Plot) bool { return p.Lines[0].Name == "CPU" })]
	assert.InDelta(t, 3, cpu.Lines[0].Values[5].Value, 1e-6)
}

func TestAJobOnASharedGPUGetsItsShare(t *testing.T) {
	ours, theirs, g := "process.pid=1 hpc.job.id=7", "process.pid=2 hpc.job.id=8", gpuAttributes(0)
	r := hostOf(1).running(0, ours, 0, 60).running(0, theirs, 0, 60).with(story{
		"process.gpu.utilization " + ours + g: steady(0.18), "process.gpu.utilization " + theirs + g: steady(0.72),
		"process.gpu.energy " + ours + g: rising(80, 0, 60), "process.gpu.energy " + theirs + g: rising(320, 0, 60),
		"gpu.real_utilization" + g: steady(0.6), "gpu.workload.time gpu.workload.class=tensor_compute" + g: rising(1, 0, 60),
	}).report(t, Options{Selector: Selector{Job: "7"}, Price: 3600}, 60, 1)
	assertFigures(t, map[string]float64{"avg_gpu_utilization": 0.18, "joules": 4800, "gpu_seconds": 12, "cost": 12}, &r.Period)
	assert.Subset(t, r.Estimated, []string{"avg_gpu_utilization", "joules", "gpu_seconds", "cost"})
	assert.Equal(t, notSplit, r.Absent["avg_real_utilization"])
	assert.Empty(t, r.Classes)
}

func TestAJobIsChargedForItsAllocation(t *testing.T) {
	allocated := story{"gpu.allocation hpc.job.id=7" + gpuAttributes(0): during(1, 10, 50)}
	o := Options{Selector: Selector{Job: "7"}, Price: 3600}
	r := hostOf(1).with(allocated).report(t, o, 100, 1)
	assertFigures(t, map[string]float64{"gpu_seconds": 40, "joules": 16000}, &r.Period)

	for _, text := range []string{"first=0s..5s", "long=10s..60s"} {
		stage, err := ParseStage(text, time.Now())
		require.NoError(t, err)
		o.Stages = append(o.Stages, stage)
	}
	r = hostOf(1).with(allocated).running(0, "process.pid=1 hpc.job.id=7", 20, 50).report(t, o, 100, 1)
	assertFigures(t, map[string]float64{"cost": 40, "gpu_seconds": 40}, &r.Period)
	assert.Equal(t, r.From, r.Stages[0].From, "distances count from the printed start")
	assert.Equal(t, r.To, r.Stages[1].To)
	assert.Contains(t, noteOfKind(r, NoteStage), "20s of the stage long")
}

func TestCountersOfOnlySomeGPUsAreMarked(t *testing.T) {
	r := hostOf(2).running(0, trainer, 0, 60).running(1, trainer, 0, 60).with(story{
		"gpu.real_utilization" + gpuAttributes(0): steady(0.6), "gpu.flop_utilization" + gpuAttributes(0): steady(0.4),
	}).report(t, Options{}, 60, 1)
	assertFigures(t, map[string]float64{"avg_real_utilization": 0.6, "avg_flop_utilization": 0.4}, &r.Period)
	assert.Equal(t, []string{"avg_real_utilization", "avg_flop_utilization"}, r.Partial)
	assert.Equal(t, []string{"avg_flop_utilization"}, r.Estimated)
	assert.Contains(t, noteOfKind(r, NoteMissingCounters), "of GPU 1, so Real Utilization is that of 1 of the 2 GPUs")
}

// A Prometheus has no start times, and a collector may first see an engine when it opens a GPU.
func TestALaunchThatWasNotSeenGivesNoLength(t *testing.T) {
	s := serves(8000, 0, 40, 60)
	for name, value := range s {
		if name[:8] == "process." {
			s[name] = func(t float64) float64 { return min(during(1e12, 10, 60)(t), value(t)) }
		}
	}
	s["inference.status inference.state=loading"+engineOn(8000)] = during(1, 10, 29)
	s["inference.status inference.state=up"+engineOn(8000)] = during(1, 30, 60)
	r := s.report(t, Options{}, 60, 1)
	assert.Contains(t, noteOfKind(r, NoteLaunchUnseen), "launch was not seen")
	assert.Equal(t, Phase{Name: "imports", Evidence: "the launch was not seen"}, r.Startup[0])
	assert.Contains(t, r.Startup[4].Evidence, "after it was first seen")
}

func TestPlotsHaveALinePerGPUAndBreakAtAGapShorterThanABin(t *testing.T) {
	s := hostOf(2).running(0, trainer, 0, 4000).running(1, trainer, 0, 4000)
	s["hw.gpu.utilization hw.gpu.task=general"+gpuAttributes(1)] = func(t float64) float64 {
		return max(during(0.3, 0, 1005)(t), during(0.3, 1012, 4000)(t))
	}
	lines := s.report(t, Options{}, 4000, 1).Plots[0].Lines
	require.Len(t, lines, 2)
	assert.Equal(t, "GPU 1", lines[1].Name)
	assert.InDelta(t, 30, lines[1].Values[0].Value, 1e-6)
	assert.Equal(t, []bool{false, true, false}, lines[1].Broken[49:52])
	assert.NotContains(t, lines[0].Broken, true)
}

func TestAGapInAnEnginesStartUpLeavesItsPhasesAbsent(t *testing.T) {
	s := serves(8000, 0, 40, 60)
	s["inference.status inference.state=loading"+engineOn(8000)] = during(1, 10, 29)
	s["inference.status inference.state=up"+engineOn(8000)] = during(1, 30, 60)
	for name, value := range s {
		s[name] = func(t float64) float64 {
			if (t > 14 && t < 26) || (t < 10 && name[:8] == "process.") {
				return -1
			}
			return value(t)
		}
	}
	r := s.report(t, Options{}, 60, 1)
	require.Len(t, r.Startup, 5)
	for _, phase := range r.Startup[:4] {
		assert.Nil(t, phase.Seconds, phase.Name)
	}
}

func TestOneIDInTwoClustersIsNotOneJob(t *testing.T) {
	o := Options{Selector: Selector{Job: "7"}}
	data := o.NewData()
	for second := range 61 {
		for i, host := range []string{"a/node1", "b/node1"} {
			s := story{"hw.power" + gpuAttributes(i): steady(400)}.running(i, trainer+" hpc.job.id=7", 0, 60)
			data.Read(batch.Of(host, s.points(float64(second))...))
		}
	}
	r, err := Build(data, &o, Source{})
	require.NoError(t, err)
	assert.Equal(t, "unknown", r.Limit.Cause)
	assert.Contains(t, noteOfKind(r, NoteSeveralJobs), "--host a/node1; --host b/node1")
}
