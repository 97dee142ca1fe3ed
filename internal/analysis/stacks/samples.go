// Package stacks charges the time in which a GPU is idle to the lines of Python that it waits for.
// It is pure: a sampler fills a Writer, whose chunks go to Samples, at once or through a recording.
package stacks

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/stack"
)

const (
	// firstWidth is the milliseconds of a slot. It doubles whenever the slots hold more than maxCounts.
	firstWidth = 100
	maxCounts  = 1 << 18
	maxRanks   = 1 << 10
	maxLoaders = 16
	maxDepth   = 1 << 10
)

// sample is what a rank did at one moment.
type sample struct {
	stack, helper      int32
	workers            int16
	state, helperState stack.State
}

type slot struct {
	index int64
	pid   int32
	sample
}

// Samples counts a run's samples by time, in bounded memory. The zero value is empty.
type Samples struct {
	// Problem says why some stacks could not be read.
	Problem string

	frames  map[int32]*place
	stacks  map[int32][2]int32
	ranks   map[int32]Rank
	loaders []stack.Frame
	counts  map[slot]int32
	width   int64
}

// Empty reports whether there is no sample.
func (s *Samples) Empty() bool { return len(s.counts) == 0 }

// PIDs returns the processes that have samples.
func (s *Samples) PIDs() []int {
	seen := map[int]bool{}
	for at := range s.counts {
		seen[int(at.pid)] = true
	}
	return slices.Sorted(maps.Keys(seen))
}

// Read adds a chunk, which may come from a damaged file.
func (s *Samples) Read(c Chunk) {
	if s.counts == nil {
		s.frames, s.stacks, s.ranks, s.counts = map[int32]*place{}, map[int32][2]int32{}, map[int32]Rank{}, map[slot]int32{}
		s.width = firstWidth
	}
	s.Problem = cmp.Or(s.Problem, label(c.Problem))
	for id, f := range c.Frames {
		if id >= 0 && id < maxFrames {
			s.frames[id] = placeOf(clean(f))
		}
	}
	for id, link := range c.Stacks {
		if id < maxStacks && link[0] >= 0 && link[0] < id {
			s.stacks[id] = link
		}
	}
	for pid, rank := range c.Ranks {
		if _, known := s.ranks[pid]; known || len(s.ranks) < maxRanks {
			s.ranks[pid] = rank
		}
	}
	for _, f := range c.Loaders {
		if f = clean(f); len(s.loaders) < maxLoaders && !slices.Contains(s.loaders, f) {
			s.loaders = append(s.loaders, f)
		}
	}
	for _, n := range c.Samples {
		s.counts[slot{n[0] / s.width, int32(n[1]), sample{int32(n[2]), int32(n[4]), int16(n[6]), stack.State(n[3]), stack.State(n[5])}}]++
		if len(s.counts) > maxCounts {
			s.coarsen()
		}
	}
}

func label(s string) string {
	s, _ = text.Label(s)
	return s
}

func clean(f stack.Frame) stack.Frame {
	return stack.Frame{File: label(f.File), Function: label(f.Function), Line: f.Line, Source: label(f.Source)}
}

// coarsen makes room. Where longer slots give none, since nearly all samples differ, the rarest are dropped.
func (s *Samples) coarsen() {
	const longest = 3600e3
	for rare := int32(1); len(s.counts) > maxCounts*3/4; {
		if s.width > longest {
			maps.DeleteFunc(s.counts, func(_ slot, n int32) bool { return n <= rare })
			rare *= 2
			continue
		}
		merged := make(map[slot]int32, len(s.counts))
		for at, n := range s.counts {
			at.index /= 2
			merged[at] += n
		}
		s.counts, s.width = merged, 2*s.width
	}
}

// path returns a stack, or nothing if a part of it is missing from the recording.
func (s *Samples) path(id int32) (p path) {
	for id != 0 && len(p) < maxDepth {
		link, known := s.stacks[id]
		if !known || s.frames[link[1]] == nil {
			return nil
		}
		p, id = append(p, s.frames[link[1]]), link[0]
	}
	slices.Reverse(p)
	return p
}

// weighted is an amount of one kind of sample.
type weighted struct {
	*moment
	weight float64
}

// bySteps returns each process's samples in each step between some times. A slot that lies in several is shared out among them.
func (s *Samples) bySteps(edges []float64) map[int][][]weighted {
	// A fixed order makes the sums the same to the last bit.
	slots := slices.SortedFunc(maps.Keys(s.counts), func(a, b slot) int {
		return cmp.Or(cmp.Compare(a.index, b.index), cmp.Compare(a.pid, b.pid), a.compare(b.sample))
	})
	all, moments, width := map[int][][]weighted{}, map[slot]*moment{}, float64(s.width)/1000
	for _, at := range slots {
		key := slot{pid: at.pid, sample: at.sample}
		m, known := moments[key]
		if !known {
			m = s.momentOf(at.pid, at.sample)
			moments[key] = m
		}
		from := float64(at.index) * width
		if m == nil || len(edges) < 2 || from+width <= edges[0] || from >= edges[len(edges)-1] {
			continue
		}
		if all[m.pid] == nil && len(all) < maxRanks {
			all[m.pid] = make([][]weighted, len(edges)-1)
		}
		after, _ := slices.BinarySearch(edges, from)
		for i := max(after-1, 0); i < len(all[m.pid]) && edges[i] < from+width; i++ {
			if share := (min(from+width, edges[i+1]) - max(from, edges[i])) / width; share > 1e-4 {
				all[m.pid][i] = append(all[m.pid][i], weighted{m, share * float64(s.counts[at])})
			}
		}
	}
	return all
}

func (a sample) compare(b sample) int {
	return cmp.Or(cmp.Compare(a.stack, b.stack), cmp.Compare(a.state, b.state), cmp.Compare(a.helper, b.helper),
		cmp.Compare(a.helperState, b.helperState), cmp.Compare(a.workers, b.workers))
}

// moment is a sample with what it means.
type moment struct {
	sample
	pid            int
	trainer, other path
	part           Part
	activity       Activity
	// mayWait says that it spins in a call of which nothing is known.
	mayWait bool
}

func (s *Samples) momentOf(pid int32, of sample) *moment {
	m := &moment{sample: of, pid: int(pid), trainer: s.path(of.stack), other: s.path(of.helper)}
	if len(m.trainer) == 0 {
		return nil
	}
	m.part, m.activity = m.trainer.classify(of.state)
	inner := m.trainer[len(m.trainer)-1]
	m.mayWait = m.part == Host && m.activity == Works && of.state == stack.Native && inner.own && !inner.hostCall
	if m.part == Host && len(m.other) > 0 {
		m.part = m.other.part()
		if m.part == Host && m.trainer.waitsForInput() {
			m.part = DataLoading
		}
	}
	return m
}

// sleeps reports whether the time goes to a wait in the kernel, as for a timer, a socket or a disk.
func (m *moment) sleeps() bool {
	if len(m.other) > 0 {
		return m.helperState == stack.Asleep
	}
	return m.state == stack.Asleep && m.activity == Works
}

// line is where the time of a moment is spent: in the worker that the trainer waits for, if that runs the user's code.
func (m *moment) line() *place {
	if len(m.other) > 0 {
		if frame, isUsers := m.other.line(); isUsers && (frame.own || !m.trainer.has(isOwn)) {
			return frame
		}
	}
	frame, _ := m.trainer.line()
	return frame
}
