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
	// Launches says that the line queues kernels.
	Launches bool
	// Seconds includes PeerSeconds, in which other GPUs waited for this rank.
	Seconds, PeerSeconds float64

	moment *moment
}

// Lost returns the seconds of a GPU's step that the job's budget has given to a part. Host includes Compile.
type Lost func(gpu, step int, part Part) float64

// Costs shares the budget's losses out among the stacks, the most costly first.
// Time that the budget has elsewhere, such as start-up, goes to none.
func (c *Charges) Costs(lost Lost) (costs []Cost) {
	var own, peers pool
	for gpu := range c.gpus {
		for step := range c.gpus[gpu].Idle {
			shares, _ := c.waiting(gpu, step)
			byPart := map[Part]float64{Host: 1}
			for part, share := range c.Waits(gpu, step) {
				if part.inBudget() != Host {
					byPart[part], byPart[Host] = share, byPart[Host]-share
				}
			}
			forPeer := min(lost(gpu, step, Communication), c.behind(gpu, step)*c.length(step))
			if forPeer > slack*c.length(step) {
				slowest := slices.DeleteFunc(slices.Clone(c.shares[c.slowest[step]][step]), func(s weighted) bool { return !s.isOwnWork() })
				own.add(scaled(slowest, forPeer), 1)
				peers.add(slowest, 1)
			} else {
				forPeer = 0
			}
			for part, share := range byPart {
				seconds := lost(gpu, step, part)
				if part == Communication {
					seconds -= forPeer
				}
				byPart[part] = seconds / max(share, 1e-9)
			}
			for i, s := range shares {
				own.add(shares[i:i+1], byPart[s.part.inBudget()])
			}
		}
	}
	for _, s := range own.samples {
		if s.weight > 0 {
			cost := s.cost()
			cost.Seconds = s.weight
			if at, waitedFor := peers.at[s.moment]; waitedFor {
				cost.PeerSeconds = peers.samples[at].weight
			}
			costs = append(costs, cost)
		}
	}
	slices.SortStableFunc(costs, func(a, b Cost) int { return cmp.Compare(b.Seconds, a.Seconds) })
	return costs
}

func (p Part) inBudget() Part {
	if p == Compile {
		return Host
	}
	return p
}

func (m *moment) cost() Cost {
	line, whole := m.line(), slices.Concat(m.trainer, m.other)
	cost := Cost{PID: m.pid, Part: m.part, Line: line.Frame, Launches: m.activity == Launches, moment: m}
	for _, f := range whole {
		cost.Frames = append(cost.Frames, f.Frame)
	}
	if inner := whole[len(whole)-1]; inner != line {
		cost.Call = inner.Function
	}
	return cost
}

// Position is where a rank stayed.
type Position struct {
	Cost
	// Share is that of the rank's samples which were at this line.
	Share float64
	// Stuck says that the rank waited there for the GPU, a peer or its input, as one at rest does not.
	Stuck bool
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
		stuck := most.activity != Works || most.part == DataLoading || most.part == Checkpoint
		positions = append(positions, Position{Cost: most.cost(), Share: shareOf(most), Stuck: stuck})
	}
	return positions
}
