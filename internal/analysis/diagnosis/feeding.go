package diagnosis

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// load is how hard a loader worked.
type load struct {
	spent
	// workers is how many ran at a time, and occupancy the share of their time in which they had something to do.
	workers, occupancy float64
}

// loadOf leaves out workers that have far less to do than the busiest, such as those of a validation set.
func (p *pace) loadOf(l *loader) (result load) {
	share := func(w *process) float64 { return min(p.spent[w].occupied()/max(p.spent[w].alive, p.step), 1) }
	workers := where(l.workers, func(w *process) bool { return p.spent[w].alive > 0 })
	if len(workers) == 0 {
		return result
	}
	busiest := slices.Max(each(workers, share))
	workers = where(workers, func(w *process) bool { return share(w) >= busiest/4 || p.spent[w].tcpBytes > 0 })

	var occupied float64
	for _, w := range workers {
		result.spent = result.plus(p.spent[w])
		// A worker with several threads can use more than a core, and is still one worker.
		occupied += min(p.spent[w].occupied(), p.spent[w].alive)
	}
	// A life's edges are only known to a second or so, so workers are counted in the middle of each one's life.
	result.workers = max(1, median(each(workers, func(w *process) float64 {
		life := w.life.Within(p.Window)
		middle := (life.From + life.To) / 2
		return float64(len(where(workers, func(other *process) bool { return other.life.From <= middle && middle <= other.life.To })))
	})))
	result.occupancy = min(occupied/(result.workers*p.seconds), 1)
	return result
}

// waitsForData reports whether a GPU has time to spare. Ranks that wait for each other's data look busy, but do little.
func (p *pace) waitsForData(g *trace) bool {
	mean := p.means[g]
	return mean.busy < fullyBusy || (len(p.gpus) > 1 && p.signal == fromProfiling && mean.work < g.high().work*0.6)
}

// loaderIsSaturated reports whether a GPU's workers are never without work. Those of a job that is held
// back by anything else fill their queues and rest.
func (p *pace) loaderIsSaturated(g *trace) bool {
	const leastOccupancy = 0.7
	return p.loads[g.loader].occupancy >= leastOccupancy
}

// loaderAwaitsNetwork is for workers that wait in poll, as they do with a timeout on the socket. That looks like
// rest, so it counts only if they do receive data, and the trainer has nothing to do while its GPU is idle.
func (p *pace) loaderAwaitsNetwork(g *trace) bool {
	busy := p.means[g].busy
	return p.loads[g.loader].tcpBytes >= 100*p.seconds && busy < keptBusy && p.trainerOccupancy(g) < busy+(1-busy)/2
}

func (p *pace) trainerOccupancy(g *trace) (share float64) {
	for _, trainer := range g.trainers {
		share += p.spent[trainer].occupied() / p.seconds
	}
	return share
}

func (p *pace) isStarvedByLoader(g *trace) bool {
	return (p.loaderIsSaturated(g) && p.waitsForData(g)) || p.loaderAwaitsNetwork(g)
}

// checkLoaders holds if most ranks are starved. A few that are starved are slow ranks.
func (p *pace) checkLoaders() finding {
	loaded := where(p.gpus, func(g *trace) bool { return p.loads[g.loader].workers > 0 })
	if len(loaded) == 0 {
		return notMeasured(DataLoading, "no data loader worker was seen")
	}
	slices.SortStableFunc(loaded, func(a, b *trace) int { return cmp.Compare(p.loads[b.loader].occupancy, p.loads[a.loader].occupancy) })
	starved := where(loaded, p.isStarvedByLoader)
	// The rank that is a little faster waits for the others, and so looks busy.
	limited := where(loaded, func(g *trace) bool { return p.loaderIsSaturated(g) || p.loaderAwaitsNetwork(g) })
	if len(starved) == 0 || 2*len(limited) <= len(p.gpus) {
		return ruledOut(DataLoading, p.describeLoad(loaded[0]))
	}
	what, advice := p.explainLoad(starved[0])
	return found(DataLoading, p.describeLoad(starved[0]), Verdict{
		Explanation: fmt.Sprintf("The GPUs are busy for %s of the time, and wait for data: the loader's workers %s.",
			percent(p.busy), what),
		Advice: advice,
	})
}

