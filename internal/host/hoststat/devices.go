package hoststat

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs/blockdevice"
	"github.com/shirou/gopsutil/v3/net"
)

// Traffic is a device's byte counters: received and sent, or read and written.
type Traffic struct {
	Name  string
	Bytes [2]uint64
}

// deviceFilter decides anew which devices count only when their list has changed.
type deviceFilter struct {
	names  []string
	counts map[string]bool
}

func (f *deviceFilter) apply(all []Traffic, choose func(names []string) []string) []Traffic {
	if !slices.EqualFunc(all, f.names, func(t Traffic, name string) bool { return t.Name == name }) {
		f.names, f.counts = nil, map[string]bool{}
		for _, t := range all {
			f.names = append(f.names, t.Name)
		}
		for _, name := range choose(slices.Clone(f.names)) {
			f.counts[name] = true
		}
	}
	return slices.DeleteFunc(all, func(t Traffic) bool { return !f.counts[t.Name] })
}

func (h *Host) sys(parts ...string) string {
	return filepath.Join(h.root, "sys", filepath.Join(parts...))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func content(path string) string {
	data, _ := os.ReadFile(path)
	return strings.TrimSpace(string(data))
}

// Network returns the traffic of the physical interfaces. Bonds, bridges, VLANs
// and veths would count the same bytes again.
func (h *Host) Network(ctx context.Context) ([]Traffic, error) {
	path := "/proc/net/dev"
	if filepath.Clean(h.root) != "/" {
		path = filepath.Join(h.root, "proc/1/net/dev") // proc/net is the reader's own namespace
	}
	counters, err := net.IOCountersByFileWithContext(ctx, true, path)
	all := make([]Traffic, len(counters))
	for i, c := range counters {
		all[i] = Traffic{c.Name, [2]uint64{c.BytesRecv, c.BytesSent}}
	}
	return h.nics.apply(all, h.chooseNICs), err
}

const arpInfiniBand = "32"

func (h *Host) chooseNICs(names []string) []string {
	var physical, virtual []string
	for _, name := range names {
		dir := h.sys("class/net", name)
		lower, _ := filepath.Glob(filepath.Join(dir, "lower_*"))
		switch {
		case name == "lo", len(lower) > 0:
		case content(filepath.Join(dir, "type")) == arpInfiniBand: // its port counts it
		case exists(filepath.Join(dir, "device")):
			physical = append(physical, name)
		default:
			virtual = append(virtual, name)
		}
	}
	if len(physical) == 0 { // a container has only its veth
		return virtual
	}
	return physical
}

// InfiniBand returns the traffic of each port, RoCE included, whose RDMA passes
// the interface's counters by. It reads two files per port: procfs reads all
// sixty, and each can be a firmware command.
func (h *Host) InfiniBand() []Traffic {
	dirs, _ := filepath.Glob(h.sys("class/infiniband/*/ports/*"))
	var ports []Traffic
	for _, dir := range dirs {
		in, inErr := strconv.ParseUint(content(dir+"/counters/port_rcv_data"), 10, 64)
		out, outErr := strconv.ParseUint(content(dir+"/counters/port_xmit_data"), 10, 64)
		if inErr == nil && outErr == nil {
			name := filepath.Base(filepath.Dir(filepath.Dir(dir))) + ":" + filepath.Base(dir)
			ports = append(ports, Traffic{name, [2]uint64{4 * in, 4 * out}}) // the unit is 4 octets
		}
	}
	return ports
}

const sectorBytes = 512

// Disks returns the traffic of whole physical disks. Partitions, RAID, LVM and
// loop devices would count the same bytes again.
func (h *Host) Disks() ([]Traffic, error) {
	fs, err := blockdevice.NewFS(filepath.Join(h.root, "proc"), h.sys())
	if err != nil {
		return nil, err
	}
	stats, err := fs.ProcDiskstats()
	all := make([]Traffic, len(stats))
	for i, s := range stats {
		all[i] = Traffic{s.DeviceName, [2]uint64{s.ReadSectors * sectorBytes, s.WriteSectors * sectorBytes}}
	}
	return h.disks.apply(all, h.chooseDisks), err
}

// nvmePath is one path to a multipath NVMe disk. Every kernel counts on the
// paths, and newer ones on the disk as well.
var nvmePath = regexp.MustCompile(`^(nvme\d+)c\d+(n\d+)$`)

func (h *Host) chooseDisks(names []string) []string {
	hasPaths := map[string]bool{}
	for _, name := range names {
		if m := nvmePath.FindStringSubmatch(name); m != nil {
			hasPaths[m[1]+m[2]] = true
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return hasPaths[name] || !exists(h.sys("block", name, "device")) })
}
