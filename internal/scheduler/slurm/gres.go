package slurm

import (
	"cmp"
	"context"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuproc/gpuproc/internal/device/nvidia"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// Order is a way in which SLURM numbers a node's GPUs.
type Order int

// The orders. With AutoDetect=nvml SLURM sorts by device file, and then by a position that it keeps in each GPU's Links.
const (
	// ByDeviceFile is the order of the files in gres.conf, or of their minor numbers where it lists none.
	ByDeviceFile Order = iota
	// WholeGPUsFirst is NVML's order, followed by the MIG instances, which have had no Links since SLURM 23.02.7.
	WholeGPUsFirst
	// Interleaved is the order before 23.02.7, in which a MIG instance's position is the one within its GPU.
	Interleaved
	// NumOrders is the number of orders.
	NumOrders
)

func (o Order) String() string {
	return [...]string{"by device file", "NVML's, whole GPUs first", "NVML's, as before SLURM 23.02.7"}[o]
}

// Layout says how SLURM numbers this node's GPUs.
type Layout struct {
	Order Order
	// Minors are the minor numbers of the device files that gres.conf lists, in its order.
	Minors []int
	// shared counts, by kind, the GPUs that gres.conf gives shards or MPS shares. It is 0 where they are spread over all.
	shared gresCounts
	// DeviceFiles counts the host's GPU device files.
	DeviceFiles int
	// Err says why gres.conf could not be read in full, which makes Order a guess.
	Err error
}

// ReadLayout reads the gres.conf that SLURM would.
func ReadLayout(root, node string) Layout { return readLayout(context.Background(), run, root, node) }

func readLayout(ctx context.Context, run runner, root, node string) Layout {
	lines, err := readConf(root, "gres.conf")
	layout := parseLayout(lines, node)
	if layout.Order == WholeGPUsFirst {
		version, _ := run(ctx, "scontrol", "--version")
		if interleaves(version) {
			layout.Order = Interleaved
		}
	}
	files, _ := filepath.Glob(filepath.Join(root, nvidia.DeviceFilePrefix+"[0-9]*"))
	layout.DeviceFiles, layout.Err = len(files), err
	return layout
}

var (
	deviceFile    = regexp.MustCompile(`^` + nvidia.DeviceFilePrefix + `\[?([\d,-]+)\]?$`)
	versionNumber = regexp.MustCompile(`(\d+)\.(\d+)\.(\d+)`)
)

func interleaves(version string) bool {
	var numbers [3]int
	for i := range numbers {
		numbers[i], _ = strconv.Atoi(group(versionNumber, version, i+1))
	}
	return numbers[0] > 0 && slices.Compare(numbers[:], []int{23, 2, 7}) < 0
}

func parseLayout(lines []confLine, node string) (layout Layout) {
	var global, local string
	for _, keys := range lines {
		switch nodes := keys["nodename"]; {
		case nodes == "" && keys["name"] == "":
			global = cmp.Or(keys["autodetect"], global)
			continue
		case nodes != "" && !InHostlist(nodes, node):
			continue
		}
		local = cmp.Or(keys["autodetect"], local)
		kind, ofGPUs := gresKinds[strings.ToLower(keys["name"])]
		for _, file := range splitList(keys["file"]) {
			switch {
			case !ofGPUs || file == "":
			case kind == wholeGPUs:
				layout.Minors = append(layout.Minors, expand(group(deviceFile, file, 1))...)
			default:
				layout.shared[kind] += len(expandHostlist(file))
			}
		}
	}
	switch detect := strings.ToLower(cmp.Or(local, global)); {
	case strings.Contains(detect, "nvml"), strings.Contains(detect, "full"): // "full" tries NVML first.
		layout.Order = WholeGPUsFirst
	case strings.Contains(detect, "nvidia"): // This plugin sets no Links, which leaves the files' order.
		slices.Sort(layout.Minors)
	}
	return layout
}

// Numbering returns the device of each GRES index, with nil for one that is not among devices.
// It is empty if no index can be placed. devices must be in NVML's order, each GPU before its MIG instances.
func (l Layout) Numbering(devices []*gpu.Device) []*gpu.Device {
	if l.Order == ByDeviceFile {
		return l.byDeviceFile(devices)
	}
	// Inside a device cgroup some GPUs are hidden, and positions mean nothing.
	if l.Hides(devices) {
		return nil
	}
	type resource struct {
		device   *gpu.Device
		position int
	}
	var resources []resource
	instances := map[string]int{}
	for _, d := range devices {
		switch {
		case d.Parent != "":
			for range max(len(d.Aliases), 1) { // Each compute instance is a GRES.
				position := gpu.MaxDevices
				if l.Order == Interleaved {
					position = instances[d.Parent]
				}
				resources = append(resources, resource{device: d, position: position})
				instances[d.Parent]++
			}
		case !d.Partitioned && (len(l.Minors) == 0 || d.Minor < 0 || slices.Contains(l.Minors, d.Minor)):
			resources = append(resources, resource{device: d, position: d.Index})
		}
	}
	slices.SortStableFunc(resources, func(a, b resource) int {
		return cmp.Or(a.position-b.position, a.device.Minor-b.device.Minor, gpu.Compare(a.device, b.device))
	})
	numbering := make([]*gpu.Device, len(resources))
	for i, r := range resources {
		numbering[i] = r.device
	}
	return numbering
}

func (l Layout) byDeviceFile(devices []*gpu.Device) (numbering []*gpu.Device) {
	// Without detection, gres.conf names MIG instances by files that we cannot match to them.
	if slices.ContainsFunc(devices, func(d *gpu.Device) bool { return d.Partitioned }) {
		return nil
	}
	for _, d := range devices {
		index := d.Minor
		if len(l.Minors) > 0 {
			index = slices.Index(l.Minors, d.Minor)
		}
		if index >= 0 && index < maxGRES {
			numbering = append(numbering, make([]*gpu.Device, max(index+1-len(numbering), 0))...)
			numbering[index] = d
		}
	}
	return numbering
}

// Hides reports whether the host has physical GPUs that are not among devices, as seen from inside a job.
func (l Layout) Hides(devices []*gpu.Device) bool {
	visible := 0
	for _, d := range devices {
		if d.Parent == "" {
			visible++
		}
	}
	return visible < l.DeviceFiles
}

// Device returns the GPU that a GRES index means, and whether it is among devices.
func (l Layout) Device(index int, devices []*gpu.Device) (d *gpu.Device, ok bool) {
	if numbering := l.Numbering(devices); index >= 0 && index < len(numbering) {
		d = numbering[index]
	}
	return d, d != nil
}
