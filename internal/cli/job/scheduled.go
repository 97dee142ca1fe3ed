package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/scheduler/slurm"
	"github.com/gpuproc/gpuproc/internal/store/jobsearch"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// scheduled is SLURM's own record of a job.
type scheduled struct {
	runs     []gpu.Run
	machines map[string]string
}

// Look makes the report of the latest job that has had an id. source is as for ledger.Choose. client may be nil for SLURM's record alone.
func Look(ctx context.Context, client *promquery.Client, q Query, source string) (*report.Report, error) {
	var s scheduled
	var notSlurm error
	if source != accounting.FromCollectors {
		s, notSlurm = askSlurm(ctx, &q)
	}
	if source == accounting.FromSlurm && (notSlurm != nil || len(s.runs) == 0) {
		why := cmp.Or(notSlurm, errors.New("sacct has no such job with GPUs"))
		return nil, fmt.Errorf("%w; check the id, or use --ledger collector", why)
	}
	found, err := (*Found)(nil), jobsearch.ErrUnknown
	if client != nil {
		found, err = Find(ctx, client, q)
	}
	var r *report.Report
	if err == nil {
		found.scheduled = s.sameAs(found)
		r, err = found.Report(ctx)
	}
	if len(s.runs) > 0 && (errors.Is(err, jobsearch.ErrUnknown) || errors.Is(err, jobsearch.ErrTooShort)) {
		return s.latest().alone(&q), nil
	}
	if err == nil && notSlurm != nil && !errors.Is(notSlurm, slurm.ErrAbsent) && r.Job.ID != "" {
		r.Notes = append(r.Notes, report.Note{Kind: "ledger", Text: "The hours are the collectors' count: " + notSlurm.Error() + "."})
	}
	return r, err
}

// askSlurm also gives the query the id of a heterogeneous job in place of a component's.
func askSlurm(ctx context.Context, q *Query) (s scheduled, err error) {
	if !slurm.IsJobID(q.ID) {
		return s, nil
	}
	accounts := slurm.OpenAccounts(ctx)
	s.runs, err = accounts.Job(ctx, q.ID)
	if len(s.runs) > 0 && s.runs[0].ArrayJob == "" && s.runs[0].Job != q.ID {
		q.ID = s.runs[0].Job
		s.runs, err = accounts.Job(ctx, q.ID)
	}
	s.machines = accounts.Hosts()
	s.runs = slices.DeleteFunc(s.runs, func(run gpu.Run) bool {
		return !run.Start.Before(q.To) || (!run.End.IsZero() && run.End.Before(q.From)) ||
			cmp.Or(q.User, run.User) != run.User || (q.Host != "" && !s.ranOn(&run, path.Base(q.Host)))
	})
	return s, err
}

func (s *scheduled) ranOn(run *gpu.Run, hosts ...string) bool {
	return slices.ContainsFunc(run.Nodes, func(node string) bool {
		return slices.ContainsFunc(hosts, func(host string) bool {
			return gpu.ShortHost(host) == gpu.ShortHost(node) || gpu.ShortHost(host) == gpu.ShortHost(s.machines[node])
		})
	})
}

// sameAs returns the runs of the job that the collectors saw, or nil if SLURM's job of that id is another.
func (s scheduled) sameAs(f *Found) *scheduled {
	at := slices.IndexFunc(s.runs, func(run gpu.Run) bool {
		return s.ranOn(&run, f.use.Hosts()...) && run.Start.Before(f.use.To().Add(time.Minute)) &&
			(run.End.IsZero() || run.End.After(f.use.From().Add(-time.Minute)))
	})
	if at < 0 {
		return nil
	}
	return s.around(s.runs[at])
}

func (s scheduled) latest() *scheduled { return s.around(accounting.Latest(s.runs)[0]) }

// around leaves out the other jobs that have had a run's id.
func (s scheduled) around(one gpu.Run) *scheduled {
	s.runs = slices.DeleteFunc(slices.Clone(s.runs), func(run gpu.Run) bool {
		return run.User != one.User || run.Eligible.Sub(cmp.Or(one.End, run.Eligible)) > jobsearch.LongestPause ||
			one.Eligible.Sub(cmp.Or(run.End, one.Eligible)) > jobsearch.LongestPause
	})
	return &s
}

