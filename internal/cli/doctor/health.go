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

const resetRemedy = "Drain it, stop all that has the driver open and run nvidia-smi --gpu-reset, or reboot the node."

// findings says, by gpu.health.reason, what is wrong with a GPU and what to do.
var findings = map[string]notice.Notice{
	"gpu_lost":        {Problem: "does not answer", Remedy: "See dmesg for Xid lines; it may need a reset or a reboot."},
	"needs_reset":     {Problem: "needs a reset", Remedy: resetRemedy},
	"xid":             {Problem: "has had an Xid that calls for a reset, and no reset since", Remedy: resetRemedy},
	"ecc_uncorrected": {Problem: "has had an uncorrected ECC error, and no reset since", Remedy: resetRemedy},
	"row_remap_failure": {
		Problem: "has failed to remap a row of its memory", Remedy: "Drain it, and ask the vendor to replace it.",
	},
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
		n, known := findings[health.Reason]
		if !known {
			n.Problem = fmt.Sprintf("has the health %s (%s)", health.Level, health.Reason)
			n.Remedy = "See `nvidia-smi -q` for its temperatures, links and error counters."
		}
		n.Problem = fmt.Sprintf("GPU %d %s.", r.Index, n.Problem)
		check.add(n)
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
