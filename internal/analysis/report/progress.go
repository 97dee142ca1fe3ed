package report

import (
	"slices"

	"github.com/gpuproc/gpuproc/internal/otlp/reader"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// thin drops about half of the points. The first two stay, because they show whether the job was resumed.
func (p *progress) thin() {
	last := len(p.points) - 1
	p.spacing = max(p.spacing, 2*(p.points[last].At-p.points[0].At)/maxProgressPoints, 1e-3)
	kept := slices.Clone(p.points[:2])
	for i := 2; i < last; i++ {
		atEdge := slices.ContainsFunc(p.edges, func(edge float64) bool { return edge > p.points[i-1].At && edge <= p.points[i+1].At })
		if atEdge || p.points[i].At-kept[len(kept)-1].At >= p.spacing {
			kept = append(kept, p.points[i])
		}
	}
	kept = append(kept, p.points[last])
	p.points = kept
}

// origin returns the total before the first line. A job that was resumed from a checkpoint does not begin at 0.
// since is when the job began to count if a stage shows that, and otherwise the time of the first line.
func (p *progress) origin() (total, since float64) {
	first := p.points[0]
	stage, _ := slices.BinarySearch(p.edges, first.At)
	aloneInStage := len(p.points) == 1 || (stage < len(p.edges) && p.edges[stage] < p.points[1].At)
	switch {
	case aloneInStage && stage > 0 && first.At-p.edges[stage-1] >= leastProgressSpan:
		return 0, p.edges[stage-1]
	case p.fromZero || len(p.points) == 1 || first.Total <= 2*(p.points[1].Total-first.Total):
		return 0, first.At
	default:
		return first.Total, first.At
	}
}

// lastRise returns when the total last rose up to a time, or 0.
func (p *progress) lastRise(until float64) float64 {
	for i := len(p.points) - 1; i > 0; i-- {
		if p.points[i].At <= until && p.points[i].Total > p.points[i-1].Total {
			return p.points[i].At
		}
	}
	return 0
}

// advance is what a running total did in a window.
type advance struct {
	count, rate timerange.Measure
	// span is the time that the rate is taken over.
	span timerange.Window
	// rough says that there were too few lines, so the rate is the count over the whole window.
	rough bool
}

// over takes the rate from the window's first line to its last, so that start-up does not dilute it.
func (p *progress) over(w timerange.Window) advance {
	before, since := p.origin()
	var inside []timerange.Point
	for _, point := range slices.Concat([]timerange.Point{{At: since, Total: before}}, p.points) {
		switch {
		case point.At > w.To:
		case point.At > w.From && len(inside) > 0 && inside[len(inside)-1].At == point.At:
			inside[len(inside)-1] = point
		case point.At > w.From:
			inside = append(inside, point)
		case w.From-point.At < sameMoment:
			before, inside = point.Total, []timerange.Point{point}
		default:
			before = point.Total
		}
	}
	if len(inside) == 0 || inside[len(inside)-1].At <= w.From {
		return advance{}
	}

	first, last := steadyEnds(inside)
	a := advance{count: timerange.Exact(last.Total - before), span: timerange.Window{From: first.At, To: last.At}}
	a.rate = timerange.Exact(last.Total - first.Total).Over(timerange.Exact(a.span.Length()))
	if a.span.Length() < leastProgressSpan {
		a.span, a.rate, a.rough = w, a.count.Over(timerange.Exact(w.Length())), true
	}
	a.count.Partial = p.cut || slices.ContainsFunc(p.falls, w.Overlaps)
	a.rate.Partial = a.count.Partial || p.buffered
	return a
}

// steadyEnds returns the lines between which a rate is taken. It leaves out a 0 that was written before
// a long start-up, and a total that was written again after the work.
func steadyEnds(points []timerange.Point) (first, last timerange.Point) {
	for n := len(points); n > 2 && points[n-1].Total == points[n-2].Total; n-- {
		points = points[:n-1]
	}
	first, last = points[0], points[len(points)-1]
	pace := func(from, to timerange.Point) float64 { return (to.Total - from.Total) / (to.At - from.At) }
	const leastLines = 5
	if first.Total == 0 && len(points) >= leastLines && pace(first, points[1]) < pace(points[1], last)/farMore {
		first = points[1]
	}
	return first, last
}

// addProgress adds the values that rest on the job's own counts.
func (s *target) addProgress(p *Period, w timerange.Window) {
	if w.To >= s.run.To {
		w.To += 0.001 // The run's end is rounded to a millisecond, and the last lines are read just before it.
	}
	add := func(total *progress, name, energyKey string, per float64) {
		if len(total.points) == 0 {
			return
		}
		a, rateKey := total.over(w), name+"_per_second"
		reason := "the command counted no " + name + " in that time"
		// The lines have the host's own times, from which no step is taken out.
		if slices.ContainsFunc(s.data.ClockSteps, func(step reader.Event) bool { return step.At < w.To }) {
			a.count.Partial, a.rate.Partial = true, true
		}
		p.put(&p.Cost, name, a.count, reason)
		p.put(&p.Cost, rateKey, a.rate, reason)

		var u usage
		if a.rate.OK && a.rate.Value > 0 {
			u = s.totalUsage(a.span)
			reason = s.absentBecause(u, noEnergy)
		}
		p.put(&p.Cost, energyKey, u.watts.Times(per).Over(a.rate), reason)
		if a.rough {
			p.markEstimated(p.Cost, rateKey, energyKey)
		}
		if u.shared || u.fromPower || s.wholeGPUs {
			p.markEstimated(p.Cost, energyKey)
		}
	}
	add(&s.marks.steps, "steps", "joules_per_step", 1)
	add(&s.marks.tokens, "tokens", "joules_per_1000_tokens", 1000)
}

func (r *watchedRun) progressNotes() (notes []Note) {
	add := func(total *progress, name string) {
		if total.buffered {
			notes = append(notes, noteOver(NoteMarks, timerange.Window{From: r.window.From, To: r.window.From},
				"The %s in GPUPROC_MARKS came in bursts, so their rates are in doubt. Flush each line, as open(…, buffering=1) does.", name))
		}
		if len(total.falls) > 0 {
			notes = append(notes, noteOver(NoteMarks, total.falls[0],
				"At %s the %s in GPUPROC_MARKS fell, and are taken to have started over. Write a running total, from one rank.",
				clockTime(total.falls[0].To), name))
		}
	}
	add(&r.steps, "steps")
	add(&r.tokens, "tokens")
	return notes
}
