package live

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
)

var processMetrics = []*schema.Metric{
	schema.ProcessGPUMemoryUsage, schema.ProcessGPUUtilization, schema.ProcessGPUPCIeThroughput,
	schema.ProcessMemoryUsage, schema.ProcessCPUTime, schema.ProcessDiskIO, schema.ProcessIO, schema.ProcessTreeIO,
}

// cpuSpan, in seconds, evens out the kernel's CPU time, which rises in steps of 10 ms.
const cpuSpan = 0.5

// processBuilder gathers the processes of a snapshot.
type processBuilder struct {
	clock func(at float64) time.Time
	byPID map[int]*processDraft
	// births lasts from one snapshot to the next.
	births map[int]birth
}

type processDraft struct {
	Process
	// newest is the latest reading of a gauge, whose attributes describe the process.
	newest *cell
	// cpuTime is the latest reading of a counter that tells when the process began.
	cpuTime      *cell
	user, system opt.Float
}

func (b *processBuilder) add(c *cell) {
	p := b.byPID[c.pid]
	if p == nil {
		if b.byPID == nil {
			b.byPID = map[int]*processDraft{}
		}
		p = &processDraft{Process: Process{PID: c.pid}}
		b.byPID[c.pid] = p
	}
	if !c.IsCounter() {
		p.newest = later(p.newest, c)
	}
	switch c.Metric {
	case schema.ProcessCPUTime:
		if c.Get(schema.AttrCPUMode) == "system" {
			p.system = c.rate.Float
		} else {
			p.user = c.rate.Float
		}
		if c.Started != 0 {
			p.cpuTime = later(p.cpuTime, c)
		}
	case schema.ProcessDiskIO:
		p.Disk[c.outbound], p.DiskTotal[c.outbound] = c.rate.Float, c.value
	case schema.ProcessIO:
		p.IO[c.outbound], p.IOTotal[c.outbound] = c.rate.Float, c.value
	case schema.ProcessTreeIO:
		p.treeIO[c.outbound] = c.rate.Float
	case schema.ProcessMemoryUsage:
		p.Memory = c.value
	case schema.ProcessGPUMemoryUsage:
		p.use(c.gpuID).Memory = c.value
	case schema.ProcessGPUUtilization:
		p.use(c.gpuID).Utilization = c.value
	case schema.ProcessGPUPCIeThroughput:
		use := p.use(c.gpuID)
		use.PCIe[c.outbound], use.Estimated = c.value, c.Get(schema.AttrGPUAttribution) == "estimated"
	}
}

func (p *processDraft) use(gpuID string) *Use {
	if p.On(gpuID) == nil {
		p.Uses = append(p.Uses, Use{GPU: gpuID})
	}
	return p.On(gpuID)
}

func (b *processBuilder) list() []Process {
	maps.DeleteFunc(b.births, func(pid int, _ birth) bool { return b.byPID[pid] == nil })
	list := make([]Process, 0, len(b.byPID))
	for _, p := range b.byPID {
		// The counters of a process linger after it has exited.
		if p.newest == nil {
			continue
		}
		if p.cpuTime != nil {
			b.births[p.PID] = b.births[p.PID].next(p.cpuTime)
			p.Started = b.clock(b.births[p.PID].at)
		}
		p.Info, p.CPU = infoOf(p.newest.Series), p.user.Plus(p.system)
		slices.SortFunc(p.Uses, func(a, b Use) int { return cmp.Compare(a.GPU, b.GPU) })
		list = append(list, p.Process)
	}
	slices.SortFunc(list, func(a, b Process) int { return a.PID - b.PID })
	return list
}

// birth is when a process began, which is not always when its counters did.
type birth struct {
	at float64
	// counterStart and seen are the start and the time of the latest reading of its CPU time.
	counterStart, seen float64
}

// next returns the birth of the process that has the PID at a new reading. The counters of a renamed process start
// where the old ones ended. Those whose start a clock step has put ahead start at their own time. Any other new start is a new process.
func (b birth) next(cpuTime *cell) birth {
	startsAt := func(at float64) bool { return math.Abs(cpuTime.Started-at) < 1e-3 }
	if b.at == 0 || !slices.ContainsFunc([]float64{b.counterStart, b.seen, cpuTime.at}, startsAt) {
		b.at = cpuTime.Started
	}
	b.counterStart, b.seen = cpuTime.Started, cpuTime.at
	return b
}

func infoOf(s *reader.Series) identity.Info {
	return identity.Info{
		Executable: s.Get(schema.AttrProcessExecutableName), Title: s.Get(schema.AttrProcessTitle), User: s.Get(schema.AttrProcessOwner),
		Scheduler: s.Get(schema.AttrHPCScheduler), Job: s.Get(schema.AttrHPCJobID), Step: s.Get(schema.AttrHPCJobStep),
		Container: s.Get(schema.AttrContainerID), PodUID: s.Get(schema.AttrK8sPodUID),
		Engine: s.Get(schema.AttrInferenceEngine), Model: s.Get(schema.AttrGenAIRequestModel),
		ServerPID: max(s.Number(schema.AttrInferenceServerPID), 0), Rank: s.Get(schema.AttrProcessRank),
	}
}
