package report

import (
	"math"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/evidence"
	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
	"github.com/gpuproc/gpuproc/internal/store"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// EngineTime says what an engine's held time went to.
type EngineTime struct {
	// Seconds has serving, waiting, starting, stalled and unmeasured, which add up to the period.
	Seconds Values `json:"seconds"`
	// RatesOver names those over which rates and costs per token are taken. They lie between From and To.
	RatesOver []string  `json:"rates_over"`
	From      time.Time `json:"from"`
	To        time.Time `json:"to"`
}

// NoteWarmUp says that a request before the load is left out, and NoteStall that the engine made no tokens for its requests.
const (
	NoteWarmUp NoteKind = "warm_up"
	NoteStall  NoteKind = "stall"
)

func newEngineTime(seconds [judge.NumEngineStates]float64, load timerange.Window) *EngineTime {
	t := &EngineTime{RatesOver: []string{judge.Serving.String(), judge.Stalled.String()}, From: timerange.Time(load.From),
		To: timerange.Time(load.To)}
	for state, length := range seconds {
		t.Seconds.set(judge.EngineState(state).String(), opt.Some(math.Round(length*1e6)/1e6))
	}
	return t
}

// accountForEngine finds the engine's held time, and splits it at its scrapes.
func (s *target) accountForEngine(asked timerange.Window) {
	status := s.data.Of(schema.InferenceStatus).Where(s.isOfEngine)
	own := slices.Concat(status, s.progressCounters(), s.ofEngine(schema.InferenceRequestsRunning))
	s.held = s.heldWindow(asked).Hull(own.Span().Within(s.run))
	edges := []float64{s.held.From, s.held.To}
	for _, p := range own.Points() {
		edges = append(edges, p.At)
	}
	slices.Sort(edges)
	edges = slices.CompactFunc(edges, func(a, b float64) bool { return math.Abs(a-b) < 1e-3 })
	e := s.engineBetween(edges)
	e.Busy, e.Computes = s.activityBetween(edges)
	e.Resolution = own.Step()
	s.spans = e.Account(edges)
	// The engine and the GPUs are read at different moments, so the held time begins and ends a little apart from its scrapes.
	for i, neighbour := range map[int]int{0: 1, len(s.spans) - 1: len(s.spans) - 2} {
		if len(s.spans) > 1 && s.spans[i].To-s.spans[i].From <= 1.5*own.Step() && !windowOf(s.spans[i]).Overlaps(own.Span()) {
			s.spans[i].State, s.spans[i].Pending = s.spans[neighbour].State, s.spans[neighbour].Pending
		}
	}
}

// isOfEngine holds for its status under any name too, since it may not have told its model's while it loaded.
func (s *target) isOfEngine(one *timerange.Series) bool {
	if one.Metric == schema.InferenceStatus {
		return slices.ContainsFunc(s.counting, alike(one, host, serverPort))
	}
	return slices.ContainsFunc(s.counting, alike(one, engineKeys...))
}

func (s *target) engineBetween(edges []float64) *judge.Engine {
	e := evidence.OneEngine(&store.Memory{Data: s.data, Only: s.isOfEngine}, edges)
	e.CountsAtEnd, e.Price = s.countsAtEnd(), s.price
	return e
}

// activityBetween returns the judge's Busy and Computes of the engine's GPUs, or what its host's show if they are not known.
func (s *target) activityBetween(edges []float64) (busy, computes judge.Track) {
	isOwn := func(one *timerange.Series) bool { return slices.ContainsFunc(s.gpus, alike(one, host, id)) }
	switch {
	case len(s.gpus) == 0 && evidence.IsLocal(s.engine.Get(schema.AttrServerAddress)):
		var ofHost []judge.Track
		(&store.Memory{Data: s.data, Only: alike(s.engine, host)}).ReadBetween(edges, store.Query{
			Metric: schema.HWGPUUtilization, Key: schema.AttrHWGPUTask, Values: []string{"general"}, By: []string{id},
			Take: func(row store.Row) { ofHost = append(ofHost, row.Values) },
		})
		return judge.Agreeing(ofHost, len(edges)-1), nil
	case len(s.mixedGPUs(s.held)) > 0:
		return nil, nil
	}
	highest := func(m *schema.Metric, into *judge.Track, key string, values ...string) store.Query {
		return store.Query{Metric: m, Key: key, Values: values, Reduce: store.Highest,
			Take: func(row store.Row) { *into = evidence.Raise(*into, row.Values) }}
	}
	(&store.Memory{Data: s.data, Only: isOwn}).ReadBetween(edges,
		highest(schema.HWGPUUtilization, &busy, schema.AttrHWGPUTask, "general"),
		highest(schema.GPUActivity, &busy, schema.AttrGPUUnit, "graphics"),
		highest(schema.GPUActivity, &computes, schema.AttrGPUUnit, "dram", "tensor"))
	return busy, computes
}

func windowOf(s judge.Span) timerange.Window { return timerange.Window{From: s.From, To: s.To} }

func (s *target) timeIn(states ...judge.EngineState) timerange.Windows {
	var all []timerange.Window
	for _, span := range s.spans {
		if slices.Contains(states, span.State) {
			all = append(all, windowOf(span))
		}
	}
	return timerange.Union(all)
}

// withStalls extends a load over the time within some bounds in which requests got no token. An engine that
// counts tokens at a request's end is given the benefit of the doubt until it is known to have stalled.
func (s *target) withStalls(load, bounds timerange.Window) timerange.Window {
	for _, span := range s.spans {
		isOwed := span.State == judge.Stalled || (span.State == judge.Serving && span.Pending && !s.countsAtEnd())
		if isOwed && windowOf(span).Overlaps(bounds) {
			load = load.Hull(windowOf(span).Within(bounds))
		}
	}
	return load
}

// warmUp returns the first request of a window and the rest after it, if a far larger load follows. Load generators leave it out too.
func (s *target) warmUp(w timerange.Window) (request, rest timerange.Window, ok bool) {
	const mostOfTheLoad = 0.1
	first := slices.IndexFunc(s.spans, func(span judge.Span) bool { return span.State == judge.Serving && (span.From+span.To)/2 > w.From })
	if first < 0 || first+2 >= len(s.spans) || s.spans[first+1].State != judge.Waiting || s.spans[first+2].State != judge.Serving {
		return request, rest, false
	}
	request, rest = windowOf(s.spans[first]), windowOf(s.spans[first+1])
	step, counters := s.progressCounters().Step(), s.progressCounters()
	if s.timeIn(judge.Serving).Overlap(timerange.Window{From: w.From + step, To: request.From}) {
		return request, rest, false
	}
	warm := counters.Increase(timerange.Window{From: request.From - step, To: middle(rest)})
	load := counters.Increase(timerange.Window{From: middle(rest), To: min(s.spans[first+2].To+step, w.To)})
	alone := !s.ofEngine(schema.InferenceRequestsRunning).Rate(request).AtLeast(1.5)
	return request, rest, alone && warm.Below(mostOfTheLoad*load.Value)
}

// restsIn returns the time within a load that counts in no rate, and by how many seconds its length may be off.
// A load that was cut to its tokens has none at its edges, although the judge may put those a little elsewhere.
func (s *target) restsIn(w, load timerange.Window) (rests timerange.Windows, doubt float64) {
	var all []timerange.Window
	for i, span := range s.spans {
		part := windowOf(span).Within(load)
		atEdge := part.From <= load.From || part.To >= load.To
		switch {
		case part.Length() == 0:
		case span.State == judge.Serving:
			doubt += span.Doubt * part.Length() / windowOf(span).Length()
		case load != w && atEdge && part.Length() <= s.progressCounters().Step():
		case span.State == judge.Waiting, span.State == judge.Starting && i == 0:
			all, doubt = append(all, part), doubt+span.Doubt
		}
	}
	if request, _, ok := s.warmUp(w); ok {
		all = append(all, request.Within(load))
	}
	rests = timerange.Union(all)
	if !s.timeIn(judge.Serving, judge.Stalled).Overlap(load) || len(rests.Missing(load)) == 0 {
		return nil, 0 // Without any request, the rates are 0.
	}
	return rests, doubt
}

// pausesIn estimates the seconds of a load in which the engine had no request, in rests of about a scrape or less. The share of the
// scrapes that found none is a rough measure. Requests' latencies add up to their number times the time, which gives a close one.
func (s *target) pausesIn(t tally) float64 {
	var seen float64
	for _, span := range s.spans {
		if span.Pauses > 0 {
			seen += span.Pauses * windowOf(span).Within(t.active).Length() / windowOf(span).Length()
		}
	}
	// A client that sends one request after another can take this share between them, which is part of the rate that it gets.
	const turnaround, leastScrapes = 0.25, 25
	running, whole := s.ofEngine(schema.InferenceRequestsRunning), t.seconds()
	if seen == 0 || whole-seen < leastScrapes*running.Step() {
		return 0
	}
	requests := t.whileLoaded(running.Rate).Value + t.whileLoaded(s.ofEngine(schema.InferenceRequestsWaiting).Rate).Value
	latencies := t.count(s.ofEngine(schema.GenAIServerRequestDuration).Part(reader.SumPart))
	// Without latencies, the share must stand out by twice the error of so many scrapes.
	pauses, doubt := seen, 2*math.Sqrt(seen*(whole-seen)*running.Step()/whole)
	if latencies.Value > 0 && !latencies.Partial && requests > 0 {
		atATime := requests * whole / (whole - seen)
		const mostUnseen = 1.5 // A request that has not ended has no latency yet.
		pauses, doubt = min(max(whole-latencies.Value/atATime, 0), mostUnseen*seen, (whole+seen)/2), 0
	}
	if pauses-doubt < turnaround*whole {
		return 0
	}
	return pauses
}

// engineTime splits a period's held time. Each state takes its time from what those before it have left.
func (s *target) engineTime(held timerange.Window, t tally) *EngineTime {
	var seconds [judge.NumEngineStates]float64
	var taken timerange.Windows
	take := func(state judge.EngineState, windows ...timerange.Window) {
		before := taken.Length()
		taken = timerange.Union(slices.Concat(taken, timerange.Windows(windows).Within(held)))
		seconds[state] += taken.Length() - before
	}
	take(judge.Starting, s.downtime...)
	take(judge.Unseen, s.timeIn(judge.Unseen)...)
	take(judge.Stalled, s.timeIn(judge.Stalled)...)
	if s.timeIn(judge.Serving).Overlap(t.active) {
		take(judge.Serving, t.rests.Missing(t.active)...)
	}
	take(judge.Starting, s.timeIn(judge.Starting)...)
	if request, _, ok := s.warmUp(held); ok {
		take(judge.Starting, request)
	}
	take(judge.Waiting, held)
	pauses := min(t.pauses, seconds[judge.Serving])
	seconds[judge.Serving], seconds[judge.Waiting] = seconds[judge.Serving]-pauses, seconds[judge.Waiting]+pauses
	return newEngineTime(seconds, t.active)
}

// losesSight reports whether the engine's data stops or begins within a window while it has requests, or cannot tell a stall from a rest.
func (s *target) losesSight(w timerange.Window) bool {
	step, there := s.answering().Step(), s.held
	if processes := s.ofProcesses(presence...); s.watched && len(processes) > 0 {
		there = processes.Span() // A command may end its engine right after the load.
	}
	for i, span := range s.spans {
		serves := func(i int) bool { return i >= 0 && i < len(s.spans) && s.spans[i].State == judge.Serving }
		unseen := windowOf(span).Within(w).Within(there).Length()
		isLong := unseen > max(1.5*step, w.Length()/100) && (!s.watched || reader.IsGap(unseen, step))
		if span.State == judge.Unseen && ((span.Pending && unseen > 0) || (isLong && (serves(i-1) || serves(i+1)))) {
			return true
		}
	}
	return false
}

// timeNotes say where the engine has stalled, and what is left out as a warm-up.
func (s *target) timeNotes() (notes []Note) {
	if stalls := s.timeIn(judge.Stalled).Within(s.held); len(stalls) > 0 {
		notes = append(notes, noteOver(NoteStall, hullOf(stalls),
			"The engine had requests and made no token %s. That time counts in every rate.", stretchOf(stalls)))
	}
	windows, warmUps := []timerange.Window{s.run}, []timerange.Window{}
	for _, stage := range s.marks.stages {
		windows = append(windows, stage.window(0).Within(s.run))
	}
	for _, w := range windows {
		if request, _, ok := s.warmUp(w); ok {
			warmUps = append(warmUps, request)
		}
	}
	if all := timerange.Union(warmUps); len(all) > 0 {
		notes = append(notes, noteOver(NoteWarmUp, hullOf(all),
			"A single request came before a rest and then a load, first at %s. It is taken for a warm-up, and left out of tokens and rates.",
			clockTime(all[0].From)))
	}
	return notes
}
