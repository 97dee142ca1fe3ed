// Package visible says which GPUs belong to the user's allocation.
package visible

import (
	"fmt"
	"regexp"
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
		case word == "none", word == "nodevfiles":
			return nil, name, hidesAll(name, value)
		}
		// CUDA takes the entries up to the first invalid one.
		list, _, _ := strings.Cut(","+value, ",-")
		if name == container {
			list = cdiKind.ReplaceAllString(list, "")
		}
		selection, err = Parse(list)
		switch {
		case name == container && (err != nil || strings.Contains(list, "/")): // The old MIG UUID has slashes.
			selection = h.mounted(list)
			if len(selection) == 0 {
				return nil, "", nil
			}
			return selection, name, nil
		case err != nil:
			return nil, name, fmt.Errorf("%s: %w; or use --show-all", name, err)
		case len(selection) == 0:
			return nil, name, hidesAll(name, value)
		}
		selection = h.resolve(name, selection)
		if len(selection) == 0 {
			return nil, name, fmt.Errorf("%s=%q names no GPU that the driver shows here; %s", name, value, remedy)
		}
		return selection, name, nil
	}
	return nil, "", nil
}

const remedy = "unset it, or use --show-all or --gpus"

func hidesAll(name, value string) error {
	return fmt.Errorf("%s=%q hides every GPU; %s", name, value, remedy)
}

var (
	// cdiKind is what precedes a device's name in the Container Device Interface, such as nvidia.com/gpu=.
	cdiKind = regexp.MustCompile(`[\w.-]+/[\w.-]+=`)
	// migIndices is a MIG device by the index of its GPU and its own.
	migIndices = regexp.MustCompile(`^(?:mig)?(\d{1,4}):(\d{1,4})$`)
)

// mounted resolves the other forms of NVIDIA_VISIBLE_DEVICES, such as 0:1 or the path of a list of mounts.
// They are orders to the container runtime, which has carried them out, so the GPUs that the driver shows are the answer.
// It is narrowed only where all entries are MIG devices that it shows, as in a privileged container.
func (h Host) mounted(list string) gpu.Selection {
	devices := h.Devices()
	var shown, named gpu.Selection
	for _, d := range devices {
		if !d.Instance() {
			shown = append(shown, d.ID)
		}
	}
	for _, entry := range strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' }) {
		m := migIndices.FindStringSubmatch(entry)
		if m == nil {
			return shown
		}
		instances := slices.DeleteFunc(slices.Clone(devices), func(d gpu.Device) bool { return !d.Instance() || !d.Is(m[1]) })
		slot, _ := strconv.Atoi(m[2])
		if slot >= len(instances) {
			return shown
		}
		named = append(named, instances[slot].ID)
	}
	return named
}

func (h Host) resolve(variable string, entries gpu.Selection) (ids gpu.Selection) {
	devices := h.Devices()
	if len(devices) == 0 {
		return entries
	}
	physical := slices.DeleteFunc(slices.Clone(devices), func(d gpu.Device) bool { return d.Instance() })
	for i, entry := range entries {
		index, err := strconv.Atoi(entry)
		var d *gpu.Device
		switch {
		case err == nil && variable != cuda && len(entries) == len(physical):
			// These are the host's indices, and a device cgroup has left exactly those GPUs.
			d = &physical[i]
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
