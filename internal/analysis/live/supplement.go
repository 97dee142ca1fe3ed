package live

import (
	"cmp"
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// Supplement fills what this user could not read from a snapshot that a privileged collector took of the same host a moment ago.
// A snapshot of other GPUs, as behind a forwarded port, adds nothing.
func (s *Snapshot) Supplement(service *Snapshot) {
	defer s.nameTasks()
	if service == nil {
		return
	}
	for i := range s.GPUs {
		g := &s.GPUs[i]
		theirs := service.GPU(g.ID)
		if theirs == nil {
			continue
		}
		s.Supplemented, s.HoldersUnreadable = true, s.HoldersUnreadable && service.HoldersUnreadable
		if theirs.Health.Outlasts(g.Health) {
			g.Health = theirs.Health
			g.Set(gpu.FaultXidCode, g.Get(gpu.FaultXidCode).Or(theirs.Get(gpu.FaultXidCode)))
			g.Set(gpu.FaultXidTime, g.Get(gpu.FaultXidTime).Or(theirs.Get(gpu.FaultXidTime)))
		}
		if slices.ContainsFunc(theirs.Holders, isScheduled) {
			g.Holders = mergeHolders(g.Holders, theirs.Holders)
		}
	}
	for i := 0; s.Supplemented && i < len(s.Processes); i++ {
		p := &s.Processes[i]
		if theirs := service.Process(p.PID); theirs != nil && p.mayBe(theirs) && !p.Started.After(service.At) {
			p.supplement(theirs)
		}
	}
}

func isScheduled(h gpu.Holder) bool { return h.Scheduler != gpu.NoScheduler }

// mergeHolders keeps the jobs and pods that this user sees, since they are newer, but takes the names of pods from the service.
func mergeHolders(ours, theirs []gpu.Holder) []gpu.Holder {
	merged := slices.DeleteFunc(slices.Clone(ours), func(h gpu.Holder) bool {
		known := func(t gpu.Holder) bool { return t.Job == h.Job && t.PodUID == h.PodUID }
		return !isScheduled(h) || slices.ContainsFunc(theirs, known)
	})
	return append(merged, theirs...)
}

// mayBe guards against a PID that has gone to another process. One that /proc hides has no user.
func (p *Process) mayBe(other *Process) bool { return p.User == "" || p.User == other.User }

func (p *Process) supplement(theirs *Process) {
	p.Keep(theirs.Info)
	p.Title, p.Executable = cmp.Or(p.Title, theirs.Title), cmp.Or(p.Executable, theirs.Executable)
	p.CPU, p.Memory = p.CPU.Or(theirs.CPU), p.Memory.Or(theirs.Memory)
	if !p.IOTotal[0].OK {
		p.Disk, p.IO, p.DiskTotal, p.IOTotal = theirs.Disk, theirs.IO, theirs.DiskTotal, theirs.IOTotal
	}
}