func (p *pace) describeLoad(g *trace) string {
	l := p.loads[g.loader]
	share := func(seconds float64) string { return percent(seconds / (l.workers * p.seconds)) }
	owner := p.nameWithRank(g)
	if len(g.loader.gpus) > 1 { // Without ranks, nothing says which GPU a worker feeds.
		owner = "the job"
	}
	text := fmt.Sprintf("%s has workers, %.0f at a time, that spend %s on a CPU, %s waiting for one, "+
		"%s on storage, %s on the network and %s asleep",
		owner, l.workers, share(l.cpu), share(l.runQueue), share(l.storage), share(l.network), share(l.asleep))
	if l.tcpBytes > 0 {
		text += "; they move " + rate(l.tcpBytes/p.seconds) + " over TCP"
	}
	return text
}

const sharedCPUs = " Other work on the host takes much of the CPU time that the job asks for, so give it CPUs of its own."

// explainLoad completes "the workers …", and gives the advice.
func (p *pace) explainLoad(g *trace) (what, advice string) {
	const readAhead = "They need little CPU, so raise num_workers and prefetch_factor to have more requests under way"
	l := p.loads[g.loader]
	switch most := max(l.runnable(), l.storage, l.network, l.asleep); {
	case !p.loaderIsSaturated(g):
		return "fetch it over the network, and most likely wait for that, not for the CPU",
			readAhead + ", or copy the data to a local disk."
	case most == l.storage:
		return "are waiting for storage, not for the CPU", readAhead + ", or copy the data to a faster, local disk."
	case most == l.network:
		return "are waiting for the network, not for the CPU", readAhead + ", or copy the data to a local disk."
	case most == l.asleep:
		return "are waiting in sleep calls, not for the CPU", readAhead + ", and look for retries or rate limits."
	}
	advice = fmt.Sprintf("Raise num_workers from %.0f, or do less per sample on the CPU.", max(l.workers/float64(len(g.loader.gpus)), 1))
	if l.runQueue > l.cpu {
		advice += sharedCPUs
	}
	return "are CPU-bound", advice
}

// pool is the CPUs that some of the job's processes are confined to.
type pool struct {
	name    string
	allowed float64
	members []*process
}

// pools puts each process in the one that it had for most of the time.
func (p *pace) pools() (pools []*pool) {
	byKey := map[key]*pool{}
	for _, process := range p.processes {
		limits := process.metrics[schema.ProcessCPULimit]
		if len(limits) == 0 || p.spent[process].alive == 0 {
			continue
		}
		overlap := func(s *timerange.Series) float64 { return p.windows.Within(s.Span()).Length() }
		limit := slices.MaxFunc(limits, func(a, b *timerange.Series) int { return cmp.Compare(overlap(a), overlap(b)) })
		k := key{process.host, limit.Get(schema.AttrCPUPool)}
		if byKey[k] == nil {
			byKey[k] = &pool{name: k.id}
			pools = append(pools, byKey[k])
		}
		byKey[k].allowed, byKey[k].members = max(byKey[k].allowed, limit.Last.Value), append(byKey[k].members, process)
	}
	return where(pools, func(candidate *pool) bool { return candidate.allowed > 0 })
}

// checkCPU holds if the job's allowance is used up, or would be if other work left it the CPUs.
func (p *pace) checkCPU() finding {
	const usedUp, mostlyRunnable = 0.85, 0.6
	result := notMeasured(CPU, "the data has no process.cpu.limit")
	var highest float64
	var short []*trace
	for _, pool := range p.pools() {
		var total spent
		var fed []*trace
		computes := false
		for _, member := range pool.members {
			s := p.spent[member]
			total, computes = total.plus(s), computes || s.runnable() >= mostlyRunnable*max(s.alive, 2*p.step)
			fed = append(fed, where(member.gpus, func(g *trace) bool { return !slices.Contains(fed, g) })...)
		}
		// Processes that only wake now and then also queue on a crowded host, and more CPUs would not speed them up.
		demand := total.cpu
		if computes {
			demand = total.runnable()
		}
		share := demand / p.seconds / pool.allowed
		holds := share >= usedUp && p.goHungry(fed)
		if holds {
			short = append(short, where(fed, func(g *trace) bool { return !slices.Contains(short, g) })...)
		}
		if (result.holds() && !holds) || (result.holds() == holds && share < highest) {
			continue
		}
		evidence := fmt.Sprintf("%s of %s cores in use (%s)", cores(total.cpu/p.seconds), cores(pool.allowed), pool.name)
		if total.runQueue >= 0.1*p.seconds {
			evidence += fmt.Sprintf(", and %s more waited for", cores(total.runQueue/p.seconds))
		}
		highest, result = share, ruledOut(CPU, evidence)
		if holds {
			result = found(CPU, evidence, Verdict{
				Explanation: fmt.Sprintf("The GPUs are busy for %s of the time, and wait while the job's CPUs are saturated.",
					percent(p.busy)),
				Advice: "Give the job more cores (--cpus-per-task, or a higher CPU limit), " +
					"or do less per sample on the CPU. More workers will not help.",
			})
		}
		if holds && total.cpu/p.seconds < usedUp*pool.allowed {
			result.verdict.Advice += sharedCPUs
		}
	}
	result.verdict.Culprit = p.blamePart(short)
	return result
}

