package judge

import (
	"math"
	"slices"
)

// Wait is what Python stacks show of one GPU in one step.
type Wait struct {
	// Parts has each part's share of the time in which the GPU ran no kernel. What they leave is unexplained.
	Parts Budget
	// These are shares of that time too, and lie within Host.
	Compiling, Sleeping float64
	// ForWorkers lies within DataLoading, and is the time in which the trainer waited for others to load.
	ForWorkers float64
	// Stuck says that the trainer stayed in one wait for its GPU, a peer or a loader that slept.
	Stuck bool
}

// IdleShare is the share of a step in which the GPU ran no kernel, or NaN.
func (g *GPU) IdleShare(step int) float64 {
	if !g.Busy.Has(step) {
		return math.NaN()
	}
	kernels, _ := (&card{GPU: g}).kernelsAndCopies(step)
	return 1 - kernels
}

// applyStacks is the last layer: stacks say what the host did while a GPU waited for it. They overrule the guess that
// /proc makes of a loader, and leave what the GPU's counters or the trainer's writes have shown.
func (t *trial) applyStacks() {
	for _, c := range t.cards {
		for i, seen := range c.Stacks {
			if seen.Parts.Working() == 0 {
				continue
			}
			s := &c.shares[i]
			s.move(1, DataLoading, Host)
			wait := s.sum(Transfer, Host)
			for part := Transfer; part < Host; part++ {
				s.move(wait*seen.Parts[part]-s[part], Host, part)
			}
			s.move(wait*seen.Parts[Communication], Host, Communication)
		}
	}
}

// ofPart returns the share of a part of the budget that the stacks give to something. It is NaN without stacks.
func (t *trial) ofPart(part Part, cards []*card, of func(*Wait) float64) float64 {
	return t.mean(cards, func(c *card, i int) float64 {
		if i >= len(c.Stacks) {
			return math.NaN()
		}
		return of(&c.Stacks[i]) / c.Stacks[i].Parts[part]
	}, in(part, part))
}

// unexplainedBeside returns the GPU-seconds that stay with the host for lack of samples, and so may belong to a part that the
// stacks show in the same steps.
func (t *trial) unexplainedBeside(part Part) (seconds float64) {
	for _, c := range t.cards {
		for i, seen := range c.Stacks {
			if s := &c.shares[i]; part != Host && seen.Parts[part] > 0 {
				seconds += c.seconds[i] * max(s[Host]-s.sum(Transfer, Host)*seen.Parts[Host], 0)
			}
		}
	}
	return seconds
}

func compiling(w *Wait) float64  { return w.Compiling }
func forWorkers(w *Wait) float64 { return w.ForWorkers }
func sleeping(w *Wait) float64   { return w.Sleeping }

// isStuck reports whether the stacks show a trainer in one wait through a stretch. One at rest sleeps, or waits for its user.
func (t *trial) isStuck(s stretch) bool {
	return t.between(s.from, s.to) >= stuckThroughout && slices.ContainsFunc(t.cards, func(c *card) bool {
		var stuck float64
		for i := s.from; i < min(s.to, len(c.Stacks)); i++ {
			if c.Stacks[i].Stuck {
				stuck += t.length(i)
			}
		}
		return stuck >= stuckShare*t.between(s.from, s.to)
	})
}

// KeepsGPUsBusy reports whether the limit is in the GPUs' own work.
func (v *Verdict) KeepsGPUsBusy() bool {
	return v.Cause == CauseGPU || v.Cause == CausePrecision || v.Cause == CauseMemoryBandwidth
}

// LeastLineCost is the GPU-seconds from which a line of the job is worth naming.
func (r *Result) LeastLineCost() float64 {
	share := notableLine
	if r.Budget.Working()-r.Budget[Compute] < costlyLoss*r.Budget.Working() {
		share = notableLoss
	}
	return max(share*r.Budget.Working(), leastLineSeconds)
}
