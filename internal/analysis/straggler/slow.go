package straggler

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"
)

// In a synchronous job the slow rank is the one that does not wait. A sign is how that shows beside its peers.
type sign int

const (
	// slowClock is a busy GPU whose clock is low.
	slowClock sign = iota
	// slowKernels is a GPU that computes all the time while its peers wait in a kernel.
	slowKernels
	// lateStart is a GPU that is idle while its peers wait in a kernel.
	lateStart
	numSigns
)

const (
	// shortestStraggler passes over ranks that are late now and then.
	shortestStraggler = 8 * time.Minute
	// leastDelay is the share of the job's time that a straggler must cost.
	leastDelay = 0.08
	// A straggler is leastSpreads median distances from its peers, which is four standard deviations.
	leastSpreads = 6
	// From keptBusy utilization, a GPU does not wait for its host.
	keptBusy = 0.8
)

// comparison holds the GPUs of a group against each other.
type comparison struct {
	*run
	group []*trace
	steps []int
	// before has what each GPU did when the job began to work, if the GPUs are compared by how they have changed since.
	// That allows for stages and cards that differ. Without it they are compared as they are, so they must be replicas.
	before map[*trace]reading
	// regular says that the job's other stages have as many replicas, so these are not alike by chance.
	regular bool
}

// suspect is a GPU that has shown a sign in some steps.
type suspect struct {
	*trace
	sign       sign
	steps      []int
	delay      float64
	own, peers reading
	// fromStart and ongoing say that the steps reach the ends of those that were compared.
	fromStart, ongoing bool
}

func (r *run) findStragglers() []Finding {
	var suspects []suspect
	add := func(found []suspect) {
		for _, s := range found {
			at := slices.IndexFunc(suspects, func(other suspect) bool { return other.trace == s.trace })
			if at < 0 {
				suspects = append(suspects, s)
			} else if len(s.steps) > len(suspects[at].steps)+2 {
				suspects[at] = s
			}
		}
	}
	least := r.leastSteps()
	for _, group := range byProgram(r.gpus) {
		steps := r.inStep(group)
		if len(steps) < least {
			continue
		}
		if len(steps) >= 2*least {
			c := comparison{run: r, group: group, steps: steps[least:], before: map[*trace]reading{}}
			for _, g := range group {
				c.before[g] = g.over(steps[:least], highMedian)
			}
			add(c.suspects())
		}
		stages := r.byMemory(group, steps)
		for _, replicas := range stages {
			c := comparison{run: r, group: replicas, steps: r.inStep(replicas), regular: isRegular(stages, len(replicas))}
			add(c.suspects())
		}
	}
	return r.describeStragglers(suspects)
}

// scaled returns a reading in the terms in which GPUs are compared.
func (c *comparison) scaled(g *trace, r reading) reading {
	if c.before == nil {
		return r
	}
	return r.dividedBy(c.before[g])
}

func (c *comparison) suspects() (found []suspect) {
	peers := make([]reading, len(c.steps))
	for i, step := range c.steps {
		peers[i] = typical(each(c.group, func(g *trace) reading { return c.scaled(g, g.at(step)) }))
	}
	for _, g := range c.group {
		for sign := range numSigns {
			from, to := bestStretch(len(c.steps), func(i int) float64 { return delayBy(sign, c.scaled(g, g.at(c.steps[i])), peers[i]) })
			s := suspect{trace: g, sign: sign, steps: c.steps[from:to], fromStart: from <= 1 && c.before == nil, ongoing: to >= len(c.steps)-2}
			if len(s.steps) < c.leastSteps() || delayBy(sign, c.scaled(g, g.over(s.steps, mean)), typical(peers[from:to])) < leastDelay {
				continue
			}
			// Replicas that come to differ later are for the other comparison, which sees whether the job has slowed down.
			isInTime := c.before != nil || sign == slowClock || from < c.leastSteps()
			if isInTime && c.confirm(&s) {
				found = append(found, s)
				break
			}
		}
	}
	// Only the slowest set the pace.
	found = where(found, func(s suspect) bool {
		return !slices.ContainsFunc(found, func(other suspect) bool { return other.delay > 1.5*s.delay && other.overlaps(s) })
	})
	hosts := countHosts(each(c.group, func(g *trace) string { return g.Host }))
	suspected := countHosts(each(found, func(s suspect) string { return s.Host }))
	// What many hosts show is a role, such as a pipeline's last stage.
	if 2*len(found) > len(c.group) || (suspected > max(1, hosts/8) && !slices.ContainsFunc(found, suspect.isSlowClock)) {
		return nil
	}
	return found
}

