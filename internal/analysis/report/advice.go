package report

import (
	"fmt"
	"math"
	"slices"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/analysis/stacks"
)

// advise returns advice that names the job's own lines, or "" where the judge's is as good.
func (j *sampled) advise(r *Report) string {
	switch r.Limit.Cause {
	case judge.CauseHang:
		return adviseOnHang(r.RankLines)
	case judge.CauseStartup:
		if advice := j.adviseOnLine(r); advice != "" && (r.ExitStatus == nil || *r.ExitStatus == 0) {
			return advice + " " + judge.LongerRun
		}
	case judge.CauseDataLoading, judge.CauseCPU, judge.CausePCIe, judge.CauseCheckpoint, judge.CauseIO, judge.CauseCompile,
		judge.CauseOneProcess, judge.CauseHostWait, judge.CauseLaggingGPU, judge.CauseCommunication, judge.CauseGPU:
		// A part that has little of the loss must not stand for it.
		if len(r.Lines) > 0 && secondsOfPart(r, r.Lines[0].Part) >= r.Limit.LostGPUSeconds/2 {
			return j.adviseOnLine(r)
		}
	}
	return ""
}

func (j *sampled) adviseOnLine(r *Report) string {
	if len(r.Lines) == 0 {
		return ""
	}
	first := r.Lines[0]
	var all, ofPeers, sleeping, launching, compiling float64
	for _, c := range r.Costs {
		if c.Line == first.Frame {
			all, ofPeers = all+c.Seconds, ofPeers+c.PeerSeconds
			switch {
			case c.Part == stacks.Compile:
				compiling += c.Seconds
			case c.Launches:
				launching += c.Seconds
			case c.Sleeps:
				sleeping += c.Seconds
			}
		}
	}
	place, who := first.Place(), ""
	if first.Rank != nil && (r.Limit.Cause == judge.CauseLaggingGPU || ofPeers > all/3) {
		who = fmt.Sprintf("The others wait for rank %d. ", *first.Rank)
	}
	switch {
	case first.Part == judge.DataLoading.String():
		return who + j.adviseOnLoader(r)
	case first.Part == judge.Checkpoint.String():
		return who + "The save at " + place + " stops the training. Save in the background, as torch.distributed.checkpoint.async_save " +
			"and Lightning's AsyncCheckpointIO do, or less often."
	case first.Part == judge.Transfer.String():
		return who + "The GPU waits for the copy at " + place + ". Keep that data on the GPU, or copy it from pinned memory " +
			"(pin_memory=True) with non_blocking=True while a step runs."
	case first.Part == judge.Communication.String():
		return who + "The ranks wait in the collective at " + place + ". Call it less often, or with async_op=True."
	case compiling > all/2:
		return who + "The call at " + place + " compiles again and again. Pad its inputs to a few fixed shapes; " +
			"TORCH_LOGS=recompiles or JAX_LOG_COMPILES=1 says what changes."
	case r.Limit.Cause == judge.CauseCPU:
		return ""
	case launching > all/2:
		return who + "The host takes longer over the model's calls at " + place + " than the GPU does. If that model is on the CPU, move it. " +
			`Otherwise use a larger batch, or launch fewer kernels with a CUDA graph or torch.compile(mode="reduce-overhead").`
	case sleeping > all/2:
		return who + "The line " + place + " blocks while the GPU has nothing queued. Hand it to a background thread, or run it less often."
	default:
		return who + "The line " + place + " computes on the CPU while the GPU has nothing queued. Move it to the GPU or to another " +
			"process, or run it less often."
	}
}

func secondsOfPart(r *Report, part string) (seconds float64) {
	for _, c := range r.Costs {
		if budgetParts[c.Part].String() == part {
			seconds += c.Seconds
		}
	}
	return seconds
}

