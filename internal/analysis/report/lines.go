package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/analysis/stacks"
	"github.com/gpuproc/gpuproc/internal/model/stack"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// NoteStacks says why Python stacks could not be read.
const NoteStacks NoteKind = "stacks"

// Stacks is what a job's Python stacks add to its report.
type Stacks struct {
	// Lines are where the GPUs waited, the most costly first. A line has an entry for each rank.
	Lines []SourceLine `json:"lines,omitempty"`
	// RankLines say where each rank stands, if the GPUs have stopped working. One that differs from the others comes first.
	RankLines []SourceLine `json:"rank_lines,omitempty"`
	// Costs has all of the lost time by whole stacks, and Ranks the rank of each of their processes that has one.
	Costs []stacks.Cost `json:"-"`
	Ranks map[int]*int  `json:"-"`
}

// SourceLine is a line of Python in one rank.
type SourceLine struct {
	stack.Frame
	// Call is the function of a library in which the line spends the most.
	Call string `json:"call,omitempty"`
	Rank *int   `json:"rank,omitempty"`
	PID  int    `json:"pid"`
	// Part is that of the budget.
	Part string `json:"part"`
	// GPUSeconds includes the time in which other ranks waited for this one.
	GPUSeconds float64 `json:"gpu_seconds,omitempty"`
	Differs    bool    `json:"differs,omitempty"`
}

var budgetParts = map[stacks.Part]judge.Part{
	stacks.Host: judge.Host, stacks.Compile: judge.Host, stacks.DataLoading: judge.DataLoading, stacks.Checkpoint: judge.Checkpoint,
	stacks.Communication: judge.Communication, stacks.Transfer: judge.Transfer,
}

// sampled is a job whose stacks were read.
type sampled struct {
	*stacks.Samples
	job     *judge.Job
	charges *stacks.Charges
	ranks   map[int]*int
}

// addWaits gives the judge what the stacks say of each GPU's idle time. It returns nil without any.
func (s *target) addWaits(job *judge.Job) *sampled {
	j := &sampled{Samples: &s.marks.stacks, job: job, ranks: map[int]*int{}}
	all, steps := j.PIDs(), len(job.Edges)-1
	if len(all) == 0 || steps < 1 || s.several {
		return nil
	}
	gpus := make([]stacks.GPU, len(job.GPUs))
	for i, g := range job.GPUs {
		for _, p := range s.data.Of(presence...).With(id, g.ID).Where(s.owns).By(pid) {
			if number, _ := strconv.Atoi(p.Get(pid)); slices.Contains(all, number) {
				gpus[i].PIDs = append(gpus[i].PIDs, number)
				if g.Rank >= 0 {
					j.ranks[number] = &g.Rank
				}
			}
		}
		// In a container the driver may not say which process is on which GPU.
		if s.wholeGPUs {
			gpus[i].PIDs = all
		}
		for step := range steps {
			gpus[i].Idle = append(gpus[i].Idle, g.IdleShare(step))
		}
	}
	j.charges = j.Charge(job.Edges, gpus)
	for i, g := range job.GPUs {
		g.Stacks = make([]judge.Wait, steps)
		for step := range steps {
			w := j.charges.Wait(i, step)
			seen := judge.Wait{Compiling: w.Parts[stacks.Compile], Sleeping: w.Sleeping, ForWorkers: w.ForWorkers, Stuck: w.Stuck}
			for part, share := range w.Parts {
				seen.Parts[budgetParts[part]] += share
			}
			g.Stacks[step] = seen
		}
	}
	return j
}

func (s *target) stackNotes() []Note {
	if s.marks.stacks.Problem == "" {
		return nil
	}
	return []Note{noteOver(NoteStacks, s.run, "Python stacks are missing for %s.", s.marks.stacks.Problem)}
}