func countHosts(names []string) int { return len(slices.Compact(slices.Sorted(slices.Values(names)))) }

func (r *run) leastSteps() int { return max(r.stepsFor(shortestStraggler), 5) }

func (s suspect) overlaps(other suspect) bool {
	return s.steps[0] <= other.steps[len(other.steps)-1] && other.steps[0] <= s.steps[len(s.steps)-1]
}

func (s suspect) isSlowClock() bool { return s.sign == slowClock }

// delayBy returns the share of the time in which peers wait for a GPU, if it has a sign.
func delayBy(sign sign, own, peers reading) float64 {
	switch sign {
	case slowClock:
		return 1 - own.clock/peers.clock
	case slowKernels:
		return 1 - peers.work/own.work
	default:
		return 1 - own.busy/peers.busy
	}
}

// bestStretch returns the stretch in which a delay shows most steadily. Two steps with it make up for one without.
func bestStretch(n int, delayAt func(int) float64) (from, to int) {
	var best, score, start int
	for i := range n {
		switch delay := delayAt(i); {
		case math.IsNaN(delay):
			if score == 0 {
				start = i + 1
			}
		case delay >= 0.75*leastDelay:
			score++
			if score > best {
				best, from, to = score, start, i+1
			}
		case score > 2:
			score -= 2
		default:
			score, start = 0, i+1
		}
	}
	return from, to
}

// confirm judges a suspect by the means over its steps, and fills in its values.
func (c *comparison) confirm(s *suspect) bool {
	const mostPeers = 32
	var means, scaled []reading
	for i, n := 0, min(len(c.group), mostPeers); i < n; i++ {
		g := c.group[i*len(c.group)/n]
		means = append(means, g.over(s.steps, mean))
		scaled = append(scaled, c.scaled(g, means[i]))
	}
	s.own, s.peers = s.over(s.steps, mean), typical(means)
	own, peers, usually := c.scaled(s.trace, s.own), typical(scaled), spread(scaled)
	s.delay = delayBy(s.sign, own, peers)
	if !(s.delay >= leastDelay) || len(s.Utilization.in(s.steps)) < c.leastSteps() {
		return false
	}
	// A job that has not slowed down waits for nobody, as when its ranks are independent.
	if c.before != nil && (peers.work > 1-s.delay/2 || c.peersMovedOn(s)) {
		return false
	}
	if s.sign != slowClock && c.mayBeByDesign(s, usually) {
		return false
	}
	switch s.sign {
	case slowClock:
		// A GPU that works harder than its peers has a lower clock at its power limit, but not by this much.
		return s.delay >= max(0.12, leastSpreads*usually.clock) && s.own.busy >= keptBusy && (own.work >= 0.85*peers.work || c.signal <= power)
	case slowKernels:
		return own.work/peers.work-1 >= max(c.leastExtraWork(), leastSpreads*usually.work) && s.own.busy >= keptBusy &&
			s.peers.busy >= keptBusy && s.own.work >= 0.1 && (c.before == nil || own.work >= 1-s.delay/2)
	default:
		// Ranks in step do the same work. One that is idle because it has less to do does less.
		return s.delay >= max(0.1, leastSpreads*usually.busy) && s.peers.busy >= keptBusy && s.own.busy >= 0.2 &&
			(own.work/peers.work >= 1-s.delay/2 || (c.signal == none && len(c.group) > 2))
	}
}

