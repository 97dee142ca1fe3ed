package nvidia

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

func TestAllocatedDevice(t *testing.T) {
	devices := []*gpu.Device{
		{ID: "GPU-a", Minor: 3},
		{ID: "GPU-b", Index: 1, Minor: 0, Partitioned: true},
		{ID: "GPU-b/1", Parent: "GPU-b", Index: 1, Model: "NVIDIA H100 MIG 3g.40gb", Aliases: []string{"MIG-x"}},
		{ID: "GPU-b/7", Parent: "GPU-b", Index: 1, Model: "NVIDIA H100 MIG 1g.10gb"},
		{ID: "GPU-b/8", Parent: "GPU-b", Index: 1, Model: "NVIDIA H100 MIG 1g.10gb"},
		{ID: "GPU-d/7", Parent: "GPU-d", Minor: 2, Model: "NVIDIA H100 MIG 1g.10gb", Placement: opt.Some(0)},
		{ID: "GPU-d/8", Parent: "GPU-d", Minor: 2, Model: "NVIDIA H100 MIG 1g.10gb", Placement: opt.Some(1)},
	}
	for name, want := range map[string]string{
		"GPU-a": "GPU-a", "GPU-a::3": "GPU-a", "MIG-x::0": "GPU-b/1", "MIG-GPU-b/7/0": "GPU-b/7",
		"nvidia3": "GPU-a", "nvidia3/vgpu1": "GPU-a", "nvidia0/gi7": "GPU-b/7", "nvidia0/gi8/vgpu0": "GPU-b/8",
		"gpu-2-mig-19-0-1": "GPU-d/7", "gpu-2-mig-19-1-1": "GPU-d/8", "gpu-2-mig-1g10gb-19-1": "GPU-d/8", "gpu-2-mig-1g10gb-me-20-0": "GPU-d/7",
		"gpu-2-mig-19-5-1": "", "gpu-0-mig-19-0-1": "",
		"gpu-3": "GPU-a", "gpu-0-mig-3g40gb-9-4": "GPU-b/1",
		"gpu-0-mig-1g10gb-19-0": "", "nvidia1": "", "GPU-c": "", "gpu-vfio-0": "", "": "",
	} {
		got := ""
		if d := AllocatedDevice(name, devices); d != nil {
			got = d.ID
		}
		assert.Equal(t, want, got, name)
	}
}
