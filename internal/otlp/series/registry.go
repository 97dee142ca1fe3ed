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
	Group
	resource Labels
}

// NewRegistry returns a registry that repeats ended totals for linger.
func NewRegistry(scope *Scope, linger time.Duration) *Registry {
	return &Registry{scope: scope, linger: linger, byKey: map[groupKey]*member{}}
}

// Group returns the group with these labels, creating it if need be. The
// pointer is good until the next Flush.
func (r *Registry) Group(resource, labels Labels) *Group {
	key := groupKey{resource.key, labels.key}
	m := r.byKey[key]
	if m == nil {
		m = &member{Group: Group{labels: labels}, resource: resource}
		r.byKey[key] = m
		r.order = append(r.order, m)
	}
	return &m.Group
}

// Flush returns the points of all groups for now.
func (r *Registry) Flush(now time.Time) pmetric.Metrics {
	batch := pmetric.NewMetrics()
	writers := map[string]*Writer{}
	r.order = slices.DeleteFunc(r.order, func(m *member) bool {
		w := writers[m.resource.key]
		if w == nil {
			w = NewWriter(r.scope, func() pmetric.ResourceMetrics {
				rm := batch.ResourceMetrics().AppendEmpty()
				m.resource.PutInto(rm.Resource().Attributes())
				return rm
			})
			writers[m.resource.key] = w
		}
		if m.Flush(w, now, r.linger) {
			return false
		}
		delete(r.byKey, groupKey{m.resource.key, m.labels.key})
		return true
	})
	// Neither a map nor a slice gives memory back after a burst of groups.
	if cap(r.order) > 4*len(r.order)+64 {
		r.order = slices.Clone(r.order)
		r.byKey = make(map[groupKey]*member, len(r.order))
		for _, m := range r.order {
			r.byKey[groupKey{m.resource.key, m.labels.key}] = m
		}
	}
	return batch
}