// peersMovedOn reports whether most of a suspect's peers have turned to other work. Ranks that wait keep their memory,
// unless it grows or shrinks on all of them, the suspect too.
func (c *comparison) peersMovedOn(s *suspect) bool {
	const mostChange = 0.1
	change := func(g *trace) float64 { return highMedian(g.Memory.in(s.steps)) / c.before[g].memory }
	own := change(s.trace)
	moved := where(c.group, func(g *trace) bool {
		peer := change(g)
		return peer < (1-mostChange)*min(own, 1) || peer > (1+mostChange)*max(own, 1)
	})
	return 2*len(moved) >= len(c.group)-1
}

// mayBeByDesign is for the signs that a healthy job can show too.
func (c *comparison) mayBeByDesign(s *suspect, usually reading) bool {
	// In a long step, the checkpoints and evaluations of the first rank cannot be told from the training around them.
	const longStep, usualPauses = 3 * time.Minute, 0.25
	if c.Step > longStep && s.delay < usualPauses && c.isFirst(s.trace) {
		return true
	}
	// Noise can last a few steps.
	const clearDelay = 0.2
	if s.delay < clearDelay && len(s.steps) < 2*c.leastSteps() {
		return true
	}
	if c.before != nil {
		return false
	}
	// Stages that are close in memory come to one group, in which the busiest lies at an edge.
	const mostSpread = 0.06
	usualMemory := lowMedian(each(c.group, func(g *trace) float64 { return g.memory }))
	return (math.Abs(s.memory/usualMemory-1) > mostApart && !c.isFirst(s.trace)) ||
		!c.regular || usually.work > mostSpread || usually.busy > mostSpread/2
}

func (c *comparison) leastExtraWork() float64 {
	// Cards of one model differ by a tenth in power at the same work.
	if c.signal == power && c.before == nil {
		return 0.3
	}
	return 0.12
}

// describeStragglers gives a finding to each host. In any step the job loses only what its slowest rank costs.
func (r *run) describeStragglers(suspects []suspect) (findings []Finding) {
	slices.SortStableFunc(suspects, func(a, b suspect) int { return cmp.Compare(b.delay, a.delay) })
	counted, positions := map[int]bool{}, map[string]int{}
	for _, s := range suspects {
		if _, known := positions[s.Host]; !known {
			positions[s.Host], findings = len(findings), append(findings, r.describe(s))
		}
		f := &findings[positions[s.Host]]
		f.Culprits = append(f.Culprits, culpritOf(s.GPU))
		for _, step := range where(s.steps, func(step int) bool { return !counted[step] }) {
			counted[step] = true
			f.LostGPUSeconds += s.delay * r.Step.Seconds() * float64(len(r.gpus))
		}
	}
	for _, f := range findings {
		slices.SortStableFunc(f.Culprits, byIndex)
	}
	return slices.DeleteFunc(findings, func(f Finding) bool { return f.LostGPUSeconds == 0 })
}

func (r *run) describe(s suspect) Finding {
	f := Finding{
		Kind: Straggler, Since: r.timeOf(s.steps[0]), Until: r.timeOf(s.steps[len(s.steps)-1] + 1), Delay: s.delay,
		FromStart: s.fromStart && s.steps[0] <= 1,
		Ongoing:   s.ongoing && r.timeOf(r.steps).Sub(r.timeOf(s.steps[len(s.steps)-1]+3)) < 15*time.Minute,
	}
	switch s.sign {
	case slowClock:
		f.Evidence = fmt.Sprintf("Its SM clock is %.0f MHz, and theirs %.0f MHz.", s.own.clock/1e6, s.peers.clock/1e6)
		f.Advice = "Have its cooling, power limit and clock settings checked (nvidia-smi -q -d CLOCK,PERFORMANCE), and run elsewhere until then."
	case slowKernels:
		f.Evidence = fmt.Sprintf("Its kernels take longer: it computes while they wait, as its %s shows.", r.signal)
		f.Advice = "See whether that rank gets more work, such as longer sequences. " +
			"If the slowness stays with the GPU when the ranks are placed differently, have the GPU checked."
	default:
		f.Evidence = fmt.Sprintf("It is idle while they wait: its utilization is %s, and theirs %s.", percent(s.own.busy), percent(s.peers.busy))
		f.Advice = "Look at that rank's data loader, at work that only it does, and at other load on its host's CPUs."
	}
	return f
}
