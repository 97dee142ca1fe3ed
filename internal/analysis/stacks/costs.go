package stacks

import (
	"cmp"
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/stack"
)

// Cost is the GPU time that was lost at one stack.
type Cost struct {
	PID  int
	Part Part
	// Line is the user's innermost frame, and Call the function of a library that it is in, if any.
	Line stack.Frame
	Call string
	// Frames are the rank's, followed by those of the worker that it waited for.
	Frames []stack.Frame
	// Outline has the user's frames, and of each run of a library's frames the first and the last.
	Outline []stack.Frame
	// Launches says that the line queues kernels, and Sleeps that whoever runs it was asleep.
	Launches, Sleeps bool
	// Seconds includes PeerSeconds, in which other GPUs waited for this rank.
	Seconds, PeerSeconds float64

	moment *moment
}

// Lost returns the seconds of a GPU's step that the job's budget has given to a part. Host includes Compile.
type Lost func(gpu, step int, part Part) float64

// Costs shares the budget's losses out among the stacks, the most costly first.
// Time that the budget has elsewhere, such as start-up, goes to none.
func (c *Charges) Costs(lost Lost) (costs []Cost) {
	own, peers := map[Part]*pool{}, map[Part]*pool{}
	for _, part := range budgetParts {
		own[part], peers[part] = &pool{}, &pool{}
	}
	for gpu := range c.gpus {
		for step := range c.gpus[gpu].Idle {
			forPeer := min(lost(gpu, step, Communication), c.behind(gpu, step)*c.length(step))
			if forPeer <= slack*c.length(step) {
				forPeer = 0
			}
			for _, s := range scaled(where(c.shares[c.slowest[step]][step], (*moment).isOwnWork), forPeer) {
				own[s.part.inBudget()].add([]weighted{s}, 1)
				peers[s.part.inBudget()].add([]weighted{s}, 1)
			}
			shares, waited := c.waiting(gpu, step)
			unexplained := max(1-waited-total(shares), 0)
			for _, part := range budgetParts {
				seconds, samples := lost(gpu, step, part), where(shares, func(m *moment) bool { return m.part.inBudget() == part })
				switch {
				case part == Host:
					seconds *= total(samples) / max(total(samples)+unexplained, 1e-9)
				case part == Communication:
					seconds -= forPeer
				case part == Checkpoint && len(samples) == 0: // A save that no framework makes is known by its writes.
					samples = where(shares, func(m *moment) bool { return m.part == Host && m.isOwnWork() })
				}
				own[part].add(scaled(samples, seconds), 1)
			}
		}
	}
	for _, part := range budgetParts {
		for _, s := range own[part].samples {
			if s.weight <= 0 {
				continue
			}
			cost := s.cost()
			cost.Seconds = s.weight
			if s.part != Compile {
				cost.Part = part
			}
			if at, waitedFor := peers[part].at[s.moment]; waitedFor {
				cost.PeerSeconds = peers[part].samples[at].weight
			}
			costs = append(costs, cost)
		}
	}
	slices.SortStableFunc(costs, func(a, b Cost) int { return cmp.Compare(b.Seconds, a.Seconds) })
	return costs
}

var budgetParts = []Part{Host, DataLoading, Checkpoint, Communication, Transfer}

func where(samples []weighted, keep func(*moment) bool) (kept []weighted) {
	for _, s := range samples {
		if keep(s.moment) && s.weight > 0 {
			kept = append(kept, s)
		}
	}
	return kept
}

func (p Part) inBudget() Part {
	if p == Compile {
		return Host
	}
	return p
}

func (m *moment) cost() Cost {
	line, whole := m.line(), slices.Concat(m.trainer, m.other)
	cost := Cost{PID: m.pid, Part: m.part, Line: line.Frame, Launches: m.activity == Launches, Sleeps: m.sleeps(), moment: m}
	for i, f := range whole {
		cost.Frames = append(cost.Frames, f.Frame)
		if f.own || f == line || i == 0 || i == len(whole)-1 || whole[i-1].own || whole[i+1].own {
			cost.Outline = append(cost.Outline, f.Frame)
		}
	}
	if inner := whole[len(whole)-1]; inner != line {
		cost.Call = inner.Function
	}
	return cost
}

// Position is where a rank stayed.
type Position struct {
	Cost
	// ForOthers says that it waited there for the GPU or a peer.
	ForOthers bool
}

// Positions returns the line at which each rank was the most between two times.
func (s *Samples) Positions(from, to float64) (positions []Position) {
	byPID := s.bySteps([]float64{from, to})
	for _, pid := range s.PIDs() {
		if byPID[pid] == nil {
			continue
		}
		// The workers that a rank waits for may be at many lines, so its own line decides whether it stays.
		samples, atLine := scaled(byPID[pid][0], 1), map[*place]float64{}
		var usual pool
		usual.add(samples, 1)
		for _, sample := range samples {
			line, _ := sample.trainer.line()
			atLine[line] += sample.weight
		}
		shareOf := func(w weighted) float64 { line, _ := w.trainer.line(); return atLine[line] }
		most := slices.MaxFunc(usual.samples, func(a, b weighted) int {
			return cmp.Or(cmp.Compare(shareOf(a), shareOf(b)), cmp.Compare(a.weight, b.weight))
		})
		positions = append(positions, Position{Cost: most.cost(), ForOthers: most.activity != Works})
	}
	return positions
}
