package round

import (
	"time"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// Judge is given each round that is ready, and reports whether it accepts the round's timestamp.
// It must not keep the round.
type Judge func(*Round) (accepted bool)

// maxSpread is how far apart the timestamps of one collection may lie.
const maxSpread = time.Second

// Assembler sorts one GPU's points into rounds. The zero value is ready for use.
//
// No point says that a collection is over, so a round is judged
//   - at the end of a batch, if it has every field that the last accepted round had, or else
//   - when a later round begins.
//
// If more of a round's points come after that, it is judged again.
type Assembler struct {
	// current is the newest round. older is one from before it, kept apart so that a repeated or delayed
	// collection cannot disturb current. If the judge accepts it, as after a clock step, it becomes current.
	current Round
	older   *Round
	// expected holds the fields of the last accepted round, and earlier those of the one before.
	expected, earlier gpu.FieldSet
	// acceptedAt is the time of the last accepted round, and interval its distance from the one before.
	acceptedAt time.Time
	interval   time.Duration
}

// RoundFor returns the round for points of these fields at this time, and whether it has just begun.
func (a *Assembler) RoundFor(at time.Time, fields *gpu.FieldSet, judge Judge) (r *Round, begun bool) {
	spread := maxSpread
	if a.interval > 0 {
		spread = min(spread, a.interval/2)
	}
	switch {
	case a.current.owns(at, fields, spread):
		r = &a.current
	case a.older != nil && a.older.owns(at, fields, spread):
		r = a.older
	default:
		r, begun = a.begin(at, judge), true
	}
	r.extend(at, fields)
	return r, begun
}

func (a *Assembler) begin(at time.Time, judge Judge) *Round {
	a.submit(a.older, judge)
	if at.Before(a.current.At) {
		if a.older == nil {
			a.older = new(Round)
		}
		a.older.begin(at)
		return a.older
	}
	a.submit(&a.current, judge)
	a.older = nil
	a.current.begin(at)
	return &a.current
}

// EndBatch has the rounds judged that look whole.
func (a *Assembler) EndBatch(judge Judge) {
	for _, r := range [...]*Round{a.older, &a.current} {
		if r != nil && contains(&r.arrived, &a.expected) {
			a.submit(r, judge)
		}
	}
}

// submit has a round judged if it has changed.
func (a *Assembler) submit(r *Round, judge Judge) {
	if r == nil || !r.pending {
		return
	}
	r.pending = false
	before := a.expected
	if r.Accepted {
		before = a.earlier
	}
	// An Xid's row and a holder can appear at any time, so they do not show that the round before was incomplete.
	before.Add(LastXid)
	before.Add(Shares)
	r.Gained = !contains(&before, &r.valued)
	if !judge(r) {
		return
	}
	if !r.Accepted {
		if !a.acceptedAt.IsZero() && r.At.After(a.acceptedAt) {
			a.interval = r.At.Sub(a.acceptedAt)
		}
		r.Accepted, a.acceptedAt, a.earlier = true, r.At, a.expected
	}
	a.expected = r.valued
	if r != a.older {
		return
	}
	if a.current.pending && !a.current.Accepted && a.current.At.Sub(r.At) <= 2*a.interval {
		// The two only changed places on the way, and the newer one is still to be judged.
		a.older = nil
		return
	}
	a.current, a.older = *r, nil
}
