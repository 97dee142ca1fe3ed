package judge

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// checkLoss names the largest loss of the working time, if it is large enough to be the cause.
func (t *trial) checkLoss() check {
	b, largest := &t.total, Communication
	ofPeers := t.waitsForLateHosts()
	cost := *b
	for part := Transfer; part <= Host; part++ {
		cost.move(ofPeers[part], Communication, part)
	}
	costly := b.Working()-b[Compute] >= costlyLoss*b.Working() || b[Communication] >= costlyPart*b.Working()
	for part := Communication; part <= Host; part++ {
		if cost[part] > cost[largest] {
			largest = part
		}
	}
	if !costly && (largest == Host || cost[largest] < costlyPart*b.Working()) {
		return ruledOut(CauseHostWait, "the GPUs compute for "+percent(b[Compute]/b.Working())+" of the working time")
	}
	share, most := percent(b[largest]/b.Working()), cost[largest]
	var v Verdict
	switch largest {
	case Communication:
		v = Verdict{
			Cause: CauseCommunication, Explanation: "No one rank has been the slow one for long." + t.unlessIndependent(),
			Advice: "Do more work for each collective with a larger batch or gradient accumulation, even out stages and sequence lengths, " +
				"and check with NCCL_DEBUG=INFO that the fastest links are used.",
		}
		if hidden := t.hiddenWaits(); hidden > notableLoss*b.Working() {
			most += hidden
			share += " to " + percent((b[largest]+hidden)/b.Working())
		}
	case Transfer:
		v = Verdict{Cause: CausePCIe, Advice: "Keep the data on the GPU, or copy from pinned memory with non_blocking=True while a step runs."}
		if traffic := t.mean(t.cards, func(c *card, i int) float64 { return c.PCIe.At(i) }, whileWorking); traffic > 0 {
			v.Explanation = "PCIe carries " + rate(traffic) + " for each."
		}
	case Checkpoint:
		v = Verdict{Cause: CauseCheckpoint, Advice: "Save less often, or in the background, as torch.distributed.checkpoint.async_save does."}
		v.Culprit = t.blamePart(where(t.cards, t.saves))
	default:
		stalls := t.ofPart(Host, t.cards, compiling)+t.ofPart(Host, t.cards, sleeping) >= mostOfTheWait
		if t.isSparse() && largest == Host && !stalls {
			return t.checkSmallKernels()
		}
		v = t.hostCause(t.cards, in(largest, largest))
	}
	wait := fmt.Sprintf("The GPUs %s for %s of the working time", strings.Replace(waitsFor[largest], "waiting", "wait", 1), share)
	if ofPeers[largest] > partialShare*b.Working() {
		wait += ", and their peers wait for them for another " + percent(ofPeers[largest]/b.Working())
	}
	v.Brief = fmt.Sprintf("%s %s of the time", waitsFor[largest], percent(cost[largest]/b.Working()))
	v.Explanation = strings.TrimSpace(wait + ". " + v.Explanation)
	v.LostGPUSeconds, v.Speedup = cost[largest], speedup(most+t.unexplainedBeside(largest), b.Working())
	return found(v.Cause, v)
}

var waitsFor = [NumParts]string{
	Communication: "waiting for each other", Transfer: "waiting for copies", DataLoading: "waiting for data",
	Checkpoint: "waiting for checkpoints", Host: "waiting for the host",
}

// waitsForLateHosts returns the GPU-seconds of communication in which a rank only waited for a peer that its host held up,
// by what held that up. No faster link would shorten them.
func (t *trial) waitsForLateHosts() (by Budget) {
	for _, role := range t.roles {
		for i := range t.steps {
			late := slices.MaxFunc(role, func(a, b *card) int { return cmp.Compare(a.heldUp(i), b.heldUp(i)) })
			causes := &late.shares[i]
			for _, c := range role {
				behind, wait := late.heldUp(i)-c.shares[i].sum(Transfer, Host), c.shares[i][Communication]
				// One that waits much itself, as a stage of a pipeline does, is not whom the others wait for.
				if behind < leastWait || causes[Communication] >= culpritWait*wait {
					continue
				}
				for part := Transfer; part <= Host; part++ {
					by[part] += c.seconds[i] * min(wait, behind) * causes[part] / causes.sum(Transfer, Host)
				}
			}
		}
	}
	return by
}

// heldUp returns the share of a step in which the GPU waited for something that its host was seen to do.
func (c *card) heldUp(i int) float64 {
	s := &c.shares[i]
	if (i < len(c.Stacks) && c.Stacks[i].Parts.sum(Transfer, Host) >= mostOfTheWait) ||
		(c.Crew != nil && c.Crew.Trainers.occupancy(i) >= occupied*s[Host]) {
		return s.sum(Transfer, Host)
	}
	return s.sum(Transfer, Checkpoint)
}

// hiddenWaits returns the GPU-seconds of compute that are communication too if the job's own kernels fill every SM.
// Where all ranks wait, none shows how full those are, and the budget takes the least.
func (t *trial) hiddenWaits() (seconds float64) {
	for _, c := range t.cards {
		for i, more := range c.mayHaveWaited {
			if c.shares[i][Communication] > 0 {
				seconds += c.seconds[i] * more
			}
		}
	}
	return seconds
}

// saves reports whether a GPU's trainer was seen to write a checkpoint.
func (t *trial) saves(c *card) bool {
	return (c.Crew != nil && t.savingOf(&c.Crew.Trainers).Peak() > 0) ||
		slices.ContainsFunc(c.Stacks, func(w Wait) bool { return w.Parts[Checkpoint] > 0 })
}
