package judge

import (
	"math"
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// trial is the working state of one judgement.
type trial struct {
	*Job
	steps int
	cards []*card
	// roles are the GPUs that run one program on one model, and so can be compared.
	roles [][]*card
	// ranked says that the job's processes have ranks, and hosts how many hosts it has.
	ranked bool
	// together says that its GPUs are known to work on one task: they have ranks, are on several hosts, or talk to each other.
	together bool
	hosts    int
	total    Budget
	hang     *Finding
	// engine is the job's, with its account, if that is known.
	engine *Engine
	// stoppedAt is when a failed GPU or a hang stopped the job, or +Inf.
	stoppedAt float64
}

// card is a GPU with its account.
type card struct {
	*GPU
	// seconds are the held and measured GPU-seconds of each step, and shares say what they went to.
	seconds []float64
	shares  []Budget
	// kernels is the time in which one ran, and active that with the copies.
	kernels, active Track
	// density is how full the GPU was while a kernel ran, as SM activity over utilization.
	density Track
	// slowed is by how much its clock was held down, and bestClock what it is held against.
	slowed    Track
	bestClock float64
	// waited is the time in which it waited for a peer, before that was put down to a checkpoint or a hang.
	waited Track
	// mayHaveWaited is by how much that could be more.
	mayHaveWaited Track
	// Its work lasts from the step first up to end. Both are 0 if it never worked.
	first, end int
}

// Judge splits a job's held time into its budget, and gives the verdict. Evidence comes in layers,
// each of which only moves time from one part to another.
func Judge(job *Job) *Result {
	t := newTrial(job)
	t.findWaits()
	t.splitHostTime()
	t.findPhases()
	t.findStop()
	t.accountForEngine()
	t.applyStacks()

	r := &Result{trial: t}
	t.total = r.Between(math.Inf(-1), math.Inf(1))
	r.Budget, r.Findings, r.IdleSince = t.total, t.findStragglers(), t.idleSince()
	r.Verdict = t.decide(r.Findings)
	if t.hang != nil {
		r.Findings = slices.Insert(r.Findings, 0, *t.hang)
	}
	r.Estimated = t.estimated()
	return r
}

func newTrial(job *Job) *trial {
	t := &trial{Job: job, steps: max(len(job.Edges)-1, 0), stoppedAt: math.Inf(1)}
	hosts, roles := map[string]bool{}, map[[2]string]int{}
	for _, g := range job.GPUs {
		c, key := &card{GPU: g}, [2]string{g.Model, Family(g.Program)}
		if _, known := roles[key]; !known {
			roles[key], t.roles = len(t.roles), append(t.roles, nil)
		}
		t.cards, t.roles[roles[key]] = append(t.cards, c), append(t.roles[roles[key]], c)
		hosts[g.Host], t.ranked = true, t.ranked || g.Rank >= 0
	}
	t.hosts = len(hosts)
	for _, role := range t.roles {
		var bestClock float64
		for _, c := range role {
			bestClock = max(bestClock, c.ClockLimit, c.Clock.Peak())
		}
		for _, c := range role {
			c.bestClock = bestClock
			t.read(c)
		}
	}
	t.together = t.ranked || t.hosts > 1 || (len(t.cards) > 1 && slices.ContainsFunc(t.cards, func(c *card) bool {
		talks := func(c *card, i int) float64 { return opt.Flag(c.talks(i)).Value }
		return t.mean([]*card{c}, talks, func(c *card, i int) float64 { return c.active[i] }) >= costlyPart
	}))
	return t
}

func (t *trial) length(step int) float64 { return t.Edges[step+1] - t.Edges[step] }

// between returns the seconds from one step up to another.
func (t *trial) between(from, to int) float64 { return t.Edges[to] - t.Edges[from] }

func (c *card) measured(step int) bool { return c.seconds[step] > 0 }

func (c *card) worked() bool { return c.end > 0 }

// missingAs returns the part of a step's time without readings. A GPU that is lost gives none.
func (c *card) missingAs(step int, t *trial) Part {
	if c.Fault != nil && c.Fault.Reason == lostReason && t.Edges[step+1] > c.Fault.Since {
		return Failed
	}
	return NotMeasured
}

// estimated returns the parts that hold time which no counter measures as such.
func (t *trial) estimated() (parts []Part) {
	shared := slices.ContainsFunc(t.cards, func(c *card) bool { return c.Shared })
	inferred := func(p Part) bool { return t.total[p] > partialShare*t.total.Held() }
	for part := range NotMeasured {
		isSplit := part == Communication || part == Transfer || part == DataLoading || part == Checkpoint
		isRest := (part == Compute && inferred(Communication)) ||
			(part == Host && (inferred(Transfer) || inferred(DataLoading) || inferred(Checkpoint)))
		if t.total[part] > 0 && (shared || isSplit || isRest) {
			parts = append(parts, part)
		}
	}
	return parts
}

// mean averages a value over the GPUs' steps, each weighed by its seconds times weight.
func (t *trial) mean(cards []*card, value, weight func(c *card, step int) float64) float64 {
	var a average
	for _, c := range cards {
		for i := range t.steps {
			a.add(value(c, i), c.seconds[i]*weight(c, i))
		}
	}
	return a.value()
}

// in returns the weight of the time that went to some parts.
func in(from, to Part) func(*card, int) float64 {
	return func(c *card, step int) float64 { return c.shares[step].sum(from, to) }
}

// whileWorking is the weight of the working time.
var whileWorking = in(Compute, Host)
