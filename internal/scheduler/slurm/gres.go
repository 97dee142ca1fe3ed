package slurm

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// Layout says how SLURM numbers this node's GPUs.
type Layout struct {
	// Detected says that SLURM finds the GPUs itself and numbers them in NVML's
	// order. Otherwise they stand in the order of their device files.
	Detected bool
	// Minors are the N of the /dev/nvidiaN that gres.conf lists, ascending.
	Minors []int
	// DeviceFiles counts the host's /dev/nvidiaN.
	DeviceFiles int
}

// ReadLayout reads the gres.conf that SLURM would.
func ReadLayout(root, node string) Layout {
	var layout Layout
	dirs := []string{"/etc/slurm", "/etc/slurm-llnl", "/usr/local/etc", "/run/slurm/conf"}
	if conf := os.Getenv("SLURM_CONF"); conf != "" {
		dirs = []string{filepath.Dir(conf)}
	}
	for _, dir := range dirs {
		if conf, err := os.ReadFile(filepath.Join(root, dir, "gres.conf")); err == nil {
			layout = parseLayout(string(conf), node)
			break
		}
	}
	files, _ := filepath.Glob(filepath.Join(root, "dev/nvidia[0-9]*"))
	layout.DeviceFiles = len(files)
	return layout
}

var deviceFile = regexp.MustCompile(`^/dev/nvidia\[?([\d,-]+)\]?$`)

func parseLayout(conf, node string) (layout Layout) {
	var global, local string
	for line := range strings.Lines(strings.ReplaceAll(conf, "\\\n", " ")) {
		line, _, _ = strings.Cut(line, "#")
		keys := map[string]string{}
		for word := range strings.FieldsSeq(line) {
			key, value, _ := strings.Cut(word, "=")
			keys[strings.ToLower(key)] = strings.Trim(value, `"`)
		}
		switch nodes := keys["nodename"]; {
		case nodes == "" && keys["name"] == "":
			global = cmp.Or(keys["autodetect"], global)
			continue
		case nodes != "" && !InHostlist(nodes, node):
			continue
		}
		local = cmp.Or(keys["autodetect"], local)
		for _, file := range splitList(keys["file"]) {
			if m := deviceFile.FindStringSubmatch(file); m != nil && strings.EqualFold(keys["name"], "gpu") {
				layout.Minors = append(layout.Minors, expand(m[1])...)
			}
		}
	}
	layout.Detected = strings.EqualFold(cmp.Or(local, global), "nvml")
	slices.Sort(layout.Minors)
	return layout
}

// Device returns the GPU that a GRES index means, or nil if it is not among
// devices. devices must be in NVML's order, each board before its instances.
// ok is false if the index cannot be placed at all.
func (l Layout) Device(index int, devices []*gpu.Device) (d *gpu.Device, ok bool) {
	partitioned := slices.ContainsFunc(devices, func(d *gpu.Device) bool { return d.Partitioned })
	if !l.Detected && !partitioned {
		minor := index
		if len(l.Minors) > 0 {
			if index >= len(l.Minors) {
				return nil, false
			}
			minor = l.Minors[index]
		}
		at := slices.IndexFunc(devices, func(d *gpu.Device) bool { return d.Minor == minor })
		if at < 0 {
			return nil, !slices.ContainsFunc(devices, func(d *gpu.Device) bool { return d.Minor < 0 })
		}
		return devices[at], true
	}
	// A MIG instance is a GRES in place of its board.
	var listed []*gpu.Device
	boards := 0
	for _, d := range devices {
		if d.Parent == "" {
			boards++
		}
		if !d.Partitioned && (len(l.Minors) == 0 || d.Parent != "" || slices.Contains(l.Minors, d.Minor)) {
			listed = append(listed, d)
		}
	}
	// Inside a device cgroup some boards are hidden, and positions mean nothing.
	if !l.Detected || boards < l.DeviceFiles || index >= len(listed) {
		return nil, false
	}
	return listed[index], true
}
