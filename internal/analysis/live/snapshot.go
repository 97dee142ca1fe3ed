// Package live folds the pipeline's batches into the present state of each host.
// The terminal, the CSV and the web page all show this state, and none of them
// reads a GPU or computes a class.
package live

import (
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
)

// Snapshot is a host at one time. It shares nothing with later ones.
type Snapshot struct {
	Host string
	// At is the time of the newest reading by the host's clock, and Heard when that arrived by this machine's.
	At, Heard time.Time
	// Step is the usual time between two collections, or 0 until it is known.
	Step time.Duration
	// AfterGap says that collections are missing before this one.
	AfterGap bool
	// ClockStep is how far the host's clock has jumped since the collection before.
	ClockStep time.Duration
	// GPUs are in the order of gpu.Compare, and Processes in that of their PIDs.
	GPUs      []GPU
	Processes []Process
	System    System
	Engines   []Engine
	// Findings are in the order of their PIDs. A process has at most one for each of its GPUs.
	Findings []Finding
	// Jobs are those that hold a GPU here, as far as they have a verdict.
	Jobs []*Job
	// Launchers holds the test or script that started each engine's server, by its PID.
	Launchers map[int]string
	// Collected says that the last batch was a collection of the host, and not only of engines or logs.
	Collected bool
	// Settled says that the host has been heard for long enough to have found its GPUs and asked its scheduler.
	Settled bool
	// NoGPU says that the host has none, as opposed to a filter having left none.
	NoGPU bool
	// Warnings are the open ones of a pipeline in this process, on what no metric can say.
	Warnings []string
	// DriverFailed says that reading GPUs has failed at some time.
	DriverFailed bool
	// Unidentified has the indices of the GPUs that have failed before they gave an ID. They are not among GPUs.
	Unidentified []int
	// Unlisted has the indices of the GPUs whose processes cannot be read.
	Unlisted []int
	// HoldersUnreadable says that a GPU without a holder may have one.
	HoldersUnreadable bool
	// Supplemented says that the host's service has added what this user cannot read.
	Supplemented bool
}

// Silence returns for how long the host's next collection has been overdue, or 0.
func (s *Snapshot) Silence(now time.Time) time.Duration {
	silence := now.Sub(s.Heard)
	if s.Step == 0 || !reader.IsGap(silence.Seconds(), s.Step.Seconds()) {
		return 0
	}
	return silence
}

// Apart returns how far the snapshot lies from a file's present, or 0 if its step or its host's clock can explain that.
func (s *Snapshot) Apart(present time.Time) time.Duration {
	apart := present.Sub(s.At).Abs()
	if apart <= time.Minute || !reader.IsGap(apart.Seconds(), s.Step.Seconds()) {
		return 0
	}
	return apart
}

// Only returns the snapshot with some of its GPUs, and without the processes of the others.
func (s *Snapshot) Only(selection gpu.Selection) *Snapshot {
	if len(selection) == 0 {
		return s
	}
	only := *s
	only.GPUs = slices.DeleteFunc(slices.Clone(s.GPUs), func(g GPU) bool { return !selection.Has(&g.Device) })
	only.Processes = slices.DeleteFunc(slices.Clone(s.Processes), func(p Process) bool {
		return len(p.Uses) > 0 && !slices.ContainsFunc(only.GPUs, func(g GPU) bool { return p.On(g.ID) != nil })
	})
	only.Findings = slices.DeleteFunc(slices.Clone(s.Findings), func(f Finding) bool { return only.GPU(f.GPU) == nil })
	only.Jobs = only.jobsOnItsGPUs()
	return &only
}

func (s *Snapshot) jobsOnItsGPUs() []*Job {
	return slices.DeleteFunc(slices.Clone(s.Jobs), func(j *Job) bool {
		return !slices.ContainsFunc(j.GPUs[s.Host], func(id string) bool { return s.GPU(id) != nil })
	})
}

// GPU returns the GPU with an ID, or nil.
func (s *Snapshot) GPU(id string) *GPU {
	for i := range s.GPUs {
		if s.GPUs[i].ID == id {
			return &s.GPUs[i]
		}
	}
	return nil
}

