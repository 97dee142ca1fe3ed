package diagnosis

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// In a synchronous job the slow rank is the one that does not wait. A sign is how that shows beside its peers.
type sign int

const (
	noSign sign = iota
	// slowKernels is a GPU that works all the time while its peers do less.
	slowKernels
	// slowClock is a busy GPU whose clock is low.
	slowClock
	// lateStart is a GPU that is idle while its peers wait in a kernel.
	lateStart
	numSigns
)

const (
	// slowerClock is the share by which a clock must be under its peers'.
	slowerClock = 0.15
	// A GPU that does under leastWork is not held up by its own kernels.
	leastWork = 0.3
	// A rank is slow if it shows a sign in persistence of the segments from its first to its last, and those
	// are leastStretch of the run. That passes over evaluations and ranks that take turns at being late.
	maxSegments, persistence, leastStretch = 24, 0.75, 0.25
)

// peerGroups returns the GPUs that have the same role. Data-parallel replicas hold about the same amount of
// memory, and pipeline stages, actors and learners do not.
func (p *pace) peerGroups() (groups [][]*trace) {
	type role struct{ model, title string }
	roles, memory := map[role][]*trace{}, map[*trace]float64{}
	var order []role
	for _, g := range p.gpus {
		r := role{model: g.model()}
		if len(g.trainers) > 0 {
			r.title = g.trainers[0].program()
		}
		if roles[r] == nil {
			order = append(order, r)
		}
		memory[g] = g.memory().Rate(p.bins[p.first].Hull(p.bins[p.end-1])).Value
		roles[r] = append(roles[r], g)
	}
	for _, r := range order {
		gpus := roles[r]
		slices.SortStableFunc(gpus, func(a, b *trace) int { return cmp.Compare(memory[a], memory[b]) })
		from := 0
		for i := 1; i <= len(gpus); i++ {
			if i == len(gpus) || memory[gpus[i]]-memory[gpus[i-1]] > 0.08*memory[gpus[i]]+(1<<30) {
				groups, from = append(groups, gpus[from:i]), i
			}
		}
	}
	return groups
}

// straggler is a GPU that has shown a sign for long enough.
type straggler struct {
	gpu  *trace
	sign sign
	// own and peers are the means over the segments with the sign, which begin at since and last for seconds.
	own, peers     sample
	since, seconds float64
}

// delay estimates the share of the job's time that is lost to the straggler.
func (s straggler) delay() float64 {
	switch s.sign {
	case slowKernels:
		return 1 - s.peers.work/s.own.work
	case slowClock:
		return 1 - s.own.clock/s.peers.clock
	default:
		return s.peers.busy - s.own.busy
	}
}

// checkLagging also says whether the fault lies in the GPU's own work.
func (p *pace) checkLagging() (f finding, inKernels bool) {
	if len(p.gpus) < 2 {
		return ruledOut(LaggingGPU, "there is one GPU"), false
	}
	if !p.workInStep() {
		return notMeasured(LaggingGPU, "the GPUs have no ranks, and nothing shows that they wait for each other"), false
	}
	var stragglers []straggler
	groups := p.peerGroups()
	for _, group := range groups {
		if slow := p.stragglersIn(group); 2*len(slow) <= len(group) {
			stragglers = append(stragglers, slow...)
		}
	}
	if len(stragglers) > 0 {
		slices.SortStableFunc(stragglers, func(a, b straggler) int { return cmp.Compare(b.delay(), a.delay()) })
		return p.blameStragglers(stragglers), stragglers[0].sign != lateStart
	}
	for _, group := range groups {
		if late := p.lateByProcesses(group); len(late) > 0 {
			evidence := fmt.Sprintf("all GPUs wait, and the processes of %s are occupied while the others' rest", p.nameAll(late))
			return found(LaggingGPU, evidence, p.explainLateStart(late)), false
		}
	}
	switch {
	case len(groups) == len(p.gpus):
		return notMeasured(LaggingGPU, "no two GPUs have the same model, program and amount of memory"), false
	case slices.ContainsFunc(groups, p.differ):
		return ruledOut(LaggingGPU, "the GPUs differ, but no one of them holds the others up throughout"), false
	case p.suspect() != nil:
		return ruledOut(LaggingGPU, p.name(p.suspect())+" works more than its peers, but by too little to be sure"), false
	default:
		return ruledOut(LaggingGPU, "the GPUs that have the same role are alike"), false
	}
}

// workInStep reports whether one GPU can hold up the others. Independent experiments cannot, and neither can models that take turns.
func (p *pace) workInStep() bool {
	const leastNVLink = 1e6
	communicates := func(g *trace) bool {
		nvlink, _ := average(g.metrics[schema.GPUNVLinkThroughput], p.windows)
		return nvlink >= leastNVLink || slices.ContainsFunc(g.trainers, func(t *process) bool {
			return len(t.gpus) == 1 && p.spent[t].tcpBytes > 0
		})
	}
	waitsInKernel := func(g *trace) bool {
		return p.means[g].busy >= 0.8 && (p.signal == fromUtilization || p.means[g].intensity() < 0.9*p.highestIntensity())
	}
	return p.hosts > 1 || p.hasRanks() || len(where(p.gpus, communicates)) > 1 || slices.ContainsFunc(p.gpus, waitsInKernel)
}

