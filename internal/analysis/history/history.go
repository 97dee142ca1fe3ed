// Package history keeps the web dashboard's window of frames, in memory and in
// a file. Readers follow it at their own pace, so none can slow the pipeline.
package history

import (
	"cmp"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

const (
	// MaxBytes is the most that a history's frames may take.
	MaxBytes = 20 << 20
	// maxEntities bounds the texts, and apart from them all other entities.
	maxEntities = 8192
)

// History is safe for concurrent use.
type History struct {
	window  time.Duration
	limit   int
	notices *notice.Board

	mu sync.Mutex
	// host is empty for a new history, and for one from a file that names none.
	host string
	// added is when the latest snapshot came, by this machine's clock.
	added time.Time
	// unsaved says that the last attempt to write the file has failed.
	unsaved  bool
	findings findingsByGPU
	verdicts verdicts
	// frames[0] has the sequence number first.
	frames       []frame
	first, bytes int
	entities     map[entityKey]*known
	// running holds the processes of the latest frame, by PID.
	running       map[int]*known
	nextID, texts int
	ordinals      map[string]int
	// version counts changes of entities, and epoch the times that all frames were moved.
	version, epoch int
	now, swept     int64
	cadence        reader.Cadence
	changed        chan struct{}
	scratch        []byte
}

type known struct {
	Entity
	version int
	seen    int64
}

// New returns an empty history, whose frames take up to limit bytes.
func New(window time.Duration, limit int, notices *notice.Board) *History {
	return &History{
		window: window, limit: limit, notices: notices,
		entities: map[entityKey]*known{}, nextID: 1, ordinals: map[string]int{}, changed: make(chan struct{}),
	}
}

// Add appends a snapshot, with sentences on what is wrong with its host.
// After a step of the host's clock, the frames so far move with it.
func (h *History) Add(s *live.Snapshot, problems ...string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	at := s.At.UnixMilli()
	h.shift(s.ClockStep.Milliseconds())
	if at <= h.now {
		// The clock was set back at an unknown moment, such as between two runs of the dashboard.
		h.shift(at - h.now - int64(1000*reader.GapAfter(h.cadence.Step())) - 1)
	}
	step := h.cadence.Step()
	afterGap := h.cadence.Next(float64(at) / 1000)
	if h.added.IsZero() && len(h.frames) > 0 {
		// Too few frames from a file to know their step say nothing of the time since. This run may have another step.
		afterGap, h.cadence = afterGap || step == 0, reader.Cadence{}
		h.cadence.Next(float64(at) / 1000)
	}
	h.now, h.host, h.added = at, s.Host, cmp.Or(s.Heard, time.Now())
	h.append(h.encode(s, problems), afterGap)
	close(h.changed)
	h.changed = make(chan struct{})
}

// shift moves all times by some milliseconds. Readers then start anew.
func (h *History) shift(by int64) {
	if by == 0 {
		return
	}
	h.cadence = reader.Cadence{}
	for i := range h.frames {
		h.frames[i].at += by
		h.cadence.Next(float64(h.frames[i].at) / 1000)
	}
	for _, k := range h.entities {
		k.seen += by
		if k.Started != 0 {
			k.Started += by
		}
	}
	h.now, h.swept, h.epoch = h.now+by, h.swept+by, h.epoch+1
}

func (h *History) append(tables []byte, afterGap bool) {
	h.frames, h.bytes = append(h.frames, frame{at: h.now, afterGap: afterGap, tables: tables}), h.bytes+len(tables)
	for len(h.frames) > 1 {
		if h.frames[0].at >= h.now-h.window.Milliseconds() {
			if h.bytes <= h.limit {
				break
			}
			h.notices.Report(notice.Notice{
				Key:     "history.full",
				Problem: fmt.Sprintf("The dashboard's history has reached its limit of %d MiB, so it is shorter than the window.", h.limit>>20),
				Remedy:  "A longer collection interval makes room.",
			})
		}
		h.bytes -= len(h.frames[0].tables)
		h.frames[0], h.frames, h.first = frame{}, h.frames[1:], h.first+1
	}
	if h.now-h.swept > time.Minute.Milliseconds() {
		h.sweep()
	}
}

// sweep forgets the entities that no frame has.
func (h *History) sweep() {
	h.swept, h.texts = h.now, 0
	maps.DeleteFunc(h.entities, func(_ entityKey, k *known) bool { return k.seen < h.frames[0].at || k.seen > h.now })
	for key := range h.entities {
		if key.kind == textKind {
			h.texts++
		}
	}
}

var tooManyEntities = notice.Notice{
	Key:     "history.entities",
	Problem: "More than 8192 processes and names, or as many texts, are in the dashboard's window, so new ones are left out.",
	Remedy:  "Shorten the window.",
}

// identify returns an entity's id, or -1 if there is no room for another.
func (h *History) identify(s Entity) int {
	k := h.entities[s.key()]
	if k == nil {
		switch {
		case s.Kind == textKind && h.texts < maxEntities:
			h.texts++
		case s.Kind == textKind, len(h.entities)-h.texts >= maxEntities:
			h.notices.Report(tooManyEntities)
			return -1
		}
		h.ordinals[s.Kind]++
		k = &known{Entity: Entity{ID: h.nextID, Ordinal: h.ordinals[s.Kind]}}
		h.entities[s.key()], h.nextID = k, h.nextID+1
	}
	s.ID, s.Ordinal = k.ID, k.Ordinal
	if s != k.Entity || h.mayBeForgotten(k) {
		h.version++
		k.Entity, k.version = s, h.version
	}
	k.seen = h.now
	return k.ID
}

// identifyProcesses returns the id of each process. One that was in the frame before keeps its id
// when its start moves with the host's clock, or becomes known.
func (h *History) identifyProcesses(processes []live.Process) []int {
	const sameStart = 1000 // milliseconds, in which no PID comes round
	ids, running := make([]int, len(processes)), make(map[int]*known, len(processes))
	for i := range processes {
		e := processEntity(&processes[i])
		before := h.running[e.PID]
		if before != nil && (before.Started == 0 || max(e.Started-before.Started, before.Started-e.Started) < sameStart) {
			e.Key = before.Key
		}
		ids[i] = h.identify(e)
		running[e.PID] = h.entities[e.key()]
	}
	h.running = running
	return ids
}

// mayBeForgotten reports whether a browser, which drops the entities that its frames lack, could have dropped this one.
func (h *History) mayBeForgotten(k *known) bool {
	return len(h.frames) > 0 && k.seen < max(h.frames[0].at, min(h.now-h.window.Milliseconds()/2, h.frames[len(h.frames)-1].at))
}
