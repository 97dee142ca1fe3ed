package dcgm

import (
	"cmp"
	"strconv"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// Labels looks up a label of a dcgm-exporter series, giving "" if it is absent.
type Labels func(name string) string

// Device returns the GPU or MIG instance of the series. Its ID is empty on
// series of links, switches and CPUs.
func (l Labels) Device() gpu.Device {
	d := gpu.Device{ID: cmp.Or(l("UUID"), l("uuid")), Model: l("modelName"), Index: -1, Minor: -1}
	if index, err := strconv.Atoi(l("gpu")); err == nil {
		d.Index = index
	}
	if instance, err := strconv.Atoi(l("GPU_I_ID")); err == nil && d.ID != "" {
		d.Parent, d.ID = d.ID, gpu.InstanceID(d.ID, instance)
		if profile := l("GPU_I_PROFILE"); profile != "" {
			d.Model += " MIG " + profile
		}
	}
	return d
}

// Host returns the name of the exporter's host.
func (l Labels) Host() string { return cmp.Or(l("Hostname"), l("hostname")) }

// Pod returns the name of the pod that holds the GPU.
func (l Labels) Pod() string { return cmp.Or(l("pod"), l("pod_name")) }

// Namespace returns the namespace of that pod.
func (l Labels) Namespace() string { return cmp.Or(l("namespace"), l("pod_namespace")) }

// Job returns the id of the batch job that holds the GPU.
func (l Labels) Job() string { return l("hpc_job") }
