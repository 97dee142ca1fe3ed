package dcgmsource

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
)

// This dcgmi lists its GPUs and then exits with 223, and is too old for some supplementary fields.
func TestAnOldDcgmiWhoseDiscoveryExitsWith223(t *testing.T) {
	world, err := sim.NewWorld("gh200", "a100")
	require.NoError(t, err)
	world.GPUs[0].Place(sim.Process{PID: 1, Load: sim.Load{PCIeRx: 100}})
	world.GPUs[1].Fields[sim.FieldRemapPending], world.GPUs[1].NVLinkErrors = 1, 4
	host, err := sim.Start(world)
	require.NoError(t, err)
	defer host.Close()
	require.NoError(t, host.InstallDCGM())
	require.NoError(t, os.WriteFile(filepath.Join(host.Dir, "dcgm-refuses"), []byte("1523"), 0o600))
	require.NoError(t, host.Install("wrapper", `[ "$1" = discovery ] || exec "$dir/tools/dcgmi" "$@"
"$dir/tools/dcgmi" "$@"; echo "Error: Cannot get NvSwitch list"; exit 223`))

	core, logs := observer.New(zap.WarnLevel)
	options := Options{Command: filepath.Join(host.Dir, "tools", "wrapper"), Interval: 100 * time.Millisecond}
	assert.NoError(t, Reach(t.Context(), options))
	source := New(options, notice.NewBoard(zap.New(core)))
	defer source.Close(context.Background())
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		readings := source.Read(context.Background(), device.Round{Now: time.Now(), Full: true})
		require.Len(t, readings, 2)
		assert.Equal(t, opt.Some(100*sim.MiB), readings[0].Values.Get(gpu.C2CReceive))
		assert.False(t, readings[0].Values.Get(gpu.PCIeReceive).OK)
		assert.Equal(t, opt.Some(85), readings[1].Values.Get(gpu.TemperatureLimit))
		assert.Equal(t, opt.Some(4), readings[1].Values.Get(gpu.NVLinkErrors))
		assert.Equal(t, opt.Some(1), readings[1].Values.Get(gpu.StatusDegraded))
	}, time.Minute, 50*time.Millisecond)
	assert.Empty(t, logs.All())

	require.NoError(t, os.WriteFile(filepath.Join(host.Dir, "dcgm-down"), nil, 0o600))
	assert.ErrorContains(t, Reach(t.Context(), options), "unable to establish a connection")
}
