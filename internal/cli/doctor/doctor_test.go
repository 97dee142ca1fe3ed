package doctor

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
)

func TestHealthDecidesWhetherTheHostPasses(t *testing.T) {
	for name, c := range map[string]struct {
		fault  func(*sim.GPU)
		status Status
		detail string
	}{
		"healthy":       {func(*sim.GPU) {}, OK, "No GPU"},
		"old remapping": {func(g *sim.GPU) { g.Fields[sim.FieldRemapUncorrected] = 1 }, OK, "No GPU"},
		"IMEX domain":   {func(g *sim.GPU) { g.Fields[sim.FieldRecoveryAction] = 5 }, OK, "No GPU"},
		"hot":           {func(g *sim.GPU) { g.Celsius = 92 }, Limited, "GPU 1 is too hot"},
		"reset":         {func(g *sim.GPU) { g.Fields[sim.FieldRecoveryAction] = 1 }, Critical, "GPU 1 needs a reset."},
		"remap pending": {func(g *sim.GPU) { g.Fields[sim.FieldRemapPending] = 1 }, Critical, "GPU 1 needs a reset."},
		"remap failed":  {func(g *sim.GPU) { g.Fields[sim.FieldRemapFailure] = 1 }, Critical, "GPU 1 has failed to remap"},
		"lost":          {func(g *sim.GPU) { g.Returns["GetMemoryInfo"] = sim.GPUIsLost }, Critical, "GPU 1 does not answer."},
		"lost, no UUID": {func(g *sim.GPU) { g.Fault = sim.GPUIsLost }, Critical, "GPU 1 is lost"},
		"unknown error": {func(g *sim.GPU) { g.Fault = sim.UnknownError }, Critical, "GPU 1 is lost"},
		"not ready":     {func(g *sim.GPU) { g.Fault = 27 }, Critical, "GPU 1 is lost"},
		"not found":     {func(g *sim.GPU) { g.Fault = 28 }, Critical, "GPU 1 is lost"},
		"another job's": {func(g *sim.GPU) { g.Fault = sim.NoPermission }, OK, "No GPU"},
		"reset, no UUID": {
			func(g *sim.GPU) { g.Fault = sim.ResetRequired }, Critical, "GPU 1 needs a reset.",
		},
		"hangs, no UUID": {func(g *sim.GPU) { g.Fault = sim.Hang }, Critical, "GPU 1 has not answered"},
	} {
		t.Run(name, func(t *testing.T) {
			world, err := sim.NewWorld("gh200", "h100")
			require.NoError(t, err)
			c.fault(world.GPUs[1])
			host, err := sim.Start(world)
			require.NoError(t, err)
			defer host.Close()
			t.Setenv(sim.StateVariable, host.StateFile())
			t.Setenv("PATH", t.TempDir()) // The machine's own dcgmi and SLURM are not asked.
			t.Setenv(feed.ServiceVariable, "off")

			report := Examine(t.Context(), Options{RootPath: "/", LibraryPath: host.Library})
			health := report.Checks[slices.IndexFunc(report.Checks, func(c Check) bool { return c.Name == "health" })]
			assert.Equal(t, c.status, health.Status)
			assert.Contains(t, health.Detail, c.detail)
			assert.Equal(t, c.status != OK, health.Remedy != "")
			assert.True(t, report.Readable)
			assert.Equal(t, c.status != Critical, report.Passed())
			assert.Empty(t, report.GPUs[0].Missing)
		})
	}
}

func TestRemediesNameNoConfigurationKey(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	t.Setenv(feed.ServiceVariable, "off")
	report := Examine(t.Context(), Options{RootPath: "/", LibraryPath: "/no. such/library.so"})
	assert.False(t, report.Passed())
	assert.Contains(t, report.Checks[0].Detail, "/no. such/library.so")
	assert.Regexp(t, `^Install the driver.*LD_LIBRARY_PATH`, report.Checks[0].Remedy)
	assert.NotContains(t, report.Checks[0].Remedy, "nvml.library_path")
}

func TestEveryGPUCountsOnceAndHasItsOwnRemedy(t *testing.T) {
	world, err := sim.NewWorld("h100", "h100", "h100", "h100")
	require.NoError(t, err)
	world.GPUs[1].Fault, world.GPUs[2].Fault, world.GPUs[3].Celsius = sim.GPUIsLost, sim.GPUIsLost, 92
	host, err := sim.Start(world)
	require.NoError(t, err)
	defer host.Close()
	state := t.TempDir()
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	require.NoError(t, err)
	// A collector has known one of the lost GPUs.
	saved := fmt.Sprintf(`{"boot_id": %q, "gpus": {"GPU-known": {"index": 1}}}`, bytes.TrimSpace(boot))
	require.NoError(t, os.WriteFile(state+"/faults.json", []byte(saved), 0o600))
	t.Setenv("STATE_DIRECTORY", state)
	t.Setenv(sim.StateVariable, host.StateFile())
	t.Setenv("PATH", t.TempDir())
	t.Setenv(feed.ServiceVariable, "off")

	report := Examine(t.Context(), Options{RootPath: "/", LibraryPath: host.Library})
	assert.Contains(t, report.Checks[0].Detail, "2 of 4 GPUs answer")
	assert.Equal(t, "GPU 1 does not answer. GPU 3 is too hot. GPU 2 is lost and gives no UUID.", report.Checks[1].Detail)
	assert.Regexp(t, `^GPU 1: See dmesg.* GPU 3: Check the fans.* GPU 2: See dmesg`, report.Checks[1].Remedy)
}