func adviseOnHang(lines []SourceLine) string {
	const restart = " Then restart from the last checkpoint."
	switch {
	case len(lines) == 0:
		return ""
	case lines[0].Differs:
		return fmt.Sprintf("Find out why %s does not get past %s, which the others are not at.", lines[0].Who(), lines[0].Place()) + restart
	case lines[0].Part == judge.DataLoading.String():
		return "Find out why the loader does not get past " + lines[0].Place() + "." + restart
	case len(lines) > 1 && !slices.ContainsFunc(lines, func(l SourceLine) bool { return l.Frame != lines[0].Frame }):
		return "All ranks on this host wait at " + lines[0].Place() + ". Look at the other hosts' ranks, and at the network." + restart
	default:
		return "Find out what " + lines[0].Place() + " waits for." + restart
	}
}

// Who names the rank, or else the process.
func (l *SourceLine) Who() string {
	if l.Rank != nil {
		return fmt.Sprint("rank ", *l.Rank)
	}
	return fmt.Sprint("PID ", l.PID)
}

// adviseOnLoader works out how many workers would keep up: as many as there are, over the share of the time that is not lost to them.
func (j *sampled) adviseOnLoader(r *Report) string {
	l, ok := j.Loader(r.Costs)
	if !ok {
		return ""
	}
	name, at := "The DataLoader that "+l.Read.Place()+" reads", r.Lines[0].Place()
	switch {
	case l.Made.Line > 0:
		name = "The DataLoader at " + l.Made.Place()
	case l.Loop != "":
		name = "The DataLoader for " + l.Loop
	}
	const headroom, mostWorkers = 1.25, 64
	working := r.Account.Budget.Working() / float64(len(j.job.GPUs))
	lost := min(l.Seconds/working, 0.99)
	needed := int(math.Ceil(headroom * float64(l.Workers) / (1 - lost)))
	if l.Workers == 0 {
		needed = max(int(math.Ceil(headroom*lost/(1-lost))), 2)
	}
	cpus, spare := fmt.Sprintf("%.4g CPUs", l.CPUs), max(int(l.CPUs)/l.Sharing-1, 0)
	if l.Sharing > 1 {
		cpus += fmt.Sprintf(" for %d ranks", l.Sharing)
	}
	has := map[int]string{0: "no workers", 1: "1 worker"}[l.Workers]
	if has == "" {
		has = fmt.Sprintf("%d workers", l.Workers)
	}
	const ahead = "do the work at %s ahead of time or on the GPU"
	switch {
	case l.Restarting > 0.5 && l.WorkersStarted > 2*max(l.Workers, 1):
		return fmt.Sprintf("%s starts its workers anew for each pass, %d so far. Set persistent_workers=True.", name, l.WorkersStarted)
	case l.InThreads && l.Sleeping < 0.5:
		return fmt.Sprintf("The input is made at %s in threads, which share one GIL. "+
			"Use a DataLoader with num_workers, which are processes.", at)
	case l.InThreads:
		return fmt.Sprintf("The threads that load the input mostly wait at %s. Use more of them, or move the data closer.", at)
	case !l.IsDataLoader:
		return fmt.Sprintf("The GPU waits while %s makes its input. Make the next batches in other processes while a step runs, "+
			"as a DataLoader with num_workers does.", at)
	case l.Sleeping > 0.5:
		return fmt.Sprintf("%s has %s, and mostly waits at %s, which takes no CPU. Set num_workers=%d, or move the data closer.",
			name, has, at, min(max(needed, l.Workers+1), max(mostWorkers, 2*l.Workers)))
	case l.CPUs == 0 || needed <= spare:
		return fmt.Sprintf("%s has %s, and the job has %s. Set num_workers=%d.", name, has, cpus, needed)
	case spare > l.Workers && r.Limit.Cause != judge.CauseCPU:
		return fmt.Sprintf("%s has %s, and would need %d, but the job's %s leave room for %d. Set num_workers=%[5]d, and "+ahead+".",
			name, has, needed, cpus, spare, at)
	case l.Workers == 0:
		return fmt.Sprintf("%s has no workers, and the job has only %s. Ask for more and set num_workers=%d, or "+ahead+".",
			name, cpus, needed, at)
	default:
		return fmt.Sprintf("%s has %s, and the job has only %s, so more workers will not help. Ask for more CPUs, or "+ahead+".",
			name, has, cpus, at)
	}
}
