package judge

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// lag is a stretch in which the others waited for one GPU.
type lag struct {
	*card
	stretch
	// delay has the peers' wait in each step in which they waited for it, and 0 in the others.
	delay Track
	// steps and seconds are those in which they did. longestBreak is the most time between two, as when a job's own steps are long.
	steps                 int
	seconds, longestBreak float64
}

// findStragglers returns the ranks that their peers wait for, by host, the costliest first.
// In a synchronous job, the slow rank is the one that does not wait.
func (t *trial) findStragglers() (findings []Finding) {
	for _, role := range t.roles {
		role = where(role, (*card).worked)
		lags := t.lagsOf(role)
		byHost := map[string][]lag{}
		for _, l := range lags {
			byHost[l.Host] = append(byHost[l.Host], l)
		}
		few := func(n int) bool { return float64(n) <= max(fewGPUs*float64(len(role)), 1) }
		for _, l := range lags {
			ofHost := byHost[l.Host]
			// Many GPUs that compute more than the rest are a stage of a pipeline. A host can be slow as a whole only in other ways.
			slowHost := len(byHost) == 1 && t.hosts > 1 && (t.isLate(l) || t.clockOf(l) < slowClock)
			if l.card == ofHost[0].card && (slowHost || (few(len(lags)) && few(t.asSlowAs(l, role)))) {
				findings = append(findings, t.straggler(ofHost))
			}
		}
	}
	slices.SortStableFunc(findings, func(a, b Finding) int { return cmp.Compare(b.LostGPUSeconds, a.LostGPUSeconds) })
	return findings
}

// asSlowAs counts the GPUs that wait hardly more than a slow one during its lag, with itself. Chance decides which of those has a lag.
func (t *trial) asSlowAs(l lag, role []*card) int {
	delay := t.mean([]*card{l.card}, func(_ *card, i int) float64 { return l.delay[i] }, l.during)
	return len(where(role, func(c *card) bool {
		more := t.mean([]*card{c}, func(c *card, i int) float64 { return c.waited[i] - l.waited[i] }, l.during)
		return c.worked() && c.first < l.to && c.end > l.from && more < culpritWait*delay
	}))
}

func (t *trial) lagsOf(role []*card) (lags []lag) {
	if len(role) < 2 {
		return nil
	}
	usual, memories := make(Track, t.steps), make([]float64, len(role))
	var waits []float64
	var lagging, working float64
	for i := range t.steps {
		waits = waits[:0]
		for _, c := range role {
			if c.measured(i) && c.shares[i].Working() > 0 {
				waits = append(waits, c.waited[i])
			}
		}
		if len(waits) > 0 {
			working += t.length(i)
		}
		if wait := median(waits); wait >= lagWait && slices.Min(waits) < culpritWait*wait {
			usual[i], lagging = wait, lagging+t.length(i)
		}
	}
	for at, c := range role {
		memories[at] = c.Memory.Peak()
	}
	memory := median(memories)
	for _, c := range role {
		l := t.lagOf(c, usual)
		// Ranks that take turns at being late are not blamed, and nor is one with a role of its own.
		persists := l.seconds >= lagging/2 || l.seconds >= leastLagSteps*lasting
		ownRole := l.from <= c.first+1 && math.Abs(c.Memory.Peak()-memory) > sameMemory*memory && !t.isLate(l)
		if l.steps >= leastLagSteps && l.seconds >= min(lasting, lagShare*working) && persists && !ownRole {
			lags = append(lags, l)
		}
	}
	return lags
}

// lagOf returns the stretch in which the steps that the others waited for a GPU most outweigh those in which they did not.
func (t *trial) lagOf(c *card, usual Track) lag {
	l := lag{card: c}
	var best, score float64
	from := 0
	for i := range t.steps {
		if !c.measured(i) || c.shares[i][Checkpoint] > 0 {
			continue
		}
		if usual[i] == 0 || c.waited[i] >= culpritWait*usual[i] {
			against := lagShare // Nobody waits for anybody.
			if usual[i] > 0 {
				against = 2
			}
			if score = max(score-against*t.length(i), 0); score == 0 {
				from = i + 1
			}
			continue
		}
		if l.delay == nil {
			l.delay = make(Track, t.steps)
		}
		if l.delay[i], score = usual[i]-c.waited[i], score+t.length(i); score > best {
			best, l.stretch = score, stretch{from, i + 1}
		}
	}
	last := l.from
	for i := l.from; i < l.to; i++ {
		if l.delay[i] > 0 {
			l.steps, l.seconds, l.longestBreak, last = l.steps+1, l.seconds+t.length(i), max(l.longestBreak, t.between(last, i)), i+1
		}
	}
	return l
}

// during is the weight of the steps of a lag.
func (l lag) during(_ *card, i int) float64 {
	if i >= l.from && i < l.to && l.delay[i] > 0 {
		return 1
	}
	return 0
}

// isLate reports whether the others wait for a GPU that is idle, and not for one that computes.
func (t *trial) isLate(l lag) bool {
	idleShare := func(c *card, i int) float64 { return min((1-c.active[i])/l.delay.At(i), 1) }
	return t.mean([]*card{l.card}, idleShare, l.during) >= mostOfTheWait
}

