package timerange

import (
	"math"
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
)

// Series is one series over the run.
type Series struct {
	*reader.Series
	// Peak is the highest value within the run, and Last the latest one.
	Peak, Last opt.Float
	// Unseen is what a counter had counted at its first reading, if that is in no window.
	Unseen float64
	// Rested says that the counter has stood still between two readings.
	Rested bool

	data     *Data
	curve    curve
	measured Windows
	// alive is set on the sum of several processes' series. It adds up the seconds in which they were measured.
	alive curve
	// doubts adds up the samples' Doubt.
	doubts curve
	// bridges are what a counter rose across its gaps, and resets the intervals in which it started over.
	bridges []bridge
	resets  Windows
}

type bridge struct {
	Window
	rise float64
}

// maxStretches bounds the measured stretches, the bridges and the resets of one series, each.
const maxStretches = 256

// Span is from the first reading to the last.
func (s *Series) Span() Window { return Window{From: s.curve[0].At, To: s.curve[len(s.curve)-1].At} }

// Resets returns the intervals in which the counter started over.
func (s *Series) Resets() Windows { return s.resets }

// Gaps returns the times between the first reading and the last that were not measured.
func (s *Series) Gaps() Windows { return s.measured.Missing(s.Span()) }

func (s *Series) add(sample *reader.Sample) {
	if run := s.data.run; sample.At >= run.From && sample.At <= run.To {
		s.Peak, s.Last = s.Peak.Max(opt.Some(sample.Value)), opt.Some(sample.Value)
	}
	if sample.Interval == reader.First {
		s.begin(sample)
		return
	}
	if sample.RevokesFirst {
		s.revokeFirst(sample.From)
	}

	interval := Window{From: sample.From, To: sample.At}
	if sample.Reset {
		s.resets = s.resets.extended(interval)
		if n := len(s.resets); n > maxStretches {
			s.resets = append(s.resets[:n-2], s.resets[n-2].Hull(s.resets[n-1]))
		}
	}
	s.addDoubt(interval, sample.Doubt)
	switch {
	case !s.IsCounter() && sample.Interval == reader.Measured:
		s.measure(interval, sample.Value*interval.Length())
	case sample.Interval == reader.Measured && sample.Rise.OK:
		s.measure(interval, sample.Rise.Value)
		s.Rested = s.Rested || sample.Rise.Value == 0
	default:
		s.skip(interval, sample.Rise)
	}
}

// begin counts all of a counter that started during the run.
func (s *Series) begin(sample *reader.Sample) {
	since := Window{From: s.Started, To: sample.At}
	if !s.IsCounter() || since.From <= s.data.Span.From || since.Length() == 0 {
		s.curve, s.Unseen = curve{{At: sample.At}}, sample.Value
		return
	}
	s.curve = curve{{At: since.From}}
	if reader.IsGap(since.Length(), max(s.Step(), 1)) {
		s.skip(since, opt.Some(sample.Value))
	} else {
		s.measure(since, sample.Value)
	}
}

// revokeFirst turns the latest interval, which ends at a time, into a gap.
func (s *Series) revokeFirst(end float64) {
	n := len(s.curve)
	interval, rise := Window{From: s.curve[n-2].At, To: end}, s.curve[n-1].Total-s.curve[n-2].Total
	s.curve, s.measured = s.curve[:n-1], s.measured.Within(Window{From: Always.From, To: interval.From})
	s.skip(interval, opt.Float{Value: rise, OK: s.IsCounter() && len(s.resets) == 0})
}

func (s *Series) measure(interval Window, amount float64) {
	s.curve = s.curve.add(Point{At: interval.To, Total: s.curve[len(s.curve)-1].Total + amount}, s.data.pins)
	s.measured = s.measured.extended(interval)
	if len(s.measured) > maxStretches {
		s.forgetShortestStretch()
	}
}

func (s *Series) addDoubt(interval Window, doubt float64) {
	if doubt == 0 {
		return
	}
	var total float64
	if len(s.doubts) > 0 {
		total = s.doubts.at(Always.To)
	}
	s.doubts = s.doubts.add(Point{At: interval.From + rounding, Total: total}, nil).add(Point{At: interval.To, Total: total + doubt}, nil)
}

// forgetShortestStretch makes room. The stretch then counts as not measured.
func (s *Series) forgetShortestStretch() {
	shortest := 0
	for i, w := range s.measured[:len(s.measured)-1] {
		if w.Length() < s.measured[shortest].Length() {
			shortest = i
		}
	}
	s.measured = slices.Delete(s.measured, shortest, shortest+1)
}

func (s *Series) skip(interval Window, rise opt.Float) {
	s.curve = s.curve.add(Point{At: interval.To, Total: s.curve[len(s.curve)-1].Total}, s.data.pins)
	if rise.OK && len(s.bridges) < maxStretches {
		s.bridges = append(s.bridges, bridge{Window: interval, rise: rise.Value})
	}
}

// over returns the running sum's rise in the measured parts of a window, and their length.
func (s *Series) over(w Window) (total, seconds float64) {
	for _, stretch := range s.measured {
		if part := stretch.Within(w); part.Length() > 0 {
			total, seconds = total+s.curve.at(part.To)-s.curve.at(part.From), seconds+part.Length()
		}
	}
	return total, seconds
}

// bridged returns what the counter rose across the gaps that lie wholly in a window.
func (s *Series) bridged(w Window) (rise float64) {
	for _, b := range s.bridges {
		if w.Holds(b.Window) {
			rise += b.rise
		}
	}
	return rise
}

// tolerableDoubt is the share of an integral or a rise that may be in doubt.
const tolerableDoubt = 0.01

// disturbed reports whether the series has a gap or a reset in a window, or its values or times there
// cannot be trusted. total and seconds are what over returned.
func (s *Series) disturbed(w Window, total, seconds float64) bool {
	if len(s.doubts) > 0 && math.Abs(s.doubts.at(w.To)-s.doubts.at(w.From)) > tolerableDoubt*math.Abs(total) {
		return true
	}
	return w.Within(s.Span()).Length()-seconds > rounding || s.resets.Overlap(w) || s.data.steppedBefore(s.Host, w.To)
}