// Process returns the process with a PID, or nil.
func (s *Snapshot) Process(pid int) *Process {
	if at, found := sort.Find(len(s.Processes), func(i int) int { return pid - s.Processes[i].PID }); found {
		return &s.Processes[at]
	}
	return nil
}

// Simulated reports whether the GPUs are the simulated driver's.
func (s *Snapshot) Simulated() bool {
	return slices.ContainsFunc(s.GPUs, func(g GPU) bool { return strings.HasPrefix(g.Model, "Simulated") })
}

// GPU is a physical GPU or a MIG instance.
type GPU struct {
	gpu.Device
	gpu.Values
	// At is the time of its newest reading, and Fresh says that the last batch brought it.
	At    time.Time
	Fresh bool
	// Score is Real Utilization from 0 to 1.
	Score opt.Float
	// FLOPUtilization is an estimate, from 0 to 1.
	FLOPUtilization opt.Float
	Class           classify.Class
	Bottleneck      string
	Health          classify.Health
	// EnergyEstimated says that the energy is integrated from power.
	EnergyEstimated bool
	// ReplayRate is PCIe replays per second.
	ReplayRate opt.Float
	Holders    []gpu.Holder
	// HeldIdle is for how long its jobs or pods have been seen to hold it and run no kernel.
	HeldIdle time.Duration
}

// MemoryShare returns the part of the memory that is in use.
func (g *GPU) MemoryShare() opt.Float { return g.Get(gpu.MemoryUsed).Over(g.Get(gpu.MemoryLimit)) }

// HeldBy names the GPU's jobs and pods.
func (g *GPU) HeldBy() string {
	names := make([]string, len(g.Holders))
	for i, h := range g.Holders {
		names[i] = h.String()
	}
	return strings.Join(names, ", ")
}

// Busy returns what other tools call utilization. A MIG instance has only its graphics activity.
func (g *GPU) Busy() opt.Float { return g.Get(gpu.Utilization).Or(g.Get(gpu.Graphics)) }

// NVLink returns the traffic in both directions.
func (g *GPU) NVLink() opt.Float {
	return g.Get(gpu.NVLinkTotal).Or(g.Get(gpu.NVLinkReceive).Plus(g.Get(gpu.NVLinkTransmit)))
}

// Process is a tracked process. Its rates are per second.
type Process struct {
	PID int
	identity.Info
	task string
	// ContainerName is known only for a Docker container of this host.
	ContainerName string
	// run is what State.Run says of a rank.
	run string
	// Started is zero for a process that only the driver knows.
	Started time.Time
	// CPU is in cores.
	CPU, Memory opt.Float
	// Disk and IO are bytes read, then written: on storage, and in all calls.
	Disk, IO [2]opt.Float
	// DiskTotal and IOTotal are their counters.
	DiskTotal, IOTotal [2]opt.Float
	// treeIO includes its descendants. It is all that lean.yaml has.
	treeIO [2]opt.Float
	Uses   []Use
}

// Use is a process's part of one GPU.
type Use struct {
	GPU                 string
	Memory, Utilization opt.Float
	// PCIe is received, then transmitted. Estimated says that it is a share of the GPU's.
	PCIe      [2]opt.Float
	Estimated bool
}

// On returns the process's use of a GPU, or nil.
func (p *Process) On(id string) *Use {
	if at := slices.IndexFunc(p.Uses, func(u Use) bool { return u.GPU == id }); at >= 0 {
		return &p.Uses[at]
	}
	return nil
}

// System is the host beside its GPUs.
type System struct {
	// CPU is the busy share of the whole machine.
	CPU                     opt.Float
	MemoryUsed, MemoryTotal opt.Float
	memorySum               opt.Float
	hasFree                 bool
	// Network is bytes per second received, then sent; Disk read, then written.
	Network, Disk [2]opt.Float
	// Groups is the share of the whole machine by process name.
	Groups map[string]float64
}
