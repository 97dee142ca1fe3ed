package report

import (
	"math"
	"slices"

	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// progress is a running total that a job wrote to GPUPROC_MARKS, made to rise only.
type progress struct {
	points []timerange.Point
	// written is the value of the latest line that was taken.
	written float64
	// paused holds the totals that a stage interrupted with a count of its own, as an evaluation does.
	paused []float64
	// rises are the latest two, the later one last.
	rises [2]rise
	// opening is a stage's first line that went on from an earlier total, until a second line shows whether that was right.
	opening *rise
	// spacing is the least time between the points that are kept. It grows with the run.
	spacing float64
	// edges are the times at which stages began. The points next to them always stay.
	edges  []float64
	doubts []doubt
	// lines counts all lines, and falls those that lowered the total within a stage.
	lines, falls int
	// buffered says that the totals are right, and their times are not.
	buffered bool
}

// rise is what a line added to the total, and the time since the line before it.
type rise struct {
	timerange.Window
	amount float64
}

// doubt is a time in which the lines can be read in more than one way.
type doubt struct {
	timerange.Window
	// what completes "The steps …".
	what string
}

const (
	startedOver = "fell, and are taken to have started over"
	wentBack    = "fell, and are taken to go on from there, as after a return to a checkpoint"
	jumped      = "jumped, and the jump is left out"
	mayResume   = "rose from 0 by far more than afterwards, which may be a resumed job's total"
	mayBeStage  = "may count one stage alone, but are taken to go on from before it"
	onlyTwo     = "rose by little since their only other line, which is taken for a resumed job's total"
	cutShort    = "came faster than they are read, and the last are left out"
	outOfOrder  = "went back in time, and those lines are left out"
	neverRose   = "had not risen since their first line, so they may be counts of single batches"
)

const (
	maxProgressPoints = 4096
	// sameMoment is the time, in seconds, within which two lines count as written together.
	sameMoment = 0.1
	// leastProgressSpan keeps lines that a buffer let out at once from making a rate.
	leastProgressSpan = 0.3
	// farMore is the factor by which a rise stands out from those beside it.
	farMore = 10
)

func (p *progress) add(at, value float64) {
	p.lines++
	if len(p.points) == 0 {
		p.points, p.written = append(p.points, timerange.Point{At: at, Total: value}), value
		p.rises[1] = rise{Window: timerange.Window{From: at, To: at}, amount: value}
		return
	}
	next := rise{Window: timerange.Window{From: p.points[len(p.points)-1].At, To: at}, amount: value - p.written}
	switch {
	case at < next.From:
		p.doubt(timerange.Window{From: at, To: next.From}, outOfOrder)
		return
	case len(p.edges) > 0 && p.edges[len(p.edges)-1] > next.From:
		next.amount = p.openStage(at, value)
	case next.amount > 0:
		p.settleOpening(next)
		p.checkJump(next)
	case next.amount == 0:
	case value < p.written/2:
		next.amount, p.falls = value, p.falls+1
		p.doubt(next.Window, startedOver)
	case -next.amount <= 2*p.rises[1].amount && -next.amount <= 2*p.rises[0].amount:
		return // Another rank is a line or two behind.
	default:
		next.amount, p.falls = 0, p.falls+1
		p.doubt(next.Window, wentBack)
	}
	if next.amount > 0 {
		p.rises = [2]rise{p.rises[1], next}
	}
	p.written = value
	p.points = append(p.points, timerange.Point{At: at, Total: p.points[len(p.points)-1].Total + next.amount})
	if len(p.points) >= maxProgressPoints {
		p.thin()
	}
}

// openStage returns what a stage's first line adds. It goes on from the nearest earlier total below it, or else from 0.
func (p *progress) openStage(at, value float64) float64 {
	p.doubts, p.opening = p.withOpening(), nil
	var base float64
	if value >= p.written {
		base = p.written
	}
	for _, total := range p.paused {
		if total < value && value != p.written {
			base = max(base, total)
		}
	}
	if base != p.written {
		p.paused = append(slices.DeleteFunc(p.paused, func(total float64) bool { return total == base }), p.written)
	}
	// A line that comes with the stage's own holds none of that stage's work.
	if began := p.edges[len(p.edges)-1]; base > 0 && at-began > sameMoment {
		p.opening = &rise{Window: timerange.Window{From: began, To: at}, amount: value - base}
	}
	return value - base
}

// settleOpening doubts a stage's first line if all of its value is more like the next rise than what it added.
func (p *progress) settleOpening(next rise) {
	if o := p.opening; o != nil && o.amount <= next.amount/2 && math.Abs(p.written-next.amount) < next.amount-o.amount {
		p.doubt(o.Window, mayBeStage)
	}
	p.opening = nil
}

// withOpening returns the doubts, with that of a stage's only count. That is in doubt if it adds
// next to nothing to a first total, or if other stages have counted for themselves.
func (p *progress) withOpening() []doubt {
	if o := p.opening; o != nil && (len(p.paused) > 0 || farMore*o.amount < p.points[0].Total) {
		return append(slices.Clip(p.doubts), doubt{Window: o.Window, what: mayBeStage})
	}
	return p.doubts
}

// checkJump takes the latest rise back if it is far larger and faster than those beside it. Such a rise is a checkpoint's total.
func (p *progress) checkJump(next rise) {
	jump, last := p.rises[1], len(p.points)-1
	if jump.amount <= farMore*max(p.rises[0].amount, next.amount) || p.points[last].At != jump.To || last == 0 {
		return
	}
	// Lines that are read at one time may have come out of a buffer, and show nothing of their pace.
	isFast := jump.Length() > sameMoment/10 && jump.amount*next.Length() > farMore*next.amount*jump.Length()
	isFirst := p.points[last-1].Total == 0
	switch {
	case isFirst && isFast:
		p.points = p.points[last:] // The job wrote 0 before it loaded its checkpoint.
	case isFirst:
		p.doubt(jump.Window, mayResume)
	case isFast:
		p.points[last].Total -= jump.amount
		p.doubt(jump.Window, jumped)
	}
}

func (p *progress) doubt(w timerange.Window, what string) {
	w.From = min(w.From, w.To-sameMoment/10)
	if n := len(p.doubts); n >= maxProgressPoints {
		p.doubts[n-1].To = w.To
		return
	}
	p.doubts = append(p.doubts, doubt{Window: w, what: what})
}

func (p *progress) allDoubts() []doubt {
	if len(p.points) == 0 {
		return nil
	}
	doubts := p.withOpening()
	if n := len(p.points); n > 2 && len(doubts) == 0 {
		first, last := p.points[0], p.points[n-1]
		if first.Total > 0 && first.Total == last.Total && last.At-first.At > leastProgressSpan {
			return []doubt{{Window: timerange.Window{From: first.At, To: last.At}, what: neverRose}}
		}
	}
	if before, _ := p.origin(); len(p.points) == 2 && before > 0 {
		return append(slices.Clip(doubts), doubt{Window: timerange.Window{From: p.points[0].At, To: p.points[1].At}, what: onlyTwo})
	}
	return doubts
}

// isNoTotal reports whether the lines fall too often to be a running total, as counts of single batches do.
func (p *progress) isNoTotal() bool { return p.falls >= 3 && farMore*p.falls > p.lines }
