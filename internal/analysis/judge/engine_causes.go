package judge

import (
	"fmt"
	"math"
	"slices"

	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// The causes that only an inference engine has.
const (
	CauseEngineStall = "engine_stall"
	CauseFewRequests = "few_requests"
	CauseKVCache     = "kv_cache"
	CauseQueue       = "queue"
)

// BestLoad is what tokens would cost if the engine always had the best load that was seen.
type BestLoad struct {
	Rate float64 `json:"output_tokens_per_second"`
	// GPUHours and Cost are per million output tokens. They need the engine's GPUs, and a price.
	GPUHours float64 `json:"gpu_hours_per_million_output_tokens,omitempty"`
	Cost     float64 `json:"cost_per_million_output_tokens,omitempty"`
}

// Spans returns the account of the job's engine, or nil.
func (r *Result) Spans() []Span {
	if r.trial.engine == nil {
		return nil
	}
	return r.trial.engine.Spans
}

// load is the time that an engine's verdict is about.
type load struct {
	*trial
	from, to float64
	seconds  [NumEngineStates]float64
	// serving is the seconds of each step in which it served.
	serving []float64
	// best is the highest rate of output tokens, or 0.
	best float64
}

// engineRows is the table of causes for an engine.
func (t *trial) engineRows() []func() check {
	e, l := t.engine, &load{trial: t, from: t.Edges[0], to: t.Edges[t.steps], serving: make([]float64, t.steps)}
	if e.Load.To > e.Load.From {
		l.from, l.to = e.Load.From, e.Load.To
	}
	l.seconds = EngineSeconds(e.Spans, l.from, l.to)
	for i := range l.serving {
		l.serving[i] = EngineSeconds(e.Spans, max(t.Edges[i], l.from), min(t.Edges[i+1], l.to))[Serving]
	}
	l.best = l.bestRate()
	rows := []func() check{t.checkFailure, l.checkStall, l.checkAnswers}
	if t.total.Measured() > 0 {
		rows = append(rows, t.checkUse, t.checkThrottling)
	}
	for _, row := range []func() check{l.checkRequests, l.checkCache, l.checkQueue, l.checkEnginesHost, l.checkDecoding, l.checkCompute} {
		rows = append(rows, func() check { return l.withBestLoad(row()) })
	}
	return rows
}

// whileServing is the mean of a value over the time in which the engine served.
func (l *load) whileServing(value func(step int) float64) float64 {
	var a average
	for i, seconds := range l.serving {
		a.add(value(i), seconds)
	}
	return a.value()
}

// shareWith is the share of the serving time in which a track has reached a level, or NaN if it was not measured.
func (l *load) shareWith(track Track, level float64) float64 {
	return l.whileServing(func(i int) float64 {
		if !track.Has(i) {
			return math.NaN()
		}
		return opt.Flag(track[i] >= level).Value
	})
}

func (l *load) ofGPUs(track func(*card) Track) float64 {
	serving := func(_ *card, i int) float64 { return l.serving[i] / l.length(i) }
	return l.mean(l.cards, func(c *card, i int) float64 { return track(c).At(i) }, serving)
}

// tokens is the output in the time of the load.
func (l *load) tokens() (sum float64) {
	for i := range l.steps {
		sum += l.engine.Output.Or(i, 0) * max(min(l.Edges[i+1], l.to)-max(l.Edges[i], l.from), 0)
	}
	return sum
}

// bestRate is the highest rate over a stretch that is long enough to be a load, and at least the rate while serving.
func (l *load) bestRate() float64 {
	e := l.engine
	if e.Stage != "" || l.seconds[Serving] == 0 {
		return e.Load.Rate
	}
	best, least := e.Load.Rate, float64(shortestLoad)
	if best == 0 {
		best = l.tokens() / l.seconds[Serving]
	}
	if e.CountsAtEnd {
		least = lumpyLoad
	}
	for from := range l.steps {
		var rate average
		for i := from; i < l.steps && e.Output.Has(i) && (rate.weight < least || i-from <= partialIntervals); i++ {
			rate.add(e.Output[i], l.length(i))
		}
		// A stretch that begins with the end of a long request has tokens from before it.
		if rate.weight >= least && e.Output.At(from-1) > 0 && rate.value() > (1+notableLoss)*best {
			best = rate.value()
		}
	}
	return best
}

func amount(v float64) string {
	return unit.Number(opt.Some(v), int(upTo(9, 2-math.Floor(math.Log10(v)))), "")
}

// perMillion says what a million tokens take at a rate.
func (l *load) perMillion(rate float64) (best BestLoad, words string) {
	const hour = 3600
	var gpus float64
	for _, c := range l.cards {
		gpus += c.Held.Peak()
	}
	best = BestLoad{Rate: rate, GPUHours: 1e6 / rate * gpus / hour}
	best.Cost = best.GPUHours * l.engine.Price
	switch {
	case best.Cost > 0:
		return best, "cost " + amount(best.Cost)
	case gpus > 0:
		return best, "take " + amount(best.GPUHours) + " GPU-hours"
	}
	return best, "take " + span(1e6/rate)
}

func (l *load) withBestLoad(c check) check {
	if !c.holds() || l.best == 0 {
		return c
	}
	v := &c.verdict
	best, words := l.perMillion(l.best)
	if l.engine.Stage != "" {
		v.Explanation = fmt.Sprintf("This is about the best stage, %s. %s", l.engine.Stage, v.Explanation)
	}
	v.BestLoad = &best
	v.Explanation += fmt.Sprintf(" At the best load that was seen, %s output tokens a second, a million of them %s.", amount(l.best), words)
	return c
}

func (l *load) checkStall() check {
	e := l.engine
	stalls := where(e.Spans, func(s Span) bool { return s.State == Stalled })
	if len(stalls) == 0 {
		return l.checkStandstill("the engine did not stall")
	}
	all, last := EngineSeconds(e.Spans, math.Inf(-1), math.Inf(1)), stalls[len(stalls)-1]
	share := all[Stalled] / (all[Stalled] + all[Serving])
	if !last.Pending && share < notableLoss {
		return l.checkStandstill(fmt.Sprintf("it stalled for %s and went on, which is %s of its time", span(all[Stalled]), percent(share)))
	}
	end, _ := slices.BinarySearch(l.Edges, last.To)
	end = min(end, l.steps) - 1
	requests := math.Round(e.Running.Or(end, e.Running.Or(end-1, 0)) + e.Queued.Or(end, e.Queued.Or(end-1, 0)))
	v := Verdict{
		Explanation: fmt.Sprintf("The engine made no token for %s from %s, although it had %.0f requests.",
			span(last.To-last.From), clockTime(moment(last.From)), requests),
		Brief: "no token for " + span(last.To-last.From), Since: moment(last.From), LostGPUSeconds: l.total[Failed],
		Speedup: speedup(all[Stalled], all[Stalled]+all[Serving]),
		Advice: "See where its workers wait with `py-spy dump --pid PID`, and look for NCCL errors and Xids in its log and the kernel's. " +
			"Then restart it, and let its health check make a token.",
	}
	if len(stalls) > 1 {
		v.Explanation += fmt.Sprintf(" In all it stalled %d times, for %s.", len(stalls), span(all[Stalled]))
	}
	if !last.Pending {
		v.Explanation += " Then it went on."
	}
	return found(CauseEngineStall, v)
}

// checkStandstill rules a stall out, unless there is a standstill that can be one. The later rows would take that for a load.
func (l *load) checkStandstill(evidence string) check {
	e := l.engine
	if slices.ContainsFunc(e.Spans, func(s Span) bool { return s.Pending && s.State == Unseen }) {
		return found(CauseUnknown, CannotTell("the engine says that it has requests and makes no tokens, and its GPUs are not known.",
			"Name them with --gpus: a stalled engine keeps them busy, and one whose gauges have only stayed up does not."))
	}
	serving := EngineSeconds(e.Spans, math.Inf(-1), math.Inf(1))[Serving]
	for i, s := range slices.Backward(e.Spans) {
		length := s.To - s.From
		isLast := !slices.ContainsFunc(e.Spans[i+1:], func(later Span) bool { return later.State != Unseen })
		if !e.CountsAtEnd && s.State == Serving && s.Pending && length >= shortestStall && (isLast || length >= notableLoss*serving) {
			return found(CauseUnknown, CannotTell(
				fmt.Sprintf("the engine had requests and made no token for %s from %s, which is a stall or a very long prompt.",
					span(length), clockTime(moment(s.From))),
				"If no prompt takes that long, see where its workers wait with `py-spy dump --pid PID`."))
		}
	}
	return ruledOut(CauseEngineStall, evidence)
}

func (l *load) checkAnswers() check {
	s := &l.seconds
	switch ready := s[Serving] + s[Waiting] + s[Stalled]; {
	case s[Unseen] > (1-leastCoverage)*(l.to-l.from):
		return found(CauseUnknown, CannotTell(fmt.Sprintf("the engine's metrics are missing for %s of the time.",
			percent(s[Unseen]/(l.to-l.from))),
			"Choose a time in which they were recorded with --from and --to."))
	case s[Serving] == 0 && s[Starting] > ready:
		return found(CauseStartup, Verdict{
			Explanation: fmt.Sprintf("The engine was starting for %s, and has not served yet.", span(s[Starting])), Brief: "starting up",
			Advice: "Look again once it has had requests.", LostGPUSeconds: l.total[Startup],
		})
	}
	return ruledOut(CauseUnknown, "")
}

// queued is the share of the serving time in which requests waited for their turn.
// A few are always about to join the next batch.
func (l *load) queued() float64 {
	e := l.engine
	return l.whileServing(func(i int) float64 {
		if !e.Queued.Has(i) {
			return math.NaN()
		}
		return opt.Flag(e.Queued[i] >= max(1, longQueue*e.Running.Or(i, 0))).Value
	})
}

func (l *load) checkRequests() check {
	s, running := &l.seconds, l.whileServing(l.engine.Running.At)
	ready := s[Serving] + s[Waiting]
	usual, waiting := l.tokens()/ready, s[Waiting]/ready
	v := Verdict{
		Advice: "Send it more requests at a time, or serve the model on fewer or smaller GPUs, or share them.", LostGPUSeconds: l.total[Idle],
	}
	switch {
	case s[Serving] == 0:
		v.Explanation, v.Brief = fmt.Sprintf("The engine got no request in %s.", span(s[Waiting])), "no requests"
		v.Advice = "Check that clients reach it, or release its GPUs."
		return found(CauseFewRequests, v)
	case waiting > mostOfTheWait:
		v.Explanation = fmt.Sprintf("The engine waited for requests for %s of the time in which it was ready.", percent(waiting))
		v.Brief = "no requests " + percent(waiting) + " of the time"
	case l.queued() >= mostOfTheWait:
		return ruledOut(CauseFewRequests, "requests wait in its queue for "+percent(l.queued())+" of the serving time")
	case running < smallBatch:
		v.Explanation = fmt.Sprintf("The engine ran %.1f requests at a time, and a GPU makes tokens for many in much the same time.", running)
		v.Brief = fmt.Sprintf("%.1f requests at a time", running)
	case usual < lightLoad*l.best:
		v.Explanation = fmt.Sprintf("The engine's load was %s of the best that it has served, and requests seldom had to wait.",
			percent(usual/l.best))
		v.Brief = percent(usual/l.best) + " of its best load"
	default:
		return ruledOut(CauseFewRequests, "it has requests for "+percent(1-waiting)+" of the time")
	}
	if usual > 0 && l.best > (1+notableLoss)*usual {
		_, words := l.perMillion(usual)
		v.Explanation += fmt.Sprintf(" With the waiting, a million output tokens %s.", words)
		v.Speedup = l.best / usual
	}
	return found(CauseFewRequests, v)
}

func (l *load) checkCache() check {
	e := l.engine
	full, preempting := l.shareWith(e.KVCache, fullCache), l.shareWith(e.Preemptions, math.SmallestNonzeroFloat64)
	evidence := fmt.Sprintf("the KV cache is full for %s of the serving time, and requests wait for %s", percent(full), percent(l.queued()))
	switch {
	case math.IsNaN(full) && !(preempting > 0):
		return notMeasured(CauseKVCache, "the use of the KV cache")
	case preempting >= costlyPart:
		evidence = fmt.Sprintf("it preempts %s requests a second, whose work is then done again", amount(l.whileServing(e.Preemptions.At)))
	case !(full >= mostOfTheWait*l.queued() && l.queued() >= costlyLoss):
		return ruledOut(CauseKVCache, evidence)
	}
	return found(CauseKVCache, Verdict{
		Explanation: "The engine has no room for more requests: " + evidence + ".", Brief: "KV cache full",
		Advice: "Give the cache more memory (vLLM's --gpu-memory-utilization, or more GPUs), store it or the weights in 8 bits, " +
			"or limit the length of requests.",
	})
}

func (l *load) checkQueue() check {
	e, queued := l.engine, l.queued()
	evidence := "requests wait for " + percent(queued) + " of the serving time"
	switch {
	case math.IsNaN(queued):
		return notMeasured(CauseQueue, "the engine's queue")
	case queued < mostOfTheWait:
		return ruledOut(CauseQueue, evidence)
	case l.ofGPUs(func(c *card) Track { return c.Tensor }) >= busyTensor:
		return ruledOut(CauseQueue, evidence+", but the GPUs have no room for more")
	}
	v := Verdict{
		Explanation: fmt.Sprintf("On average %s requests wait in the engine's queue", amount(l.whileServing(e.Queued.At))),
		Brief:       "requests queue up",
		Advice: "Let it run more at once (vLLM's --max-num-seqs and --max-num-batched-tokens, SGLang's --max-running-requests, " +
			"llama.cpp's --parallel), or add a replica.",
	}
	if running := l.whileServing(e.Running.At); running > 0 {
		v.Explanation += fmt.Sprintf(" while %s run", amount(running))
	}
	if cache := l.whileServing(e.KVCache.At); math.IsNaN(cache) {
		v.Explanation += ". It does not say how full its KV cache is, which can be why."
	} else {
		v.Explanation += fmt.Sprintf(", with its KV cache %s full.", percent(cache))
	}
	return found(CauseQueue, v)
}

func (l *load) checkEnginesHost() check {
	busy := l.ofGPUs(func(c *card) Track { return c.Busy })
	evidence := "the GPUs are busy for " + percent(busy) + " of the serving time"
	switch {
	case math.IsNaN(busy):
		return found(CauseUnknown, CannotTell("the engine has enough requests and no queue, and there is no utilization of its GPUs.",
			"Name them with --gpus."))
	case busy >= mostlyBusy:
		return ruledOut(CauseHostWait, evidence)
	case !(l.whileServing(l.engine.Running.At) >= smallBatch):
		return found(CauseFewRequests, Verdict{
			Explanation: "Requests seldom have to wait, and " + evidence + ".", Brief: "GPUs " + percent(busy) + " busy",
			Advice: "Send it more requests at a time, or serve the model on fewer or smaller GPUs, or share them.",
		})
	}
	return found(CauseHostWait, Verdict{
		Explanation: "The engine has requests, but " + evidence + ".", Brief: "GPUs wait for the host " + percent(1-busy) + " of the time",
		Advice: "Give it more CPU cores, and let it use CUDA graphs (in vLLM, leave out --enforce-eager).", Speedup: speedup(1-busy, 1),
	})
}

func (l *load) activity() (dram, tensor float64, evidence string) {
	dram, tensor = l.ofGPUs(func(c *card) Track { return c.DRAM }), l.ofGPUs(func(c *card) Track { return c.Tensor })
	return dram, tensor, fmt.Sprintf("memory is active for %s of the serving time, and the tensor cores for %s", percent(dram),
		percent(tensor))
}

func (l *load) checkDecoding() check {
	dram, tensor, evidence := l.activity()
	switch {
	case math.IsNaN(dram + tensor):
		return notMeasured(CauseMemoryBandwidth, "DRAM and tensor activity")
	case tensor >= busyTensor || dram < decodingMemory*tensor || dram < noActivity:
		return ruledOut(CauseMemoryBandwidth, evidence)
	}
	return found(CauseMemoryBandwidth, Verdict{
		Explanation: "Each step reads the weights and the cache for few tokens: " + evidence + ".", Brief: "bound by memory bandwidth",
		Advice: "More requests at a time cost little here. For faster requests, use smaller types for the weights and the cache, " +
			"or speculative decoding.",
	})
}

func (l *load) checkCompute() check {
	dram, tensor, evidence := l.activity()
	if math.IsNaN(dram + tensor) {
		return found(CauseGPU, Verdict{
			Explanation: "The engine keeps its GPUs busy. Without profiling counters there is no telling whether memory or compute is the limit.",
			Brief:       "keeps its GPUs busy", Advice: "Try more requests at a time: if the rate rises with them, memory was the limit.",
		})
	}
	return found(CauseGPU, Verdict{
		Explanation: "The engine is bound by compute: " + evidence + ".", Brief: "bound by compute",
		Advice: "More requests at a time would only wait longer. Cache common prefixes, compute in 8 bits, or add GPUs.",
	})
}
