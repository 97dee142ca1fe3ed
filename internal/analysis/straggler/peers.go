package straggler

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"unicode"
)

// reading is what a GPU did in a step, or on average in several.
type reading struct{ busy, work, clock, memory float64 }

func (g *trace) at(step int) reading {
	return reading{busy: g.Utilization.at(step), work: g.work[step], clock: g.Clock.at(step)}
}

func (g *trace) over(steps []int, statistic func([]float64) float64) reading {
	return reading{
		busy: statistic(g.Utilization.in(steps)), work: statistic(g.work.in(steps)), clock: statistic(g.Clock.in(steps)),
		memory: statistic(g.Memory.in(steps)),
	}
}

func (a reading) dividedBy(b reading) reading {
	return reading{busy: a.busy / b.busy, work: a.work / b.work, clock: a.clock / b.clock}
}

// typical returns the middle of some readings. Up to half of them may be stragglers', which have more work,
// less utilization or a lower clock.
func typical(all []reading) reading {
	return reading{
		busy:  highMedian(each(all, func(r reading) float64 { return r.busy })),
		work:  lowMedian(each(all, func(r reading) float64 { return r.work })),
		clock: highMedian(each(all, func(r reading) float64 { return r.clock })),
	}
}

// spread returns the median distance of some readings from their middle, as a share of that.
func spread(all []reading) reading {
	center := typical(all)
	distance := func(value func(reading) float64) float64 {
		return lowMedian(each(all, func(r reading) float64 { return math.Abs(value(r)/value(center) - 1) }))
	}
	return reading{
		busy:  distance(func(r reading) float64 { return r.busy }),
		work:  distance(func(r reading) float64 { return r.work }),
		clock: distance(func(r reading) float64 { return r.clock }),
	}
}

// byProgram groups the GPUs of one model that run one program. Ranks may have their numbers in their titles.
func byProgram(gpus []*trace) (groups [][]*trace) {
	positions := map[string]int{}
	for _, g := range gpus {
		key := g.Model + "\x00" + g.role()
		if _, known := positions[key]; !known {
			positions[key], groups = len(groups), append(groups, nil)
		}
		groups[positions[key]] = append(groups[positions[key]], g)
	}
	return groups
}

func (g *trace) role() string {
	return strings.Join(strings.FieldsFunc(g.Program, unicode.IsDigit), "")
}

// mostApart is the share by which the memory of two replicas may differ.
const mostApart = 0.03

// byMemory splits a group into replicas. Those hold about the same amount of memory, and pipeline stages do not.
func (r *run) byMemory(group []*trace, steps []int) (groups [][]*trace) {
	// The first rank often keeps a little more, such as what it gathers for logging.
	const extraOfFirst = 2.5e9
	for _, g := range group {
		g.memory = lowMedian(g.Memory.in(steps))
	}
	group = where(group, func(g *trace) bool { return g.memory > 0 })
	slices.SortStableFunc(group, func(a, b *trace) int { return cmp.Compare(a.memory, b.memory) })
	isApart := func(less, more *trace) bool {
		extra := more.memory - less.memory
		return extra > mostApart*more.memory && !(r.isFirst(more) && extra <= extraOfFirst && len(group) > 2)
	}
	from := 0
	for i := 1; i <= len(group); i++ {
		if i == len(group) || isApart(group[i-1], group[i]) {
			groups, from = append(groups, group[from:i]), i
		}
	}
	return groups
}

func (r *run) isFirst(g *trace) bool { return g.Rank == 0 || (g.Rank < 0 && g == r.gpus[0]) }

// isRegular reports whether most GPUs are in groups of about one size.
func isRegular(groups [][]*trace, size int) bool {
	const beyondChance = 8
	var all, alike int
	for _, group := range groups {
		all += len(group)
		if 4*min(len(group), size) >= 3*max(len(group), size) {
			alike += len(group)
		}
	}
	return size >= beyondChance || 3*alike >= 2*all
}

// inStep returns the steps in which most of a group computes. In the others the job starts, saves, or lets one rank evaluate.
func (r *run) inStep(group []*trace) []int {
	return where(span(0, r.steps), func(step int) bool {
		computing := 0
		for _, g := range group {
			if g.Utilization.at(step) >= 0.2 && !r.rests(g, step) {
				computing++
			}
		}
		return computing >= 2 && 2*computing > len(group)
	})
}