// confine returns the part of a subject that lies in its latest run, the time of that run, and whether it has ended.
// Collectors learn late of the end of a job without a process, and may miss that it was queued again.
func (s *scheduled) confine(seen *jobsearch.Subject, q *Query) (part *jobsearch.Subject, life accounting.Span, ended bool) {
	runs := slices.DeleteFunc(slices.Clone(s.runs), func(run gpu.Run) bool {
		return run.Job != seen.Members[0].Get(schema.AttrHPCJobID) || !run.Start.Before(seen.End)
	})
	if len(runs) == 0 {
		return seen, accounting.Span{From: seen.Start, To: seen.End}, false
	}
	life = accounting.LifeOf(accounting.Latest(runs), q.To)
	within := life.Within(accounting.Span{From: seen.Start, To: seen.End})
	part = new(*seen)
	part.Start, part.End = within.From, within.To
	part.BeganBefore = seen.BeganBefore && life.From.Before(q.From)
	return part, life, life.To.Before(q.To) && life.To.Sub(seen.End) < accounting.Silence
}

// requeued reports whether any job among the runs has started more than once.
func (s *scheduled) requeued() bool {
	starts := map[string]time.Time{}
	return slices.ContainsFunc(s.runs, func(run gpu.Run) bool {
		starts[run.Job] = cmp.Or(starts[run.Job], run.Start)
		return !starts[run.Job].Equal(run.Start)
	})
}

// rebill gives a job's ledger SLURM's hours, as far as they lie in the time that is asked about.
func (s *scheduled) rebill(l *accounting.Ledger, q *Query) {
	runs := slices.Clone(s.runs)
	for i, run := range runs {
		life := accounting.Span{From: run.Start, To: cmp.Or(run.End, time.Now())}
		if asked := life.Within(accounting.Span{From: q.From, To: q.To}); life.Length()-asked.Length() > time.Minute {
			runs[i].Seconds *= asked.Length().Seconds() / life.Length().Seconds()
		}
	}
	_ = l.Rebill(&accounting.Schedule{Runs: map[string][]gpu.Run{"": runs}, Machines: s.machines}, true) // It cannot refuse what it must do.
}

// readAllRuns returns the ledger of a job that was queued again, of which the collectors' series show one run at a time.
func (s *scheduled) readAllRuns(ctx context.Context, seen *jobsearch.Subject, q *Query) (*accounting.Ledger, error) {
	life := accounting.LifeOf(s.runs, q.To)
	life = accounting.Span{From: life.From.Add(-time.Second), To: life.To.Add(accounting.Silence)}
	life = life.Within(accounting.Span{From: q.From, To: q.To})
	life = accounting.Span{From: life.From.Truncate(time.Second), To: life.To.Truncate(time.Second)}
	return seen.LedgerOfRuns(ctx, s.runs, s.machines, life, q.From)
}

// alone makes the report of a job that no collector has seen.
func (s *scheduled) alone(q *Query) *report.Report {
	life, last := accounting.LifeOf(s.runs, q.To), accounting.Latest(s.runs)[0]
	l := accounting.NewLedger(life)
	s.rebill(l, q)
	r := report.Empty("sacct")
	r.Limit = new(judge.CannotTell(accounting.Unmeasured+".",
		"A job is not seen if it is shorter than two scrapes, if its hosts had no collector, or if it is older than what the server keeps."))
	r.Job = &report.Job{ID: last.Job, Name: last.JobName, User: last.User, Account: last.Account}
	r.Allocation = &report.Allocation{Kind: report.KindJob, Partition: last.Partition}
	r.Allocation.Name = q.ID
	for _, run := range s.runs {
		r.Job.Hosts = append(r.Job.Hosts, run.Nodes...)
	}
	r.Job.Hosts = slices.Compact(slices.Sorted(slices.Values(r.Job.Hosts)))
	putBill(&r.Allocation.Labelled, l.Bills(func(gpu.Holder) string { return "" }, q.Prices)[""], true, false, q.Prices)
	if last.ArrayJob == q.ID {
		r.Allocation.Kind = report.KindArray
		r.Members = s.tasks(l, q.Prices)
	}
	s.describe(r, q)
	r.From, r.To = r.Allocation.From, r.Allocation.To
	return r
}

