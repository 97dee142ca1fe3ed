package reader

import (
	"math"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// Interval says what is known of the time between a sample and the one before it.
type Interval uint8

const (
	// First means that the series begins with the sample.
	First Interval = iota
	// Measured means that the sample describes all of that time.
	Measured
	// Gap means that the time was not measured. A counter may still know its rise across it.
	Gap
	// Ended means that the sample is a staleness marker, and has no value.
	Ended
)

// Sample is one point of a series.
type Sample struct {
	Series *Series
	// From is the time of the reading before, and At this sample's.
	From, At float64
	Interval Interval
	Value    float64

	// Doubt is by how much a gauge's integral would differ, had the value before it held through a
	// collection that is missing from a Measured interval. On an energy counter it is what the rise
	// lacks if an odd interval has used as much as a usual one, as after a small step of the clock.
	Doubt float64

	// Rise is what a counter has added since From. It is absent if that is not known.
	Rise opt.Float
	// Reset says that the counter has started over since From. What it counted before that is not in Rise.
	Reset bool
	// RevokesFirst says that the series' first interval, which was given as Measured, has turned out to be a Gap.
	RevokesFirst bool
}

// advance takes a point and fills in its sample. It reports false for a point
// that is a duplicate or comes too late.
func (s *Series) advance(p *point, c *clock, sample *Sample) bool {
	at := p.at + c.offset
	if s.readings > 0 && at <= s.at {
		return false
	}
	*sample = Sample{Series: s, From: s.at, At: at, Value: p.value.Value}
	if !p.value.OK {
		sample.Interval = Ended
		s.endedAt = s.endedAt.Or(opt.Some(at))
		return true
	}

	if s.readings == 0 {
		sample.From = at
	} else {
		s.judgeInterval(sample, c)
		if s.IsCounter() {
			s.countRise(sample, p, c)
		}
		if s.Metric == schema.HWEnergy {
			s.doubtClock(sample)
		}
	}
	if p.start != 0 && (s.readings == 0 || sample.Reset) {
		s.Started = p.start + c.offset
	}
	s.at, s.value, s.start, s.steps, s.endedAt = at, p.value.Value, p.start, c.steps, opt.Float{}
	s.readings++
	return true
}

func (s *Series) judgeInterval(sample *Sample, c *clock) {
	interval, step := sample.At-sample.From, s.cadence.step
	sample.Interval = Measured
	// The processor ends a GPU's scores when the GPU misses one collection, as it does while a process opens it. That is no gap.
	isScore := s.Metric == schema.GPURealUtilization || s.Metric == schema.GPUFLOPUtilization
	if (s.endedBefore(sample.At) && !isScore) || s.steps != c.steps || (step > 0 && IsGap(interval, step)) {
		sample.Interval = Gap
	}

	if sample.Interval == Measured && step > 0 && interval > 1.5*step && !s.IsCounter() {
		sample.Doubt = (interval - step) * (s.value - sample.Value)
	}

	sample.RevokesFirst = s.unjudged > 0 && IsGap(s.unjudged, interval)
	s.unjudged = 0
	if step == 0 && sample.Interval == Measured {
		s.unjudged = interval
	}
	s.cadence.observe(interval)
}

// Fell reports whether a counter has gone down. VictoriaMetrics stores decimals, and can give one value back with other last digits.
func Fell(before, after float64) bool {
	const precision = 1e-10
	return after < before-precision*math.Abs(before)
}

func (s *Series) countRise(sample *Sample, p *point, c *clock) {
	beforeZero := s.beforeZero
	s.beforeZero = opt.Float{}
	startedAnew := s.startedAnew(p, c)

	switch {
	case !startedAnew && beforeZero.OK && sample.Value >= beforeZero.Value:
		// The 0 was a missing sample that some source filled in, and the counter has gone on.
		sample.Rise = opt.Some(sample.Value - beforeZero.Value)
	case !startedAnew && !Fell(s.value, sample.Value):
		sample.Rise = opt.Some(max(sample.Value-s.value, 0))
	default:
		sample.Reset = true
		// A fall that no start time explains may be a wrap or a glitch, and its value all that was ever counted.
		explained := startedAnew || p.start == 0
		sample.Rise = opt.Float{Value: sample.Value, OK: explained && s.steps == c.steps}
		s.beforeZero = opt.Float{Value: s.value, OK: sample.Value == 0 && s.value > 0}
	}
}

// doubtClock holds an interval's energy against the power of the interval before it.
func (s *Series) doubtClock(sample *Sample) {
	interval, rise, watts := sample.At-sample.From, sample.Rise.Value, s.watts
	s.watts = 0
	if sample.Interval != Measured || sample.Reset || rise == 0 {
		return
	}
	byClock, byStep := watts*interval-rise, watts*s.cadence.step-rise
	if watts > 0 && math.Abs(byStep) < math.Abs(byClock)/4 {
		sample.Doubt = byClock
		return
	}
	s.watts = rise / interval
}
