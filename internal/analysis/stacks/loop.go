package stacks

import (
	"cmp"
	"slices"
)

// A training step is often shorter than a reading of the GPU, so time cannot say which samples met an idle GPU.
// The source can: sorted by their lines, the stacks stand in the order in which a loop passes them. The GPU's queue is
// empty after a line that waits for it, and any idle time ends at a launch. So idle time goes, until it is used up, to
//
//  1. host code that follows a wait for the GPU, the earliest first,
//  2. host code that follows a launch, the latest first, unless the queue outlasts it,
//  3. the launches themselves,
//  4. copies and other calls that wait first and work then.
//
// A line that only waits for the GPU gets nothing, and neither does host code that the queue outlasts.
const (
	afterWait = iota
	afterLaunch
	launching
	blocking
	tiers
)

// slack is the share of the time by which samples and readings may disagree without meaning anything.
const slack = 0.02

// sequence is statements that take idle time one after another. Each statement is the samples inside it.
type sequence [][]weighted

func total(samples []weighted) (sum float64) {
	for _, s := range samples {
		sum += s.weight
	}
	return sum
}

func (q sequence) total() (sum float64) {
	for _, statement := range q {
		sum += total(statement)
	}
	return sum
}

// idleChances returns, for each kind of sample, the share of its time in which the GPU was idle.
// The weights of the samples are shares of the time, as idle is.
func idleChances(samples []weighted, idle float64) map[*moment]float64 {
	chances := map[*moment]float64{}
	for _, tier := range arrange(samples, 1-idle) {
		room := 0.0
		for _, q := range tier {
			room += q.total()
		}
		given := min(idle, room)
		idle -= given
		for _, q := range tier {
			left := given * q.total() / room
			for _, statement := range q {
				taken := min(left, total(statement))
				left -= taken
				chance := taken / total(statement)
				for _, s := range statement {
					chances[s.moment] = chance
				}
			}
		}
	}
	return chances
}

// arrange sorts the samples into the tiers.
func arrange(samples []weighted, busy float64) (all [tiers][]sequence) {
	slices.SortStableFunc(samples, func(a, b weighted) int {
		return cmp.Or(slices.CompareFunc(a.trainer, b.trainer, comparePlaces), cmp.Compare(a.activity, b.activity))
	})
	hidden := hiddenWait(samples, busy)
	activityOf := func(s weighted) Activity {
		if s.mayWait && s.trainer[len(s.trainer)-1] == hidden {
			return Blocks
		}
		return s.activity
	}
	touchesGPU := func(s weighted) bool { return activityOf(s) != Works }
	first := slices.IndexFunc(samples, touchesGPU)
	if first < 0 {
		all[afterWait] = []sequence{{samples}}
		return all
	}
	// The loop is cut open at a sample that touches the GPU, which then stands at both of its ends.
	loop := slices.Concat(samples[first:], samples[:first+1])
	for i := 0; i < len(samples); {
		before := loop[i]
		switch activityOf(before) {
		case Launches:
			all[launching] = append(all[launching], sequence{{before}})
		case Blocks:
			all[blocking] = append(all[blocking], sequence{{before}})
		}
		next := i + 1 + slices.IndexFunc(loop[i+1:], touchesGPU)
		if run := loop[i+1 : next]; len(run) > 0 {
			q, tier := statementsOf(run, before, loop[next]), afterWait
			if before.activity == Launches {
				slices.Reverse(q)
				tier = afterLaunch
			}
			if tier == afterWait || !outlasted(samples, (first+i+1)%len(samples), total(run), busy, activityOf) {
				all[tier] = append(all[tier], q)
			}
		}
		i = next
	}
	return all
}

// hiddenWait finds the line that waits for the GPU in a loop where no known call does: one that spins in C without
// the GIL for about as long as the GPU is busy. Indexing with a tensor waits so, and so do many extensions.
func hiddenWait(samples []weighted, busy float64) (line *place) {
	known, spins := 0.0, map[*place]float64{}
	for _, s := range samples {
		if s.waits() {
			known += s.weight
		} else if s.mayWait {
			spins[s.trainer[len(s.trainer)-1]] += s.weight
		}
	}
	for _, s := range samples {
		inner := s.trainer[len(s.trainer)-1]
		if share := spins[inner]; known <= slack && share > max(busy/2, spins[line]) && share <= busy+4*slack {
			line = inner
		}
	}
	return line
}

func (m *moment) waits() bool { return m.activity == Syncs || m.activity == Blocks }

// outlasted reports whether the GPU was busy for long enough to cover the loop from a sample up to the end of the next wait.
// own is the share of the host code that begins there. A wait ends late on a crowded host, so it need not be covered whole.
func outlasted(samples []weighted, from int, own, busy float64, activityOf func(weighted) Activity) bool {
	covered, waited := 0.0, 0.0
	for i := range samples {
		s := samples[(from+i)%len(samples)]
		if a := activityOf(s); a == Syncs || a == Blocks {
			waited += s.weight
		} else if waited > slack {
			break
		}
		covered += s.weight
	}
	return waited > slack && covered <= busy+slack+min(own, waited)/4
}

// statementsOf groups host code by the statement of the loop that it is part of. Deeper down there may be other loops,
// such as one over a batch's items, in which the order of the lines means nothing.
func statementsOf(run []weighted, before, after weighted) (q sequence) {
	start := 0
	for i := 1; i <= len(run); i++ {
		head := run[start].trainer
		depth := max(sharedDepth(head, before.trainer), sharedDepth(head, after.trainer))
		if i == len(run) || sharedDepth(head, run[i].trainer) < min(depth+1, len(head)) {
			q, start = append(q, run[start:i]), i
		}
	}
	return q
}

func sharedDepth(a, b path) (depth int) {
	for depth < min(len(a), len(b)) && a[depth] == b[depth] {
		depth++
	}
	return depth
}

func comparePlaces(a, b *place) int {
	if a == b {
		return 0
	}
	if a.File == b.File && a.Function == b.Function {
		return cmp.Compare(a.Line, b.Line)
	}
	return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Function, b.Function))
}
