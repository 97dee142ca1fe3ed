package sim

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFaultsChangeOnlyWhatTheyName(t *testing.T) {
	path := filepath.Join(t.TempDir(), "scenario.yaml")
	require.NoError(t, os.WriteFile(path, []byte(`
gpus: [h100]
faults:
  - {gpu: 0, pcie_width: 8, nvlinks_down: 2, returns: {GpmSampleGet: 4}}
  - {gpu: 0, nvlinks_down: 0, reload: true}`), 0o600))
	scenario, err := LoadScenario(path)
	require.NoError(t, err)
	world, err := NewWorld(scenario.GPUs...)
	require.NoError(t, err)
	for _, fault := range scenario.Faults {
		fault.apply(world)
	}
	g := world.GPUs[0]
	assert.Equal(t, []int{8, 5, 0}, []int{g.PCIeWidth, g.PCIeGeneration, g.NVLinksDown})
	assert.Equal(t, NoPermission, g.Returns["GpmSampleGet"])
	assert.EqualValues(t, 1, world.Generation)
}

func TestAChildAddsToItsParentsEnvironment(t *testing.T) {
	world, err := NewWorld("h100")
	require.NoError(t, err)
	host, err := Start(world)
	require.NoError(t, err)
	defer host.Close()
	parent, err := host.Spawn(Spec{Command: []string{"torchrun"}, Env: []string{"RANK=7", "A=b"}})
	require.NoError(t, err)
	child, err := parent.SpawnWith([]string{"RANK=1"}, []string{"python3"})
	require.NoError(t, err)
	env, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", child.PID))
	require.NoError(t, err)
	assert.Contains(t, string(env), "RANK=1\x00A=b\x00")
}

// The test runs itself as the process that aborts. The first call hangs, so the second is sure to overlap it.
func TestTheDriverAbortsOnAnOverlap(t *testing.T) {
	const variable = "GPUSIM_TEST_OVERLAP"
	calls := map[string]func(nvml.Device){
		"GetFieldValues":        func(d nvml.Device) { _ = d.GetFieldValues(make([]nvml.FieldValue, 1)) },
		"GpmQueryDeviceSupport": func(d nvml.Device) { _, _ = d.GpmQueryDeviceSupport() },
	}
	if call := calls[os.Getenv(variable)]; call != nil {
		require.Equal(t, nvml.SUCCESS, nvml.Init())
		var both sync.WaitGroup
		for i := range 2 {
			d, _ := nvml.DeviceGetHandleByIndex(i)
			both.Go(func() { call(d) })
		}
		both.Wait()
		return
	}
	world, err := NewWorld("h100", "h100")
	require.NoError(t, err)
	for name := range calls {
		world.GPUs[0].Returns[name], world.GPUs[1].Returns[name] = Hang, Hang
	}
	host, err := Start(world)
	require.NoError(t, err)
	defer host.Close()
	for name := range calls {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name(), "-test.timeout", "1m")
		cmd.Env = append(host.Env(), variable+"="+name)
		out, err := cmd.CombinedOutput()
		assert.Error(t, err)
		assert.Contains(t, string(out), name+" overlaps another call of its kind")
	}
}
