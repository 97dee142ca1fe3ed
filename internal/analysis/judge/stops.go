package judge

import (
	"fmt"
	"math"
	"slices"
)

// lostReason is the health of a GPU that no longer answers.
const lostReason = "gpu_lost"

// interruptions are the exit statuses of SIGHUP, SIGINT and SIGTERM, which come from a user or a scheduler. timeouts are those
// of timeout(1) and SIGKILL, which may end a job that is stuck. None comes from a failed allocation on a GPU.
var interruptions, timeouts = []int{129, 130, 143}, []int{124, 137}

func (t *trial) endedWell() bool { return t.ExitStatus != nil && *t.ExitStatus == 0 }

func (t *trial) failed() bool {
	return t.ExitStatus != nil && *t.ExitStatus != 0 && !slices.Contains(interruptions, *t.ExitStatus)
}

// crashed reports whether the job failed of itself.
func (t *trial) crashed() bool { return t.failed() && !slices.Contains(timeouts, *t.ExitStatus) }

// failedCards returns the GPUs that turned critical and did no work from then on, the first one first.
// One that works in spite of its state did not stop the job, and nor did a fault after a good end.
func (t *trial) failedCards() []*card {
	failed := where(t.cards, func(c *card) bool {
		if c.Fault == nil {
			return false
		}
		stopped := !c.worked() || t.Edges[max(c.end-2, 0)] <= c.Fault.Since
		return stopped && (c.Fault.Reason == lostReason || (!t.endedWell() && c.Fault.Since > t.Edges[0]))
	})
	slices.SortStableFunc(failed, func(a, b *card) int { return int(math.Copysign(1, a.Fault.Since-b.Fault.Since)) })
	return failed
}

// findStop books as failed what the GPUs did not compute after one of them failed, or the job began to hang.
func (t *trial) findStop() {
	if failed := t.failedCards(); len(failed) > 0 {
		t.stoppedAt = failed[0].Fault.Since
	} else if t.hang = t.findHang(); t.hang != nil {
		t.stoppedAt = seconds(t.hang.Since)
	}
	for _, c := range t.cards {
		for i := range t.steps {
			if t.Edges[i]+t.length(i)/2 < t.stoppedAt {
				continue
			}
			c.waited[i] = 0
			for part := range Failed {
				if part != Compute || c.spins(i) {
					c.shares[i].move(1, part, Failed)
				}
			}
		}
	}
}

// spins reports whether the GPU stays in a kernel that computes nothing and moves nothing.
func (c *card) spins(i int) bool {
	return c.kernels[i] >= spinning && c.density[i] <= mostWaitDensity && !c.exchanges(i) &&
		!(c.Tensor.At(i) >= noActivity) && !(c.DRAM.At(i) >= noActivity)
}

// stands reports whether a GPU did nothing in a step. A spinning GPU's trainer spins too, so only an idle one's CPU counts.
func (c *card) stands(i int) bool {
	return (c.spins(i) && !c.Crew.moves(i)) || (c.active[i] < leastWork && !c.Crew.toils(i))
}

// findHang looks for a standstill up to the end. It needs a GPU that waits in a kernel, or a failure: a job at rest does not hang.
func (t *trial) findHang() *Finding {
	if t.Serves || t.endedWell() {
		return nil
	}
	whole := &card{seconds: make([]float64, t.steps), first: t.steps}
	still := slices.Repeat([]bool{true}, t.steps)
	for _, c := range t.cards {
		for i := range t.steps {
			whole.seconds[i] += c.seconds[i]
			still[i] = still[i] && (!c.measured(i) || c.stands(i)) && t.Edges[i]+t.length(i)/2 > t.Advanced
		}
		if c.worked() {
			whole.first = min(whole.first, c.first)
		}
	}
	all := whole.stretches(func(i int) bool { return still[i] })
	// After the standstill the job may have been torn down, which is no work.
	at := slices.IndexFunc(all, func(s stretch) bool { return t.isTeardown(stretch{s.to, t.steps}) })
	if at < 0 {
		return nil
	}
	s := all[at]
	// A job that was already stuck when the watch began shows no work before.
	if whole.first == t.steps && (t.Began || !t.isStuck(s)) {
		return nil
	}
	least := max(shortestStandstill, min(lasting, lastingShare*t.between(whole.first, t.steps)),
		2*t.longestPause(whole, s.from, func(i int) bool { return still[i] }))
	if t.GoesOn {
		least = max(least, lasting)
	}
	if t.between(s.from, s.to) < least || s.to-s.from < 2 {
		return nil
	}

	waiting := where(t.cards, func(c *card) bool { return c.mostly(s, c.spins) })
	absent := where(t.cards, func(c *card) bool { return !c.mostly(s, c.spins) && (c.worked() || c.Program != "") })
	f := &Finding{
		Kind: Hang, Since: moment(t.Edges[s.from]), Until: moment(t.Edges[t.steps]), FromStart: s.from == 0, Ongoing: true, Delay: 1,
	}
	for _, c := range t.cards {
		for i := s.from; i < t.steps; i++ {
			f.LostGPUSeconds += c.seconds[i]
		}
	}
	if !t.explainHang(f, waiting, absent, s) {
		return nil
	}
	return f
}

