package alloc

import (
	"context"
	"maps"
	"time"

	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

const (
	// rememberFor is how long a holder keeps its attributes after it last held a GPU.
	rememberFor = 2 * time.Minute
	// longestAnswer is how long a new holder's attributes are waited for.
	longestAnswer = 20 * time.Second
)

// record is what is known of one holder.
type record struct {
	holder gpu.Holder
	// final says that holder will not change. Other attributes would mean other series, and split its counters.
	final               bool
	firstSeen, lastSeen time.Time
	// used holds the IDs of the GPUs that its processes have been on.
	used map[string]bool
	// runsJobs says that it is a pod in which SLURM has started a job.
	runsJobs bool
	// indices are the GRES indices that SLURM had given it then.
	indices map[int]float64
}

func keyOf(h gpu.Holder) gpu.Holder {
	switch {
	case h.Job != "":
		return gpu.Holder{Scheduler: h.Scheduler, Job: h.Job}
	case h.PodUID != "":
		return gpu.Holder{PodUID: h.PodUID}
	default:
		return h
	}
}

// remember returns the record of a holder that is present now. A new record has the attributes that h has.
func (s *Schedulers) remember(h gpu.Holder, now time.Time) *record {
	key := keyOf(h)
	r := s.records[key]
	if r == nil {
		r = &record{holder: h, firstSeen: now, used: map[string]bool{}}
		s.records[key] = r
		if h.PodUID != "" {
			signal(s.wakeKubelet)
		}
	}
	r.lastSeen = now
	return r
}

// updateRecords completes the records while the schedulers still know their holders, and forgets old ones.
func (s *Schedulers) updateRecords(now time.Time) {
	maps.DeleteFunc(s.records, func(_ gpu.Holder, r *record) bool {
		s.complete(r)
		return r.final && now.Sub(r.lastSeen) > rememberFor || now.Sub(r.lastSeen) > rememberFor+longestAnswer
	})
}

// complete gives a record the attributes that its scheduler has told. It reports whether an answer is still to come.
func (s *Schedulers) complete(r *record) (awaited bool) {
	switch {
	case r.final:
		return false
	case r.holder.Scheduler == identity.Slurm:
		state := s.slurm.Load()
		switch job := state.Jobs[r.holder.Job]; {
		case job == nil:
		case len(job.Shares) == 0 && !mayRun(job, r.holder.User):
			r.holder, r.final = gpu.Holder{Scheduler: gpu.NoScheduler, User: r.holder.User}, true
		default:
			r.holder, r.final = job.Holder, true
		}
		return !r.final && state.Awaits(r.holder.Job)
	case r.holder.PodUID != "":
		list := s.pods.Load()
		for _, pod := range list.pods {
			if pod.Holder.PodUID == r.holder.PodUID && pod.Holder.PodName != "" {
				r.holder, r.final = pod.Holder, true
			}
		}
		return !r.final && list.at.Before(r.firstSeen)
	default:
		return false
	}
}

// Describe returns the holder of a key with all its attributes, which stay the same from then on.
// It waits for a scheduler's answer until ctx ends. ok is false if that is still to come.
func (s *Schedulers) Describe(ctx context.Context, key gpu.Holder) (holder gpu.Holder, ok bool) {
	r := s.records[key]
	if r == nil {
		return key, true
	}
	for s.complete(r) && r.lastSeen.Sub(r.firstSeen) < longestAnswer {
		select {
		case <-s.answered:
		case <-ctx.Done():
			return holder, false
		}
	}
	r.final = true
	return r.holder, true
}
