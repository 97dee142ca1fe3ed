// Package alloc says which jobs and pods hold each GPU, and how much of it.
package alloc

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/scheduler/slurm"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// lookEvery is how often the host's cgroups and the kubelet's checkpoint are looked at.
const lookEvery = 2 * time.Second

// Schedulers listens to SLURM and the kubelet, off the sampling loop.
type Schedulers struct {
	watcher *slurm.Watcher
	kubelet kubelet
	notices *notice.Board

	mu     sync.Mutex
	seen   []string
	slurm  slurm.State
	grants []grant
}

// New returns schedulers that have said nothing until they run.
func New(options slurm.Options, notices *notice.Board) *Schedulers {
	return &Schedulers{watcher: slurm.NewWatcher(options, notices), kubelet: kubelet{root: options.Root}, notices: notices}
}

// Run listens until ctx ends.
func (s *Schedulers) Run(ctx context.Context) {
	pace.Every(ctx, lookEvery, func(now time.Time) {
		grants, err := s.kubelet.live()
		if err != nil {
			s.notices.Fail(notice.Scheduler, "The kubelet's device checkpoint cannot be read, so a pod counts as holding a GPU only while it has a process there. "+
				"Run the collector as root or with CAP_DAC_READ_SEARCH.", zap.Error(err))
		}
		s.mu.Lock()
		s.grants = grants
		seen := s.seen
		s.mu.Unlock()

		state := s.watcher.Update(ctx, now, seen)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.slurm = state
	})
}

// Shares is the part of one GPU that each holder has. They add up to at most 1.
type Shares map[gpu.Holder]float64

// Holders returns the shares of each GPU by its ID. readings are all of the
// host's GPUs, and infoOf describes their processes.
//
// The scheduler's word comes first. Where it has said nothing of a GPU, the
// jobs and pods with a process there hold it.
func (s *Schedulers) Holders(readings []device.Reading, infoOf func(pid int) identity.Info) map[string]Shares {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := map[string]Shares{}
	hold := func(id string, h gpu.Holder, share float64) {
		if all[id] == nil {
			all[id] = Shares{}
		}
		all[id][h] = share
	}
	unplaced := s.placeJobs(readings, hold)
	seen := map[string]bool{}
	for i := range readings {
		r := &readings[i]
		if all[r.ID] == nil {
			for _, h := range r.Holders {
				hold(r.ID, h, 1)
			}
		}
		for _, g := range s.grants {
			// dcgm-exporter has the same pods from the kubelet, with their names.
			if len(r.Holders) == 0 && (g.device == r.ID || slices.Contains(r.Aliases, g.device)) {
				hold(r.ID, gpu.Holder{PodUID: g.pod}, 1)
			}
		}
		declared := all[r.ID] != nil
		jobs := map[gpu.Holder]bool{} // a job's steps may run as several users
		for _, p := range r.Processes {
			info := infoOf(p.PID)
			job := gpu.Holder{Scheduler: info.Scheduler, Job: info.Job}
			if info.Scheduler == identity.Slurm {
				seen[info.Job] = true
			}
			switch {
			case declared, jobs[job]:
			case info.Scheduler == identity.Slurm && !s.slurm.Unanswered[info.Job] && !unplaced[info.Job]:
			case info.Job != "":
				jobs[job], job.User = true, info.User
				hold(r.ID, job, 1)
			case info.PodUID != "":
				hold(r.ID, gpu.Holder{PodUID: info.PodUID}, 1)
			}
		}
	}
	s.seen = slices.Collect(maps.Keys(seen))
	for _, shares := range all {
		shares.normalize()
	}
	return all
}

// Named returns the shares of the holders that the readings themselves name.
func Named(readings []device.Reading) map[string]Shares {
	all := map[string]Shares{}
	for i := range readings {
		r := &readings[i]
		all[r.ID] = Shares{}
		for _, h := range r.Holders {
			all[r.ID][h] = 1 / float64(len(r.Holders))
		}
	}
	return all
}

// placeJobs maps SLURM's jobs to GPUs, and returns those that it could not.
func (s *Schedulers) placeJobs(readings []device.Reading, hold func(string, gpu.Holder, float64)) (unplaced map[string]bool) {
	if len(s.slurm.Jobs) == 0 || len(readings) == 0 {
		return nil
	}
	devices := make([]*gpu.Device, len(readings))
	for i := range readings {
		devices[i] = &readings[i].Device
	}
	slices.SortStableFunc(devices, func(a, b *gpu.Device) int { return a.Index - b.Index })
	unplaced = map[string]bool{}
	for _, job := range s.slurm.Jobs {
		holder := gpu.Holder{Scheduler: identity.Slurm, Job: job.ID}
		holder.User, _ = text.Label(job.User)
		for index, share := range job.Shares {
			switch d, ok := s.slurm.Layout.Device(index, devices); {
			case !ok:
				unplaced[job.ID] = true
				s.notices.Warn("SLURM's GPU indices cannot be matched to this host's GPUs, so a job counts as holding a GPU only while it has a process there. " +
					"Run the collector outside any job, where it sees every GPU and can read gres.conf.")
			case d != nil:
				hold(d.ID, holder, share)
			}
		}
	}
	return unplaced
}

func (s Shares) normalize() {
	var sum float64
	for _, share := range s {
		sum += share
	}
	for h := range s {
		s[h] /= max(sum, 1)
	}
}
