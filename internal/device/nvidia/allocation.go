package nvidia

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

const (
	// DeviceFilePrefix is followed by a GPU's minor number in the path of its device file.
	DeviceFilePrefix = "/dev/nvidia"
	// DRADriver is the name of the driver that allocates GPUs with Kubernetes' Dynamic Resource Allocation.
	DRADriver = "gpu.nvidia.com"
)

// IsGPUResource reports whether a Kubernetes extended resource stands for GPUs or MIG instances.
// NVIDIA's network operator advertises its devices in the same domain, so a name alone cannot rule one in or out.
func IsGPUResource(resource, deviceID string) bool {
	return strings.HasPrefix(resource, "nvidia.com/gpu") || strings.HasPrefix(resource, "nvidia.com/mig") ||
		strings.HasPrefix(deviceID, "GPU-") || strings.HasPrefix(deviceID, "MIG-")
}

var (
	// gkeName is nvidia3, nvidia0/gi7 for a MIG instance, and either with /vgpu1 where it is shared.
	gkeName = regexp.MustCompile(`^nvidia(\d{1,4})(?:/gi(\d{1,4}))?(?:/vgpu\d+)?$`)
	// draName is gpu-3. An instance at the placement 4 is gpu-3-mig-3g40gb-9-4, with its profile's name and id,
	// or from older drivers gpu-3-mig-9-4-4, with that id, the placement and its size.
	draName = regexp.MustCompile(`^gpu-(\d{1,4})(?:-mig-(?:(\d+g\d+gb)[a-z-]*-\d+-(\d+)|\d+-(\d+)-\d+))?$`)
	// oldMIGName is how drivers before R470 name an instance: the GPU's UUID, the GPU instance and the compute instance.
	oldMIGName = regexp.MustCompile(`^MIG-(GPU-[^/]+/\d+)/\d+$`)
)

// AllocatedDevice returns the GPU or MIG instance that a device plugin or the DRA driver calls name, or nil.
// The numbers in GKE's and the DRA driver's names are minor numbers, and not NVML's indices.
func AllocatedDevice(name string, devices []*gpu.Device) *gpu.Device {
	find := func(matches func(*gpu.Device) bool) *gpu.Device {
		at := slices.IndexFunc(devices, matches)
		if at < 0 || slices.ContainsFunc(devices[at+1:], matches) {
			return nil
		}
		return devices[at]
	}
	name, _, _ = strings.Cut(name, "::") // A time-sliced GPU is UUID::replica.
	if d := find(func(d *gpu.Device) bool { return d.ID == name || slices.Contains(d.Aliases, name) }); d != nil {
		return d
	}
	if m := oldMIGName.FindStringSubmatch(name); m != nil {
		return find(func(d *gpu.Device) bool { return d.ID == m[1] })
	}
	if m := gkeName.FindStringSubmatch(name); m != nil {
		return find(func(d *gpu.Device) bool {
			_, instance, _ := strings.Cut(d.ID, "/")
			return strconv.Itoa(d.Minor) == m[1] && instance == m[2]
		})
	}
	if m := draName.FindStringSubmatch(name); m != nil {
		placement, err := strconv.Atoi(m[3] + m[4])
		return find(func(d *gpu.Device) bool {
			switch {
			case strconv.Itoa(d.Minor) != m[1] || d.Instance() != (err == nil):
				return false
			case !d.Instance() || d.Placement.OK:
				return d.Placement.Value == float64(placement)
			}
			// The driver tells placements only to those who may monitor MIG. An instance that is its GPU's only one of a profile needs none.
			_, profile, _ := strings.Cut(d.Model, " MIG ")
			return strings.HasPrefix(strings.ReplaceAll(profile, ".", ""), m[2])
		})
	}
	return nil
}

// services are the starts of the names of programs that keep a GPU open on others' behalf. The kernel cuts a name to 15 bytes.
var services = []string{"nvidia-cuda-mps", "nvidia-persiste", "nv-hostengine", "Xorg", "Xwayland", "gnome-shell"}

// IsService reports whether a program on a GPU serves others, so that its presence is nobody's use of the GPU.
func IsService(executable string) bool {
	return slices.ContainsFunc(services, func(name string) bool { return strings.HasPrefix(executable, name) })
}
