package accounting

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// JobAttributes are those that JobKey keeps, beside the cluster.
var JobAttributes = []string{
	schema.AttrHPCJobID, schema.AttrProcessOwner, schema.AttrK8sNamespaceName, schema.AttrK8sPodName, schema.AttrK8sPodUID,
}

// JobKey returns what tells jobs apart. A job's other attributes can be missing on some of its hosts.
func JobKey(h gpu.Holder) gpu.Holder {
	return gpu.Holder{Cluster: h.Cluster, Job: h.Job, User: h.User, Namespace: h.Namespace, PodName: h.PodName, PodUID: h.PodUID}
}

// The states of a job at the end of the period.
const (
	Running = "running"
	Ended   = "ended"
	// Unseen is the state of a job whose hosts have fallen silent.
	Unseen = "unknown"
)

// Job is a job, a pod, or a user's work outside both, as far as it lies in the period.
type Job struct {
	gpu.Holder
	State string
	// Start is zero if the job began before the period or in a gap, and End unless it was seen to end.
	Start, End   time.Time
	BeganEarlier bool
	Hosts        []string
	GPUs         int
	Bill
	Reason Reason
}

// Reason says why a job wastes its GPUs. It is zero for a job that does not.
type Reason struct{ Cause, Text string }

type jobTally struct {
	Tally
	holder gpu.Holder
	// byGPU is keyed by host and GPU.
	byGPU map[Holding]*Tally
}

// Jobs returns the jobs, those with the most idle GPU-hours first. The ledger must be kept by whole holdings.
func (l *Ledger) Jobs(price opt.Float) (jobs []Job) {
	tallies := map[gpu.Holder]*jobTally{}
	for holding, t := range l.Tallies {
		key, place := JobKey(holding.Holder), Holding{Host: holding.Host, GPU: holding.GPU}
		if tallies[key] == nil {
			tallies[key] = &jobTally{holder: key, byGPU: map[Holding]*Tally{}}
		}
		j := tallies[key]
		j.Add(t)
		j.holder.JobName, j.holder.Account = max(j.holder.JobName, holding.JobName), max(j.holder.Account, holding.Account)
		if t.Seconds() >= noise || t.Missing > 0 {
			j.byGPU[place] = cmp.Or(j.byGPU[place], &Tally{})
			j.byGPU[place].Add(t)
		}
	}
	for key, t := range tallies {
		if len(t.byGPU) > 0 {
			jobs = append(jobs, l.job(key, t, price))
		}
	}
	slices.SortFunc(jobs, func(a, b Job) int {
		return cmp.Or(cmp.Compare(b.IdleHours, a.IdleHours), cmp.Compare(b.GPUHours, a.GPUHours), cmp.Compare(a.String(), b.String()),
			cmp.Compare(a.Cluster, b.Cluster))
	})
	return jobs
}

func (l *Ledger) job(key gpu.Holder, t *jobTally, price opt.Float) Job {
	job := Job{Holder: t.holder, BeganEarlier: t.BeganEarlier, GPUs: len(t.byGPU), Bill: l.bill(&t.Tally, price, false), Reason: t.reason()}
	if len(l.Warnings) > 0 {
		job.Reason = Reason{"unknown", "cannot tell: the server's answer is partial"}
	}
	for place := range t.byGPU {
		job.Hosts = append(job.Hosts, place.Host)
	}
	slices.Sort(job.Hosts)
	job.Hosts = slices.Compact(job.Hosts)
	if slices.Contains(job.Hosts, "") {
		job.Hosts = nil
	}
	if !t.BeganEarlier && !t.BeganUnseen {
		job.Start = l.Lives[key].From
	}
	switch {
	case l.Running[key]:
		job.State = Running
		if l.Period.To.Sub(job.Start) < startingUp {
			job.Reason = Reason{}
		}
	case t.Unseen:
		job.State = Unseen
	case t.Missing > 0:
		job.State = Ended // It may have done so at any time in a gap.
	default:
		job.State, job.End = Ended, l.Lives[key].To
	}
	return job
}

// startingUp is how long a running job gets to begin its work before it is given a reason.
const startingUp = 10 * time.Minute

// The shares of a job's time from which a class is its reason.
const mostlyUnknown, wasteful = 0.5, 0.25

var wastefulClasses = []struct {
	class       classify.Class
	cause, text string
}{
	{classify.Idle, "idle", "idle %.0f%% of the time"},
	{classify.IOOrDataLoading, "data_loading", "waiting for data %.0f%% of the time"},
	{classify.BusyLowSM, "busy_low_sm", "busy with few SMs at work %.0f%% of the time"},
	{classify.LowUtilization, "low_utilization", "barely used %.0f%% of the time"},
}

// onlyIdle reports whether nothing but idle time was counted, and nothing is missing.
func (t *Tally) onlyIdle() bool {
	return t.Missing == 0 && t.Seconds()-t.Amounts[classify.Idle] < noise
}

func (t *jobTally) reason() (reason Reason) {
	unused := 0
	for _, own := range t.byGPU {
		if own.onlyIdle() {
			unused++
		}
	}
	share := func(class classify.Class) float64 { return t.Amounts[class] / t.Seconds() }
	switch {
	case unused == len(t.byGPU) && !t.BeganEarlier:
		return Reason{"never_used", "never used its GPUs"}
	case unused > 0 && unused < len(t.byGPU):
		return Reason{"unused_gpus", fmt.Sprintf("%d of its %d GPUs did nothing", unused, len(t.byGPU))}
	case share(classify.Unknown) > mostlyUnknown:
		return Reason{"unknown", fmt.Sprintf("cannot tell: no class %.0f%% of the time", 100*share(classify.Unknown))}
	}
	largest := wasteful
	for _, w := range wastefulClasses {
		if share(w.class) >= largest {
			largest, reason = share(w.class), Reason{w.cause, fmt.Sprintf(w.text, 100*share(w.class))}
		}
	}
	return reason
}
