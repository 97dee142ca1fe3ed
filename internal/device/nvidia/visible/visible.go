// Package visible says which GPUs belong to the user's allocation.
package visible

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// Parse reads a list of indices, ranges such as 0-3, and UUIDs.
func Parse(list string) (selection gpu.Selection, err error) {
	for _, entry := range strings.FieldsFunc(list, func(r rune) bool { return strings.ContainsRune(", ;[]", r) }) {
		first, last, _ := strings.Cut(entry, "-")
		low, lowErr := strconv.Atoi(first)
		high, highErr := strconv.Atoi(last)
		if lowErr != nil || highErr != nil || low > high || high >= gpu.MaxDevices {
			selection = append(selection, entry)
			continue
		}
		for i := low; i <= high; i++ {
			selection = append(selection, strconv.Itoa(i))
		}
	}
	return selection, selection.Validate()
}

const cuda, container = "CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"

// Host is what is known of the place where the command runs.
type Host struct {
	LookupEnv func(name string) (string, bool)
	// Devices returns the GPUs that NVML shows this process, in its order, or none if it cannot.
	Devices func() []gpu.Device
	// Granted returns the one of them that SLURM means by an index, or nil.
	Granted func(index int, devices []gpu.Device) *gpu.Device
}

// FromEnvironment returns the selection of the first variable that is set, and its name.
// The selection holds UUIDs wherever NVML knows them, since each backend has its own indices.
func (h Host) FromEnvironment() (selection gpu.Selection, variable string, err error) {
	for _, name := range []string{cuda, container, "SLURM_STEP_GPUS", "SLURM_JOB_GPUS"} {
		value, set := h.LookupEnv(name)
		word := strings.ToLower(strings.TrimSpace(value))
		switch {
		case !set, name != cuda && (word == "" || word == "void"):
			continue
		case word == "all":
			return nil, "", nil
		}
		// CUDA takes the entries up to the first invalid one.
		list, _, _ := strings.Cut(","+value, ",-")
		if selection, err = Parse(list); word == "none" || word == "nodevfiles" || (err == nil && len(selection) == 0) {
			return nil, name, fmt.Errorf("%s=%q hides every GPU; unset it, or use --show-all or --gpus", name, value)
		} else if err != nil {
			return nil, name, fmt.Errorf("%s: %w; or use --show-all", name, err)
		}
		if selection = h.resolve(name, selection); len(selection) == 0 {
			return nil, name, fmt.Errorf("%s=%q names no GPU that the driver shows here; unset it, or use --show-all or --gpus", name, value)
		}
		return selection, name, nil
	}
	return nil, "", nil
}

func (h Host) resolve(variable string, entries gpu.Selection) (ids gpu.Selection) {
	devices := h.Devices()
	if len(devices) == 0 {
		return entries
	}
	boards := slices.DeleteFunc(slices.Clone(devices), func(d gpu.Device) bool { return d.Instance() })
	for i, entry := range entries {
		index, err := strconv.Atoi(entry)
		var d *gpu.Device
		switch {
		case err == nil && variable != cuda && len(entries) == len(boards):
			// These are the host's indices, and a device cgroup has left exactly those GPUs.
			d = &boards[i]
		case err == nil && variable != cuda && variable != container:
			d = h.Granted(index, devices)
		default:
			if at := slices.IndexFunc(devices, func(d gpu.Device) bool { return d.Is(entry) }); at >= 0 {
				d = &devices[at]
			}
		}
		if d != nil {
			ids = append(ids, d.ID)
		}
	}
	return ids
}
