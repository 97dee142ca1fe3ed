package series

import (
	"context"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

type lentKey struct{}

// Lend marks the context of a pipeline that ends in this process, in a consumer that changes no batch and is done with each
// when it returns. Making points is most of a replay's time. In such a pipeline a batch takes over those of the one
// before it, and a class of work has no series until it has time. The pipeline must have no histograms.
func Lend(ctx context.Context) context.Context { return context.WithValue(ctx, lentKey{}, true) }

// IsLent reports whether a context comes from Lend.
func IsLent(ctx context.Context) bool { return ctx.Value(lentKey{}) != nil }

// loan is what a writer has written into its latest batch.
type loan struct {
	// batch counts the batches. begun says that the current one has got the points, which lie in scoped.
	batch  int
	begun  bool
	scoped pmetric.ScopeMetrics
	points []*lentPoint
	// rewritten counts those of points that belong to the current batch.
	rewritten int
}

type lentPoint struct {
	point pmetric.NumberDataPoint
	value opt.Float
	loan  *loan
	batch int
}

// maxLoans bounds the resources whose points are kept.
const maxLoans = 1024

// Writer returns a writer for the resource that a key stands for. Its Finish must be called before the batch is passed on.
func (s *Scope) Writer(key string, resource func() pmetric.ResourceMetrics) *Writer {
	w := s.writers[key]
	if w != nil {
		w.resource = resource
		return w
	}
	w = NewWriter(s, resource)
	if s.Lent && len(s.writers) < maxLoans {
		if s.writers == nil {
			s.writers = map[string]*Writer{}
		}
		w.loan = &loan{scoped: pmetric.NewScopeMetrics()}
		w.loan.scoped.Scope().SetName(s.Name)
		w.loan.scoped.Scope().SetVersion(s.Version)
		s.writers[key], w.opened = w, true
	}
	return w
}

// rewrite gives the series' point of the batch before its new time and value, if it has one.
func (w *Writer) rewrite(e *entry, at time.Time, v opt.Float) bool {
	l := w.loan
	if !l.begun {
		scoped := w.resource().ScopeMetrics().AppendEmpty()
		l.scoped.MoveTo(scoped)
		l.scoped, w.metrics = scoped, scoped.Metrics()
		l.batch, l.begun, l.rewritten = l.batch+1, true, 0
	}
	lent := e.lent
	if lent == nil || lent.loan != l || lent.batch != l.batch-1 || !lent.value.OK || !v.OK {
		return false
	}
	if v != lent.value {
		setValue(lent.point, e.metric, v)
	}
	lent.point.SetTimestamp(pcommon.NewTimestampFromTime(at))
	if !e.start.IsZero() {
		lent.point.SetStartTimestamp(pcommon.NewTimestampFromTime(e.start))
	}
	lent.batch, lent.value = l.batch, v
	l.rewritten++
	return true
}

func (l *loan) keep(e *entry, p pmetric.NumberDataPoint, v opt.Float) {
	e.lent = &lentPoint{point: p, value: v, loan: l, batch: l.batch}
	l.points = append(l.points, e.lent)
	l.rewritten++
}

// Finish takes the points of the batch before out of this one, unless they have been written again.
func (w *Writer) Finish() {
	l := w.loan
	if l == nil || !l.begun {
		return
	}
	l.begun = false
	if l.rewritten == len(l.points) {
		return
	}
	l.points = slices.DeleteFunc(l.points, func(p *lentPoint) bool {
		if p.batch != l.batch {
			p.point.SetTimestamp(0)
		}
		return p.batch != l.batch
	})
	for _, m := range w.metrics.All() {
		if points, ok := Points(m); ok {
			points.RemoveIf(func(p pmetric.NumberDataPoint) bool { return p.Timestamp() == 0 })
		}
	}
}
