package report

import "github.com/gpuproc/gpuproc/internal/store/timerange"

// progress is a running total that a job wrote to GPUPROC_MARKS, made to rise only.
type progress struct {
	points []timerange.Point
	// fromZero says that the total is known to have begun at 0.
	fromZero bool
	// written is the value of the latest line.
	written float64
	// spacing is the least time between the points that are kept. It grows with the run.
	spacing float64
	// edges are the times at which stages began. The points next to them always stay.
	edges []float64
	// falls are the times in which the total started over, or a line came out of order.
	falls []timerange.Window
	// buffered says that the totals are right, and their times are not.
	buffered bool
	// cut says that the last lines were not read.
	cut bool
}

const (
	maxProgressPoints = 4096
	// sameMoment is the time, in seconds, within which two lines count as written together.
	sameMoment = 0.1
	// leastProgressSpan keeps lines that a buffer let out at once from making a rate.
	leastProgressSpan = 0.3
	// farMore is the factor by which a pace stands out from that beside it.
	farMore = 10
)

func (p *progress) add(at, value float64) {
	if len(p.points) == 0 {
		p.points, p.written = append(p.points, timerange.Point{At: at, Total: value}), value
		return
	}
	last, rise := p.points[len(p.points)-1], value-p.written
	if rise < 0 || at < last.At {
		rise = value
		fall := timerange.Window{From: min(at, last.At) - sameMoment/10, To: max(at, last.At)}
		if n := len(p.falls); n < maxProgressPoints {
			p.falls = append(p.falls, fall)
		} else {
			p.falls[n-1] = p.falls[n-1].Hull(fall)
		}
	}
	if at < last.At {
		return
	}
	p.points, p.written = append(p.points, timerange.Point{At: at, Total: last.Total + rise}), value
	if len(p.points) >= maxProgressPoints {
		p.thin()
	}
}
