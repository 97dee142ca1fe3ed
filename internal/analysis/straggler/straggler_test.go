package straggler

import (
	"flag"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/diagnosis"
)

var (
	firstSeed = flag.Uint64("first-seed", 0, "the seed of the first simulated job")
	jobs      = flag.Uint64("jobs", 400, "how many jobs to simulate")
)

// isRight holds a finding to the fault's kind and to its GPUs. Of a slow host, any of its GPUs will do.
func (s *simulated) isRight(f Finding) bool {
	if s.fault == healthy || (f.Kind == Hang) != (s.fault >= rankHangs) || (len(f.Culprits) == 0) != (len(s.culprits) == 0) {
		return false
	}
	return !slices.ContainsFunc(f.Culprits, func(c diagnosis.Culprit) bool {
		g := s.GPUs[*c.Rank]
		return !slices.Contains(s.culprits, *c.Rank) || c.Host != g.Host || *c.GPU != g.Index
	})
}

func TestPrecisionAndRecallOnSimulatedJobs(t *testing.T) {
	var findings, right, faults, found float64
	var costErrors, onsetErrors []float64
	for seed := *firstSeed; seed < *firstSeed+*jobs; seed++ {
		s := simulate(seed)
		all := Detect(s.Job)
		correct := where(all, s.isRight)
		findings, right = findings+float64(len(all)), right+float64(len(correct))
		for _, f := range where(all, func(f Finding) bool { return !s.isRight(f) }) {
			t.Logf("seed %d (%s): wrong: %s %s", seed, s, f.Brief(), f.Evidence)
		}
		if s.fault == healthy {
			continue
		}
		faults++
		if len(correct) == 0 {
			t.Logf("seed %d (%s): missed", seed, s)
			continue
		}
		found++
		costErrors = append(costErrors, math.Abs(correct[0].LostGPUSeconds/s.lost-1))
		onsetErrors = append(onsetErrors, math.Abs(float64(correct[0].Since.Sub(s.Start)/s.Step)-float64(s.onset)))
	}
	ninth := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)*9/10] }
	t.Logf("%d jobs, %.0f with a fault: precision %.3f, recall %.3f; 9 in 10 have the cost within %.0f%% and the onset within %.0f steps",
		*jobs, faults, right/findings, found/faults, 100*ninth(costErrors), ninth(onsetErrors))
	assert.GreaterOrEqual(t, right/findings, 0.95, "precision")
	assert.GreaterOrEqual(t, found/faults, 0.95, "recall")
	assert.LessOrEqual(t, ninth(costErrors), 0.5)
	assert.LessOrEqual(t, ninth(onsetErrors), 6.0)
}

// steady returns an hour of four GPUs on two hosts, whose utilization and tensor activity are given for each minute.
func steady(of func(gpu, minute int) (busy, tensor float64)) Job {
	job := Job{Start: time.Unix(1_800_000_000, 0), Step: time.Minute}
	for i := range 4 {
		g := GPU{Host: []string{"a", "b"}[i/2], Index: i % 2, Rank: i}
		for minute := range 60 {
			busy, tensor := of(i, minute)
			g.Utilization, g.Tensor, g.DRAM = append(g.Utilization, busy), append(g.Tensor, tensor), append(g.DRAM, tensor/2)
			g.SM, g.Memory = append(g.SM, 0.15*busy+tensor), append(g.Memory, 40e9)
		}
		job.GPUs = append(job.GPUs, g)
	}
	return job
}

func TestAStragglerHasItsPlaceItsTimeAndItsCost(t *testing.T) {
	job := steady(func(gpu, minute int) (float64, float64) {
		if minute >= 30 && gpu != 3 {
			return 1, 0.3
		}
		return 1, 0.6
	})
	findings := Detect(job)
	require.Len(t, findings, 1)
	assert.Equal(t, "straggler for 30m: b GPU 1 (rank 3)", findings[0].Brief())
	assert.True(t, findings[0].Ongoing)
	assert.InDelta(t, 4*15*60, findings[0].LostGPUSeconds, 1)
	assert.NotContains(t, findings[0].Explanation(), "independent")

	for i := range job.GPUs {
		job.GPUs[i].Rank = -1
	}
	assert.Contains(t, Detect(job)[0].Explanation(), "independent tasks can look the same")
}

func TestRanksThatWaitKeepTheirMemory(t *testing.T) {
	for name, c := range map[string]struct {
		memory     [4]float64
		stragglers int
	}{
		"tasks go on to smaller models": {[4]float64{16e9, 20e9, 24e9, 40e9}, 0},
		"tasks go on to larger models":  {[4]float64{60e9, 60e9, 60e9, 40e9}, 0},
		"all ranks free their caches":   {[4]float64{30e9, 30e9, 30e9, 30e9}, 1},
		"one rank has longer sequences": {[4]float64{40e9, 40e9, 40e9, 60e9}, 1},
	} {
		job := steady(func(gpu, minute int) (float64, float64) {
			if minute >= 30 && gpu != 3 {
				return 1, 0.36
			}
			return 1, 0.6
		})
		for i, g := range job.GPUs {
			copy(g.Memory[30:], slices.Repeat(Values{c.memory[i]}, 30))
		}
		assert.Len(t, Detect(job), c.stragglers, name)
	}
}

func TestARankThatGetsFasterIsNoStraggler(t *testing.T) {
	job := steady(func(gpu, minute int) (float64, float64) {
		if minute >= 30 && gpu == 3 {
			return 1, 0.6
		}
		return 1, 0.3
	})
	assert.Empty(t, Detect(job))
}

func TestAStandstillIsAHangUnlessTheJobSavesOrItsCountersAreStuck(t *testing.T) {
	job := steady(func(gpu, minute int) (float64, float64) {
		switch {
		case minute < 40:
			return 1, 0.6
		case gpu == 0:
			return 0, 0
		}
		return 1, 0
	})
	findings := Detect(job)
	require.Len(t, findings, 1)
	assert.Equal(t, "hang for 20m: a GPU 0 (rank 0)", findings[0].Brief())
	assert.InDelta(t, 4*20*60, findings[0].LostGPUSeconds, 1)

	communicating := job
	communicating.GPUs = slices.Clone(job.GPUs)
	communicating.GPUs[1].NVLink = slices.Repeat(Values{105e9}, 60)
	assert.Empty(t, Detect(communicating))

	saving := job
	saving.Transfers = slices.Repeat(Values{300e6}, 60)
	assert.Empty(t, Detect(saving))

	for _, g := range job.GPUs {
		clear(g.SM[40:])
	}
	assert.Empty(t, Detect(job))
}

func TestMissingDataIsNoHang(t *testing.T) {
	assert.Empty(t, Detect(steady(func(_, minute int) (float64, float64) {
		if minute >= 30 {
			return math.NaN(), math.NaN()
		}
		return 1, 0.6
	})))
}
