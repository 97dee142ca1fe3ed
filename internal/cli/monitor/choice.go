// Package monitor holds what `gpuproc monitor` adds to the dashboard of a collector: the choice of a host or a job.
package monitor

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// Choice narrows the page to one host, or to one job's GPUs and processes. The zero value shows all.
type Choice struct {
	Host, Job string

	// hosts holds those on which the job has been seen, which stay on the page after it.
	hosts   map[string]bool
	matched atomic.Bool
}

// Apply returns the chosen part of a snapshot, or nil, and says so if the job has left its host.
// Only one goroutine may call it at a time.
func (c *Choice) Apply(s *live.Snapshot) (*live.Snapshot, []string) {
	if c.Host != "" && s.Host != c.Host {
		return nil, nil
	}
	if c.Job == "" {
		c.matched.Store(true)
		return s, nil
	}
	only := c.ofJob(s)
	switch {
	case len(only.GPUs) > 0:
		if c.hosts == nil {
			c.hosts = map[string]bool{}
		}
		c.hosts[s.Host] = true
		c.matched.Store(true)
		return only, nil
	case c.hosts[s.Host]:
		return only, []string{fmt.Sprintf("Job %s is on none of the GPUs that this host reports.", c.Job)}
	default:
		return nil, nil
	}
}

func (c *Choice) ofJob(s *live.Snapshot) *live.Snapshot {
	only := *s
	only.GPUs = slices.DeleteFunc(slices.Clone(s.GPUs), func(g live.GPU) bool {
		holds := slices.ContainsFunc(g.Holders, func(h gpu.Holder) bool { return h.Job == c.Job })
		return !holds && !slices.ContainsFunc(s.Processes, func(p live.Process) bool { return p.Job == c.Job && p.On(g.ID) != nil })
	})
	// A stranger on one of the job's GPUs is part of what the job gets.
	only.Processes = slices.DeleteFunc(slices.Clone(s.Processes), func(p live.Process) bool {
		return p.Job != c.Job && !slices.ContainsFunc(only.GPUs, func(g live.GPU) bool { return p.On(g.ID) != nil })
	})
	only.Engines = slices.DeleteFunc(slices.Clone(s.Engines), func(e live.Engine) bool {
		return e.PID == 0 || !slices.ContainsFunc(only.Processes, func(p live.Process) bool { return p.PID == e.PID || p.ServerPID == e.PID })
	})
	only.Unidentified = nil // nothing says that they are the job's
	return &only
}

// Unmatched says what is awaited, until it has been seen.
func (c *Choice) Unmatched() []string {
	switch {
	case c.matched.Load():
		return nil
	case c.Job != "":
		return []string{fmt.Sprintf("Job %s has not been seen on any GPU yet. Check its id.", c.Job)}
	case c.Host != "":
		return []string{fmt.Sprintf("Nothing has been heard of %s yet. Check its name.", c.Host)}
	default:
		return nil
	}
}
