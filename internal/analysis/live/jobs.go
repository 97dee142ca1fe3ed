package live

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/evidence"
	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
	"github.com/gpuproc/gpuproc/internal/store"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// Job is a running job with the judge's verdict on its last hour. It is shared among snapshots, and never changes.
type Job struct {
	// Holder is its first, and Name names it for people.
	Holder gpu.Holder
	Name   string
	// GPUs holds the IDs of its GPUs, by host.
	GPUs     map[string][]string
	Verdict  judge.Verdict
	Budget   judge.Budget
	Findings []judge.Finding
	// Server is set for a stalled engine whose GPUs are not known.
	Server evidence.Server
	// From and To are the time that was judged.
	From, To time.Time
}

// Size returns the number of its GPUs.
func (j *Job) Size() (gpus int) {
	for _, ids := range j.GPUs {
		gpus += len(ids)
	}
	return gpus
}

// JobsOf keeps of some judged jobs what the views show.
func JobsOf(judged []evidence.Judged) (jobs []*Job) {
	for _, j := range judged {
		job := &Job{
			Holder: j.Holder, Name: j.Holder.String(), GPUs: map[string][]string{}, Verdict: j.Verdict, Budget: j.Budget,
			From: reader.Time(j.Edges[0]), To: reader.Time(j.Edges[len(j.Edges)-1]),
		}
		if job.Verdict.Cause == judge.CauseUnknown { // The judge's advice is to choose another time, and a live view has only one.
			job.Verdict.Advice = "If it stays so, run gpuproc doctor on its host."
		}
		if job.Server = j.Server; j.Server.Host != "" {
			job.Name = strings.TrimSpace(j.Server.Name + " at " + j.Server.Address)
		} else if h := j.Holder; h.Job+h.PodUID+h.PodName == "" {
			job.Name = strings.TrimSpace(h.User + " " + j.GPUs[0].Program)
		}
		for _, g := range j.GPUs {
			job.GPUs[g.Host] = append(job.GPUs[g.Host], g.ID)
		}
		for _, f := range j.Findings {
			if f.Ongoing {
				job.Findings = append(job.Findings, f)
			}
		}
		jobs = append(jobs, job)
	}
	return jobs
}

// JobsOn returns the jobs that have a GPU.
func (s *Snapshot) JobsOn(id string) (jobs []*Job) {
	for _, j := range s.Jobs {
		if slices.Contains(j.GPUs[s.Host], id) {
			jobs = append(jobs, j)
		}
	}
	return jobs
}

// maxJudgedSeries bounds the memory of the last hour, to that of some fifty hosts.
const maxJudgedSeries = 40_000

// court keeps the last hour of a feed, and the verdicts on the jobs that run.
type court struct {
	data *timerange.Data
	jobs []*Job
	// due is when they are judged again, on the data's timeline.
	due float64
}

func newCourt() *court {
	always := func(float64) (timerange.Window, []float64) { return timerange.Always, nil }
	return &court{data: timerange.NewOfSize(maxJudgedSeries, nil, always)}
}

// judge gives a young job its verdict soon, and renews that of older ones less often, since it costs more and changes less.
// While the feed goes on, a short watch does not make a short run, in which a pause of seconds would be a hang.
func (c *court) judge(goesOn bool) {
	const soonest, latest, partOfAge = 1, 15, 10
	span := c.data.Span
	c.data.Forget(span.To - evidence.Lately)
	c.jobs, c.due = nil, span.To+latest
	step := c.data.Of(schema.HWGPUUtilization, schema.GPUActivity).Step()
	if step == 0 {
		c.due = span.To
		return
	}
	if !c.data.Dropped {
		judged, _ := evidence.Running(context.Background(), &store.Memory{Data: c.data}, span.From, span.To, step) // Memory does not fail.
		for i := range judged {
			if j := &judged[i]; goesOn && j.Verdict.Cause == judge.CauseHang {
				j.GoesOn = true
				j.Result = judge.Judge(&j.Job.Job)
			}
		}
		c.jobs = JobsOf(judged)
	}
	youngest := span.Length()
	for _, j := range c.jobs {
		youngest = min(youngest, j.To.Sub(j.From).Seconds())
	}
	c.due = span.To + min(max(youngest/partOfAge, soonest), latest)
}

// jobsOn returns the jobs that still have a process or an allocation on a host.
func jobsOn(s *Snapshot, jobs []*Job) (here []*Job) {
	for _, j := range jobs {
		isEngine := j.Server.Host == s.Host && slices.ContainsFunc(s.Engines, func(e Engine) bool { return e.Address == j.Server.Address })
		if isEngine || slices.ContainsFunc(j.GPUs[s.Host], func(id string) bool { return s.isHeldBy(id, j.Holder) }) {
			here = append(here, j)
		}
	}
	return here
}

func (s *Snapshot) isHeldBy(id string, holder gpu.Holder) bool {
	g := s.GPU(id)
	return g != nil && (slices.ContainsFunc(g.Holders, func(h gpu.Holder) bool { return h.Job == holder.Job }) ||
		slices.ContainsFunc(s.Processes, func(p Process) bool { return p.On(id) != nil && p.Job == holder.Job }))
}
