package doctor

import (
	"fmt"
	"slices"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/nvidia"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/nvmlsource"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// healthOf judges a physical GPU. One that is still late has been in a driver call for seconds, and counts as lost.
func (d *driver) healthOf(r *device.Reading) classify.Health {
	if !answers(r) {
		return classify.Health{Level: "crit", Reason: "gpu_lost"}
	}
	var peers classify.Peers
	for i := range d.readings {
		for f := gpu.Field(0); d.readings[i].Model == r.Model && f < gpu.NumFields; f++ {
			peers.Add(f, d.readings[i].Values.Get(f))
		}
	}
	return nvidia.Health(r.Model, &r.Values, peers)
}

// checkHealth is critical if a GPU is, and limited if one is hot or has a warning.
func (d *driver) checkHealth() Check {
	check := Check{Name: "health", Status: OK}
	for i := range d.readings {
		r := &d.readings[i]
		health := d.healthOf(r)
		if r.Parent != "" || health.Level == "ok" || health.Level == "" {
			continue
		}
		problem, remedy := health.Words()
		check.add(notice.Notice{Problem: fmt.Sprintf("GPU %d %s.", r.Index, problem), Remedy: remedy})
		if health.Level == "crit" {
			check.Status = Critical
		} else if check.Status == OK {
			check.Status = Limited
		}
	}
	for _, n := range d.critical {
		// A GPU that gives no UUID has no reading.
		if !slices.ContainsFunc(d.readings, func(r device.Reading) bool { return r.ID == nvmlsource.CriticalGPU(n) }) {
			check.Status = Critical
			check.add(n)
		}
	}
	if check.Status == OK {
		check.Detail = "No GPU reports a fault now. Xids that no collector has seen are only in dmesg."
	}
	return check
}
