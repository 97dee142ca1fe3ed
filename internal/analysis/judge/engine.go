package judge

import (
	"cmp"
	"math"
	"slices"
)

// Engine is what the inference engine of a job has counted, in the job's steps. Each track may be nil.
type Engine struct {
	// Output and Input are tokens per second. Progress is any other work that it counts, such as batches or ended requests.
	Output, Input, Progress Track
	// Running and Queued are requests, and KVCache the share of that in use.
	Running, Queued, KVCache, Preemptions Track
	// Up is above 0 where it gave metrics, and Loading where it was there and did not.
	Up, Loading Track
	// CountsAtEnd says that it may count a request's tokens only when the request ends.
	CountsAtEnd bool
	// MayOmitCached says that Input lacks the tokens that its prompt cache has, unless Cached has their rate.
	MayOmitCached bool
	Cached        Track
	// Busy is its busiest GPU's utilization, and Computes the most of their memory's and tensor cores' activity.
	// Judge takes them from the job's GPUs, if it has any.
	Busy, Computes Track

	// Resolution is the seconds between two scrapes, if the steps end at scrapes.
	Resolution float64
	// Spans, if set, is the account that Account has given in finer steps than the job's.
	Spans []Span
	// Load, if it has a length, is when a load generator ran. The verdict is then about that time, apart from stalls.
	// Stage names it, if it is the best stage of several. Rate is then its output tokens per second.
	Load  struct{ From, To, Rate float64 }
	Stage string
	// Price is money per GPU-hour, or 0.
	Price float64
}

// EngineState is what an engine's time went to.
type EngineState uint8

// The states.
const (
	// Serving has requests, and makes tokens or is about to.
	Serving EngineState = iota
	// Waiting has no requests.
	Waiting
	// Starting has not begun to answer, after its launch or a restart.
	Starting
	// Stalled has requests, and makes no tokens.
	Stalled
	// Unseen has no data, or too little to tell waiting from a stall.
	Unseen
	NumEngineStates
)

// String returns the state's key in JSON.
func (s EngineState) String() string {
	return [...]string{"serving", "waiting", "starting", "stalled", "unmeasured"}[s]
}

// Span is a time in one state.
type Span struct {
	From, To float64
	State    EngineState
	// Doubt is by how many seconds its length may be off, since loads begin and end between two scrapes.
	Doubt float64
	// Pauses is the part of Doubt in which it had no request, in rests too short to be spans.
	Pauses float64
	// Pending says that the engine had requests, and counted nothing up to the span's end.
	Pending bool
}

// EngineSeconds adds up the spans between two times.
func EngineSeconds(spans []Span, from, to float64) (seconds [NumEngineStates]float64) {
	for _, s := range spans {
		seconds[s.State] += max(min(s.To, to)-max(s.From, from), 0)
	}
	return seconds
}

func (e *Engine) works(i int) bool {
	return e.Output.At(i) > 0 || e.Input.At(i) > 0 || e.Progress.At(i) > 0
}

func (e *Engine) hasRequests(i int) bool { return e.Running.At(i) > 0 || e.Queued.At(i) > 0 }

// counter is the track by which work is measured.
func (e *Engine) counter() Track {
	if e.Output.Peak() > 0 || e.Progress == nil {
		return e.Output
	}
	return e.Progress
}

// Account splits all of the time between some edges into spans.
func (e *Engine) Account(edges []float64) (spans []Span) {
	steps := max(len(edges)-1, 0)
	states, pending := e.firstStates(steps), make([]bool, steps)
	for _, s := range runsOf(steps, func(i int) bool { return states[i] == Stalled }) {
		state, ends := e.standstill(s, edges), s.to < steps && e.works(s.to)
		for i := s.from; i < s.to; i++ {
			states[i], pending[i] = state, !ends && state != Waiting
		}
	}
	// The moments between one client's requests are part of the load.
	for _, s := range runsOf(steps, func(i int) bool { return states[i] == Waiting }) {
		if s.from > 0 && s.to < steps && states[s.from-1] == Serving && states[s.to] == Serving && edges[s.to]-edges[s.from] < shortestRest {
			clear(states[s.from:s.to])
		}
	}
	var bounds []stretch
	for i, state := range states {
		if i == 0 || state != states[i-1] || pending[i] != pending[i-1] {
			spans, bounds = append(spans, Span{From: edges[i], State: state, Pending: pending[i]}), append(bounds, stretch{from: i})
		}
		last := &spans[len(spans)-1]
		last.To, bounds[len(bounds)-1].to = edges[i+1], i+1
		// A mean of under one request shows rests within a step that holds many scrapes.
		if running := e.Running.At(i); state == Serving && running > partialShare && running < 1-partialShare {
			last.Doubt += (1 - running) * (edges[i+1] - edges[i])
		}
	}
	for n, b := range bounds {
		if spans[n].State == Serving {
			spans[n].Pauses = e.pausesWithin(b, edges)
			spans[n].Doubt += spans[n].Pauses
		}
	}
	e.trimLoads(spans, bounds, edges)
	return spans
}

