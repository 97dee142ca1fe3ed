package gpuclassifyprocessor

import (
	"time"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/processor/gpuclassifyprocessor/internal/round"
)

// maxHolders bounds the holders remembered per GPU, lingering ones included.
const maxHolders = 1024

// holder is a job or pod that holds the GPU, or did lately.
type holder struct {
	group *series.Group
	times classTimes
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
			d.holders[share.Holder.Key()] = h
		}
		if h.round == d.accepted {
			continue
		}
		spent := d.spent
		if h.round != d.accepted-1 {
			spent.unknown = 0 // A job that did not hold the GPU before a gap is not charged with it.
		}
		h.times.add(h.group, schema.GPUAllocationTime, spent, share.Value, d.moment(b, r.At))
		h.round, h.at = d.accepted, d.elapsed
	}
}

func (d *device) flushHolders(b *batch, w *series.Writer, at time.Time) {
	for key, h := range d.holders {
		h.times.settle(h.group, schema.GPUAllocationTime, d.moment(b, at))
		open := h.group.Flush(w, at, b.cfg.Linger)
		// A group lingers by timestamps, which would keep it for as long as the clock has stepped back.
		if open && d.elapsed-h.at > b.hold+b.cfg.Linger+b.cfg.StaleAfter {
			h.group.End(w, at)
			open = false
		}
		if !open {
			delete(d.holders, key)
		}
	}
}
