package report

import (
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// activeTime is the part of a window in which an engine had load.
type activeTime struct {
	timerange.Window
	// doubt is how many seconds its length may be off, since the load began and ended somewhere between two scrapes.
	// It is 0 for an engine that counts tokens as it makes them, whose counts show when that was.
	doubt float64
}

// activeTime returns the part of a window from the first token to the last, or to the end of a stall.
// The first and the last scrape interval are seldom full, so each is cut to the
// time that its tokens take at the rate between them.
func (s *target) activeTime(whole timerange.Window) activeTime {
	active := s.activeWithin(whole, false)
	active.Window = s.withStalls(active.Window, whole)
	return active
}

// activeWithin is activeTime for a window whose edges may be marks. A load may begin or end at a mark with no rest around it.
func (s *target) activeWithin(whole timerange.Window, marked bool) activeTime {
	points, counted := s.progress(), s.counted(whole)
	var rises []int
	for i := 1; i < len(points); i++ {
		if points[i].Total > points[i-1].Total && points[i].At > counted.From && points[i-1].At < counted.To {
			rises = append(rises, i)
		}
	}
	if len(rises) == 0 {
		if ready := s.readyWindow().Within(whole); ready.Length() > 0 {
			return activeTime{Window: ready}
		}
		return activeTime{Window: whole}
	}
	firstRise, lastRise, atEnd := rises[0], rises[len(rises)-1], s.countsAtEnd()
	first, second, lastButOne, last := points[firstRise-1], points[firstRise], points[lastRise-1], points[lastRise]
	began, ended := timerange.Window{From: first.At, To: second.At}, timerange.Window{From: lastButOne.At, To: last.At}
	mayBegin := (marked && first.At == whole.From) || (first.At >= whole.From && (firstRise == 1 || rests(points, firstRise, -1)))
	mayEnd := (marked && last.At == whole.To) || (last.At <= whole.To && (lastRise == len(points)-1 || rests(points, lastRise, 1)))

	w := began.Hull(ended)
	if rate := (lastButOne.Total - second.Total) / (lastButOne.At - second.At); len(rises) > 2 {
		if mayBegin {
			w.From = max(w.From, second.At-(second.Total-first.Total)/rate)
		}
		if mayEnd {
			w.To = min(w.To, lastButOne.At+(last.Total-lastButOne.Total)/rate)
		}
	}
	if earlier, ok := s.requestsBegan(first.At); ok {
		began, mayBegin, w.From = earlier, earlier.To > whole.From, earlier.From
		if atEnd && mayBegin {
			w.From = middle(earlier.Within(whole))
		}
	}
	if unread := unreadStart(s.progressCounters(), s.answering()); firstRise == 1 && w.From >= first.At && unread.Overlaps(whole) {
		w.From = unread.From
	}
	// A jump after a standstill is a long request's, and says nothing of when in its interval that ended.
	if atEnd && mayEnd && began != ended && rests(points, lastRise, -1) {
		w.To = middle(ended)
	}

	active := activeTime{Window: w.Within(whole)}
	if atEnd && mayBegin {
		active.doubt += began.Within(whole).Length() / 2
	}
	if atEnd && mayEnd {
		active.doubt += ended.Length() / 2
	}
	return active
}

// unreadStart returns the time in which the engine answered, and counted work that could not be read.
func unreadStart(counters, answering timerange.Set) timerange.Window {
	w := timerange.Window{From: answering.Span().From, To: counters.Span().From}
	hadCounted := func(c *timerange.Series) bool { return c.Span().From == w.To && c.IsCounter() && c.Unseen > 0 }
	if !reader.IsGap(w.Length(), answering.Step()) || !slices.ContainsFunc(counters, hadCounted) {
		return timerange.Never
	}
	return w
}

func middle(w timerange.Window) float64 { return (w.From + w.To) / 2 }

// requestsBegan returns the scrape interval since which requests had been running at a time, if any were.
// A request runs before its first token is counted, and with some engines all of its tokens come at its end.
func (s *target) requestsBegan(at float64) (interval timerange.Window, ok bool) {
	running := s.ofEngine(schema.InferenceRequestsRunning)
	for _, p := range slices.Backward(running.Points()) {
		if p.At >= at {
			continue
		}
		before := timerange.Window{From: p.At, To: at}
		if running.Increase(before).Value <= 1e-9 {
			break
		}
		interval, ok, at = before, true, p.At
	}
	return interval, ok
}

// loadedPart returns a marked stage without the time in which its load generator started and wrote its results.
func (s *target) loadedPart(stage timerange.Window) activeTime {
	if s.engine == nil {
		return activeTime{Window: stage}
	}
	// What the scrape at a mark shows was done before that mark.
	from, _ := promptScrape(s.progress(), stage.From)
	to, _ := promptScrape(s.progress(), stage.To)
	if rested, ok := s.beforeNextLoad(s.progress(), stage.To); ok {
		to = rested
	}
	active := s.activeWithin(timerange.Window{From: from, To: to}, true)
	active.Window = s.withStalls(active.Within(stage), stage)
	if active.Length() == 0 {
		return activeTime{Window: stage}
	}
	return active
}

// markRates marks what is divided by the active time, if that is in doubt.
func (a activeTime) markRates(p *Period) {
	const tolerance = 0.02
	if a.doubt > tolerance*a.Length() {
		p.markEstimated(p.Summary, "output_tokens_per_second", "prompt_tokens_per_second", "requests_per_second")
		p.markEstimated(p.Cost, append([]string{inputMoneyKey}, perOutputTokenKeys...)...)
	}
}
