package stacks

import (
	"math"
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/stack"
)

// GPU is one of a job's GPUs.
type GPU struct {
	// PIDs are the ranks that use it.
	PIDs []int
	// Idle is the share of each step in which it ran no kernel, or NaN.
	Idle []float64
}

// levels is into how many ranges of idleness the steps are sorted. One step has too few samples to show the whole loop,
// so those that are about as idle are taken together. That still keeps a pause apart from the work around it.
const levels = 10

// Charges say whom each GPU's idle time is owed to.
type Charges struct {
	edges []float64
	gpus  []GPU
	byPID map[int][][]weighted
	// shares has, for each GPU and step, the samples with their shares of the idle time. They add up to 1 at most.
	shares [][][]weighted
	// own is the share of each step that a GPU loses to its own rank's host code, and slowest the GPU with the most of it.
	own     [][]float64
	slowest []int
	// distributed says of each GPU whether its rank was seen to work with others.
	distributed []bool
}

// Charge shares out the idle time of each GPU in each step. The edges of the steps are in seconds since 1970.
func (s *Samples) Charge(edges []float64, gpus []GPU) *Charges {
	c := &Charges{edges: edges, gpus: gpus, byPID: s.bySteps(edges)}
	c.slowest = make([]int, max(len(edges)-1, 0))
	for i, g := range gpus {
		c.shares, c.own = append(c.shares, c.shareOut(g)), append(c.own, make([]float64, len(g.Idle)))
		c.distributed = append(c.distributed, false)
		for step, shares := range c.shares[i] {
			for _, s := range shares {
				if s.isOwnWork() {
					c.own[i][step] += s.weight * g.Idle[step]
				}
			}
			if c.own[i][step] > c.own[c.slowest[step]][step] {
				c.slowest[step] = i
			}
			c.distributed[i] = c.distributed[i] || slices.ContainsFunc(c.seenIn(g, step), func(s weighted) bool {
				return s.trainer.has(func(f *place) bool { return f.distributed })
			})
		}
	}
	return c
}

func (c *Charges) length(step int) float64 { return c.edges[step+1] - c.edges[step] }

// isOwnWork is false for the calls in which a rank may be waiting for a peer.
func (m *moment) isOwnWork() bool { return m.activity == Works }

// behind returns the share of a step by which the slowest rank's host code took longer than that of a GPU's rank.
func (c *Charges) behind(gpu, step int) float64 {
	return c.own[c.slowest[step]][step] - c.own[gpu][step]
}

// waiting returns who has which share of a GPU's idle time in a step, and the share in which it waited for a slower peer.
// Where the collective runs on the host, that wait shows as idle time inside backward or any other call.
func (c *Charges) waiting(gpu, step int) (shares []weighted, forPeer float64) {
	shares = c.shares[gpu][step]
	idle := c.gpus[gpu].Idle[step]
	rest := idle - c.own[gpu][step]
	if !c.distributed[gpu] || !(rest > slack) || c.behind(gpu, step) <= slack {
		return shares, 0
	}
	peer := min(rest, c.behind(gpu, step))
	shares = slices.Clone(shares)
	for i, s := range shares {
		if !s.isOwnWork() {
			shares[i].weight *= 1 - peer/rest
		}
	}
	return shares, peer / idle
}

// Wait is what the stacks show of one GPU in one step.
type Wait struct {
	// Parts has each part's share of the idle time. What they leave is unexplained.
	Parts map[Part]float64
	// Sleeping is the share of the idle time within Host in which the rank slept.
	Sleeping float64
	// ForWorkers is that within DataLoading in which it waited for workers or threads, and did not load itself.
	ForWorkers float64
	// Stuck says that the rank has not moved since the step before from a wait for the GPU, a peer or a loader that sleeps.
	Stuck bool
}

// Wait returns what a GPU waited for in a step.
func (c *Charges) Wait(gpu, step int) Wait {
	shares, forPeer := c.waiting(gpu, step)
	w := Wait{Parts: map[Part]float64{}}
	if forPeer > 0 {
		w.Parts[Communication] = forPeer
	}
	for _, s := range shares {
		w.Parts[s.part] += s.weight
		if s.part == Host && s.sleeps() {
			w.Sleeping += s.weight
		} else if s.part == DataLoading && (s.trainer.waitsForInput() || s.restarts() || len(s.other) > 0) {
			w.ForWorkers += s.weight
		}
	}
	now, before := c.seenIn(c.gpus[gpu], step), c.seenIn(c.gpus[gpu], max(step-1, 0))
	w.Stuck = len(now) > 0 && !slices.ContainsFunc(append(before, now...), func(s weighted) bool {
		forLoader := s.trainer.waitsForInput() && s.trainer.part() == DataLoading && s.sleeps()
		return !forLoader && (s.activity == Works || s.state == stack.Interpreting || s.stack != now[0].stack)
	})
	return w
}

// seenIn returns the samples of a GPU's ranks in a step, as shares of it.
func (c *Charges) seenIn(g GPU, step int) (samples []weighted) {
	for _, pid := range g.PIDs {
		if steps := c.byPID[pid]; steps != nil {
			samples = append(samples, steps[step]...)
		}
	}
	return scaled(samples, 1)
}

// scaled changes weights so that they add up to a sum.
func scaled(samples []weighted, sum float64) []weighted {
	factor := sum / total(samples)
	for i := range samples {
		samples[i].weight *= factor
	}
	return samples
}

// pool adds up the weights of equal samples, and keeps the order in which they first came.
type pool struct {
	samples []weighted
	at      map[*moment]int
}

func (p *pool) add(samples []weighted, factor float64) {
	if p.at == nil {
		p.at = map[*moment]int{}
	}
	for _, s := range samples {
		if _, known := p.at[s.moment]; !known {
			p.at[s.moment], p.samples = len(p.samples), append(p.samples, weighted{moment: s.moment})
		}
		p.samples[p.at[s.moment]].weight += factor * s.weight
	}
}

func (c *Charges) shareOut(g GPU) [][]weighted {
	shares := make([][]weighted, len(g.Idle))
	var alike [levels + 1][]int
	for step, idle := range g.Idle {
		if shares[step] = c.seenIn(g, step); len(shares[step]) > 0 && !math.IsNaN(idle) {
			level := int(math.Round(min(max(idle, 0), 1) * levels))
			alike[level] = append(alike[level], step)
		} else {
			shares[step] = nil
		}
	}
	for _, steps := range alike {
		var seen pool
		idle := 0.0
		for _, step := range steps {
			seen.add(shares[step], c.length(step))
			idle += g.Idle[step] * c.length(step)
		}
		if len(steps) == 0 {
			continue
		}
		idle /= total(seen.samples)
		chances := idleChances(scaled(seen.samples, 1), idle)
		usual := charged(seen.samples, chances)
		explained := min(total(usual)/max(idle, 1e-9), 1)
		usual = scaled(usual, explained)
		for _, step := range steps {
			if own := charged(shares[step], chances); len(own) > 0 {
				shares[step] = scaled(own, explained)
			} else {
				shares[step] = usual
			}
		}
	}
	return shares
}

func charged(samples []weighted, chances map[*moment]float64) (idle []weighted) {
	for _, s := range samples {
		if weight := s.weight * chances[s.moment]; weight > 1e-9 {
			idle = append(idle, weighted{s.moment, weight})
		}
	}
	return idle
}