// tasks returns the rows of an array, those with the most idle GPU-hours first.
func (s *scheduled) tasks(l *accounting.Ledger, prices accounting.Prices) (rows []report.Labelled) {
	for _, task := range l.Jobs(prices) {
		row := report.Labelled{Name: accounting.JobID(task.Holder)}
		row.Put("gpus", timerange.Exact(float64(task.GPUs)), "")
		putBill(&row, task.Bill, true, false, prices)
		rows = append(rows, row)
	}
	return rows
}

// describe adds what the job asked for, how it ended, and what to ask for next time.
func (s *scheduled) describe(r *report.Report, q *Query) {
	a, request, life := r.Allocation, accounting.RequestOf(s.runs), accounting.LifeOf(s.runs, time.Now())
	a.Ledger, a.ExitState, a.ExitCode = accounting.FromSlurm, request.State, request.ExitCode
	a.From, a.To, a.State = life.From.Local(), life.To.Local(), report.StateEnded
	if slices.ContainsFunc(s.runs, func(run gpu.Run) bool { return run.End.IsZero() }) {
		a.State, a.ExitCode = report.StateRunning, ""
	}
	if life.To.Sub(q.To) > time.Minute {
		a.State, a.To = "", q.To
	}
	if a.From.Before(q.From) {
		a.From = q.From
	}
	const notGathered = "SLURM has it only after a job's end, and with JobAcctGatherType"
	put := func(key string, v opt.Float, absent string) {
		a.Put(key, timerange.Measure{Float: v, Coverage: timerange.Coverage{Share: 1}}, absent)
	}
	if request.UsedCPUs.OK {
		isCores := func(key string) bool { return key == report.KeyCPUCores }
		a.Estimated, a.Partial = slices.DeleteFunc(a.Estimated, isCores), slices.DeleteFunc(a.Partial, isCores)
	}
	if request.UsedCPUs.OK || !a.Figures.Get(report.KeyCPUCores).OK {
		put(report.KeyCPUCores, request.UsedCPUs, notGathered)
	}
	put(report.KeyAllocatedCPUs, request.CPUs, "sacct has none")
	put(report.KeyPeakRAM, request.PeakRAM, notGathered)
	put(report.KeyAllocatedRAM, request.Memory, "SLURM does not allocate memory here")
	put(report.KeyElapsed, request.Elapsed, "")
	put(report.KeyTimeLimit, request.TimeLimit, "it has none of its own")
	put(report.KeyWait, request.Wait, "sacct has none")
	starved := r.Limit != nil && slices.Contains([]string{judge.CauseCPU, judge.CauseDataLoading, judge.CauseOneProcess}, r.Limit.Cause)
	a.NextTime = append(request.Advice(starved), a.NextTime...)
	if s.requeued() && len(r.GPUs) > 0 {
		r.Notes = slices.DeleteFunc(r.Notes, func(n report.Note) bool { return n.Kind == report.NoteReusedID })
		r.Notes = slices.Insert(r.Notes, 0,
			report.Note{Kind: report.NotePartOfJob, Text: "It was queued again. GPU-hours, energy and cost are " +
				"those of all its runs. For the verdict on an earlier run, give its end with --to."})
	}
}

// smallerGPU returns advice for a job that has had one GPU to itself and worked on it.
func smallerGPU(r *report.Report) []string {
	worked := r.Limit != nil && !slices.Contains([]string{
		judge.CauseUnknown, judge.CauseNeverUsed, judge.CauseIdle, judge.CauseStartup, judge.CauseOutOfMemory, judge.CauseGPUFailed,
	}, r.Limit.Cause)
	if !worked || len(r.GPUs) != 1 || r.GPUs[0].Shared || len(r.Members) > 1 || r.Allocation.State != report.StateEnded {
		return nil
	}
	g := &r.GPUs[0]
	if slices.Contains(g.Partial, report.GPUPeakKey) {
		return nil
	}
	return accounting.SmallerGPU(g.Model, g.Figures.Get(report.GPUPeakKey), g.Figures.Get(report.GPULimitKey),
		r.Cost.Get("avg_real_utilization"))
}
