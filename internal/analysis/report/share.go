package report

import (
	"math"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// usage is the target's part of one GPU in a window.
type usage struct {
	// share and watts are over the measured time. joules is all that is known to have been used.
	share, watts, joules timerange.Measure
	// held is the share that is paid for: the scheduler's where there is one, and otherwise share. gpuWatts are the whole GPU's.
	held, gpuWatts    timerange.Measure
	shared, fromPower bool
}

// nearlyAll is the share of a GPU from which its profiling counters and classes describe the target.
const nearlyAll = 0.9

// isMixed reports whether others did so much on the GPU that its counters say little of the target.
func (u usage) isMixed() bool { return u.shared && !u.share.AtLeast(nearlyAll) }

// usage gives the target all of a GPU's energy, idle draw included, unless others have processes there.
func (s *target) usage(g *timerange.Series, w timerange.Window) usage {
	processes := s.ofGPU(g, presence...)
	others := processes.In(w).Where(func(p *timerange.Series) bool { return !s.owns(p) })
	u := usage{share: timerange.Exact(1), shared: len(others) > 0 && slices.ContainsFunc(processes, s.owns) && !s.wholeGPUs}
	if u.shared {
		u.share = s.shareOf(s.ofGPU(g, schema.ProcessGPUEnergy), w).Or(s.shareOf(s.ofGPU(g, schema.ProcessGPUUtilization), w))
	}
	u.share = u.share.Given(s.readings(g).Coverage(w)).Given(s.trust)

	energy := s.ofGPU(g, schema.HWEnergy)
	u.fromPower = len(energy) == 0 || energy.Get(schema.AttrGPUAttribution) == "estimated"
	power, leapt := s.ofGPU(g, schema.HWPower), s.energyLeaps(g).Overlap(w)
	unusable := len(energy) == 0 || lags(energy, power, w)
	if !unusable {
		// The counter is the only witness of the clock.
		u.share.Partial = u.share.Partial || energy.Coverage(w).Partial
	}
	if unusable || leapt {
		energy, u.fromPower = power, true
	}
	u.held, u.gpuWatts = u.share, energy.Rate(w)
	allocations := s.ofGPU(g, schema.GPUAllocation).Where(s.isAllocation)
	if allocated := allocations.Mean(w); allocated.OK && !s.several && u.share.OK {
		u.held.Float = opt.Some(steadyShare(allocated.Value, allocations.Peak().Value))
	}
	u.watts = u.gpuWatts.By(u.share)
	u.joules = u.watts.Times(w.Length())
	if u.joules.Partial {
		u.joules = energy.Increase(w).By(u.share)
	}
	return u
}

// steadyShare leaves out that an allocation's first and last reading are of an interval that it held in part.
func steadyShare(mean, peak float64) float64 {
	if mean > nearlyAll*peak {
		return max(mean, peak)
	}
	return mean
}

// isAllocation reports whether a scheduler's allocation is the target's.
func (s *target) isAllocation(a *timerange.Series) bool {
	return len(s.allocations) > 0 && isScheduled(a) && s.owns(a)
}

// energyLeaps returns the intervals in which a GPU's energy counter rose by more than the GPU can draw.
func (s *target) energyLeaps(g *timerange.Series) timerange.Windows {
	// A GPU passes its power limit for moments. Where the limit is not known, no GPU draws anyGPU watts.
	const overshoot, anyGPU = 1.5, 3000
	// A counter may be read a little later than its point says.
	const lateSeconds = 1
	watts := float64(anyGPU)
	if limit := s.ofGPU(g, schema.GPUPowerLimit).Peak(); limit.AtLeast(1) {
		watts = overshoot * max(limit.Value, s.ofGPU(g, schema.HWPower).Peak().Value)
	}
	return s.ofGPU(g, schema.HWEnergy).Leaps(watts, watts*lateSeconds)
}

// lags reports whether an energy counter that is stuck, or is updated less often than it is read, is off the power's integral.
func lags(energy, power timerange.Set, w timerange.Window) bool {
	counted, drawn := energy.Rate(w), power.Rate(w)
	rested := slices.ContainsFunc(energy, func(s *timerange.Series) bool { return s.Rested })
	return rested && drawn.OK && math.Abs(counted.Value-drawn.Value) > 0.02*drawn.Value && (!drawn.Partial || counted.Value == 0)
}

// shareOf returns the target's part of what all processes of a GPU have of a metric.
func (s *target) shareOf(set timerange.Set, w timerange.Window) timerange.Measure {
	all, own := set.Increase(w), set.Where(s.owns).Increase(w)
	// The target's processes need not have been there all the time, or at all.
	own.Coverage = all.Coverage
	if len(set.Where(s.owns)) > 0 {
		own.Float = own.Float.Or(opt.Some(0))
	}
	return own.Over(all)
}

// totalUsage adds up the GPUs. A GPU without data for the window makes the sum partial, and one without energy makes that absent.
func (s *target) totalUsage(w timerange.Window) (total usage) {
	lacksEnergy := false
	for i, g := range s.gpus {
		u := s.usage(g, w)
		lacksEnergy = lacksEnergy || (u.share.OK && len(s.ofGPU(g, schema.HWEnergy, schema.HWPower)) == 0)
		if i == 0 {
			total = u
			continue
		}
		total.share, total.watts, total.joules = total.share.Sum(u.share), total.watts.Sum(u.watts), total.joules.Sum(u.joules)
		total.held, total.shared, total.fromPower = total.held.Sum(u.held), total.shared || u.shared, total.fromPower || u.fromPower
	}
	if lacksEnergy {
		total.watts, total.joules = timerange.Measure{}, timerange.Measure{}
	}
	return total
}

// gpuMeasurer returns a value of one GPU over a window.
type gpuMeasurer func(*timerange.Series, timerange.Window) timerange.Measure

// ownUtilization is a GPU's utilization without that of other jobs.
func (s *target) ownUtilization(g *timerange.Series, w timerange.Window) timerange.Measure {
	whole, u := s.busy(g).Mean(w), s.usage(g, w)
	if !u.shared {
		return whole
	}
	return whole.By(s.shareOf(s.ofGPU(g, schema.ProcessGPUUtilization), w).Or(u.share))
}

// ownCounter returns the mean of a value that rests on a GPU's profiling counters, which cannot be split among processes.
func (s *target) ownCounter(m *schema.Metric) gpuMeasurer {
	return func(g *timerange.Series, w timerange.Window) timerange.Measure {
		if s.usage(g, w).isMixed() {
			return timerange.Measure{Coverage: timerange.Coverage{Partial: true}}
		}
		return s.ofGPU(g, m).Mean(w)
	}
}

func (s *target) mixedGPUs(w timerange.Window) timerange.Set {
	return s.gpus.Where(func(g *timerange.Series) bool { return s.usage(g, w).isMixed() })
}

func (s *target) hasSeveralHosts() bool {
	return len(s.gpus) > 0 && s.gpus[0].Host != s.gpus[len(s.gpus)-1].Host
}

// gpuLabel names a GPU, with its host if the target has several.
func (s *target) gpuLabel(g *timerange.Series) string {
	if s.hasSeveralHosts() {
		return g.Host + " GPU " + deviceOf(g).Name()
	}
	return "GPU " + deviceOf(g).Name()
}

func (s *target) gpuLabels(gpus timerange.Set) string {
	var labels []string
	for _, g := range gpus[:min(len(gpus), maxNotesPerKind)] {
		labels = append(labels, s.gpuLabel(g))
	}
	if len(gpus) > len(labels) {
		labels = append(labels, "and others")
	}
	return strings.Join(labels, ", ")
}

// counterNotes say which GPUs the values from profiling counters leave out.
func (s *target) counterNotes(w timerange.Window) (notes []Note) {
	if mixed := s.mixedGPUs(w); len(mixed) > 0 {
		notes = append(notes, noteOver(NoteSharedGPU, w,
			"Other processes also used %s. Energy, GPU-seconds and utilization are this run's estimated share (%s of %s). "+
				"Profiling counters and classes cannot be split, so they are left out there.",
			s.gpuLabels(mixed), unit.Percent(s.usage(mixed[0], w).share.Float), s.gpuLabel(mixed[0])))
	}
	lacking := s.gpus.Where(func(g *timerange.Series) bool { return len(s.realUtilization(g)) == 0 })
	if len(lacking) > 0 && len(lacking) < len(s.gpus) {
		notes = append(notes, noteOver(NoteMissingCounters, w,
			"There are no profiling counters of %s, so Real Utilization is that of %d of the %d GPUs.",
			s.gpuLabels(lacking), len(s.gpus)-len(lacking), len(s.gpus)))
	}
	return notes
}