func (r *run) hasRanks() bool {
	return slices.ContainsFunc(r.gpus, func(g *trace) bool { return g.rank != noRank })
}

// suspect returns a GPU that mostly works more than its peers, by more than cards of one model differ, or nil.
// That can be too little to blame it, and still is too much to call the run healthy.
func (p *pace) suspect() *trace {
	if p.signal == fromUtilization {
		return nil
	}
	usualSpread, segments := [...]float64{fromPower: 1.15, fromProfiling: 1.08}[p.signal], p.segments()
	for _, group := range p.peerGroups() {
		work := each(group, func(g *trace) float64 {
			return median(each(segments, func(bins []int) float64 { return g.mean(bins).work }))
		})
		most := slices.Index(work, slices.Max(work))
		others := slices.Delete(slices.Clone(work), most, most+1)
		if len(others) > 0 && work[most] >= leastWork && work[most] >= usualSpread*median(others) {
			return group[most]
		}
	}
	return nil
}

// segments cuts the steady bins into pieces that are long enough to hold several training steps and readings.
func (p *pace) segments() (segments [][]int) {
	n := min(max(int(p.seconds/max(3*p.step, 3)), 1), maxSegments, len(p.steady))
	for i := range n {
		segments = append(segments, p.steady[i*len(p.steady)/n:(i+1)*len(p.steady)/n])
	}
	return segments
}

// comparison is a GPU beside its peers in one segment.
type comparison struct {
	own, peers sample
	sign       sign
	bins       []int
}

func (p *pace) stragglersIn(group []*trace) (stragglers []straggler) {
	if len(group) < 2 {
		return nil
	}
	comparisons := map[*trace][]comparison{}
	for _, bins := range p.segments() {
		means := each(group, func(g *trace) sample { return g.mean(bins) })
		// A host's GPUs can be slow together, so they are compared with those of other hosts where there are any.
		byHost := map[string]reference{}
		for i, g := range group {
			peers, known := byHost[g.host]
			if !known {
				peers, known = referenceOf(means, func(j int) bool { return group[j].host != g.host })
			}
			if known {
				byHost[g.host] = peers
			} else {
				peers, _ = referenceOf(means, func(j int) bool { return j != i })
			}
			// Peers that do nothing at all are not working in step: one rank evaluates, or the job stands.
			if peers.busy < 0.02 || (peers.isEmpty(p.signal) && p.signal == fromProfiling && means[i].tensor >= 0.2) {
				continue
			}
			c := comparison{own: means[i], peers: peers.sample, sign: p.signOf(means[i], peers, len(group)), bins: bins}
			comparisons[g] = append(comparisons[g], c)
		}
	}
	for _, g := range group {
		if s, ok := p.lasting(comparisons[g]); ok {
			s.gpu = g
			stragglers = append(stragglers, s)
		}
	}
	return stragglers
}

// reference is the median of some peers, and how far they usually are from it. Neither moves with one outlier.
type reference struct {
	sample
	workSpread, busySpread float64
}

func referenceOf(all []sample, isPeer func(index int) bool) (r reference, ok bool) {
	var peers []sample
	for i, s := range all {
		if isPeer(i) {
			peers = append(peers, s)
		}
	}
	r.sample = summarize(peers, median)
	r.workSpread = median(each(peers, func(s sample) float64 { return math.Abs(s.work - r.work) }))
	r.busySpread = median(each(peers, func(s sample) float64 { return math.Abs(s.busy - r.busy) }))
	return r, len(peers) > 0
}

func (p *pace) signOf(own sample, peers reference, groupSize int) sign {
	// Cards of one model differ by a tenth in power at the same work.
	const spreads, lateBy = 4, 0.15
	moreWork := [...]float64{fromUtilization: 1.33, fromPower: 1.25, fromProfiling: 1.15}[p.signal]
	// Of two GPUs with only their utilization, the busier may be the slow one or the one that waits.
	if p.signal == fromUtilization && groupSize < 3 {
		return noSign
	}
	intensity, peersIntensity := own.intensity(), peers.intensity()
	extraBusy := peers.busy - own.busy
	switch {
	case own.busy >= 0.8 && own.work >= leastWork && intensity >= 0.8*peersIntensity &&
		own.work >= max(moreWork*peers.work, peers.work+spreads*peers.workSpread):
		return slowKernels
	case own.busy >= 0.8 && own.clock > 0 && own.clock <= (1-slowerClock)*peers.clock && own.work >= 0.85*peers.work:
		return slowClock
	// Peers whose extra time is real work have more to do, and do not wait.
	case own.busy >= 0.02 && peers.busy >= 0.8 && extraBusy >= max(lateBy, spreads*peers.busySpread) &&
		(p.signal == fromUtilization || peers.work-own.work <= 0.6*extraBusy*intensity):
		return lateStart
	default:
		return noSign
	}
}

