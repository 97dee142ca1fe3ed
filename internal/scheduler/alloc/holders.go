package alloc

import (
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/nvidia"
	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/scheduler/kubelet"
	"github.com/gpuproc/gpuproc/internal/scheduler/slurm"
)

// Shares is the part of one GPU that each holder has, by the holder's key. They add up to at most 1.
type Shares map[gpu.Holder]float64

// placement is the work of finding the holders in one sample.
type placement struct {
	*Schedulers
	now  time.Time
	jobs *slurm.State
	// devices are in NVML's order.
	devices            []*gpu.Device
	sourceNamesHolders bool
	// present holds, by GPU ID, the keys of the holders that have a process there.
	present map[string][]gpu.Holder
	grants  []*grant
	// unmatched says that a scheduler has allocated a device that is none of the GPUs, or to a SLURM that cannot be asked.
	unmatched bool
}

// Holders returns the shares of each GPU by its ID. readings are all of the host's GPUs, and infoOf describes their processes.
//
// A job or pod holds what its scheduler has allocated, unless its processes are elsewhere. Where the schedulers
// have said nothing of a GPU, the jobs, pods and users with a process there hold it.
func (s *Schedulers) Holders(now time.Time, readings []device.Reading, infoOf func(pid int) identity.Info) map[string]Shares {
	s.incomplete = !s.Asked() || s.pods.Load().incomplete
	if s.looks.Due(now, lookEvery) {
		signal(s.wakeSlurm)
		signal(s.wakeKubelet)
	}
	s.updateRecords(now)
	s.findings.beginSample(now)
	p := &placement{Schedulers: s, now: now, jobs: s.slurm.Load(), present: map[string][]gpu.Holder{}}
	for i := range readings {
		p.devices = append(p.devices, &readings[i].Device)
		p.sourceNamesHolders = p.sourceNamesHolders || len(readings[i].Holders) > 0
	}
	slices.SortStableFunc(p.devices, func(a, b *gpu.Device) int { return a.Index - b.Index })
	p.findProcesses(readings, infoOf)
	if len(readings) == 0 {
		return nil
	}
	p.grantJobs()
	p.grantPods()
	s.incomplete = s.incomplete || p.jobs.Incomplete || p.unmatched
	for _, g := range p.grants {
		p.moveToProcesses(g)
	}

	all := make(map[string]Shares, len(readings))
	for _, g := range p.grants {
		for id, share := range g.shares {
			if all[id] == nil {
				all[id] = Shares{}
			}
			all[id][g.key] = share
		}
	}
	for i := range readings {
		r := &readings[i]
		switch {
		case len(r.Holders) > 0 && !all[r.ID].hasJob():
			all[r.ID] = namedShares(r) // dcgm-exporter has its pods from the same kubelet.
		case len(p.present[r.ID]) > 0:
			all[r.ID] = p.withProcesses(r.ID, all[r.ID])
		}
		all[r.ID].normalize()
	}
	return all
}

// Named returns the shares of the holders that the readings themselves name.
func Named(readings []device.Reading) map[string]Shares {
	all := map[string]Shares{}
	for i := range readings {
		all[readings[i].ID] = namedShares(&readings[i])
	}
	return all
}

func namedShares(r *device.Reading) Shares {
	shares := Shares{}
	for _, h := range r.Holders {
		shares[h] = 1 / float64(len(r.Holders))
	}
	return shares
}

// findProcesses notes whose processes are on each GPU.
func (p *placement) findProcesses(readings []device.Reading, infoOf func(pid int) identity.Info) {
	var slurmJobs []string
	for i := range readings {
		r := &readings[i]
		for _, process := range r.Processes {
			info := infoOf(process.PID)
			if info.Scheduler == identity.Slurm {
				slurmJobs = append(slurmJobs, info.Job)
			}
			holder, ok := p.holderOf(&info)
			if holder.Scheduler == identity.Slurm && info.PodUID != "" {
				p.remember(gpu.Holder{PodUID: info.PodUID}, p.now).runsJobs = true
			}
			if ok && !slices.Contains(p.present[r.ID], keyOf(holder)) {
				p.present[r.ID] = append(p.present[r.ID], keyOf(holder))
				p.remember(holder, p.now).used[r.ID] = true
			}
		}
	}
	p.tellSlurm(slurmJobs)
}

// holderOf returns whom a process works for. ok is false if that is nobody, or not known.
func (p *placement) holderOf(info *identity.Info) (holder gpu.Holder, ok bool) {
	user := gpu.Holder{Scheduler: gpu.NoScheduler, User: info.User}
	job := p.jobs.Jobs[info.Job]
	switch {
	case nvidia.IsService(info.Executable):
		return holder, false
	case info.Scheduler == identity.Slurm && job != nil:
		if !mayRun(job, info.User) {
			return user, true
		}
		return job.Holder, true
	case info.Job != "" && (info.PodUID == "" || !info.JobByEnvironment || p.isSlurmd(info.PodUID)):
		return gpu.Holder{Scheduler: info.Scheduler, Job: info.Job, User: info.User}, true
	case info.PodUID != "":
		return gpu.Holder{PodUID: info.PodUID}, true
	default:
		return user, info.User != ""
	}
}

