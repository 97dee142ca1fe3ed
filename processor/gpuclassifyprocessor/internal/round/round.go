// Package round puts the collections of one GPU back together. A receiver sends each collection whole, but a batch
// processor on the way may cut it anywhere or merge it with others, and a queue may repeat it or deliver it late.
//
// A Round holds the points of one collection, and an Assembler decides which round a point belongs to and when a
// round is ready to be judged.
package round

import (
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// These continue gpu.Field's numbering, so that a gpu.FieldSet can name every kind of point in a round.
const (
	// LastXid is DCGM's code of the latest Xid.
	LastXid = gpu.NumFields + iota
	// Shares stands for the points of gpu.allocation.
	Shares
	// XidCounts stands for the points of gpu.xid.
	XidCounts
)

// Share is a holder's part of the GPU.
type Share struct {
	Holder series.Labels
	Value  float64
}

// XidCount is how often an Xid has occurred since Start, which may be unknown.
type XidCount struct {
	Code  int
	Count float64
	Start time.Time
}

// Round is one collection of one GPU.
type Round struct {
	// At is the latest timestamp among the round's points. Most sources give them all the same one.
	At     time.Time
	Values gpu.Values
	// EnergyStart is when the energy counter was last 0, if the source says so.
	EnergyStart time.Time
	LastXid     opt.Float
	Shares      []Share
	XidCounts   []XidCount
	// Accepted says that the judge has taken the round before, so that it now comes again with more points.
	Accepted bool
	// Gained says that the round has a field that the accepted round before it lacked.
	Gained bool

	first time.Time
	// arrived includes the staleness markers, which valued does not.
	arrived, valued gpu.FieldSet
	// provisional holds the fields whose value a better one may replace.
	provisional gpu.FieldSet
	// pending says that the round has changed since it was last judged.
	pending bool
}

// Set gives a field its value. The first value stands unless it was provisional, as that of one pod's row
// is on a shared GPU, and this one is not.
func (r *Round) Set(f gpu.Field, value opt.Float, provisional bool) {
	improves := !r.valued.Has(f) || (r.provisional.Has(f) && !provisional)
	if !value.OK || !improves {
		return
	}
	r.pending = true
	r.valued.Add(f)
	if provisional {
		r.provisional.Add(f)
	} else {
		r.provisional.Remove(f)
	}
	if f == LastXid {
		r.LastXid = value
	} else {
		r.Values.Set(f, value)
	}
}

// AddShare adds a holder, unless the round has it.
func (r *Round) AddShare(share Share) {
	if !slices.ContainsFunc(r.Shares, func(s Share) bool { return s.Holder.Key() == share.Holder.Key() }) {
		r.Shares, r.pending = append(r.Shares, share), true
		r.valued.Add(Shares)
	}
}

// AddXidCount adds a count, unless the round has one of that code.
func (r *Round) AddXidCount(count XidCount) {
	if !slices.ContainsFunc(r.XidCounts, func(c XidCount) bool { return c.Code == count.Code }) {
		r.XidCounts, r.pending = append(r.XidCounts, count), true
	}
}

func (r *Round) begin(at time.Time) {
	*r = Round{At: at, first: at, Shares: r.Shares[:0], XidCounts: r.XidCounts[:0], pending: true}
}

// owns reports whether points of these fields at this time belong to the round. A collection has one value per
// field, so a field that comes again at a later time belongs to the next.
func (r *Round) owns(at time.Time, fields *gpu.FieldSet, spread time.Duration) bool {
	switch {
	case r.first.IsZero():
		return false
	case !at.Before(r.first) && !at.After(r.At):
		return true
	default:
		return at.Sub(r.first).Abs() < spread && !overlap(&r.arrived, fields)
	}
}

func (r *Round) extend(at time.Time, fields *gpu.FieldSet) {
	if at.After(r.At) {
		r.At = at
	}
	if at.Before(r.first) {
		r.first = at
	}
	for i := range fields {
		r.arrived[i] |= fields[i]
	}
}

func overlap(a, b *gpu.FieldSet) bool {
	for i := range a {
		if a[i]&b[i] != 0 {
			return true
		}
	}
	return false
}

func contains(set, part *gpu.FieldSet) bool {
	for i := range set {
		if part[i]&^set[i] != 0 {
			return false
		}
	}
	return true
}
