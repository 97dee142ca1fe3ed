package visible

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

func hostWith(variable, value string, devices ...gpu.Device) Host {
	return Host{
		LookupEnv: func(name string) (string, bool) { return value, name == variable },
		Devices:   func() []gpu.Device { return devices },
	}
}

var devices = []gpu.Device{
	{ID: "GPU-a", Index: 0, Partitioned: true},
	{ID: "GPU-a/7", Parent: "GPU-a", Index: 0}, {ID: "GPU-a/9", Parent: "GPU-a", Index: 0},
	{ID: "GPU-b", Index: 1}, {ID: "GPU-c", Index: 2},
}

func TestTheContainerRuntimesForms(t *testing.T) {
	shown := gpu.Selection{"GPU-a", "GPU-b", "GPU-c"}
	for value, want := range map[string]gpu.Selection{
		"all": nil, "void": nil, "1": {"GPU-b"},
		"/var/run/nvidia-container-devices":      shown,
		"nvidia.com/gpu=all":                     shown,
		"nvidia.com/gpu=1,nvidia.com/gpu=2":      {"GPU-b", "GPU-c"},
		"k8s.device-plugin.nvidia.com/gpu=GPU-c": {"GPU-c"},
		"0:1":                                    {"GPU-a/9"},
		"nvidia.com/gpu=0:0":                     {"GPU-a/7"},
		"5:3":                                    shown, // The container has renumbered it.
		"MIG-GPU-a/7/0":                          shown,
	} {
		got, _, err := hostWith(container, value, devices...).FromEnvironment()
		assert.NoError(t, err, value)
		assert.Equal(t, want, got, value)
	}
	got, _, err := hostWith(container, "0:1").FromEnvironment()
	assert.NoError(t, err, "without a driver")
	assert.Empty(t, got)
}

func TestValuesThatLeaveNoGPU(t *testing.T) {
	for _, c := range [][2]string{{cuda, ""}, {cuda, "-1"}, {cuda, "7"}, {cuda, "0:1"}, {container, "none"}} {
		_, _, err := hostWith(c[0], c[1], devices...).FromEnvironment()
		assert.ErrorContains(t, err, "--show-all", c)
	}
}
