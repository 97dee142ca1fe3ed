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
// and otherwise only now and then.
const (
	// The lists that have processes are read twice per collection, within these bounds.
	busyListsEvery, busyListsAtLeastEvery = 3 * time.Second, 5 * time.Second
	// The empty ones are read at every third collection, within these.
	allListsEvery, allListsAtLeastEvery = 10 * time.Second, 30 * time.Second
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
	// refused says that the last request for the compute list has failed.
	refused bool
	// changed says that a process has come or gone in the last round.
	changed bool
}

func (p *processReader) read(d *target, round device.Round) (_ []device.Process, refused bool) {
	now, interval := round.Now, d.session.options.Interval
	used := d.values.Get(gpu.MemoryUsed)
	every := clamp(interval/2, busyListsEvery, busyListsAtLeastEvery)
	if !used.OK { // unified memory gives no hint
		every = searchEvery
	}
	p.changed = false
	var read [len(lists)]bool
	if p.busy.Due(now, every) || used != p.used {
		for i := range lists {
			read[i] = i == 0 || len(p.entries[i]) > 0
		}
		p.busy.Last, p.used = now, used
		p.readLists(d, read)
	}
	allDue := p.all.Due(now, clamp(3*interval, allListsEvery, allListsAtLeastEvery))
	if allDue || (p.unlistedOf(used) != p.unlisted && p.searched.Due(now, searchEvery)) {
		for i := range read {
			read[i] = !read[i]
		}
		p.readLists(d, read)
		p.unlisted = p.unlistedOf(used)
	}

	processes := slices.Clone(p.merged)
	if d.identity.Parent == "" {
		p.usage.fill(d, processes, p.entries[2], round)
	}
	return processes, p.refused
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
		whole := true
		for _, h := range d.handles {
			whole = d.do(list.call, func() nvml.Return {
				infos, ret := list.get(h)
				p.entries[i] = append(p.entries[i], infos...)
				return ret
			}) && whole
		}
		if list.call == callComputeList {
			p.refused = !whole
		}
	}
	// A process with a compute and a graphics context is in both lists, with its whole memory in each.
	before := p.merged
	p.merged = nil
	defer func() {
		p.changed = p.changed || !slices.EqualFunc(before, p.merged, func(a, b device.Process) bool { return a.PID == b.PID })
	}()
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
