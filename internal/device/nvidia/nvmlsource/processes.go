package nvmlsource

import (
	"math"
	"slices"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// A process list takes milliseconds under a lock that jobs need, and a memory
// reading microseconds. So lists are read when the memory in use has changed,
// and otherwise only this often.
const (
	busyListsEvery = 3 * time.Second
	allListsEvery  = 10 * time.Second
	// searchEvery limits how often a change that the usual lists do not explain
	// makes us read the empty ones.
	searchEvery = time.Second
)

var lists = [...]struct {
	call call
	get  func(nvml.Device) ([]nvml.ProcessInfo, nvml.Return)
}{
	{callComputeList, nvml.Device.GetComputeRunningProcesses},
	{callGraphicsList, nvml.Device.GetGraphicsRunningProcesses},
	{callMPSList, nvml.Device.GetMPSComputeRunningProcesses},
}

// processReader keeps a device's processes up to date with few calls.
type processReader struct {
	entries [len(lists)][]nvml.ProcessInfo
	merged  []device.Process
	// used is the device's memory at the last round, and unlisted the part of it that no process explained.
	used, unlisted      opt.Float
	busy, all, searched pace.Clock
	usage               usageReader
}

func (p *processReader) read(d *target, now time.Time) []device.Process {
	used := d.values.Get(gpu.MemoryUsed)
	every := busyListsEvery
	if !used.OK { // unified memory gives no hint
		every = searchEvery
	}
	var read [len(lists)]bool
	if p.busy.Due(now, every) || used != p.used {
		for i := range lists {
			read[i] = i == 0 || len(p.entries[i]) > 0
		}
		p.busy.Last, p.used = now, used
		p.readLists(d, read)
	}
	if p.all.Due(now, allListsEvery) || (p.unlistedOf(used) != p.unlisted && p.searched.Due(now, searchEvery)) {
		for i := range read {
			read[i] = !read[i]
		}
		p.readLists(d, read)
		p.unlisted = p.unlistedOf(used)
	}

	processes := slices.Clone(p.merged)
	if d.identity.Parent == "" {
		p.usage.fill(d, processes, p.entries[2], now)
	}
	return processes
}

func (p *processReader) unlistedOf(used opt.Float) opt.Float {
	for _, process := range p.merged {
		used.Value -= process.Memory.Value
	}
	return opt.Float{Value: math.Round(used.Value / mib), OK: used.OK}
}

func (p *processReader) readLists(d *target, which [len(lists)]bool) {
	for i, list := range lists {
		if !which[i] {
			continue
		}
		p.entries[i] = nil
		for _, h := range d.handles {
			d.do(list.call, func() nvml.Return {
				infos, ret := list.get(h)
				p.entries[i] = append(p.entries[i], infos...)
				return ret
			})
		}
	}
	// A process with a compute and a graphics context is in both lists, with its whole memory in each.
	p.merged = p.merged[:0]
	for _, info := range slices.Concat(p.entries[:]...) {
		var memory opt.Float
		if info.UsedGpuMemory != math.MaxUint64 {
			memory = opt.Some(float64(info.UsedGpuMemory))
		}
		at, found := slices.BinarySearchFunc(p.merged, int(info.Pid), func(q device.Process, pid int) int { return q.PID - pid })
		switch {
		case info.Pid == 0 || info.Pid > maxPID:
		case found:
			p.merged[at].Memory = p.merged[at].Memory.Max(memory)
		default:
			p.merged = slices.Insert(p.merged, at, device.Process{PID: int(info.Pid), Memory: memory})
		}
	}
}

// maxPID is the highest that Linux gives out.
const maxPID = 1 << 22