// lasting returns the sign that a GPU has shown most, if it did so for long enough.
func (p *pace) lasting(comparisons []comparison) (s straggler, ok bool) {
	var shown []comparison
	for candidate := slowKernels; candidate < numSigns; candidate++ {
		if with := where(comparisons, func(c comparison) bool { return c.sign == candidate }); len(with) > len(shown) {
			shown = with
		}
	}
	if len(shown) == 0 {
		return s, false
	}
	first, last := shown[0].bins[0], shown[len(shown)-1].bins[0]
	stretch := where(comparisons, func(c comparison) bool { return c.bins[0] >= first && c.bins[0] <= last })
	s = straggler{
		sign: shown[0].sign, since: p.bins[first].From,
		own:   summarize(each(shown, func(c comparison) sample { return c.own }), median),
		peers: summarize(each(shown, func(c comparison) sample { return c.peers }), median),
	}
	for _, c := range shown {
		s.seconds += float64(len(c.bins)) * p.binSeconds
	}
	enough := len(shown) >= min(2, len(p.segments())) && s.seconds >= leastStretch*p.seconds
	return s, enough && float64(len(shown)) >= persistence*float64(len(stretch))
}

func (p *pace) blameStragglers(stragglers []straggler) finding {
	worst := stragglers[0]
	gpus := each(stragglers, func(s straggler) *trace { return s.gpu })
	// Of several on different hosts, the slowest sets the pace.
	if blame(gpus...) == nil || p.hosts == 1 {
		gpus = gpus[:1]
	}
	name := p.name(worst.gpu)
	v := Verdict{
		Explanation: fmt.Sprintf("The kernels of %s take longer than the other ranks', which wait for it.", p.nameAll(gpus)),
		Advice: "See whether that rank gets more work, such as longer sequences or an evaluation of its own. " +
			"If the slowness stays with the GPU when the ranks are placed differently, have the GPU checked.",
		Culprit: blame(gpus...),
	}
	var evidence string
	switch worst.sign {
	case slowKernels:
		evidence = fmt.Sprintf("%s has %s %s, and the others %s", name, p.signal, percent(worst.own.work), percent(worst.peers.work))
	case slowClock:
		evidence = fmt.Sprintf("%s has an SM clock of %s, and the others %s",
			name, megahertz(worst.own.clock), megahertz(worst.peers.clock))
		v.Advice = "Have that GPU's clock settings, power limit and cooling checked (nvidia-smi -q -d CLOCK,PERFORMANCE)."
	default:
		evidence = fmt.Sprintf("%s has utilization %s, and the others %s", name, percent(worst.own.busy), percent(worst.peers.busy))
		v = p.explainLateStart(gpus)
	}
	v.Since, v.LostGPUSeconds = timerange.Time(worst.since), worst.delay()*worst.seconds*float64(len(p.gpus))
	v.Explanation += fmt.Sprintf(" Since %s that has cost about %s of the job's time.", clockTime(worst.since), percent(worst.delay()))
	v.Explanation += p.unlessIndependent()
	return found(LaggingGPU, evidence, v)
}

// lateByProcesses is for ranks that wait on the CPU, as with gloo. All their GPUs are equally idle, and only
// the processes differ. Where ranks spin, the waiting trainer is the busy one, so only the loaders tell.
func (p *pace) lateByProcesses(group []*trace) []*trace {
	const moreOccupied = 0.25
	hasOwnTrainer := func(g *trace) bool { return len(g.trainers) > 0 && len(g.trainers[0].gpus) == 1 }
	if len(group) < 2 || len(where(group, hasOwnTrainer)) < len(group) {
		return nil
	}
	late := where(group, p.isStarvedByLoader)
	if slices.ContainsFunc(group, func(g *trace) bool { return p.means[g].busy >= fullyBusy }) {
		late = where(late, func(g *trace) bool { return p.loaderIsSaturated(g) && p.means[g].busy < keptBusy })
	} else if len(late) == 0 {
		beyondGPU := func(g *trace) float64 { return p.trainerOccupancy(g) - p.means[g].busy }
		usual := slices.Sorted(slices.Values(each(group, beyondGPU)))[(len(group)-1)/2]
		late = where(group, func(g *trace) bool { return beyondGPU(g) >= usual+moreOccupied })
	}
	if 2*len(late) > len(group) {
		return nil
	}
	return late
}

func (p *pace) explainLateStart(gpus []*trace) Verdict {
	g := gpus[0]
	v := Verdict{
		Explanation: fmt.Sprintf("The other ranks wait for %s, which is idle while its host does something else.", p.nameAll(gpus)),
		Advice:      "Look for work that only this rank does, such as logging, and for other load on its host's CPUs.",
		Culprit:     blame(gpus...),
	}
	if len(g.trainers) > 0 {
		v.Advice += fmt.Sprintf(" `py-spy top --idle --pid %s` shows where it spends its time.", g.trainers[0].id)
	}
	if p.isStarvedByLoader(g) {
		what, advice := p.explainLoad(g)
		v.Explanation = fmt.Sprintf("The other ranks wait for %s, which waits for data: its loader's workers %s.", p.nameAll(gpus), what)
		v.Advice = advice
	}
	return v
}
