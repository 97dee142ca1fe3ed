package gpuclassifyprocessor

import (
	"time"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/processor/gpuclassifyprocessor/internal/round"
)

// spans is the time between two rounds. A reading describes the time before it, so that time goes to the later
// round's class, except for what no reading covers.
type spans struct {
	class          classify.Class
	known, unknown time.Duration
}

var classLabels = func() (labels [classify.NumClasses]series.Labels) {
	for c := range classify.NumClasses {
		labels[c] = series.NewLabels(series.Str(schema.AttrGPUWorkloadClass, c.String()))
	}
	return labels
}()

// addTo adds the spans to a group's counter per class. If used is nil, every class is kept open, so that increase()
// sees the first seconds of each.
func (s spans) addTo(group *series.Group, m *schema.Metric, share float64, at time.Time, used *usedClasses) {
	since := at.Add(-s.known - s.unknown)
	for c := range classify.NumClasses {
		var spent time.Duration
		if c == s.class {
			spent += s.known
		}
		if c == classify.Unknown {
			spent += s.unknown
		}
		if used == nil || used.record(c, spent) {
			group.Add(m, classLabels[c], spent.Seconds()*share, since)
		}
	}
}

// maxHolders bounds the holders remembered per GPU, lingering ones included.
const maxHolders = 1024

// holder is a job or pod that holds the GPU, or did lately.
type holder struct {
	group *series.Group
	// used is nil unless the classes are sparse.
	used *usedClasses
	// round is the number of the last round that it was charged for, and at the GPU's elapsed time then.
	round int
	at    time.Duration
}

// chargeHolders gives each holder its share of the latest round's time, once.
func (d *device) chargeHolders(b *batch, r *round.Round) {
	for _, share := range r.Shares {
		h := d.holders[share.Holder.Key()]
		if h == nil {
			if len(d.holders) >= maxHolders {
				b.reportOverflow(tooManyHolders)
				continue
			}
			if d.holders == nil {
				d.holders = map[string]*holder{}
			}
			h = &holder{group: series.NewGroup(d.labels.Join(share.Holder))}
			if b.cfg.SparseClasses {
				h.used = new(usedClasses)
			}
			d.holders[share.Holder.Key()] = h
		}
		if h.round == d.accepted {
			continue
		}
		spent := d.spent
		if h.round != d.accepted-1 {
			spent.unknown = 0 // A job that did not hold the GPU before a gap is not charged with it.
		}
		spent.addTo(h.group, schema.GPUAllocationTime, share.Value, r.At, h.used)
		h.round, h.at = d.accepted, d.elapsed
	}
}

func (d *device) flushHolders(b *batch, w *series.Writer, at time.Time) {
	for key, h := range d.holders {
		open := h.group.Flush(w, at, b.cfg.Linger)
		// A group lingers by timestamps, which would keep it for as long as the clock has stepped back.
		if open && d.elapsed-h.at > b.cfg.Linger+b.cfg.StaleAfter {
			h.group.End(w, at)
			open = false
		}
		if !open {
			delete(d.holders, key)
		}
	}
}
