package gpuprocreceiver

import (
	"time"

	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/host/track"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// treeSeries adds up the CPU time and IO of process trees. Unlike a worker's own series, a tree's
// outlive the worker and have no name that could change, so rate() can rely on them.
type treeSeries struct {
	registry *series.Registry
	resource series.Labels
	trees    map[treeKey]*treeCounters
}

// treeKey keeps the processes of one tree apart by whose they are, so that a launcher's tree does not mix jobs.
type treeKey struct {
	tree  *track.Tree
	owner owner
}

type owner struct{ user, scheduler, job, step, container, pod string }

func ownerOf(info *identity.Info) owner {
	return owner{user: info.User, scheduler: info.Scheduler, job: info.Job, step: info.Step, container: info.Container, pod: info.PodUID}
}

type treeCounters struct {
	resource, labels series.Labels
	start            time.Time
	fromZero         bool
	ticks            uint64
	io               proc.IO
	hasIO            bool
	// current says that a process has been added since the last collection.
	current bool
}

// treePart is what a process has added to its tree so far.
type treePart struct {
	key      treeKey
	counters *treeCounters
	ticks    uint64
	io       proc.IO
}

func newTreeSeries(registry *series.Registry, resource series.Labels) *treeSeries {
	return &treeSeries{registry: registry, resource: resource, trees: map[treeKey]*treeCounters{}}
}

// add adds what a process has done since the last call.
func (s *treeSeries) add(p *track.Process, part *treePart, now time.Time) {
	if p.Tree == nil {
		return
	}
	if key := (treeKey{tree: p.Tree, owner: ownerOf(&p.Info)}); key != part.key {
		if s.trees[key] == nil {
			s.trees[key] = s.newCounters(p, part.counters != nil, now)
		}
		part.key, part.counters = key, s.trees[key]
	}
	c := part.counters
	c.ticks += p.TreeTicks - part.ticks
	for i := range c.io {
		c.io[i] += p.IO[i] - part.io[i]
	}
	c.hasIO, c.current = c.hasIO || p.HasIO, true
	part.ticks, part.io = p.TreeTicks, p.IO
}

// newCounters starts the counters of a tree with its first process. The past of a tree that is
// found late is in its first value, and a 0 before that would make rate() see it as a burst.
func (s *treeSeries) newCounters(p *track.Process, changedOwner bool, now time.Time) *treeCounters {
	c := &treeCounters{start: p.Started, fromZero: p.Tree.Young}
	if changedOwner {
		c.start, c.fromZero = now, true
	}
	c.resource = s.resource.With(containerLabels(&p.Info)...)
	c.labels = series.NewLabels(series.Int(schema.AttrProcessPID, p.Tree.PID)).
		With(ownerLabels(&p.Info)...).With(containerLabels(&p.Info)...)
	return c
}

// collect sets the series of the trees that still have a process, or have just lost their last.
func (s *treeSeries) collect() {
	for key, c := range s.trees {
		if !c.current {
			delete(s.trees, key)
			continue
		}
		c.current = false
		group := s.registry.Group(c.resource, c.labels)
		set := func(m *schema.Metric, extra series.Labels, value float64) {
			group.SetCounter(m, extra, series.Cumulative{Value: value, Start: c.start, FromZero: c.fromZero})
		}
		set(schema.ProcessTreeCPUTime, series.Labels{}, float64(c.ticks)/proc.TicksPerSecond)
		if c.hasIO {
			for direction, labels := range diskDirections {
				set(schema.ProcessTreeIO, labels, float64(c.io[proc.CallRead+direction]))
				set(schema.ProcessTreeDiskIO, labels, float64(c.io[proc.DiskRead+direction]))
			}
		}
	}
}
