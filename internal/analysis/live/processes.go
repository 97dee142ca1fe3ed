package live

import (
	"cmp"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

const (
	maxProcesses = 1 << 14
	// cpuSpan evens out the kernel's CPU time, which rises in steps of 10 ms.
	cpuSpan = 500 * time.Millisecond
)

type processState struct {
	info identity.Info
	// at is the time of the newest current reading.
	at            pcommon.Timestamp
	memory        cell
	cpu, disk, io [2]rate
	uses          map[string]*useState
}

type useState struct {
	memory, utilization cell
	pcie                [2]cell
	estimated           bool
}

func (m *Model) takeProcess(metric *schema.Metric, p *point) {
	s := entry(m.processes, series.Number(p.Map, schema.AttrProcessPID), p, maxProcesses)
	if s == nil {
		return
	}
	switch metric {
	case schema.ProcessCPUTime:
		s.cpu[p.second(schema.AttrCPUMode, "system")].take(p, cpuSpan)
		return
	case schema.ProcessDiskIO:
		s.disk[p.second(schema.AttrDiskIODirection, "write")].take(p, 0)
		return
	case schema.ProcessIO:
		s.io[p.second(schema.AttrDiskIODirection, "write")].take(p, 0)
		return
	case schema.ProcessMemoryUsage:
		s.memory.take(p)
	default:
		s.takeUse(metric, p)
	}
	if p.value.OK && p.at > s.at {
		s.at, s.info = p.at, InfoOf(p.Map)
	}
}

func (s *processState) takeUse(metric *schema.Metric, p *point) {
	if s.uses == nil {
		s.uses = map[string]*useState{}
	}
	switch u := entry(s.uses, p.raw(schema.AttrHWID), p, gpu.MaxDevices); {
	case u == nil:
	case metric == schema.ProcessGPUMemoryUsage:
		u.memory.take(p)
	case metric == schema.ProcessGPUUtilization:
		u.utilization.take(p)
	case u.pcie[p.second(schema.AttrNetworkIODirection, "transmit")].take(p):
		u.estimated = p.raw(schema.AttrGPUAttribution) == "estimated"
	}
}

// InfoOf returns what a point's attributes say of its process.
func InfoOf(attributes pcommon.Map) identity.Info {
	p := point{Map: attributes}
	return identity.Info{
		Executable: p.text(schema.AttrProcessExecutableName), Title: p.text(schema.AttrProcessTitle), User: p.text(schema.AttrProcessOwner),
		Scheduler: p.text(schema.AttrHPCScheduler), Job: p.text(schema.AttrHPCJobID), Step: p.text(schema.AttrHPCJobStep),
		Container: p.text(schema.AttrContainerID), PodUID: p.text(schema.AttrK8sPodUID),
		Engine: p.text(schema.AttrInferenceEngine), Model: p.text(schema.AttrGenAIRequestModel),
		ServerPID: max(series.Number(attributes, schema.AttrInferenceServerPID), 0),
	}
}

func (m *Model) processList() []Process {
	list := make([]Process, 0, len(m.processes))
	for pid, s := range m.processes {
		p := Process{
			PID: pid, Info: s.info, Memory: s.memory.Float, CPU: s.cpu[0].Plus(s.cpu[1].Float),
			Disk: [2]opt.Float{s.disk[0].Float, s.disk[1].Float}, IO: [2]opt.Float{s.io[0].Float, s.io[1].Float},
		}
		if s.cpu[0].start != 0 {
			p.Started = s.cpu[0].start.AsTime()
		}
		for id, u := range s.uses {
			if !u.memory.OK && !u.utilization.OK && !u.pcie[0].OK {
				delete(s.uses, id)
				continue
			}
			p.Uses = append(p.Uses, Use{id, u.memory.Float, u.utilization.Float, [2]opt.Float{u.pcie[0].Float, u.pcie[1].Float}, u.estimated})
		}
		if (!p.Memory.OK && len(p.Uses) == 0) || m.forgotten(s.at) {
			delete(m.processes, pid)
			continue
		}
		slices.SortFunc(p.Uses, func(a, b Use) int { return cmp.Compare(a.GPU, b.GPU) })
		list = append(list, p)
	}
	slices.SortFunc(list, func(a, b Process) int { return a.PID - b.PID })
	return list
}