// pausesWithin estimates the rests within a load that are too short to be seen, by the scrapes that found no request.
func (e *Engine) pausesWithin(load stretch, edges []float64) (seconds float64) {
	empty := 0
	for i := load.from + 1; i < load.to-1; i++ {
		if e.Running.Has(i) && !e.hasRequests(i) {
			empty, seconds = empty+1, seconds+edges[i+1]-edges[i]
		}
	}
	if empty <= partialIntervals {
		return 0
	}
	return seconds
}

// firstStates looks at each step by itself. Any standstill with requests is Stalled so far.
func (e *Engine) firstStates(steps int) []EngineState {
	states, counter := make([]EngineState, steps), e.counter()
	answered, counted := false, false
	for i := range states {
		// Some engines have no counters before their first request. Later, a step without one shows nothing.
		counted = counted || counter.Has(i)
		answers := counter.Has(i) || (!counted && (e.Up.At(i) > 0 || e.Running.Has(i)))
		switch {
		case e.works(i):
			states[i] = Serving
		case e.Loading.At(i) > 0 && !(e.Up.At(i) > 0) && (!answered || e.Up[min(i, len(e.Up)):].Peak() > 0):
			states[i] = Starting
			for before := i - 1; before >= 0 && !answered && states[before] == Unseen; before-- {
				states[before] = Starting // It takes a moment to find an engine that has been launched.
			}
		case !answers, e.Up != nil && !e.Up.Has(i):
			states[i] = Unseen
		case e.hasRequests(i):
			states[i] = Stalled
		default:
			states[i] = Waiting
		}
		if states[i] == Unseen && i > 0 && states[i-1] == Starting && e.Up.At(i+1) > 0 {
			states[i] = Starting // It became ready in this step.
		}
		answered = answered || answers
	}
	return states
}

func runsOf(steps int, holds func(step int) bool) (runs []stretch) {
	for i := range steps {
		switch {
		case !holds(i):
		case len(runs) > 0 && runs[len(runs)-1].to == i:
			runs[len(runs)-1].to++
		default:
			runs = append(runs, stretch{i, i + 1})
		}
	}
	return runs
}

// standstill says what a stretch is in which the engine has requests and counts nothing. It can be a long prompt, a long
// request of an engine that counts at the end, gauges that have stayed up after an abort, or a stall.
func (e *Engine) standstill(s stretch, edges []float64) EngineState {
	var busy, computes average
	for i := s.from; i < s.to; i++ {
		busy.add(e.Busy.At(i), edges[i+1]-edges[i])
		computes.add(e.Computes.At(i), edges[i+1]-edges[i])
	}
	length, ends := edges[s.to]-edges[s.from], e.works(s.to)
	// The first step can still have the gauges of the time before.
	second, last := min(s.from+1, s.to-1), s.to-1
	queueGrows := e.Queued.At(last) >= e.Queued.At(second)+1
	cacheMoves := math.Abs(e.KVCache.At(last)-e.KVCache.At((second+last)/2)) > partialShare
	patience := float64(longestRequest)
	spins := busy.value() >= mostlyBusy && computes.value() < noActivity
	if spins || (!e.CountsAtEnd && !cacheMoves && !(computes.value() >= tensorWork)) {
		patience = shortestStall
	}
	isLong := length >= patience && s.to-s.from >= partialIntervals
	switch signsOfLife := busy.value() >= mostlyBusy || queueGrows; {
	case e.counter() == nil:
		return Serving
	case isLong && signsOfLife:
		return Stalled
	case ends && !isLong:
		return Serving
	case !ends && (length < shortestStandstill || s.to-s.from <= partialIntervals):
		return Waiting // A gauge is a scrape or two behind.
	case signsOfLife, e.CountsAtEnd && !isLong:
		return Serving
	case math.IsNaN(busy.value()):
		return Unseen
	default:
		return Waiting
	}
}

