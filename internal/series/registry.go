package series

import (
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pmetric"
)

// Registry holds a receiver's subjects and forgets each when its last series
// has ended. Equal labels mean the same subject, so a batch never holds two
// points of one series.
type Registry struct {
	scope  *Scope
	linger time.Duration
	byKey  map[subjectKey]*member
	order  []*member
}

type subjectKey struct{ resource, labels string }

type member struct {
	Subject
	resource Labels
}

// NewRegistry returns a registry that repeats ended totals for linger.
func NewRegistry(scope *Scope, linger time.Duration) *Registry {
	return &Registry{scope: scope, linger: linger, byKey: map[subjectKey]*member{}}
}

// Subject returns the subject with these labels, creating it if need be. The
// pointer is good until the next Flush.
func (r *Registry) Subject(resource, labels Labels) *Subject {
	key := subjectKey{resource.key, labels.key}
	m := r.byKey[key]
	if m == nil {
		m = &member{Subject: Subject{labels: labels}, resource: resource}
		r.byKey[key] = m
		r.order = append(r.order, m)
	}
	return &m.Subject
}

// Flush returns the points of all subjects for now.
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
		delete(r.byKey, subjectKey{m.resource.key, m.labels.key})
		return true
	})
	// Neither a map nor a slice gives memory back after a burst of subjects.
	if cap(r.order) > 4*len(r.order)+64 {
		r.order = slices.Clone(r.order)
		r.byKey = make(map[subjectKey]*member, len(r.order))
		for _, m := range r.order {
			r.byKey[subjectKey{m.resource.key, m.labels.key}] = m
		}
	}
	return batch
}