// isTeardown reports whether the steps up to the end hold no work: they have no data, or are the moments of an exit.
// A launcher may take long to follow its ranks, so the time after they have left the GPUs does not count.
func (t *trial) isTeardown(s stretch) bool {
	var seen float64
	for i := s.from; i < s.to; i++ {
		if slices.ContainsFunc(t.cards, func(c *card) bool { return c.measured(i) && !(t.Over && i >= c.end && c.Memory.At(i) == 0) }) {
			seen += t.length(i)
		}
	}
	return seen == 0 || (t.Over && seen <= max(shortestStandstill, t.length(s.from)) &&
		!slices.ContainsFunc(t.cards, func(c *card) bool {
			// The end of a wait may be spread over two readings.
			return c.end > s.from+1 && c.shares[c.end-1][Compute] >= mostlyBusy && !(c.density[c.end-1] <= mostWaitDensity)
		}))
}

// explainHang reports false if the standstill may be rest, or kernels that are merely small.
func (t *trial) explainHang(f *Finding, waiting, absent []*card, s stretch) bool {
	dump := "Run `gpuproc report --job ID --duration 15s` on the host of %s to see at which line it is stuck. " +
		"Then restart from the last checkpoint."
	if t.Over {
		dump = "Restart from the last checkpoint under `gpuproc report --`, which shows the line of %s if it sticks again."
	}
	computedBefore := slices.ContainsFunc(t.cards, func(c *card) bool {
		return slices.ContainsFunc(c.density[:s.from], func(density float64) bool { return density > sparseDensity })
	})
	isEmpty := len(waiting) == 1 && waiting[0].mostly(s, func(i int) bool { return waiting[0].SM.At(i) < noActivity })
	f.Advice = fmt.Sprintf(dump, "the job's processes")
	switch {
	case len(waiting) > 0 && len(absent) > 0 && (t.together || computedBefore):
		f.blame(absent)
		f.Evidence = fmt.Sprintf("%s has not joined the others, which wait for it in a kernel.", f.Where()) + t.unlessIndependent()
		f.Advice = fmt.Sprintf(dump, "that rank")
		if absent[0].Program != "" && absent[0].Memory.At(s.to-1) == 0 {
			f.Advice = "That rank's process has exited. Read its log for why it ended, and restart from the last checkpoint."
		}
	case len(waiting) > 0 && computedBefore && (t.ranked || len(waiting) > 1 || isEmpty || t.failed()):
		f.Evidence = "The GPUs stay in a kernel that computes nothing, as in a collective that never completes."
	case len(waiting) == 0 && t.failed() && s.from > 0:
		f.Evidence = "Its processes neither computed nor moved data until it failed."
	case len(waiting) != 1 && t.isStuck(s): // A single GPU may replay a graph of tiny kernels, which looks the same.
		f.Evidence = "Its Python stacks show a wait that does not end."
	default:
		return false
	}
	return true
}

// memoryCourse returns what was in use on a GPU when the job's memory there was last seen, and by how many bytes a second
// that had grown through the last two thirds of its work. An allocator's pool grows in the first third, and then stays.
func (t *trial) memoryCourse(c *card) (last, growth float64, end int) {
	for end = t.steps; end > 0 && !(c.Memory.At(end-1) >= modelBytes); {
		end--
	}
	// A process that is being torn down has given back some of its memory, so the last few readings all count.
	for i := end - 3; i < end; i++ {
		last = max(last, c.Memory.Or(i, 0), c.MemoryUsed.Or(i, 0))
	}
	const parts = 6
	from, to := c.first, min(c.end, end)
	if to-from < parts || c.MemoryLimit == 0 {
		return last, 0, end
	}
	edge := func(part int) int { return from + (to-1-from)*part/parts }
	for part := 3; part <= parts; part++ {
		if !(c.Memory.At(edge(part))-c.Memory.At(edge(part-1)) >= leastGrowth*c.MemoryLimit) {
			return last, 0, end
		}
	}
	return last, (c.Memory[edge(parts)] - c.Memory[edge(2)]) / t.between(edge(2), edge(parts)), end
}

