package gpuclassifyprocessor

import (
	"time"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// maxAllocations bounds the holders remembered per GPU, lingering ones included.
const maxAllocations = 1024

// allocation is one job's or pod's hold on a GPU.
type allocation struct {
	subject *series.Group
	// share is the open round's point, if it came.
	share opt.Float
	// seenAt is the timestamp of the latest point.
	seenAt time.Time
	fresh  bool
}

func (d *device) takeAllocation(b *batch, e *event, at time.Time) {
	labels := series.HolderLabels(gpu.HolderOf(func(key string) string { return series.Text(e.point.Attributes(), key) }))
	a := d.allocations[labels.Key()]
	switch {
	case a == nil && !e.value.OK, a != nil && !at.After(a.seenAt):
		return
	case a == nil:
		if len(d.allocations) >= maxAllocations {
			b.overflowed("More than 1024 jobs or pods held one GPU within linger, so the rest get no gpu.allocation.time. Shorten linger.")
			return
		}
		if d.allocations == nil {
			d.allocations = map[string]*allocation{}
		}
		a = &allocation{subject: series.NewGroup(d.labels.Join(labels)), fresh: true}
		d.allocations[labels.Key()] = a
	case a.share.OK:
		d.close(b)
	}
	d.hear(b, at)
	a.seenAt = at
	switch {
	case at.After(d.closed.at):
		a.share = e.value
		d.open.extend(at)
	case at.Equal(d.closed.at) && e.value.OK:
		// The point came in a later batch than the rest of its round.
		a.credit(d.timeline.last, e.value.Value, at)
	}
}

// credit gives the holder its share of a round. A job that is new after a gap
// in the data is not charged with the gap.
func (a *allocation) credit(s spans, share float64, at time.Time) {
	if a.fresh {
		s.unknown, a.fresh = 0, false
	}
	s.addTo(a.subject, schema.GPUAllocationTime, share, at)
}

func (d *device) allocated() bool {
	for _, a := range d.allocations {
		if a.share.OK {
			return true
		}
	}
	return false
}

func (d *device) flushAllocations(w *series.Writer, at time.Time, linger time.Duration) {
	for key, a := range d.allocations {
		if a.share.OK {
			a.credit(d.timeline.last, a.share.Value, d.closed.at)
		}
		a.share = opt.Float{}
		if !a.subject.Flush(w, at, linger) {
			delete(d.allocations, key)
		}
	}
}