// trimLoads gives a rest the part of the steps beside it that the load did not fill: all but the time that their tokens take at the
// load's pace.
func (e *Engine) trimLoads(spans []Span, bounds []stretch, edges []float64) {
	counter := e.counter()
	length := func(i int) float64 { return edges[i+1] - edges[i] }
	paces, overall := make([]average, len(spans)), average{}
	for n, b := range bounds {
		for i := b.from + 1; i < b.to-1 && spans[n].State == Serving; i++ {
			paces[n].add(counter.At(i), length(i))
			overall.add(counter.At(i), length(i))
		}
	}
	for n, b := range bounds {
		if spans[n].State != Serving {
			continue
		}
		pace := paces[n]
		if !(pace.value() > 0) {
			pace = overall
		}
		unfilled := func(step int, rest *Span) float64 {
			filled := counter.At(step) / pace.value()
			open := min(length(step), cmp.Or(e.Resolution, math.Inf(1)))
			if e.CountsAtEnd || !(paces[n].value() > 0 || open < length(step)/2) || counter.At(step) == 0 {
				rest.Doubt += open / 2
			}
			if open < length(step)/2 {
				return 0 // Scrapes that lay on one line were made one step.
			}
			if !(filled > 0) {
				filled = 0.5
			}
			return (1 - min(filled, 1)) * open
		}
		if n > 0 && spans[n-1].State == Waiting {
			spans[n].From += unfilled(b.from, &spans[n-1])
			spans[n-1].To = spans[n].From
		}
		if isTrimmed := b.to-b.from == 1 && spans[n].From > edges[b.from]; !isTrimmed && n+1 < len(spans) && spans[n+1].State == Waiting {
			spans[n].To -= unfilled(b.to-1, &spans[n+1])
			spans[n+1].From = spans[n].To
		}
	}
}

// Agreeing returns the utilization of an engine's GPUs, where it is only known that they are among some: if all of those are
// busy or all are at rest, so are its own.
func Agreeing(busy []Track, steps int) Track {
	agreed := Unmeasured(steps)
	for i := range agreed {
		lowest, highest := math.Inf(1), math.Inf(-1)
		for _, track := range busy {
			lowest, highest = min(lowest, track.At(i)), max(highest, track.At(i))
		}
		if len(busy) > 0 && (lowest >= mostlyBusy || highest < mostlyBusy) {
			agreed[i] = lowest
		}
	}
	return agreed
}

// accountForEngine lets the engine say which of the GPUs' time was start-up, and which a stall.
func (t *trial) accountForEngine() {
	if t.Engine == nil {
		return
	}
	e := *t.Engine
	for i, c := range t.cards {
		if i == 0 {
			e.Busy, e.Computes = Unmeasured(t.steps), Unmeasured(t.steps)
		}
		for step := range t.steps {
			raise := func(track Track, v float64) {
				if !math.IsNaN(v) {
					track[step] = max(track.Or(step, 0), v)
				}
			}
			raise(e.Busy, c.Busy.At(step))
			raise(e.Computes, c.DRAM.At(step))
			raise(e.Computes, c.Tensor.At(step))
		}
	}
	if e.Spans == nil {
		e.Spans = e.Account(t.Edges)
	}
	if !slices.ContainsFunc(e.Spans, func(s Span) bool { return s.State != Unseen }) {
		return
	}
	t.engine = &e
	for i := range t.steps {
		seconds := EngineSeconds(e.Spans, t.Edges[i], t.Edges[i+1])
		for _, c := range t.cards {
			s := &c.shares[i]
			s.move(1, Startup, Idle)
			for _, from := range []Part{Idle, Compute, Transfer} {
				s.move(seconds[Stalled]/t.length(i)-s[Failed], from, Failed)
				s.move(seconds[Starting]/t.length(i)-s[Startup], from, Startup)
			}
		}
	}
}
