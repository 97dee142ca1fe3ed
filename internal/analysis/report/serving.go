package report

import (
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

func (s *target) tokens(kind string) timerange.Set {
	return s.ofEngine(schema.InferenceTokens).With(schema.AttrGenAITokenType, kind)
}

// progressCounters returns what counts the engine's work.
func (s *target) progressCounters() timerange.Set {
	if output := s.tokens("output"); len(output) > 0 {
		return output
	}
	return s.ofEngine(schema.GenAIServerRequestDuration).Part(reader.CountPart)
}

// progress returns the engine's work so far at each scrape.
func (s *target) progress() []timerange.Point { return s.progressCounters().Points() }

// answering returns the series that show when the engine gave metrics.
func (s *target) answering() timerange.Set {
	if up := s.ofEngine(schema.InferenceStatus).With(schema.AttrInferenceState, "up"); len(up) > 0 {
		return up
	}
	return slices.Concat(s.progressCounters(), s.ofEngine(schema.InferenceRequestsRunning))
}

// rateOf returns the work per second in the interval that ends at point i.
func rateOf(points []timerange.Point, i int) opt.Float {
	if i < 1 || i >= len(points) {
		return opt.Float{}
	}
	return opt.Some((points[i].Total - points[i-1].Total) / (points[i].At - points[i-1].At))
}

// rests reports whether the engine was at rest just before (side -1) or after
// (side 1) the interval that ends at point i. Where the data stops there, an
// interval with clearly less work than its other neighbour is taken for a sign.
func rests(points []timerange.Point, i, side int) bool {
	if next := rateOf(points, i+side); next.OK {
		return next.Value == 0
	}
	return !rateOf(points, i).Over(rateOf(points, i-side)).AtLeast(0.75)
}

// counted returns the window over which to take counters. An edge lies between
// two scrapes, and the engine may have begun or finished its work between them.
// A warm-up is left out.
func (s *target) counted(w timerange.Window) timerange.Window {
	points := s.progress()
	counted := s.atScrapes(points, w)
	if _, rest, ok := s.warmUp(w); ok {
		if i := slices.IndexFunc(points, func(p timerange.Point) bool { return p.At >= rest.From }); i >= 0 {
			counted.From = max(counted.From, points[i].At)
		}
	}
	return counted
}

func (s *target) atScrapes(points []timerange.Point, w timerange.Window) timerange.Window {
	// A burst between two scrapes belongs to the run, but a stage gets only its part of it.
	if w == s.run {
		return timerange.Window{From: runEdge(points, w.From, -1), To: runEdge(points, w.To, 1)}
	}
	edge := func(t float64) float64 {
		if at, ok := s.beforeNextLoad(points, t); ok {
			return at
		}
		if at, ok := promptScrape(points, t); ok && s.countsAtEnd() {
			return at
		}
		return stageEdge(points, t)
	}
	return timerange.Window{From: edge(w.From), To: edge(w.To)}
}

// intervalOf returns the point that ends the interval in which a time lies, if there is one.
func intervalOf(points []timerange.Point, t float64) (i int, ok bool) {
	i = slices.IndexFunc(points, func(p timerange.Point) bool { return p.At >= t })
	return i, i > 0 && points[i].At != t
}

// runEdge moves the run's beginning (side -1) or end (side 1) to a scrape. If the engine rests after the
// later scrape, all that it shows was done by the edge; if it rested before the earlier one, none of it was.
func runEdge(points []timerange.Point, t float64, side int) float64 {
	i, ok := intervalOf(points, t)
	if !ok {
		return t
	}
	switch before, after := rests(points, i, -1), rests(points, i, 1); {
	case before && (!after || side < 0):
		return points[i-1].At
	case after:
		return points[i].At
	default:
		return t
	}
}

// stageEdge returns the time at which a straight line between two scrapes has the work that was done by t.
// Where work begins or ends between them, it is taken to have gone at the rate of the interval next to it.
func stageEdge(points []timerange.Point, t float64) float64 {
	i, ok := intervalOf(points, t)
	before, after := rests(points, i, -1), rests(points, i, 1)
	if !ok || before == after {
		return t
	}
	interval := timerange.Window{From: points[i-1].At, To: points[i].At}
	neighbour, working := rateOf(points, i-1), interval
	if before {
		neighbour = rateOf(points, i+1)
	}
	share := rateOf(points, i).Over(neighbour)
	if !share.Below(1) || share.Value == 0 {
		return t
	}
	if before {
		working.From = interval.To - share.Value*interval.Length()
	} else {
		working.To = interval.From + share.Value*interval.Length()
	}
	done := min(max((t-working.From)/working.Length(), 0), 1)
	return interval.From + done*interval.Length()
}

// promptScrape returns the time of the scrape that follows a time promptly, or else that time.
func promptScrape(points []timerange.Point, t float64) (at float64, ok bool) {
	if i, inside := intervalOf(points, t); inside && points[i].At-t <= promptly {
		return points[i].At, true
	}
	return t, false
}

// beforeNextLoad returns the last scrape of a rest, if a load begins at a mark. A mark is read a moment after it was
// written, so the scrape that it asks for already shows the first tokens of the next stage.
func (s *target) beforeNextLoad(points []timerange.Point, mark float64) (at float64, ok bool) {
	prompt, _ := promptScrape(points, mark)
	i := slices.IndexFunc(points, func(p timerange.Point) bool { return p.At == prompt })
	if i < 2 || i+2 >= len(points) {
		return 0, false
	}
	rest := i - 1
	for rest > 0 && points[rest].At > mark-promptly && points[rest].Total > points[rest-1].Total {
		rest--
	}
	early, later := points[i].Total-points[rest].Total, points[i+2].Total-points[i].Total
	if rest == 0 || points[rest].Total > points[rest-1].Total || early <= 0 || early > promptly*later/(points[i+2].At-prompt) {
		return 0, false
	}
	_, wasBusy := s.requestsBegan(points[rest-1].At)
	return points[rest].At, !wasBusy
}
