package report

import (
	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/store"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// addEngineVerdict judges an engine by the same account that its rates rest on.
func (s *target) addEngineVerdict(r *Report, o *Options) {
	if s.silence != "" {
		return
	}
	job := &judge.Job{Edges: store.Cut(max(s.answering().Step(), s.held.Length()/maxSteps, 0.1), s.held.From, s.held.To).Edges()}
	if len(s.gpus) > 0 {
		job = s.evidence(s.gpus, s.held, r.Stages, o)
	}
	if len(job.Edges) < 2 {
		return
	}
	e := s.engineBetween(job.Edges)
	job.Serves, job.Engine, job.ExitStatus, e.Spans = true, e, nil, []judge.Span{}
	for _, span := range s.spans {
		if w := windowOf(span).Within(s.held); w.Length() > 0 {
			span.From, span.To = w.From, w.To
			e.Spans = append(e.Spans, span)
		}
	}
	// The time in which a load generator starts, or goes from one stage to the next, is no lack of requests.
	judged, loaded := &r.Period, 0
	for i := range r.Stages {
		if stage := &r.Stages[i]; stage.value(SweepAxis).Value > 0 {
			if loaded++; loaded == 1 || stage.value(SweepAxis).Value > judged.value(SweepAxis).Value {
				judged = stage
			}
		}
	}
	if loaded < 2 {
		judged = &r.Period
	}
	e.Load.Rate, e.Stage = judged.value(SweepAxis).Value, judged.Name
	if (s.watched || loaded > 1) && e.Load.Rate > 0 {
		e.Load.From, e.Load.To = timerange.Seconds(judged.EngineTime.From), timerange.Seconds(judged.EngineTime.To)
	}
	r.Account = judge.Judge(job)
	r.Limit = &r.Account.Verdict
	if len(s.gpus) > 0 {
		s.addBudgets(r)
	}
}

// addJobsTokens gives a job that serves a model its tokens and their cost, from the judge's steps.
func (r *Report) addJobsTokens(price float64) {
	job, spans := r.Account.Job(), r.Account.Spans()
	if spans == nil {
		return
	}
	held := timerange.Window{From: job.Edges[0], To: job.Edges[len(job.Edges)-1]}
	seconds := judge.EngineSeconds(spans, held.From, held.To)
	r.EngineTime = newEngineTime(seconds, held)
	var output, input, gpuSeconds, joules opt.Float
	var doubt float64
	for _, span := range spans {
		doubt += span.Doubt
	}
	for i := range len(job.Edges) - 1 {
		from, to := job.Edges[i], job.Edges[i+1]
		over := func(t judge.Track, length float64) opt.Float {
			return opt.Float{Value: t.Or(i, 0) * length, OK: t.Has(i)}
		}
		output, input = output.Sum(over(job.Engine.Output, to-from)), input.Sum(over(job.Engine.Input, to-from))
		step := judge.EngineSeconds(spans, from, to)
		for _, g := range job.GPUs {
			own := over(g.Held, step[judge.Serving]+step[judge.Stalled])
			gpuSeconds, joules = gpuSeconds.Sum(own), joules.Sum(over(g.Watts, own.Value))
		}
	}
	// A job begins and ends somewhere within its first and last step.
	const edges, tolerance = 2, 0.02
	unseen, step := seconds[judge.Unseen], held.Length()/float64(len(job.Edges)-1)
	coverage := timerange.Coverage{Share: 1 - unseen/held.Length(), Partial: unseen > max(edges*step, held.Length()/100)}
	coverage.Partial = coverage.Partial || len(r.Of(BudgetKey)) > 0
	loaded := seconds[judge.Serving] + seconds[judge.Stalled]
	put := func(values *Values, key string, v opt.Float, isRate bool) {
		r.put(values, key, timerange.Measure{Float: v, Coverage: coverage}, "no such token was counted, or the GPUs have no such reading")
		if isRate && doubt+unseen > tolerance*loaded {
			r.markEstimated(*values, key)
		}
	}
	put(&r.Cost, "output_tokens", output, false)
	put(&r.Summary, "output_tokens_per_second", output.Over(opt.Some(loaded)), true)
	put(&r.Summary, "prompt_tokens_per_second", input.Over(opt.Some(loaded)), true)
	put(&r.Cost, "joules_per_1000_output_tokens", joules.Times(1000).Over(output), true)
	put(&r.Cost, "gpu_seconds_per_1000_output_tokens", gpuSeconds.Times(1000).Over(output), true)
	r.markEstimated(r.Cost, "joules_per_1000_output_tokens") // It is integrated from power.
	if price > 0 {
		money := gpuSeconds.Times(1e6 * price / secondsPerHour)
		put(&r.Cost, outputMoneyKey, money.Over(output), true)
		put(&r.Cost, inputMoneyKey, money.Over(input), true)
	}
	if job.Engine.MayOmitCached && job.Engine.Cached == nil {
		r.markCachedInput()
		r.Notes = append(r.Notes, cachedInputNote)
	}
}
