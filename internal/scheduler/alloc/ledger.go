package alloc

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// Ledger adds up one GPU's samples between two collections, so that a job shorter than that time gets its part of it.
// The zero value is ready.
type Ledger struct {
	samples int
	entries map[gpu.Holder]*Usage
}

// Energy is what a GPU has used since the previous sample.
type Energy struct {
	Joules opt.Float
	// Estimated says that Joules is not a reading of this GPU's own counter.
	Estimated bool
}

// Usage is what one holder has had of a GPU since the last collection.
type Usage struct {
	Holder gpu.Holder
	// Share is the mean of its shares in all samples, also those in which it had none.
	Share float64
	// Exclusive is the joules that were measured while it held the whole GPU, and Estimated the rest.
	Exclusive, Estimated opt.Float
}

// Add adds a sample.
func (l *Ledger) Add(shares Shares, used Energy) {
	l.samples++
	for key, share := range shares {
		sample := Usage{Share: share}
		if used.Estimated || share < 1-negligibleShare {
			sample.Estimated = used.Joules.Times(share)
		} else {
			sample.Exclusive = used.Joules
		}
		l.entries = add(l.entries, key, sample)
	}
}

// Close returns the holders' usage and starts over. describe is as Schedulers.Describe. A holder that it cannot
// describe yet loses its share of this time, and keeps its energy for the next collection.
func (l *Ledger) Close(describe func(key gpu.Holder) (gpu.Holder, bool), notices *notice.Board) []*Usage {
	var described, waiting map[gpu.Holder]*Usage
	for key, usage := range l.entries {
		holder, ok := describe(key)
		switch {
		case ok:
			usage.Share /= float64(max(l.samples, 1))
			described = add(described, holder, *usage) // A job's id and its SLUID are two keys of one holder.
		case usage.Share > 0:
			waiting = add(waiting, key, Usage{Exclusive: usage.Exclusive, Estimated: usage.Estimated})
		}
	}
	l.samples, l.entries = 0, waiting
	// The order decides who is left out, and must be the same every time.
	all := slices.SortedFunc(maps.Values(described), func(a, b *Usage) int {
		x, y := &a.Holder, &b.Holder
		return cmp.Or(cmp.Compare(x.Job, y.Job), cmp.Compare(x.PodUID, y.PodUID), cmp.Compare(x.String(), y.String()))
	})
	if len(all) > gpu.MaxHolders {
		notices.ReportOverflow(notice.Allocations, len(all)-gpu.MaxHolders, tooManyHolders)
		all = all[:gpu.MaxHolders]
	}
	return all
}

func add(entries map[gpu.Holder]*Usage, holder gpu.Holder, more Usage) map[gpu.Holder]*Usage {
	if entries == nil {
		entries = map[gpu.Holder]*Usage{}
	}
	u := entries[holder]
	if u == nil {
		u = &Usage{Holder: holder}
		entries[holder] = u
	}
	u.Share += more.Share
	u.Exclusive, u.Estimated = sumOfKnown(u.Exclusive, more.Exclusive), sumOfKnown(u.Estimated, more.Estimated)
	return entries
}

func sumOfKnown(a, b opt.Float) opt.Float {
	if a.OK && b.OK {
		return opt.Some(a.Value + b.Value)
	}
	return a.Or(b)
}
