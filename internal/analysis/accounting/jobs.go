package accounting

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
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
	// Verdict is the judge's, and LostHours what its budget has lost. Utilization is the mean of the job's own.
	Verdict                          judge.Verdict
	LostHours, Utilization, PeakVRAM opt.Float
	// IdleSince is set if all of its GPUs are at rest at the end.
	IdleSince time.Time
	// Findings are its hang and its stragglers that go on.
	Findings []judge.Finding
}

// The keys of a job's values that come from its budget.
const (
	KeyLostHours   = "lost_gpu_hours"
	KeyUtilization = "avg_gpu_utilization"
	KeyPeakVRAM    = "peak_vram_bytes"
)

// Settle gives a job what the judge has found. The budget's steps are coarser than the ledger, so its shares count and not its seconds.
// interval is the seconds between two samples.
func (j *Job) Settle(r *judge.Result, interval float64) {
	b := &r.Budget
	j.Verdict, j.IdleSince, j.PeakVRAM = r.Verdict, time.Time{}, opt.Float{}
	j.LostHours = opt.Float{Value: j.GPUHours * b.Lost() / b.Held(), OK: b.Measured() > 0}
	j.Findings = slices.DeleteFunc(slices.Clone(r.Findings), func(f judge.Finding) bool { return !f.Ongoing })
	if r.IdleSince > 0 {
		j.IdleSince = time.Unix(int64(r.IdleSince), 0)
	}
	var busy, seconds float64
	edges := r.Job().Edges
	for _, g := range r.Job().GPUs {
		for i := range g.Busy {
			if held := g.Held[i] * g.Measured[i] * (edges[i+1] - edges[i]); g.Busy.Has(i) {
				busy, seconds = busy+held*g.Busy[i], seconds+held
			}
		}
		j.PeakVRAM = j.PeakVRAM.Max(opt.Float{Value: g.Memory.Peak(), OK: g.Memory != nil})
	}
	j.Utilization = opt.Some(busy).Over(opt.Some(seconds))

	isOwn := func(key string) bool { return key == KeyLostHours || key == KeyUtilization }
	j.Partial, j.Estimated = slices.DeleteFunc(j.Partial, isOwn), slices.DeleteFunc(j.Estimated, isOwn)
	if j.LostHours.OK && (b.IsPartial(interval*float64(j.GPUs)) || slices.Contains(j.Partial, KeyGPUHours)) {
		j.Partial = append(j.Partial, KeyLostHours, KeyUtilization)
	}
	if slices.Contains(r.Estimated, judge.Compute) {
		j.Estimated = append(j.Estimated, KeyLostHours)
	}
}

// ByLoss orders jobs by their lost GPU-hours, the most first. Idle hours stand in for those that have no budget.
func ByLoss(a, b Job) int {
	lost := func(j *Job) float64 { return j.LostHours.Or(opt.Some(j.IdleHours)).Value }
	return cmp.Or(cmp.Compare(lost(&b), lost(&a)), cmp.Compare(b.GPUHours, a.GPUHours), cmp.Compare(a.String(), b.String()),
		cmp.Compare(a.Cluster, b.Cluster))
}

type jobTally struct {
	Tally
	holder gpu.Holder
	// byGPU is keyed by host and GPU.
	byGPU map[Holding]*Tally
}

// Jobs returns the jobs, without their verdicts. The ledger must be kept by whole holdings.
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
	slices.SortFunc(jobs, ByLoss)
	return jobs
}

func (l *Ledger) job(key gpu.Holder, t *jobTally, price opt.Float) Job {
	job := Job{Holder: t.holder, BeganEarlier: t.BeganEarlier, GPUs: len(t.byGPU), Bill: l.bill(&t.Tally, price, false)}
	job.Verdict = judge.CannotTell("the server has no utilization of its GPUs.", "")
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
	case t.Unseen:
		job.State = Unseen
	case t.Missing > 0:
		job.State = Ended // It may have done so at any time in a gap.
	default:
		job.State, job.End = Ended, l.Lives[key].To
	}
	return job
}
