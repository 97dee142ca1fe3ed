package series

import (
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pmetric"
)

// Registry holds a receiver's groups and forgets each when its last series
// has ended. Equal labels mean the same group, so a batch never holds two
// points of one series.
type Registry struct {
	scope  *Scope
	linger time.Duration
	byKey  map[groupKey]*member
	order  []*member
}

type groupKey struct{ resource, labels string }

type member struct {
	*Group
	key      groupKey
	resource Labels
	born     time.Time
}

// NewRegistry returns a registry that repeats ended counters for linger.
func NewRegistry(scope *Scope, linger time.Duration) *Registry {
	return &Registry{scope: scope, linger: linger, byKey: map[groupKey]*member{}}
}

// Group returns the group with these labels, creating it if need be. The
// pointer is good until the next Flush.
func (r *Registry) Group(resource, labels Labels) *Group { return r.member(resource, labels).Group }

// GroupBorn is Group for a thing whose labels can pass to a later one, as a PID does. Only the thing
// that was born last has series, and none of an earlier one's counters carry over.
func (r *Registry) GroupBorn(resource, labels Labels, born time.Time) *Group {
	m := r.member(resource, labels)
	if born.Before(m.born) {
		return NewGroup(labels) // which is never flushed
	}
	if born.After(m.born) {
		m.changeOwner()
		m.born = born
	}
	return m.Group
}

func (r *Registry) member(resource, labels Labels) *member {
	key := groupKey{resource: resource.key, labels: labels.key}
	m := r.byKey[key]
	if m == nil {
		m = &member{Group: NewGroup(labels), key: key, resource: resource}
		r.byKey[key] = m
		r.order = append(r.order, m)
	}
	return m
}

// batchWriter adds points to a batch, with a writer per resource.
type batchWriter struct {
	scope   *Scope
	batch   pmetric.Metrics
	writers map[string]*Writer
}

func (r *Registry) newBatch() *batchWriter {
	return &batchWriter{scope: r.scope, batch: pmetric.NewMetrics(), writers: map[string]*Writer{}}
}

func (b *batchWriter) of(m *member) *Writer {
	w := b.writers[m.resource.key]
	if w == nil {
		w = b.scope.Writer(m.resource.key, func() pmetric.ResourceMetrics {
			rm := b.batch.ResourceMetrics().AppendEmpty()
			m.resource.PutInto(rm.Resource().Attributes())
			return rm
		})
		b.writers[m.resource.key] = w
	}
	return w
}

func (b *batchWriter) finish() pmetric.Metrics {
	for _, w := range b.writers {
		w.Finish()
	}
	return b.batch
}

// MarkStale returns a staleness marker for every open series. The series go on with the next Flush.
func (r *Registry) MarkStale(at time.Time) pmetric.Metrics {
	b := r.newBatch()
	for _, m := range r.order {
		m.markStale(b.of(m), at)
	}
	return b.finish()
}

// Flush returns the points of all groups for now.
func (r *Registry) Flush(now time.Time) pmetric.Metrics {
	b := r.newBatch()
	r.order = slices.DeleteFunc(r.order, func(m *member) bool {
		if m.Flush(b.of(m), now, r.linger) {
			return false
		}
		delete(r.byKey, m.key)
		return true
	})
	// Neither a map nor a slice gives memory back after a burst of groups.
	if cap(r.order) > 4*len(r.order)+64 {
		r.order = slices.Clone(r.order)
		r.byKey = make(map[groupKey]*member, len(r.order))
		for _, m := range r.order {
			r.byKey[m.key] = m
		}
	}
	return b.finish()
}
