package evidence_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/evidence"
	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/store"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
	"github.com/gpuproc/gpuproc/internal/testing/batch"
)

// running returns the budgets, by job, after 100 s in which some series had constant values.
func running(t *testing.T, values map[string]float64) map[string]judge.Budget {
	t.Helper()
	const origin = 1.7e9
	data := timerange.New(evidence.Metrics, func(float64) (timerange.Window, []float64) { return timerange.Always, nil })
	for second := range 101 {
		var points []batch.Point
		for series, value := range values {
			points = append(points, batch.Point{Series: series, At: origin + float64(second), Value: value})
		}
		data.Read(batch.Of("node", points...))
	}
	jobs, err := evidence.Running(t.Context(), &store.Memory{Data: data}, origin, origin+100, 1)
	require.NoError(t, err)
	budgets := map[string]judge.Budget{}
	for _, job := range jobs {
		budgets[job.Holder.Job+job.Holder.User] = job.Budget
	}
	return budgets
}

const (
	card        = " hw.id=GPU-0 gpu.index=0"
	utilization = "hw.gpu.utilization hw.gpu.task=general" + card
)

func TestASharedGPUIsJudgedByEachJobsShare(t *testing.T) {
	values := map[string]float64{utilization: 0.9}
	for job, busy := range []float64{0.9, 0} {
		holder := fmt.Sprintf("%s hpc.job.id=%d", card, job)
		process := fmt.Sprintf("%s process.pid=%d", holder, 10+job)
		values["gpu.allocation"+holder], values["process.gpu.memory.usage"+process] = 0.5, 20<<30
		values["process.gpu.utilization"+process] = busy
	}
	budgets := running(t, values)
	working, parked := budgets["0"], budgets["1"]
	assert.InDelta(t, 50, working.Held(), 1)
	assert.Greater(t, working[judge.Compute], 44.0)
	assert.InDelta(t, 50, parked[judge.Idle], 1, "its neighbour's work is not its own")
}

func TestADisplayServerIsNoJobBesideOne(t *testing.T) {
	budgets := running(t, map[string]float64{
		utilization: 0.6,
		"process.gpu.memory.usage process.pid=1 process.owner=gdm process.title=Xorg" + card:     60 << 20,
		"process.gpu.memory.usage process.pid=2 process.owner=ada process.title=train.py" + card: 20 << 30,
	})
	require.Len(t, budgets, 1)
	assert.InDelta(t, 60, budgets["ada"][judge.Compute], 1)
	assert.InDelta(t, 40, budgets["ada"][judge.Host], 1)
}
