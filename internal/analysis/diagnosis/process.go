package diagnosis

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

const noRank = -1

// process is one of the job's processes.
type process struct {
	key
	title   string
	rank    int
	metrics metrics
	// gpus are those that it runs on or, for a worker, feeds.
	gpus     []*trace
	isWorker bool
	// life is when it ran.
	life timerange.Window
}

func (p *process) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s (PID %s)", p.title, p.id))
}

// loader is all workers that feed some GPUs. PyTorch makes them anew for each epoch, so none lasts the run.
type loader struct {
	workers []*process
	gpus    []*trace
}

// findProcesses sorts the job's processes into trainers, their workers and the rest.
func (r *run) findProcesses(gpus map[key]*trace) {
	byKey := map[key]*process{}
	for _, series := range r.Data.Of(Metrics...) {
		k := processKey(series)
		if k.id == "" || !r.Owns(series) {
			continue
		}
		p := byKey[k]
		if p == nil {
			p = &process{key: k, rank: noRank, metrics: metrics{}}
			byKey[k], r.processes = p, append(r.processes, p)
		}
		p.metrics[series.Metric] = append(p.metrics[series.Metric], series)
		p.title, p.rank = series.Get(schema.AttrProcessTitle), max(p.rank, series.Number(schema.AttrProcessRank))
	}

	hosts := map[string]bool{}
	for _, g := range r.gpus {
		hosts[g.host] = true
	}
	r.processes = where(r.processes, func(p *process) bool {
		p.life = p.findLife()
		return hosts[p.host] && p.place(gpus, r.Window)
	})
	r.findRanks()
	r.findLoaders()
}

// findLife does not trust the end of a counter, which is repeated for a while after its process has gone.
func (p *process) findLife() timerange.Window {
	cpu := p.metrics[schema.ProcessCPUTime]
	life := cpu.Span()
	if gauge := p.metrics[schema.ProcessCPULimit]; len(gauge) > 0 {
		life.To = min(life.To, gauge.Span().To+gauge.Step())
		return life
	}
	points := slices.Concat(cpu, p.metrics[schema.ProcessWaitTime], p.metrics[schema.ProcessIOWaitTime]).Points()
	if at := slices.IndexFunc(points, func(point timerange.Point) bool { return point.Total >= points[len(points)-1].Total }); at > 0 {
		life.To = min(life.To, points[at].At)
	}
	return life
}

// place makes the process a trainer of its GPUs. It reports false for one that runs only on GPUs that are not judged.
func (p *process) place(gpus map[key]*trace, w timerange.Window) bool {
	held := p.metrics[schema.ProcessGPUMemoryUsage].In(w)
	most := held.Peak().Value
	for _, series := range held {
		// A rank often has a bare context on GPU 0 besides its own GPU.
		if g := gpus[gpuKey(series)]; g != nil && series.Peak.Value >= most/4 && !slices.Contains(p.gpus, g) {
			p.gpus, g.trainers = append(p.gpus, g), append(g.trainers, p)
		}
	}
	return len(held) == 0 || len(p.gpus) > 0
}

// findRanks drops a rank that several GPUs have: it is then their launcher's number, or one process drives them all.
func (r *run) findRanks() {
	holders := map[int]int{}
	for _, g := range r.gpus {
		if ranks := slices.Compact(each(g.trainers, func(p *process) int { return p.rank })); len(ranks) == 1 {
			g.rank = ranks[0]
			holders[g.rank]++
		}
	}
	for _, g := range r.gpus {
		if holders[g.rank] > 1 {
			g.rank = noRank
		}
	}
}

// findLoaders gives each rank its workers. Without ranks, a host's workers are one loader for all of its GPUs.
func (r *run) findLoaders() {
	type place struct {
		host string
		rank int
	}
	loaders := map[place]*loader{}
	for _, g := range r.gpus {
		if len(g.trainers) == 0 {
			continue
		}
		at := place{g.host, g.trainers[0].rank}
		if loaders[at] == nil {
			loaders[at] = &loader{}
		}
		g.loader = loaders[at]
		g.loader.gpus = append(g.loader.gpus, g)
	}
	for _, p := range r.processes {
		if l := loaders[place{p.host, p.rank}]; l != nil && len(p.gpus) == 0 && p.worksFor(l.gpus[0].trainers[0]) {
			p.isWorker, p.gpus, l.workers = true, l.gpus, append(l.workers, p)
		}
	}
}

// worksFor goes by the title. A forked worker keeps its trainer's, and a spawned one is named after it.
func (p *process) worksFor(trainer *process) bool {
	return p.title == "pt_data_worker" || (p.title != "" && p.program() == trainer.program())
}

func (p *process) program() string { return strings.TrimSuffix(p.title, " worker") }

// spent is how processes spent some time, in seconds, and the bytes that they moved meanwhile.
type spent struct {
	alive                                   float64
	cpu, runQueue, storage, network, asleep float64
	tcpBytes                                float64
}

func (p *process) spentIn(windows timerange.Windows) spent {
	waited := func(reason string) float64 {
		return increase(p.metrics[schema.ProcessWaitTime].With(schema.AttrProcessWaitReason, reason), windows)
	}
	return spent{
		alive: windows.Within(p.life).Length(), cpu: increase(p.metrics[schema.ProcessCPUTime], windows),
		storage:  increase(p.metrics[schema.ProcessIOWaitTime], windows),
		runQueue: waited("cpu"), network: waited("network"), asleep: waited("timer"),
		tcpBytes: increase(p.metrics[schema.ProcessNetworkIO], windows),
	}
}

// runnable is the time in which a process wanted a CPU. Unlike CPU time, it does not shrink on a crowded host.
func (s spent) runnable() float64 { return s.cpu + s.runQueue }

// occupied is the time in which a process was not waiting for another one to give it work.
func (s spent) occupied() float64 { return s.runnable() + s.storage + s.network + s.asleep }

func (s spent) plus(other spent) spent {
	return spent{
		alive: s.alive + other.alive, cpu: s.cpu + other.cpu, runQueue: s.runQueue + other.runQueue,
		storage: s.storage + other.storage, network: s.network + other.network, asleep: s.asleep + other.asleep,
		tcpBytes: s.tcpBytes + other.tcpBytes,
	}
}

// moved returns the bytes that a process read or wrote. A mapped file shows only on the disk, and NFS only in the calls.
func (p *process) moved(direction string, windows timerange.Windows) float64 {
	return max(
		increase(p.metrics[schema.ProcessIO].With(schema.AttrDiskIODirection, direction), windows),
		increase(p.metrics[schema.ProcessDiskIO].With(schema.AttrDiskIODirection, direction), windows),
	)
}