// goHungry reports whether most of some GPUs, or of all if none is given, wait for what feeds them.
// A trainer spins on a core while its GPU works, so busy CPUs alone say nothing.
func (p *pace) goHungry(gpus []*trace) bool {
	if len(gpus) == 0 {
		gpus = p.gpus
	}
	hungry := where(gpus, func(g *trace) bool { return p.means[g].busy < keptBusy || p.loaderIsSaturated(g) })
	return 2*len(hungry) > len(gpus) && slices.ContainsFunc(hungry, p.waitsForData)
}

// busiest returns the process, other than a loader's worker, that spent most time on something, and that share of the time.
func (p *pace) busiest(m *schema.Metric, time func(spent) float64) (*process, float64) {
	candidates := where(p.processes, func(process *process) bool { return !process.isWorker && len(process.metrics[m]) > 0 })
	if len(candidates) == 0 {
		return nil, 0
	}
	most := slices.MaxFunc(candidates, func(a, b *process) int { return cmp.Compare(time(p.spent[a]), time(p.spent[b])) })
	return most, time(p.spent[most]) / p.seconds
}

func (p *pace) checkIO() finding {
	const waitingShare = 0.25
	waiter, share := p.busiest(schema.ProcessIOWaitTime, func(s spent) float64 { return s.storage })
	if waiter == nil {
		return notMeasured(IO, "the data has no process.io.wait.time")
	}
	evidence := fmt.Sprintf("%s was blocked on IO in %s of the samples, and reads %s", waiter, percent(share),
		rate(waiter.moved("read", p.windows)/p.seconds))
	if share < waitingShare || p.busy >= keptBusy {
		return ruledOut(IO, evidence)
	}
	return found(IO, evidence, Verdict{
		Explanation: "The GPUs wait while the job waits for storage.",
		Advice:      "Copy the data to a local disk, or read ahead in data loader workers (num_workers).",
	})
}

func (p *pace) checkOneProcess() finding {
	process, share := p.busiest(schema.ProcessCPUTime, spent.runnable)
	if process == nil {
		return notMeasured(OneProcess, "the job's processes could not be read")
	}
	s := p.spent[process]
	evidence := fmt.Sprintf("%s uses %s cores", process, cores(s.cpu/p.seconds))
	if s.runQueue >= 0.1*p.seconds {
		evidence += fmt.Sprintf(", and waits for a CPU for %s of the time", percent(s.runQueue/p.seconds))
	}
	// A trainer may spin for as long as its GPU is busy, so it must compute for clearly longer than that.
	fillsIdleTime := len(process.gpus) > 0 && share >= 0.8*(1-p.busy) && share >= p.busy+0.2
	if p.busy >= keptBusy || (share < 0.9 && !fillsIdleTime) {
		return ruledOut(OneProcess, evidence)
	}
	v := Verdict{
		Explanation: fmt.Sprintf("The GPUs are busy for %s of the time, and wait while %s computes on the CPU.", percent(p.busy), process),
		Advice: fmt.Sprintf("If it loads the data itself, give the loader workers (num_workers). "+
			"Otherwise profile it with `py-spy top --pid %s`.", process.id),
	}
	if s.runQueue > s.cpu {
		v.Explanation = fmt.Sprintf("The GPUs are busy for %s of the time, and wait while %s waits for a CPU. It gets only %s cores.",
			percent(p.busy), process, cores(s.cpu/p.seconds))
		v.Advice = strings.TrimSpace(sharedCPUs)
	}
	return found(OneProcess, evidence, v)
}

// checkClass finds data loading from the GPUs' side alone, which needs profiling counters.
func (p *pace) checkClass() finding {
	classes := p.ofGPUs(schema.GPUWorkloadTime)
	loading := increase(classes.With(schema.AttrGPUWorkloadClass, classify.IOOrDataLoading.String()), p.windows)
	all := increase(classes, p.windows)
	if p.signal != fromProfiling || p.busy >= keptBusy || all == 0 || loading < all/2 {
		return finding{}
	}
	return found(DataLoading, fmt.Sprintf("the class is I/O or data-loading for %s of the time", percent(loading/all)), Verdict{
		Explanation: "The GPUs mostly receive data and compute little, though no one resource is saturated.",
		Advice:      "Load the next batch while a step runs: use loader workers, pin_memory and non_blocking copies.",
	})
}
