package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/nvidia"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// healthOf judges a physical GPU. One that is still late has been in a driver call for seconds, and counts as lost.
func (d *driver) healthOf(r *device.Reading) (classify.Health, *gpu.Values) {
	if !answers(r) {
		return classify.Health{Level: classify.LevelCrit, Reason: "gpu_lost"}, &r.Values
	}
	var peers classify.Peers
	for i := range d.readings {
		for f := gpu.Field(0); d.readings[i].Model == r.Model && f < gpu.NumFields; f++ {
			peers.Add(f, d.readings[i].Values.Get(f))
		}
	}
	health := nvidia.Health(r.Model, &r.Values, peers)
	if d.service != nil {
		if theirs := d.service.GPU(r.ID); theirs != nil && theirs.Health.Outlasts(health) {
			return theirs.Health, &theirs.Values
		}
	}
	return health, &r.Values
}

// checkHealth is critical if a GPU is, and limited if one is hot or has a warning.
func (d *driver) checkHealth() Check {
	check := Check{Name: "health", Status: OK}
	var details, remedies []string
	needing := map[string][]string{}
	add := func(index, detail, remedy string) {
		if needing[remedy] == nil {
			remedies = append(remedies, remedy)
		}
		details, needing[remedy] = append(details, detail), append(needing[remedy], index)
	}
	for i := range d.readings {
		r := &d.readings[i]
		health, values := d.healthOf(r)
		if r.Parent != "" || health.Level == classify.LevelOK || health.Level == "" {
			continue
		}
		problem, remedy := health.Words(values)
		add(strconv.Itoa(r.Index), fmt.Sprintf("GPU %d %s.", r.Index, problem), remedy)
		if health.Level == classify.LevelCrit {
			check.Status = Critical
		} else if check.Status == OK {
			check.Status = Limited
		}
	}
	for _, index := range slices.Sorted(maps.Keys(d.unidentified)) {
		n := d.unidentified[index]
		check.Status = Critical
		add(index, n.Problem, cmp.Or(n.CLIRemedy, n.Remedy))
	}
	for i := 0; len(remedies) > 1 && i < len(remedies); i++ {
		remedies[i] = "GPU " + strings.Join(needing[remedies[i]], ", ") + ": " + remedies[i]
	}
	check.Detail, check.Remedy = strings.Join(details, " "), strings.Join(remedies, " ")
	if check.Status == OK {
		check.Detail = "No GPU reports a fault now. Xids that no collector has seen are only in dmesg."
	}
	return check
}