// clockOf returns a slow rank's clock as a share of the best. It is 1 at the power limit, where full kernels lower any GPU's clock.
func (t *trial) clockOf(l lag) float64 {
	one := []*card{l.card}
	if t.mean(one, func(c *card, i int) float64 { return c.Watts.At(i) }, l.during) >= atPowerLimit*l.PowerLimit && l.PowerLimit > 0 {
		return 1
	}
	return t.mean(one, func(c *card, i int) float64 { return c.Clock.At(i) / c.bestClock }, l.during)
}

func (t *trial) straggler(lags []lag) Finding {
	l := lags[0]
	f := Finding{
		Kind: Straggler, Since: moment(t.Edges[l.from]), Until: moment(t.Edges[l.to]), FromStart: l.from == 0 && !t.Began,
		toTheEnd: l.to >= l.end-1 || t.between(l.to, l.end) <= 2*l.longestBreak,
	}
	f.Ongoing = f.toTheEnd && l.end >= t.steps-1 && !t.Over
	var cards []*card
	for _, each := range lags {
		cards = append(cards, each.card)
	}
	f.blame(cards)
	var lost float64
	for i := l.from; i < l.to; i++ {
		lost += l.delay[i] * t.length(i)
	}
	f.Delay, f.LostGPUSeconds = lost/t.between(l.from, l.to), lost*float64(len(t.cards))
	switch clock := t.clockOf(l); {
	case t.isLate(l):
		own := t.hostCause(cards, l.during)
		f.Evidence, f.Advice = "Its GPU is idle while they wait, so its host is late. "+own.Explanation, own.Advice
	case clock < slowClock:
		f.Evidence, f.Advice, f.throttled = fmt.Sprintf("Its SM clock is held at %s of the best.", percent(clock)), coolingAdvice, true
	default:
		f.Evidence = "Its kernels take longer: it computes while they wait."
		f.Advice = "See whether that rank gets more work, such as longer sequences. " +
			"If the slowness stays with the GPU when the ranks are placed differently, have the GPU checked."
	}
	f.Evidence += t.unlessIndependent()
	return f
}

// checkLagging makes a straggler the cause if it lasts as long as the work, or has cost a notable part of the run.
func (t *trial) checkLagging(findings []Finding) check {
	at := slices.IndexFunc(findings, func(f Finding) bool { return f.toTheEnd || f.LostGPUSeconds >= notableLoss*t.total.Working() })
	switch {
	case len(t.cards) < 2:
		return ruledOut(CauseLaggingGPU, "the job has one GPU")
	case at >= 0:
		f := &findings[at]
		v := f.verdict()
		v.Speedup = speedup(f.LostGPUSeconds, t.total.Working())
		if f.throttled {
			return found(CauseThrottling, v)
		}
		return found(CauseLaggingGPU, v)
	case !t.seesDensity():
		return notMeasured(CauseLaggingGPU, noDensity)
	default:
		return ruledOut(CauseLaggingGPU, "no one rank keeps the others waiting")
	}
}

const coolingAdvice = "Have the GPU's cooling, its power limit and any locked clocks checked: `nvidia-smi -q -d CLOCK,PERFORMANCE`."

// checkThrottling looks for GPUs that set the pace at a clock that is held down. One that mostly waits does not set it.
func (t *trial) checkThrottling() check {
	held := func(c *card, i int) float64 { return max(math.Ceil(c.slowed[i]), c.Braked.Or(i, 0)) }
	computes := func(c *card, i int) float64 { return c.shares[i][Compute] / c.shares[i].Working() }
	throttled := where(t.cards, func(c *card) bool {
		one := []*card{c}
		whileHeld := func(c *card, i int) float64 { return held(c, i) * whileWorking(c, i) }
		return c.worked() && t.mean(one, held, whileWorking) >= costlyLoss && t.mean(one, computes, whileHeld) >= setsThePace
	})
	switch {
	case len(throttled) > 0:
	case slices.ContainsFunc(t.cards, func(c *card) bool { return c.Clock != nil || c.Braked != nil }):
		return ruledOut(CauseThrottling, "no GPU that sets the pace has its clock held down")
	default:
		return notMeasured(CauseThrottling, "the GPUs' clocks")
	}
	c := throttled[0]
	one, share := []*card{c}, t.mean([]*card{c}, held, whileWorking)
	v := Verdict{
		Explanation: fmt.Sprintf("The clock of %s is held down for %s of the working time", t.nameAll(throttled), percent(share)),
		Brief:       t.nameAll(throttled) + " throttled", Advice: coolingAdvice, Culprit: blame(throttled...),
	}
	if clock := t.mean(one, func(c *card, i int) float64 { return c.Clock.At(i) }, held); clock < c.bestClock {
		v.Explanation += fmt.Sprintf(", at %.0f of %.0f MHz", clock/1e6, c.bestClock/1e6)
		v.LostGPUSeconds = share * (1 - clock/c.bestClock) * t.total.Working()
		v.Speedup = speedup(v.LostGPUSeconds, t.total.Working())
	}
	if t.mean(one, func(c *card, i int) float64 { return c.Braked.At(i) }, held) >= mostOfTheWait {
		v.Explanation += ", by heat or a power brake"
	}
	v.Explanation += "."
	return found(CauseThrottling, v)
}
