package timerange

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/otlp/reader"
)

// Window is a stretch of time, in seconds since 1970.
type Window struct{ From, To float64 }

var (
	// Always holds all of time.
	Always = Window{From: math.Inf(-1), To: math.Inf(1)}
	// Never is empty, and adds nothing to a Hull.
	Never = Window{From: math.Inf(1), To: math.Inf(-1)}
)

// Seconds converts a time.
func Seconds(t time.Time) float64 { return reader.Seconds(t) }

// Time is the reverse of Seconds, to the millisecond.
func Time(seconds float64) time.Time { return reader.Time(seconds).Round(time.Millisecond) }

// Length is 0 for an empty window.
func (w Window) Length() float64 { return max(w.To-w.From, 0) }

// Within returns the part of w that lies in other.
func (w Window) Within(other Window) Window {
	return Window{From: max(w.From, other.From), To: min(w.To, other.To)}
}

// Hull returns the shortest window that holds both.
func (w Window) Hull(other Window) Window {
	return Window{From: min(w.From, other.From), To: max(w.To, other.To)}
}

// rounding is less than any interval, and more than the error of a time that has been converted.
const rounding = 2e-3

// Overlaps reports whether the two share more than an edge.
func (w Window) Overlaps(other Window) bool { return w.Within(other).Length() > rounding }

// Holds reports whether other lies in w.
func (w Window) Holds(other Window) bool {
	return other.From >= w.From-rounding && other.To <= w.To+rounding
}

// Bins cuts the window into n.
func (w Window) Bins(n int) []Window {
	bins, step := make([]Window, n), w.Length()/float64(n)
	for i := range bins {
		bins[i] = Window{From: w.From + float64(i)*step, To: w.From + float64(i+1)*step}
	}
	return bins
}

// Windows are in order and do not touch.
type Windows []Window

// Union merges any windows. It reorders its argument.
func Union(all []Window) (merged Windows) {
	slices.SortFunc(all, func(a, b Window) int { return cmp.Compare(a.From, b.From) })
	for _, w := range all {
		merged = merged.extended(w)
	}
	return merged
}

// extended adds a window that does not begin before the last one does.
func (ws Windows) extended(w Window) Windows {
	if n := len(ws); n > 0 && w.From <= ws[n-1].To+rounding {
		ws[n-1].To = max(ws[n-1].To, w.To)
		return ws
	}
	return append(ws, w)
}

// Length is the sum of the lengths.
func (ws Windows) Length() (length float64) {
	for _, w := range ws {
		length += w.Length()
	}
	return length
}

// Within returns the parts that lie in a window.
func (ws Windows) Within(w Window) (parts Windows) {
	for _, own := range ws {
		if part := own.Within(w); part.Length() > 0 {
			parts = append(parts, part)
		}
	}
	return parts
}

// Missing returns the parts of a window that the windows leave out.
func (ws Windows) Missing(w Window) (missing Windows) {
	edge := w.From
	for _, part := range append(ws.Within(w), Window{From: w.To, To: w.To}) {
		if part.From-edge > rounding {
			missing = append(missing, Window{From: edge, To: part.From})
		}
		edge = part.To
	}
	return missing
}

// Overlap reports whether any of the windows overlaps w.
func (ws Windows) Overlap(w Window) bool { return slices.ContainsFunc(ws, w.Overlaps) }
