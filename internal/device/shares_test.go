package device

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/opt"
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