// climbUpTo returns the bytes that the next reading would add, if the job's memory rose in two readings of its work in a row,
// up to its peak shortly before a step. One leap is a model or an optimizer's state, and says nothing of what follows.
func (c *card) climbUpTo(step int) float64 {
	for step > 0 && c.Memory.At(step-1) >= c.Memory.At(step) {
		step--
	}
	if !c.worked() || step-2 < c.first || !(c.Memory[step] >= c.Memory.Peak()) {
		return 0
	}
	before := c.Memory.At(step-1) - c.Memory.At(step-2)
	// The last reading may have come early in its step.
	return min(before, max(c.Memory[step]-c.Memory.At(step-1), c.Memory.At(step-2)-c.Memory.Or(step-3, math.Inf(1))))
}

const leakAdvice = "Look for tensors that are kept from step to step, such as a loss that is summed without .item()."

// checkMemory needs more than a full GPU, since PyTorch and JAX keep most of one without being short of it.
func (t *trial) checkMemory() check {
	result := notMeasured(CauseOutOfMemory, "the size of the GPUs' memory")
	for _, c := range where(t.cards, func(c *card) bool { return c.MemoryLimit > 0 }) {
		last, growth, end := t.memoryCourse(c)
		result = ruledOut(CauseOutOfMemory, "no failure followed a rise to full memory")
		if end == 0 {
			continue
		}
		// What was allocated after the last reading was not seen.
		share := (last + growth*t.length(end-1)) / c.MemoryLimit
		peakFrom := end - 1
		for peakFrom > 0 && c.Memory.At(peakFrom-1) >= c.Memory.Peak()-notableLoss*c.MemoryLimit {
			peakFrom--
		}
		justFilled := (peakFrom > 0 || t.Began) && t.work(c, stretch{min(peakFrom+1, end), end}) <= max(blipSeconds, t.length(end-1))
		climbedOut := justFilled && (last+c.climbUpTo(end-1))/c.MemoryLimit >= fullMemory
		var ending string
		switch {
		case t.crashed() && (climbedOut || (share >= fullMemory && (growth > 0 || justFilled))):
			ending = fmt.Sprintf("the job failed with exit status %d", *t.ExitStatus)
		case t.ExitStatus == nil && last >= brimFull*c.MemoryLimit && growth > 0 && (t.Over || (end < t.steps && c.measured(end))):
			ending = "its process ended; the exit status is not known"
		default:
			continue
		}
		advice := "Use a smaller batch, activation checkpointing or a sharded optimizer. The job's log shows the allocation that failed."
		if growth > 0 {
			advice = fmt.Sprintf("Memory that grows by %s a minute is a leak. %s", gibibytes(60*growth), leakAdvice)
		}
		course := "filled up to"
		if last < fullMemory*c.MemoryLimit {
			course = "was climbing fast when last seen, at"
		}
		filled := fmt.Sprintf("The memory of %s %s %s of %s", t.name(c), course, gibibytes(last), gibibytes(c.MemoryLimit))
		return found(CauseOutOfMemory, Verdict{
			Explanation: filled + ", and " + ending + ".", Brief: "ran out of GPU memory", Advice: advice, Culprit: blame(c),
		})
	}
	return result
}

// growthWarning is about the GPU that will be full first, or "".
func (t *trial) growthWarning() (warning string) {
	soonest := math.Inf(1)
	for _, c := range t.cards {
		last, growth, _ := t.memoryCourse(c)
		if left := max(c.MemoryLimit-last, 0) / growth; left < soonest {
			soonest, warning = left, fmt.Sprintf("The memory of %s grows by %s a minute, and at that rate is full %s after the last reading. %s ",
				t.name(c), gibibytes(60*growth), span(left), leakAdvice)
		}
	}
	return warning
}

func (t *trial) checkFailure() check {
	failed := t.failedCards()
	if len(failed) == 0 {
		return ruledOut(CauseGPUFailed, "no GPU stopped working with a critical fault")
	}
	fault := failed[0].Fault
	return found(CauseGPUFailed, Verdict{
		Explanation: fmt.Sprintf("%s failed (%s) at %s, and did no work after that.", t.nameAll(failed), fault.Reason,
			clockTime(moment(fault.Since))),
		Brief:   fmt.Sprintf("%s failed (%s)", t.nameAll(failed), fault.Reason),
		Advice:  "Restart the job from its last checkpoint on other GPUs. Have the host drained, and its kernel log read.",
		Culprit: blame(failed...), Since: moment(fault.Since), LostGPUSeconds: t.total[Failed],
	})
}

func (t *trial) checkHang() check {
	if t.hang == nil {
		return ruledOut(CauseHang, "no standstill in a kernel, or before a failure, lasts to the end")
	}
	return found(CauseHang, t.hang.verdict())
}
