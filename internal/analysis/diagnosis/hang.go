package diagnosis

import (
	"fmt"
	"slices"

	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// The least lengths of a hang, in seconds. A standstill that is shorter than certainHang must also be a good part of the run.
const shortestHang, certainHang = 5, 300

// checkHang looks at a standstill that lasts to the end of the run.
func (r *run) checkHang() finding {
	from := r.standstill()
	// After a gap, the standstill is known only from where the data resumes.
	bins := r.binsIn(from, len(r.bins))
	worked := float64(len(where(r.progress, func(p float64) bool { return p > 0 }))) * r.binSeconds
	if len(bins) == 0 || worked < 2 {
		return r.checkStuckThroughout()
	}
	length, since := r.secondsIn(from, len(r.bins)), r.bins[bins[0]].From
	evidence := fmt.Sprintf("no GPU has worked for the last %s", seconds(length))
	if length < r.leastHang(from) {
		return ruledOut(Hang, evidence+", which is too short to be a hang")
	}

	spinners := where(r.gpus, func(g *trace) bool { return g.mean(bins).busy >= 0.5 })
	absent := where(r.gpus, func(g *trace) bool { return !slices.Contains(spinners, g) })
	computes, transfers := r.activityIn(r.windowsOf(bins), spinners)
	failed := r.ExitStatus != nil && *r.ExitStatus != 0
	isTraining := func(g *trace) bool { return g.isTraining(since) }
	switch {
	case r.Window.To-r.Advanced < r.leastHang(from):
		return ruledOut(Hang, evidence+", but the job still counts steps or tokens")
	case len(r.gpus) == 1 && len(spinners) == 1 && !failed:
		return ruledOut(Hang, evidence+", but on one GPU small kernels look the same")
	case transfers:
		return ruledOut(Hang, evidence+", but the job reads or writes data")
	// Evaluating or saving on the CPU looks just like a loop that never ends.
	case computes && (len(spinners) == 0 || (length < certainHang && !failed)):
		return ruledOut(Hang, evidence+", but the job computes on the CPU")
	// A notebook that has finished its cell is no hang, and neither is a job that rests before it ends well.
	case len(spinners) == 0 && !failed && (r.ExitStatus != nil || !slices.ContainsFunc(r.gpus, isTraining)):
		return ruledOut(Hang, evidence+", but nothing shows that the job meant to go on")
	}
	return r.hang(since, length, spinners, absent)
}

// leastHang is well above the pauses from which the job has recovered before, such as evaluations.
func (r *run) leastHang(end int) float64 {
	least := max(shortestHang, 3*r.step, min(0.2*r.Window.Length(), certainHang))
	for _, pause := range r.stretches(min(r.first, end), end, func(i int) bool { return r.progress[i] == 0 }) {
		least = max(least, 2*r.secondsIn(pause.from, pause.to))
	}
	return least
}

// isTraining reports whether the GPU has a rank, or loader workers that are still there after a time.
func (g *trace) isTraining(at float64) bool {
	outlasts := func(p *process) bool { return p.life.To > at+shortestHang }
	return g.rank != noRank || (g.loader != nil && slices.ContainsFunc(g.loader.workers, outlasts))
}

// leftAt returns when the last of the GPU's trainers was seen on it, or the end of time if none is known.
func (g *trace) leftAt() float64 {
	if len(g.trainers) == 0 {
		return timerange.Always.To
	}
	return g.memory().Span().To
}

// activityIn says what the processes did. A trainer that waits for its GPU spins on the CPU, which does not count.
func (r *run) activityIn(windows timerange.Windows, spinners []*trace) (computes, transfers bool) {
	const leastRate = 1 << 20
	// Counters are read at other moments than the GPUs, and workers fill their queues after the trainer has stopped.
	windows = windows.Within(timerange.Window{From: windows[0].From + windows.Length()/4, To: timerange.Always.To})
	for _, p := range r.processes {
		s := p.spentIn(windows)
		waits := !p.isWorker && slices.ContainsFunc(p.gpus, func(g *trace) bool { return slices.Contains(spinners, g) })
		computes = computes || (!waits && s.runnable() >= 0.5*windows.Length())
		transfers = transfers || max(p.moved("read", windows), p.moved("write", windows), s.tcpBytes) >= leastRate*windows.Length()
	}
	return computes, transfers
}

// checkStuckThroughout is for a hang that began before the data. Small kernels look like waiting, so this
// needs some ranks that wait beside others that are idle.
func (r *run) checkStuckThroughout() finding {
	bins, length := r.binsIn(0, len(r.bins)), r.secondsIn(0, len(r.bins))
	always := func(g *trace, holds func(sample) bool) bool {
		return !slices.ContainsFunc(bins, func(i int) bool { return !holds(g.samples[i]) })
	}
	spinners := where(r.gpus, func(g *trace) bool {
		return always(g, func(s sample) bool { return s.busy >= alwaysBusy && s.isEmpty(r.signal) }) && !g.movesData(r.Window)
	})
	absent := where(r.gpus, func(g *trace) bool {
		return len(g.trainers) > 0 && g.rank != noRank && always(g, func(s sample) bool { return s.state == idle })
	})
	if length >= max(shortestHang, 3*r.step) && len(spinners) > 0 && len(absent) > 0 && len(spinners)+len(absent) == len(r.gpus) {
		if computes, transfers := r.activityIn(r.windowsOf(bins), spinners); !computes && !transfers && r.Advanced == 0 {
			f := r.hang(r.bins[bins[0]].From, length, spinners, absent)
			f.verdict.Explanation += " It may have begun before the data does."
			return f
		}
	}
	return ruledOut(Hang, "the run does not end in a standstill")
}

func (r *run) hang(since, length float64, spinners, absent []*trace) finding {
	v := Verdict{
		Explanation: fmt.Sprintf("The job hangs: no GPU has worked since %s, for %s.", clockTime(since), seconds(length)),
		Advice:      "See where the ranks stand with `py-spy dump --pid PID`, then restart from the last checkpoint.",
		Since:       timerange.Time(since), LostGPUSeconds: length * float64(len(r.gpus)),
	}
	// A rank that left long before the standstill did not cause it, unless the others wait for nobody else.
	exited := where(absent, func(g *trace) bool { return g.leftAt() < r.Window.To-2*r.step })
	if len(spinners) == 0 || len(exited) < len(absent) {
		exited = where(exited, func(g *trace) bool { return g.leftAt() >= since-max(3*r.step, shortestHang) })
	}
	switch {
	case len(r.gpus) == 1:
		v.Culprit = blame(r.gpus...)
	case len(exited) > 0 && len(exited) < len(r.gpus):
		v.Culprit = blame(exited...)
		v.Explanation += fmt.Sprintf(" The process of %s ended at about %s, and the other ranks are still there.",
			r.nameAll(exited), clockTime(exited[0].leftAt()))
		v.Advice = "Read that rank's log, and its host's kernel log, for why it ended. Then restart from the last checkpoint."
	case len(spinners) > 0 && len(absent) > 0 && len(absent) <= len(spinners):
		v.Culprit = blame(absent...)
		v.Explanation += fmt.Sprintf(" The other ranks wait in a collective that %s has not joined.", r.nameAll(absent))
		if trainers := absent[0].trainers; len(trainers) > 0 {
			v.Advice = fmt.Sprintf("See where that rank stands with `py-spy dump --pid %s` on %s, then restart from the last checkpoint.",
				trainers[len(trainers)-1].id, absent[0].host)
		}
	case len(absent) == 0:
		v.Explanation += " Every rank waits in a collective, so none stands out." + r.unlessIndependent()
		v.Advice = "Check the network, and that all ranks call the same collectives (NCCL_DEBUG=INFO, TORCH_DISTRIBUTED_DEBUG=DETAIL)."
	default:
		v.Explanation += " The GPUs do not show which rank stopped first."
	}
	evidence := fmt.Sprintf("for %s, %d GPUs wait in a kernel and %d are idle", seconds(length), len(spinners), len(absent))
	return found(Hang, evidence, v)
}
