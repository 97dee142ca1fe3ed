package gpus

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/inventory"
	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/testing/batch"
)

func TestAnInventoryKeepsASilentHostAndTellsUsersFromServices(t *testing.T) {
	const origin, card = 1.7e9, " hw.id=GPU-0 gpu.index=0"
	state := live.NewState()
	for second := range 600 {
		at := origin + float64(second)
		if second < 10 {
			state.Apply(batch.Of("silent", batch.Point{Series: "hw.power hw.id=GPU-9 gpu.index=0", At: at, Value: 70}))
		}
		state.Apply(batch.Of("busy",
			batch.Point{Series: "hw.power" + card, At: at, Value: 300},
			batch.Point{Series: "process.gpu.memory.usage process.pid=1 process.executable.name=Xorg" + card, At: at, Value: 1e6},
			batch.Point{Series: "process.gpu.memory.usage process.pid=2 process.owner=ada" + card, At: at, Value: 1e9},
			batch.Point{Series: "hw.status hw.state=failed hw.id=GPU-1 gpu.index=1", At: at, Value: 1}))
	}
	gpus := map[string]inventory.GPU{}
	for _, g := range inventoryOf(state.Hosts()).GPUs {
		gpus[g.ID] = g
	}
	require.Len(t, gpus, 3)
	assert.Equal(t, []string{"ada"}, gpus["GPU-0"].Users)
	assert.InDelta(t, 1e6, gpus["GPU-0"].ServiceMemory, 0)
	assert.EqualValues(t, "crit", gpus["GPU-1"].Health.Level)
	assert.True(t, gpus["GPU-9"].Gone)
	assert.EqualValues(t, origin+9, gpus["GPU-9"].LastSeen.Unix())
}
