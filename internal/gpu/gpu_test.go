package gpu

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/opt"
)

func TestShares(t *testing.T) {
	busy := func(v float64) Process { return Process{Utilization: opt.Some(v)} }
	assert.InDeltaSlice(t, []float64{0.75, 0.25, 0}, Shares([]Process{busy(0.6), busy(0.2), busy(0)}), 1e-12)
	assert.Equal(t, []float64{0.5, 0.5}, Shares([]Process{busy(0), {}}))

	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		processes := make([]Process, 1+random.IntN(9))
		for i := range processes {
			processes[i].Utilization = opt.Float{Value: float64(random.IntN(3)) * random.Float64(), OK: random.IntN(4) > 0}
		}
		var sum float64
		for _, share := range Shares(processes) {
			require.GreaterOrEqual(t, share, 0.0)
			sum += share
		}
		require.InDelta(t, 1, sum, 1e-9)
	}
}

func TestImpossibleValuesAreAbsent(t *testing.T) {
	var v Values
	for f := range NumFields {
		for _, x := range []float64{-1, math.NaN(), math.Inf(1), math.MaxUint64} {
			v.Set(f, opt.Some(1))
			v.Set(f, opt.Some(x))
			assert.False(t, v.Get(f).OK, "%s = %g", Specs[f].Metric.Name, x)
		}
	}
}

func TestSelection(t *testing.T) {
	board := &Device{ID: "GPU-3f2a-1", Index: 5}
	instance := &Device{ID: "GPU-3f2a-1/7", Parent: board.ID, Index: 5, Aliases: []string{"MIG-9c"}}
	for entry, want := range map[string][2]bool{
		"5": {true, true}, "0": {}, "gpu-3F2A": {true, true}, "GPU-3f2b": {}, "MIG-9c": {false, true}, "GPU-3f2a-1/7": {false, true}, "GPU-3f2a-1/": {},
	} {
		require.NoError(t, Selection{entry}.Validate())
		assert.Equal(t, want, [2]bool{board.Is(entry), instance.Is(entry)}, entry)
	}
}
