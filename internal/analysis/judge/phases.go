package judge

import (
	"cmp"
	"math"
	"slices"
)

// stretch is the steps from one up to another.
type stretch struct{ from, to int }

// stretches returns the runs of steps for which a condition holds. Steps that were not measured break none.
func (c *card) stretches(holds func(step int) bool) (all []stretch) {
	open := false
	for i := range c.seconds {
		switch {
		case !c.measured(i):
		case !holds(i):
			open = false
		case open:
			all[len(all)-1].to = i + 1
		default:
			all, open = append(all, stretch{i, i + 1}), true
		}
	}
	return all
}

// work returns the GPU-seconds of kernels and copies in a stretch, as if the job had held all of the GPU.
func (t *trial) work(c *card, s stretch) (seconds float64) {
	for i := s.from; i < s.to; i++ {
		if c.measured(i) {
			seconds += c.active[i] * t.length(i)
		}
	}
	return seconds
}

// usualLevel returns the utilization at which the GPU did the middle one of its seconds of work.
func (t *trial) usualLevel(c *card, total float64) float64 {
	var steps []int
	for i := range t.steps {
		if c.measured(i) {
			steps = append(steps, i)
		}
	}
	slices.SortFunc(steps, func(a, b int) int { return cmp.Compare(c.active[a], c.active[b]) })
	var done float64
	for _, i := range steps {
		if done += c.active[i] * t.length(i); done >= total/2 {
			return c.active[i]
		}
	}
	return 0
}

// withoutBlips drops the first of some bursts for as long as they are tiny and a longer pause sets them apart.
func (t *trial) withoutBlips(c *card, bursts []stretch, total float64) []stretch {
	var dropped float64
	for len(bursts) > 1 {
		b, next := bursts[0], bursts[1]
		pause := max(t.between(b.to, next.from), t.between(next.to, b.from))
		if dropped += t.work(c, b); dropped > min(blipSeconds, blipShare*total) || pause <= t.between(b.from, b.to) {
			break
		}
		bursts = bursts[1:]
	}
	return bursts
}

// fills reports whether a model is being put on the GPU around a step.
func (c *card) fills(i int) bool {
	return c.active[i] < mostlyBusy && max(c.Memory.Or(i, 0), c.Memory.Or(i+1, 0))-c.Memory.At(max(i-1, 0)) >= loadingBytes
}

// findWork finds when a GPU's sustained work began and ended.
func (t *trial) findWork(c *card) {
	isWork := func(i int) bool { return c.active[i] >= leastWork && !c.fills(i) }
	var total, measured float64
	for i := range t.steps {
		if c.measured(i) {
			measured += t.length(i)
		}
		if c.measured(i) && isWork(i) {
			total += c.active[i] * t.length(i)
		}
	}
	if total == 0 || total < min(blipSeconds, leastWork*measured) {
		return
	}
	level := warmUpLevel * t.usualLevel(c, total)
	bursts := t.withoutBlips(c, c.stretches(func(i int) bool { return isWork(i) && c.active[i] >= level }), total)
	ending := c.stretches(isWork)
	slices.Reverse(ending)
	if len(bursts) > 0 {
		c.first, c.end = bursts[0].from, max(t.withoutBlips(c, ending, total)[0].to, bursts[0].to)
	}
}

// longestPause returns the seconds of the longest pause from which a GPU went on to work.
func (t *trial) longestPause(c *card, before int, paused func(step int) bool) (longest float64) {
	for _, s := range c.stretches(paused) {
		if s.from > c.first && s.to < before {
			longest = max(longest, t.between(s.from, s.to))
		}
	}
	return longest
}

// mostly reports whether a condition holds for most of the measured time of a stretch.
func (c *card) mostly(s stretch, holds func(step int) bool) bool {
	var balance float64
	for i := s.from; i < s.to; i++ {
		if holds(i) {
			balance += c.seconds[i]
		} else {
			balance -= c.seconds[i]
		}
	}
	return balance > 0
}

// rest gives a part the time of a stretch in which the GPU waited for the host. Saves stay what they are.
func (c *card) rest(s stretch, as Part) {
	for i := s.from; i < s.to; i++ {
		shares := &c.shares[i]
		shares.move(shares.sum(Compute, Transfer)-c.active.Or(i, 0), Communication, as)
		shares.move(1, Host, as)
		shares.move(1, DataLoading, as)
		c.waited[i] = min(c.waited[i], shares[Communication])
	}
}

