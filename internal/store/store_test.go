package store_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
	"github.com/gpuproc/gpuproc/internal/testing/batch"
)

func TestAGridCoversItsWindowWithoutHoles(t *testing.T) {
	random := rand.New(rand.NewPCG(20, 3))
	for range 500 {
		length, least := math.Pow(10, 1+6*random.Float64()), float64(1+random.IntN(120))
		from := 1.7e9 + 100*random.Float64()
		grid := store.Cover(from, from+length, 60, least).Closer(600, least).Closer(60, least)
		edges := grid.Edges()
		require.True(t, slices.IsSorted(edges))
		assert.LessOrEqual(t, edges[0], from+1e-3)
		assert.InDelta(t, from+length, edges[len(edges)-1], 1e-3)
		for i, run := range grid {
			assert.GreaterOrEqual(t, run.Step, least)
			assert.InDelta(t, math.Round(run.Step), run.Step, 0, "a server takes whole seconds")
			if i > 0 {
				assert.InDelta(t, grid[i-1].To(), run.From, 1e-3)
			}
		}
	}
	assert.Equal(t, []float64{0, 5, 10, 13}, store.Cut(5, 13, 0, 10, 10).Edges())
}

func TestMemoryReadsThroughResetsAndLeavesGapsEmpty(t *testing.T) {
	const origin = 1.7e9
	data := timerange.New(schema.All[:], func(float64) (timerange.Window, []float64) { return timerange.Always, nil })
	for second := range 101 {
		if second > 40 && second < 60 {
			continue
		}
		at, cpu, start := origin+float64(second), 2*float64(second), origin-1.0
		if second >= 90 {
			cpu, start = 2*float64(second-89), origin+89
		}
		data.Read(batch.Of("node",
			batch.Point{Series: "hw.power hw.id=A", At: at, Value: 100}, batch.Point{Series: "hw.power hw.id=B", At: at, Value: 300},
			batch.Point{Series: "process.cpu.time process.pid=1", At: at, Start: start, Value: cpu}))
	}
	read := func(m *schema.Metric, how store.Reduce) (values []float64) {
		query := store.Query{Metric: m, Reduce: how, Take: func(row store.Row) { values = row.Values }}
		require.NoError(t, (&store.Memory{Data: data}).Read(t.Context(), store.Cut(20, origin, origin+100), query))
		require.Len(t, values, 5)
		assert.False(t, values[2] > 0, "the gap has %g", values[2])
		return slices.Delete(values, 2, 3)
	}
	assert.InDeltaSlice(t, []float64{200, 200, 200, 200}, read(schema.HWPower, store.Mean), 1e-6)
	assert.InDeltaSlice(t, []float64{300, 300, 300, 300}, read(schema.HWPower, store.Highest), 1e-6)
	assert.InDeltaSlice(t, []float64{2, 2, 2, 2}, read(schema.HWPower, store.Count), 1e-6)
	assert.InDeltaSlice(t, []float64{2, 2, 2, 2}, read(schema.ProcessCPUTime, store.Rate), 0.01)
}
