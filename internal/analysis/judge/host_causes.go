package judge

import (
	"fmt"
	"math"
)

// hostCause says what the host did while some GPUs waited for it. weight chooses the steps.
func (t *trial) hostCause(cards []*card, weight func(*card, int) float64) Verdict {
	compiles, sleeps := t.ofPart(Host, cards, compiling), t.ofPart(Host, cards, sleeping)
	loading := t.mean(cards, func(c *card, i int) float64 { return c.shares[i][DataLoading] / c.shares[i].sum(DataLoading, Host) }, weight)
	byWorkers := t.ofPart(DataLoading, cards, forWorkers)
	cards = where(cards, func(c *card) bool { return c.Crew != nil })
	mean := func(of func(crew *Crew, step int) float64) float64 {
		return t.mean(cards, func(c *card, i int) float64 { return of(c.Crew, i) }, weight)
	}
	// ofWait returns the share of the GPUs' wait that an activity of their trainers fills. While a kernel runs, a trainer may spin.
	ofWait := func(seconds func(u *Use, step int) float64, spins float64) float64 {
		return t.mean(cards, func(c *card, i int) float64 {
			u := &c.Crew.Trainers
			return min((u.each(i, seconds(u, i))-spins*c.active[i])/(1-c.active[i]), 1)
		}, weight)
	}
	wanted, got, cores := t.allowance(cards)
	computes := ofWait((*Use).runnable, 1)
	if sleeps >= 0 {
		computes = 1 - sleeps
	}
	switch {
	case math.IsNaN(mean(func(crew *Crew, i int) float64 { return crew.Trainers.CPU.At(i) })) && math.IsNaN(sleeps) && math.IsNaN(byWorkers):
		return Verdict{
			Cause: CauseHostWait, Explanation: "The job's processes were not measured, so what the host does meanwhile is not known.",
			Advice: "Run `gpuproc report --job ID --duration 2m` on one of its hosts, or start it with `gpuproc report -- COMMAND`.",
		}
	case cores > 0 && wanted >= usedUp*cores && (loading >= mostOfTheWait || computes >= mostOfTheWait):
		v := Verdict{
			Cause: CauseCPU, Explanation: fmt.Sprintf("The job uses %.1f of its %.4g cores.", got, cores),
			Advice: "Ask for more cores, or do less for each sample on the CPU. More workers will not help.",
		}
		if got < occupied*usedUp*cores {
			v.Explanation += " Other work takes the rest."
			v.Advice = "Give the job CPUs of its own."
		}
		return v
	case loading >= mostOfTheWait:
		return loaderCause(mean, cores-got, byWorkers)
	case ofWait(func(u *Use, i int) float64 { return u.Storage.Or(i, 0) }, 0) >= mostOfTheWait:
		return Verdict{
			Cause: CauseIO, Explanation: "Meanwhile the process that feeds them waits for storage.",
			Advice: "Put the data on a local disk, or read ahead in loader workers.",
		}
	case compiles >= mostOfTheWait || mean(func(crew *Crew, i int) float64 { return crew.Compilers.Or(i, 0) }) >= mostOfTheWait:
		return Verdict{
			Cause: CauseCompile, Explanation: "Meanwhile kernels are being compiled.",
			Advice: "Pad inputs to a few fixed shapes, and keep the compile cache. TORCH_LOGS=recompiles or JAX_LOG_COMPILES=1 says what " +
				"recompiles.",
		}
	case computes >= mostOfTheWait:
		v := Verdict{
			Cause: CauseOneProcess, Explanation: "Meanwhile the process that feeds them computes on the CPU.",
			Advice: "Move that work to the GPU, or to workers that run beside the steps.",
		}
		if mean(func(crew *Crew, i int) float64 { return crew.Trainers.RunQueue.Or(i, 0) - crew.Trainers.CPU.Or(i, 0) }) > 0 {
			v.Explanation, v.Advice = "Meanwhile the process that feeds them waits for a CPU that other work takes.",
				"Give the job CPUs of its own."
		}
		return v
	default:
		return Verdict{
			Cause: CauseHostWait, Explanation: "Meanwhile the process that feeds them waits too, as for a timer, a socket or another process.",
			Advice: "Look for blocking calls between the steps, such as logging, and for loader workers that start anew (persistent_workers=True).",
		}
	}
}

// loaderCause says what the loader does. spare is the cores that the job does not use.
// forWorkers is what stacks say of who loads, and holds also for threads and for workers that live too briefly to be measured.
func loaderCause(mean func(func(*Crew, int) float64) float64, spare, forWorkers float64) Verdict {
	v := Verdict{Cause: CauseDataLoading}
	workers := mean(func(crew *Crew, i int) float64 { return crew.Workers.Count.Or(i, 0) })
	if forWorkers >= mostOfTheWait && !(workers >= mostOfTheWait) {
		v.Advice = "Load with more workers, and keep them from pass to pass with persistent_workers=True."
		return v
	}
	if forWorkers < mostOfTheWait || !(workers >= mostOfTheWait) {
		v.Explanation = "The trainer loads its input itself, with no loader workers."
		if reads := mean(func(crew *Crew, i int) float64 { return crew.Trainers.Reads.Or(i, 0) }); reads >= streamRate {
			v.Explanation += " It reads " + rate(reads) + "."
		}
		v.Advice = "Load the next batches in worker processes while a step runs: set num_workers in the DataLoader."
		return v
	}
	of := func(track func(*Use) Track) float64 {
		return mean(func(crew *Crew, i int) float64 { return track(&crew.Workers).Or(i, 0) }) / workers
	}
	cpu, queued := of(func(u *Use) Track { return u.CPU }), of(func(u *Use) Track { return u.RunQueue })
	storage, timer := of(func(u *Use) Track { return u.Storage }), of(func(u *Use) Track { return u.Timer })
	// Workers that are made anew are not there all of the time, so each step weighs as much as it has of them.
	atOnce := mean(func(crew *Crew, i int) float64 { return crew.Workers.Count.Or(i, 0) * crew.Workers.Count.Or(i, 0) }) / workers
	doing, raise := "wait for the network", fmt.Sprintf("Raise num_workers from %.0f",
		atOnce/mean(func(crew *Crew, i int) float64 { return max(crew.Trainers.Count.Or(i, 1), 1) }))
	v.Advice = raise + ", since they need little CPU, or move the data closer."
	if of(func(u *Use) Track { return u.Network })+of(func(u *Use) Track { return u.TCP }) == 0 {
		doing = "wait for their reads"
	}
	switch most := max(cpu, queued, storage, timer, mostOfTheWait*occupied); most {
	case cpu:
		doing, v.Advice = "are CPU-bound", raise+", or prepare the samples ahead of time."
		if spare >= 1 {
			v.Advice = fmt.Sprintf("%s: the job has %.0f more cores.", raise, spare)
		}
	case queued:
		doing, v.Advice = "wait for CPUs that other work takes", "Give the job CPUs of its own."
	case storage:
		doing = "wait for storage"
	case timer:
		doing = "wait in sleep calls"
	}
	v.Explanation = fmt.Sprintf("The loader's workers %s.", doing)
	return v
}