// restBeside handles a step that is partly work and partly rest: what it lacks of the next whole step of work is rest.
func (c *card) restBeside(step, whole int, as Part) {
	if lacks := c.active.At(whole) - c.active.At(step); lacks > 0 {
		s := &c.shares[step]
		rest := s[as] + lacks/c.active[whole]
		s.move(rest-s[as], Host, as)
		s.move(rest-s[as], DataLoading, as)
	}
}

// findPhases sets start-up and rest apart from the working time.
func (t *trial) findPhases() {
	for _, c := range t.cards {
		t.findWork(c)
	}
	starting := t.isStarting()
	for _, c := range t.cards {
		switch all := (stretch{0, t.steps}); {
		case c.worked():
			t.findPhasesOf(c)
		case starting:
			c.rest(all, Startup)
		default:
			c.rest(all, Idle)
		}
	}
}

func (t *trial) findPhasesOf(c *card) {
	paused := func(i int) bool { return c.active[i] < leastWork }
	if t.Began || (c.first > 0 && !(c.Memory.At(0) >= modelBytes && c.Memory.At(c.first) < c.Memory.At(0)+loadingBytes)) {
		c.rest(stretch{0, c.first}, Startup)
		c.restBeside(c.first, c.first+1, Startup)
	} else {
		c.first = 0
	}
	for _, s := range c.stretches(paused) {
		if s.from >= c.first && s.to <= c.end && t.between(s.from, s.to) >= longPause && !c.mostly(s, c.Crew.toils) && !t.isAwaited(c, s) {
			c.rest(s, Idle)
		}
	}
	tail := stretch{c.end, t.steps}
	length := t.between(tail.from, tail.to)
	stopped := length >= min(longPause, max(shortestStandstill, 3*t.longestPause(c, c.end, paused)))
	if !t.isAwaited(c, tail) && (t.Over || (stopped && !c.mostly(tail, c.Crew.toils))) {
		c.rest(tail, Idle)
		c.restBeside(c.end-1, c.end-2, Idle)
	}
	if t.Serves {
		c.rest(stretch{c.first, t.steps}, Idle) // An engine waits for requests.
	}
}

// isAwaited reports whether the next GPU of the job waits for a peer through most of a stretch. A rank that keeps it waiting is not
// at rest.
func (t *trial) isAwaited(c *card, s stretch) bool {
	peer := t.cards[0]
	if peer == c {
		peer = t.cards[len(t.cards)-1]
	}
	return peer.mostly(s, func(i int) bool { return peer.waited[i] >= mostlyBusy && peer.kernels[i] >= mostlyBusy })
}

// isStarting reports whether a job that has done no work yet is on its way to some: it is loading a model, or it is young.
// One that has crashed while young was on that way too.
func (t *trial) isStarting() bool {
	if t.steps == 0 || slices.ContainsFunc(t.cards, (*card).worked) {
		return false
	}
	young, last := t.between(0, t.steps) < startingUp, t.steps-1
	if t.Over {
		return young && t.Began && t.crashed()
	}
	return slices.ContainsFunc(t.cards, func(c *card) bool {
		fills := c.stretches(c.fills)
		if len(fills) > 0 && t.between(fills[len(fills)-1].to, t.steps) < min(longPause, t.between(0, t.steps)/2) {
			return c.Memory.At(last) >= modelBytes
		}
		return young && t.Began && (!c.holdsModel() || c.Crew.toils(last))
	})
}

func (c *card) holdsModel() bool { return c.Memory.Peak() >= modelBytes }

func (t *trial) idleSince() float64 {
	since := t.steps
	for ; since > 0; since-- {
		works := slices.ContainsFunc(t.cards, func(c *card) bool {
			return c.measured(since-1) && c.worked() && (since <= c.end || c.shares[since-1][Idle] == 0)
		})
		if works {
			break
		}
	}
	if since == t.steps || t.total[Idle] == 0 || !math.IsInf(t.stoppedAt, 1) {
		return 0
	}
	return t.Edges[since]
}
