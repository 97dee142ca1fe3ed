package report

import (
	"context"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/analysis/evidence"
	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/store"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// Limit is what holds a job back.
type Limit = judge.Verdict

// BudgetKey stands for all of Period.Budget among the marks. With a dot and a part's name, it stands for that part.
const BudgetKey = "budget"

// addVerdict accounts for a job's held time, in the whole run and in each stage, and says what limits it.
func (s *target) addVerdict(r *Report, held timerange.Window, o *Options) {
	gpus := s.gpus
	if len(gpus) == 0 {
		gpus = s.unusedGPUs(o)
	}
	if len(gpus) == 0 {
		r.Limit = new(judge.CannotTell("no engine answered, and the command was not seen on a GPU.",
			"If it was meant to use one, check that it sees the GPUs. If it did use one, name that with --gpus."))
		return
	}
	job := o.Evidence
	if job == nil {
		job = s.evidence(gpus, held, r.Stages, o)
	}
	var sampled *sampled
	if !o.NoStacks {
		sampled = s.addWaits(job)
	}
	if job.Engine != nil {
		job.Engine.Price = s.price
	}
	r.Account = judge.Judge(job)
	r.Limit, r.Findings = &r.Account.Verdict, r.Account.Findings
	if s.several {
		r.Limit, r.Findings = new(judge.CannotTell("several jobs use these GPUs.", "Choose one with --job, --pod, --host or --gpus.")), nil
	}
	if len(s.gpus) == 0 {
		return
	}
	if sampled != nil {
		sampled.addLines(r)
	}
	s.addBudgets(r)
	if !s.several {
		r.addJobsTokens(s.price)
	}
}

func (s *target) addBudgets(r *Report) {
	interval := s.ofEachGPU(s.readings).Step() * float64(len(s.gpus))
	r.addBudget(r.Account, interval, s.trust.Partial)
	for i := range r.Stages {
		r.Stages[i].addBudget(r.Account, interval, s.trust.Partial)
	}
}

// addBudget also marks every value of a period of which too much is unmeasured. interval is the GPU-seconds of one collection.
func (p *Period) addBudget(account *judge.Result, interval float64, inDoubt bool) {
	b := account.Between(timerange.Seconds(p.From), timerange.Seconds(p.To))
	for part, seconds := range b {
		p.Budget.set(judge.Part(part).String(), opt.Some(seconds))
		if slices.Contains(account.Estimated, judge.Part(part)) && seconds > 0 {
			p.Estimated = append(p.Estimated, BudgetKey+"."+judge.Part(part).String())
		}
	}
	coverage := timerange.Coverage{Share: opt.Some(b.Measured()).Over(opt.Some(b.Held())).Value, Partial: true}
	isPartial := b.IsPartial(interval) || inDoubt
	// A clock that was stepped leaves the held time itself in doubt.
	if isPartial || slices.Contains(p.Partial, "seconds") {
		p.markCoverage(BudgetKey, coverage)
	}
	if !isPartial {
		return
	}
	// Without utilization, as in a log of power alone, the other readings say for themselves how much of the time they cover.
	if account.Budget.Measured() == 0 && !inDoubt {
		return
	}
	for _, v := range p.Cost {
		// An engine's tokens and what they cost need no data of the time in which it had no requests.
		if !slices.Contains(p.Partial, v.Key) && (p.EngineTime == nil || !strings.Contains(v.Key, "put_tokens")) {
			p.markCoverage(v.Key, coverage)
		}
	}
}

// Share returns a part's share of the held time.
func (p *Period) Share(part string) opt.Float {
	var held float64
	for _, v := range p.Budget {
		held += v.Number
	}
	return p.Budget.Get(part).Over(opt.Some(held))
}

// BudgetMarks returns the marks of a part of the budget.
func (p *Period) BudgetMarks(part string) []string {
	return slices.Concat(p.Of(BudgetKey), p.Of(BudgetPrefix+part))
}

// maxSteps bounds the judge's cost. A time range keeps about as many points of each series.
const maxSteps = 480

func (s *target) evidence(gpus timerange.Set, held timerange.Window, stages []Period, o *Options) *judge.Job {
	interval := s.ofEachGPU(s.readings).Step()
	step, times := max(interval, held.Length()/maxSteps, 0.1), []float64{held.From, held.To}
	// The end of a long run gets finer steps, and its stages get steps of their own.
	const closely = 120
	var closer store.Grid
	if fine := max(interval, held.Length()/maxSteps/closely); step > 2*fine {
		for _, p := range stages {
			times = append(times, timerange.Seconds(p.From), timerange.Seconds(p.To))
		}
		closer = store.Cut(fine, held.To-closely*fine, held.To)
		times = append(slices.DeleteFunc(times, func(t float64) bool { return t > closer[0].From || t < held.From }), closer[0].From)
	}
	grid := slices.Concat(store.Cut(step, times...), closer)
	// Readings around the job show that it began and ended there, and what became of its GPUs.
	const around = 30
	if held.From-s.run.From > interval/2 {
		grid = slices.Concat(store.Cut(step, max(held.From-step, s.run.From), held.From), grid)
	}
	if s.run.To-held.To > interval/2 {
		grid = slices.Concat(grid, store.Cut(max(interval, 1), held.To, min(held.To+max(around, interval), s.run.To)))
	}

	var seats []evidence.Seat
	for _, whole := range gpus {
		parts := s.measuredAs(whole)
		share := s.usage(whole, held).held.Float.Or(opt.Some(1)).Value / float64(len(parts))
		for _, g := range parts {
			device := g.Device()
			device.Model = s.readings(g).Get(modelAttribute)
			seats = append(seats, evidence.Seat{Host: g.Host, Device: device, Share: share, Whole: s.wholeGPUs || s.several})
		}
	}
	const own = "this"
	memory := &store.Memory{Data: s.data, JobOf: func(p *timerange.Series) string {
		return map[bool]string{true: own, false: "other"}[s.owns(p)]
	}}
	reader := evidence.Reader{Store: memory, Grid: grid}
	job, _ := reader.One(context.Background(), held, seats, func(h gpu.Holder) bool { return h.Job == own }) // Memory does not fail.
	if s.watched {
		// Only --from can cut the launch off. Times are rounded, and a job without a GPU has no interval.
		job.Began = o.run.program != "" && timerange.Seconds(o.From) <= o.run.window.From+max(interval, 0.1)
		job.Over = o.ExitStatus != nil
	}
	job.ExitStatus, job.Advanced = o.ExitStatus, max(s.marks.steps.lastRise(held.To), s.marks.tokens.lastRise(held.To))
	return &job.Job
}

// unusedGPUs returns the GPUs that a watched command could see, if all stayed idle. Where one worked, the
// command may have had another process do that, as `docker run` and Ray's driver do.
func (s *target) unusedGPUs(o *Options) timerange.Set {
	// A shorter command could have used a GPU between two readings.
	const leastSeconds = 3
	visible := &target{data: s.data, run: s.run}
	visible.useGPUsOf(o.listedGPUs(s.data, s.run).Where(o.isVisible))
	if !s.watched || s.run.Length() < leastSeconds || len(visible.gpus.Where(s.works)) > 0 {
		return nil
	}
	return visible.gpus
}
