package stacks

import (
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/stack"
)

// Chunk is the samples of a short time, with the frames and stacks that are new in them. Recordings store it as JSON.
type Chunk struct {
	Frames map[int32]stack.Frame `json:"frames,omitempty"`
	// Stacks are each the stack of a caller and a frame. Stack 0 is the empty one.
	Stacks map[int32][2]int32 `json:"stacks,omitempty"`
	// Samples are each the milliseconds since 1970, a rank's PID, its stack and state,
	// the stack and state of the worker or thread that it waited for, and the number of such workers.
	Samples [][7]int64 `json:"samples,omitempty"`
	// Ranks has the ranks whose facts have changed, by PID.
	Ranks map[int32]Rank `json:"ranks,omitempty"`
	// Loaders are the lines of the user's files that make a DataLoader.
	Loaders []stack.Frame `json:"loaders,omitempty"`
	// Problem says why some stacks cannot be read.
	Problem string `json:"problem,omitempty"`
}

// Rank is what advice needs to know of a process that uses a GPU.
type Rank struct {
	// CPUs is how many it may use, and Sharing the most ranks that have had those together.
	CPUs    float64 `json:"cpus,omitempty"`
	Sharing int     `json:"sharing,omitempty"`
	// WorkersStarted counts the loader workers that it has ever had.
	WorkersStarted int `json:"workers_started,omitempty"`
}

// These bound the memory of a run of any length. A stack that no longer fits is cut short.
const maxFrames, maxStacks = 1 << 15, 1 << 18

// Writer turns stacks into chunks.
type Writer struct {
	// Chunk has what is new since the last Take.
	Chunk
	frames map[stack.Frame]int32
	places []*place
	stacks map[[2]int32]int32
}

// NewWriter returns an empty writer.
func NewWriter() *Writer {
	w := &Writer{frames: map[stack.Frame]int32{}, stacks: map[[2]int32]int32{}}
	w.Take()
	return w
}

// Take returns what is new, and whether there is any.
func (w *Writer) Take() (Chunk, bool) {
	c := w.Chunk
	w.Chunk = Chunk{Frames: map[int32]stack.Frame{}, Stacks: map[int32][2]int32{}, Ranks: map[int32]Rank{}}
	return c, len(c.Frames)+len(c.Stacks)+len(c.Samples)+len(c.Ranks)+len(c.Loaders)+len(c.Problem) > 0
}

// Stack is a thread that a writer has seen. It tells a sampler where to look next.
type Stack struct {
	// ID is the same for equal stacks, and 0 for none.
	ID    int32
	state stack.State
	path  path
}

// See notes a thread's stack. With isHelper it leaves out the frames that a forked worker has from its parent.
func (w *Writer) See(t stack.Thread, isHelper bool) Stack {
	var frames []int32
	s := Stack{state: t.State}
	for _, f := range t.Frames {
		id, known := w.frames[f]
		if !known && len(w.places) == maxFrames {
			break
		} else if !known {
			id = int32(len(w.places))
			w.frames[f], w.Frames[id], w.places = id, f, append(w.places, placeOf(f))
		}
		if isHelper && w.places[id].bootstrap {
			frames, s.path = nil, nil
		}
		frames, s.path = append(frames, id), append(s.path, w.places[id])
		if w.places[id].opaque {
			break
		}
	}
	for _, frame := range frames {
		link := [2]int32{s.ID, frame}
		id, known := w.stacks[link]
		if !known && len(w.stacks) == maxStacks-1 {
			break
		} else if !known {
			id = int32(len(w.stacks) + 1)
			w.stacks[link], w.Stacks[id] = id, link
		}
		s.ID = id
	}
	return s
}

// Add adds a sample of a rank. helper is whom it waited for, if anyone, and workers how many loader workers serve that wait.
func (w *Writer) Add(at time.Time, pid int, rank, helper Stack, workers int) {
	if rank.ID != 0 {
		w.Samples = append(w.Samples, [7]int64{
			at.UnixMilli(), int64(pid), int64(rank.ID), int64(rank.state), int64(helper.ID), int64(helper.state), int64(workers),
		})
	}
}

// Trains reports whether the thread runs a model, or waits for the GPU.
func (s Stack) Trains() bool {
	if s.ID == 0 || s.IsWorker() {
		return false
	}
	_, activity := s.path.classify(s.state)
	return activity == Launches || activity == Syncs
}

// Waits reports whether the thread waits for a worker or another thread.
func (s Stack) Waits() bool {
	return s.path.inLibrary().has(func(f *place) bool { return f.waitsForInput || f.waitsForHelper })
}

// IsWorker reports whether the thread is a DataLoader's worker.
func (s Stack) IsWorker() bool { return s.path.has(func(f *place) bool { return f.worker }) }

// OwnFiles returns the user's files in the stack.
func (s Stack) OwnFiles() (files []string) {
	for _, f := range s.path {
		if f.own && !slices.Contains(files, f.File) {
			files = append(files, f.File)
		}
	}
	return files
}

// Serves says how likely it is that the thread does what another waits for: the higher the more, and 0 for not at all.
func (s Stack) Serves(waiting Stack) int {
	const sleeps, runs, loads = 1, 2, 3
	switch {
	case s.path.has(func(f *place) bool { return f.fetches }):
		return loads
	case !s.path.has(isOwn) || s.path[len(s.path)-1].rests:
		return 0
	case s.IsWorker():
		return runs
	case waiting.path.inLibrary().part() == DataLoading:
		return 0 // A DataLoader waits for its own workers alone.
	case s.state == stack.Interpreting || s.state == stack.Native:
		return runs
	default:
		return sleeps
	}
}

// Line returns the user's innermost frame of a stack, or the nearest thing to it.
func Line(frames []stack.Frame) stack.Frame {
	var p path
	for _, f := range frames {
		p = append(p, placeOf(f))
	}
	frame, _ := p.line()
	return frame.Frame
}