func (p *placement) isSlurmd(uid string) bool {
	return slices.ContainsFunc(p.pods.Load().pods, func(pod kubelet.Pod) bool { return pod.Slurmd && pod.Holder.PodUID == uid })
}

// JobOf returns the id of a process's job. For a component of a heterogeneous job that is the leader's, once SLURM has told.
func (s *Schedulers) JobOf(info *identity.Info) string {
	if job := s.slurm.Load().Jobs[info.Job]; job != nil && info.Scheduler == identity.Slurm && !identity.IsSLUID(info.Job) {
		return job.Holder.Job
	}
	return info.Job
}

// mayRun reports whether a user's process can be a job's. Anyone can set SLURM_JOB_ID, which must not move
// a cost to another user's job. Containers often run as root.
func mayRun(job *slurm.Job, user string) bool {
	return slices.Contains([]string{job.Holder.User, job.UID, "root", ""}, user)
}

// moveToProcesses gives a holder each GPU that it has used without a grant, in exchange for one that it has never used.
// A holder that has been given that GPU and has never used it gets the other one, so both keep their number of GPUs.
func (p *placement) moveToProcesses(g *grant) {
	for _, d := range p.devices {
		if !g.used[d.ID] || g.shares[d.ID] > 0 || g.incomplete {
			continue
		}
		unused := p.unusedGPU(g)
		if unused == "" {
			return
		}
		p.findings.observe(strayProcess, d.ID, zap.Stringer("holder", g.key), zap.String("gpu", d.ID), zap.String("allocated", unused))
		g.move(unused, d.ID)
		for _, other := range p.grants {
			if other.shares[d.ID]+g.shares[d.ID] > 1 && !other.used[d.ID] && other.shares[unused] == 0 {
				other.move(d.ID, unused)
			}
		}
	}
}

// unusedGPU returns a GPU of a grant that its holder has never used, if possible one that another does use, or "".
func (p *placement) unusedGPU(g *grant) (unused string) {
	for _, id := range slices.Sorted(maps.Keys(g.shares)) {
		if !g.used[id] && (unused == "" || len(p.present[id]) > 0) {
			unused = id
		}
	}
	return unused
}

func (g *grant) move(from, to string) {
	g.shares[to] = g.shares[from]
	delete(g.shares, from)
}

// withProcesses adds those who have a process on a GPU and no grant of it.
func (p *placement) withProcesses(id string, granted Shares) Shares {
	shares, free := Shares{}, 1-granted.sum()
	maps.Copy(shares, granted)
	var newcomers []gpu.Holder
	for _, key := range p.present[id] {
		switch {
		case granted[key] > 0:
		case key.PodUID != "" && granted.hasPodWithoutUID(): // It is most likely that very pod.
		case key.Scheduler == gpu.NoScheduler && free < negligibleShare:
			p.findings.observe(outsider, id, zap.String("user", key.User), zap.String("gpu", id))
		default:
			newcomers = append(newcomers, key)
			if p.contradicts(key, free < negligibleShare) {
				p.findings.observe(strayProcess, id, zap.Stringer("holder", key), zap.String("gpu", id))
			}
		}
	}
	for _, key := range newcomers {
		shares[key] = 1
		if free >= negligibleShare {
			shares[key] = free / float64(len(newcomers))
		}
	}
	return shares
}

// contradicts reports whether a holder's process on a GPU of which it has no grant is at odds with what a scheduler has said.
func (p *placement) contradicts(key gpu.Holder, grantedToOthers bool) bool {
	if at := slices.IndexFunc(p.grants, func(g *grant) bool { return g.key == key }); at >= 0 {
		return !p.grants[at].incomplete
	}
	hasEnded := key.Scheduler == identity.Slurm && p.jobs.Jobs[key.Job] != nil
	return hasEnded || grantedToOthers
}

// negligibleShare is more than the rounding error of fractions that add up to a whole GPU.
const negligibleShare = 1e-9

func (s Shares) sum() (sum float64) {
	for _, share := range s {
		sum += share
	}
	return sum
}

func (s Shares) normalize() {
	sum := max(s.sum(), 1)
	for key := range s {
		s[key] /= sum
	}
}

func (s Shares) hasJob() bool {
	for key := range s {
		if key.Job != "" {
			return true
		}
	}
	return false
}

func (s Shares) hasPodWithoutUID() bool {
	for key := range s {
		if key.PodName != "" {
			return true
		}
	}
	return false
}
