package judge

import "slices"

// Part is what a held GPU-second went to.
type Part uint8

// The parts. Those up to Host make up the working time.
const (
	Compute Part = iota
	Communication
	Transfer
	DataLoading
	Checkpoint
	Host
	Startup
	Idle
	Failed
	NotMeasured
	NumParts
)

var partNames = [NumParts]string{
	"compute", "communication", "transfer", "data_loading", "checkpoint", "host", "startup", "idle", "failed", "unmeasured",
}

// String returns the part's key in a budget's JSON.
func (p Part) String() string { return partNames[p] }

// Budget has GPU-seconds by part or, for one step of one GPU, shares that add up to 1.
type Budget [NumParts]float64

func (b *Budget) sum(from, to Part) (total float64) {
	for part := from; part <= to; part++ {
		total += b[part]
	}
	return total
}

// Held is all of the time.
func (b *Budget) Held() float64 { return b.sum(Compute, NotMeasured) }

// Measured is the time for which there is data.
func (b *Budget) Measured() float64 { return b.sum(Compute, Failed) }

// Lost is the measured time in which the GPUs did not compute.
func (b *Budget) Lost() float64 { return b.sum(Communication, Failed) }

// Working is the measured time without start-up, rest and failures.
func (b *Budget) Working() float64 { return b.sum(Compute, Host) }

// IsPartial reports whether so much is unmeasured that any total over the time needs a mark.
// interval is the GPU-seconds of one collection.
func (b *Budget) IsPartial(interval float64) bool {
	return b[NotMeasured] > max(partialShare*b.Held(), partialIntervals*interval)
}

// move gives one part up to a share of another's, and is the only way in which evidence refines a step. So the sum stays.
func (b *Budget) move(share float64, from, to Part) {
	if share = min(share, b[from]); share > 0 {
		b[from] -= share
		b[to] += share
	}
}

// Result is the account of a job's held time, and what follows from it.
type Result struct {
	Verdict Verdict
	Budget  Budget
	// Findings are the job's hang and its stragglers, whether or not they are the cause.
	Findings []Finding
	// Estimated has the parts whose split was inferred.
	Estimated []Part
	// IdleSince is since when no GPU has worked, if all are at rest at the end. Otherwise it is 0.
	IdleSince float64

	trial *trial
}

// Job returns the evidence.
func (r *Result) Job() *Job { return r.trial.Job }

// Between returns the budget of a part of the time.
func (r *Result) Between(from, to float64) (b Budget) {
	for i := range r.trial.cards {
		own := r.OfGPU(i, from, to)
		for part := range b {
			b[part] += own[part]
		}
	}
	return b
}

// OfGPU returns the budget of one of Job.GPUs in a part of the time.
func (r *Result) OfGPU(index int, from, to float64) (b Budget) {
	t, c := r.trial, r.trial.cards[index]
	first, _ := slices.BinarySearch(t.Edges, from)
	for i := max(first-1, 0); i < t.steps && t.Edges[i] < to; i++ {
		inside := max(min(t.Edges[i+1], to)-max(t.Edges[i], from), 0) / t.length(i)
		for part, share := range c.shares[i] {
			b[part] += inside * c.seconds[i] * share
		}
		b[c.missingAs(i, t)] += inside * (c.Held.Or(i, 0)*t.length(i) - c.seconds[i])
	}
	return b
}
