package accounting

import (
	"cmp"
	"math"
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

// TaskAttributes name an array's task.
var TaskAttributes = []string{schema.AttrHPCJobArrayID, schema.AttrHPCJobArrayTask}

// tasks returns, by JobKey, the holders that any host knows as an array's task.
func (l *Ledger) tasks() map[gpu.Holder]gpu.Holder {
	tasks := map[gpu.Holder]gpu.Holder{}
	for h := range l.Tallies {
		if h.ArrayTask != "" {
			tasks[JobKey(h.Holder)] = h.Holder
		}
	}
	return tasks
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
	// ExitState is the scheduler's word for how it stands today.
	State, ExitState string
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
	// partlyUnseen says that some of its hosts had no data at the end.
	partlyUnseen bool
	// lastStart is when its latest run began, if that is known.
	lastStart time.Time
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
	j.LostHours = opt.Float{Value: (j.GPUHours - j.UnmeasuredHours) * b.Lost() / b.Held(), OK: b.Measured() > 0}
	j.Findings = slices.DeleteFunc(slices.Clone(r.Findings), func(f judge.Finding) bool { return !f.Ongoing })
	if j.UnmeasuredHours > j.GPUHours/2 {
		j.Verdict = judge.CannotTell("no collector has measured most of its time.", "")
	}
	if r.IdleSince > 0 && !j.partlyUnseen {
		j.IdleSince = later(time.Unix(int64(r.IdleSince), 0), cmp.Or(j.lastStart, j.Start))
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
	if j.LostHours.OK && (b.IsPartial(interval*float64(j.GPUs)) || slices.Contains(j.Partial, KeyIdleHours)) {
		j.Partial = append(j.Partial, KeyLostHours, KeyUtilization)
	}
	if slices.Contains(r.Estimated, judge.Compute) {
		j.Estimated = append(j.Estimated, KeyLostHours)
	}
}

// IdleFor reports whether the job still runs at a time, and all of its GPUs have been at rest for so long before it.
// A suspended job rests because its scheduler has stopped it.
func (j *Job) IdleFor(length time.Duration, at time.Time) bool {
	return j.State == Running && j.ExitState != "SUSPENDED" && !j.IdleSince.IsZero() && at.Sub(j.IdleSince) >= length
}

// ByLoss orders jobs by their lost GPU-hours, the most first. Idle hours stand in for those that have no budget.
func ByLoss(a, b Job) int {
	lost := func(j *Job) float64 { return j.LostHours.Or(j.IdleHours).Value }
	return cmp.Or(cmp.Compare(lost(&b), lost(&a)), cmp.Compare(b.GPUHours, a.GPUHours), cmp.Compare(a.String(), b.String()),
		cmp.Compare(a.Cluster, b.Cluster))
}

// Jobs returns the jobs, without their verdicts. The ledger must be kept by whole holdings.
func (l *Ledger) Jobs(prices Prices) (jobs []Job) {
	holdings := map[gpu.Holder][]Holding{}
	for h, t := range l.Tallies {
		if t.counts() || t.Scheduled {
			holdings[JobKey(h.Holder)] = append(holdings[JobKey(h.Holder)], h)
		}
	}
	for key, s := range sums(l, prices, func(h Holding) gpu.Holder { return JobKey(h.Holder) }) {
		job := Job{Holder: key, Bill: l.bill(s, prices, 0), Verdict: judge.CannotTell("the server has no utilization of its GPUs.", "")}
		job.describe(holdings[key])
		job.partlyUnseen = s.Unseen || slices.ContainsFunc(job.Hosts, func(host string) bool {
			return !slices.ContainsFunc(holdings[key], func(h Holding) bool { return h.Host == host && h.GPU != "" })
		})
		if runs := l.Runs[key]; len(runs) > 0 {
			job.date(runs, l.Period)
			l.Extend(key, LifeOf(runs, l.Period.To))
		} else {
			l.date(&job, s)
		}
		if !job.IdleHours.OK {
			job.Verdict = judge.CannotTell(Unmeasured+".", "")
		}
		jobs = append(jobs, job)
	}
	slices.SortFunc(jobs, ByLoss)
	return jobs
}

func (j *Job) describe(holdings []Holding) {
	gpus := map[[2]string]bool{}
	for _, h := range holdings {
		j.JobName, j.Account, j.Partition = max(j.JobName, h.JobName), max(j.Account, h.Account), max(j.Partition, h.Partition)
		j.ArrayJob, j.ArrayTask = max(j.ArrayJob, h.ArrayJob), max(j.ArrayTask, h.ArrayTask)
		j.Hosts, gpus[[2]string{h.Host, h.GPU}] = append(j.Hosts, h.Host), true
	}
	slices.Sort(j.Hosts)
	j.Hosts, j.GPUs = slices.Compact(j.Hosts), len(gpus)
	if slices.Contains(j.Hosts, "") {
		j.Hosts = nil
	}
}

// date gives a job the times at which the collectors saw it.
func (l *Ledger) date(job *Job, s *sum) {
	key := JobKey(job.Holder)
	job.BeganEarlier = s.BeganEarlier
	if !s.BeganEarlier && !s.BeganUnseen {
		job.Start = l.Lives[key].From
	}
	switch {
	case l.Running[key]:
		job.State = Running
	case s.Unseen:
		job.State = Unseen
	case s.Missing > 0:
		job.State = Ended // It may have done so at any time in a gap.
	default:
		job.State, job.End = Ended, l.Lives[key].To
	}
}

// date gives a job its scheduler's times, and the GPUs of its latest runs.
func (j *Job) date(runs []gpu.Run, period Span) {
	life, latest := LifeOf(runs, period.To), Latest(runs)
	j.BeganEarlier, j.ExitState, j.State, j.GPUs = !life.From.After(period.From), latest[0].State, Running, 0
	if !j.BeganEarlier {
		j.Start = life.From
	}
	// The later parts of a long run have not waited in the queue.
	for _, run := range runs {
		if !run.Eligible.IsZero() {
			j.lastStart = later(j.lastStart, run.Start)
		}
	}
	if life.To.Before(period.To) {
		j.State, j.End = Ended, life.To
	}
	for _, run := range latest {
		for _, count := range run.GPUs {
			j.GPUs += int(math.Ceil(count))
		}
	}
}

// Confine takes out of a job's evidence the time in which its scheduler did not run it. Collectors learn late of an end.
func Confine(job *judge.Job, runs []gpu.Run, now time.Time) {
	for step := range len(job.Edges) - 1 {
		from, to := job.Edges[step], job.Edges[step+1]
		var ran float64
		for _, run := range runs {
			ran += max(min(to, float64(cmp.Or(run.End, now).Unix()))-max(from, float64(run.Start.Unix())), 0)
		}
		for _, g := range job.GPUs {
			g.Held[step] = min(g.Held[step], ran/(to-from))
		}
	}
}

// LifeOf returns the time from the start of some runs to their end. One that goes on ends now.
func LifeOf(runs []gpu.Run, now time.Time) Span {
	life := Span{From: runs[0].Start}
	for _, run := range runs {
		life = Span{From: earlier(life.From, run.Start), To: later(life.To, cmp.Or(run.End, now))}
	}
	return life
}

// Latest returns the run that began last, with the other components of a heterogeneous job.
func Latest(runs []gpu.Run) []gpu.Run {
	last := slices.MaxFunc(runs, func(a, b gpu.Run) int { return a.Start.Compare(b.Start) })
	return slices.DeleteFunc(slices.Clone(runs), func(r gpu.Run) bool {
		return !r.Start.Equal(last.Start) && !r.End.IsZero() && !r.End.After(last.Start)
	})
}