// addLines says at which lines the budget's losses were, and makes the advice fit them.
func (j *sampled) addLines(r *Report) {
	edges := j.job.Edges
	r.Ranks = j.ranks
	r.Costs = j.charges.Costs(func(gpu, step int, part stacks.Part) float64 {
		return r.Account.OfGPU(gpu, edges[step], edges[step+1])[budgetParts[part]]
	})
	r.Lines = j.costliest(r)
	stopped := map[string]float64{
		judge.CauseHang: timerange.Seconds(r.Limit.Since), judge.CauseIdle: r.Account.IdleSince, judge.CauseNeverUsed: edges[0],
	}
	if since := stopped[r.Limit.Cause]; since > 0 {
		r.RankLines = j.standing(since, edges[len(edges)-1])
	}
	if r.Limit.Cause == judge.CauseStartup {
		r.Limit.Explanation += j.startupLine(r)
	}
	if advice := j.advise(r); advice != "" {
		r.Limit.Advice = r.Limit.Warning + advice
	}
}

// startupLine is a sentence on the line that takes a good part of the start-up, or "".
func (j *sampled) startupLine(r *Report) string {
	const leastShare, mostSource = 0.25, 60
	from, length := j.job.Edges[0], r.Account.Budget[judge.Startup]/float64(len(j.job.GPUs))
	line, seconds := j.Longest(from, from+length)
	if seconds < max(leastShare*length, 1) {
		return ""
	}
	place := line.Where()
	if line.Source != "" {
		place += fmt.Sprintf(": `%.*s`", mostSource, line.Source)
	}
	return fmt.Sprintf(" About %.0fs of the start-up were at %s.", seconds, place)
}

func (j *sampled) lineOf(c stacks.Cost) SourceLine {
	return SourceLine{Frame: c.Line, Call: c.Call, Rank: j.ranks[c.PID], PID: c.PID, Part: budgetParts[c.Part].String()}
}

// costliest adds the costs up by line and rank, and leaves out the lines that are not worth a look.
func (j *sampled) costliest(r *Report) (lines []SourceLine) {
	// A generator expression has a frame of its own, on the line of its function.
	type place struct {
		file string
		line int
		part string
	}
	totals, entries := map[place]float64{}, map[place]map[int]int{}
	for _, c := range r.Costs {
		// Any job leaves gaps between its launches. They are no fault while its GPUs are the limit.
		if c.Launches && r.Limit.KeepsGPUsBusy() {
			continue
		}
		line := j.lineOf(c)
		at := place{line.File, line.Line, line.Part}
		if entries[at] == nil {
			entries[at] = map[int]int{}
		}
		if _, known := entries[at][c.PID]; !known {
			entries[at][c.PID], lines = len(lines), append(lines, line)
		}
		totals[at] += c.Seconds
		entry := &lines[entries[at][c.PID]]
		entry.GPUSeconds += c.Seconds
		if entry.Function == "<genexpr>" {
			entry.Function = line.Function
		}
	}
	// What the samples of a costly line miss by chance goes to others, which must not be named for it.
	const leastOfCostliest = 0.1
	least := r.Account.LeastLineCost()
	for _, seconds := range totals {
		least = max(least, leastOfCostliest*seconds)
	}
	lines = slices.DeleteFunc(lines, func(l SourceLine) bool {
		return totals[place{l.File, l.Line, l.Part}] < least || l.GPUSeconds < least/maxLines
	})
	slices.SortStableFunc(lines, func(a, b SourceLine) int { return cmp.Compare(b.GPUSeconds, a.GPUSeconds) })
	return lines[:min(len(lines), maxLines)]
}

const maxLines = 128

// standing returns each rank's line in a time. A rank differs if it is at a line where fewer are than at another,
// or, among as many, if it is the one that waits neither for the GPU nor for a peer.
func (j *sampled) standing(from, to float64) (lines []SourceLine) {
	positions, votes := j.Positions(from, to), map[stack.Frame]float64{}
	for _, p := range positions {
		votes[p.Line]++
		if p.ForOthers {
			votes[p.Line] += 1 / float64(len(positions)+1)
		}
	}
	var most float64
	for _, v := range votes {
		most = max(most, v)
	}
	for _, differs := range []bool{true, false} {
		for _, p := range positions {
			if line := j.lineOf(p.Cost); (votes[p.Line] < most) == differs {
				line.Differs = differs
				lines = append(lines, line)
			}
		}
	}
	return lines
}
