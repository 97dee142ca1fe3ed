// Package history keeps the web dashboard's window of frames, in memory and in
// a file. Readers follow it at their own pace, so none can slow the pipeline.
package history

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

const (
	maxBytes    = 20 << 20
	maxEntities = 8192
	// messageBytes is about how much one message holds.
	messageBytes = 256 << 10
)

// History is safe for concurrent use.
type History struct {
	window  time.Duration
	notices *notice.Board

	mu sync.Mutex
	// frames[0] has the sequence number first.
	frames       []frame
	first, bytes int
	entities     map[entityKey]*known
	nextID       int
	ordinals     map[string]int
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

// New returns an empty history.
func New(window time.Duration, notices *notice.Board) *History {
	return &History{
		window: window, notices: notices,
		entities: map[entityKey]*known{}, nextID: 1, ordinals: map[string]int{}, changed: make(chan struct{}),
	}
}

// Add appends a snapshot. After a step of the host's clock, the frames so far move with it.
func (h *History) Add(s *live.Snapshot) {
	h.mu.Lock()
	defer h.mu.Unlock()
	at := s.At.UnixMilli()
	h.shift(s.ClockStep.Milliseconds())
	if at <= h.now {
		// The clock was set back at an unknown moment, such as between two runs of the dashboard.
		h.shift(at - h.now - int64(1000*reader.GapAfter(h.cadence.Step())) - 1)
	}
	h.now = at
	h.append(h.encode(s))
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
	}
	h.now, h.swept, h.epoch = h.now+by, h.swept+by, h.epoch+1
}

func (h *History) append(tables []byte) {
	afterGap := h.cadence.Next(float64(h.now) / 1000)
	h.frames, h.bytes = append(h.frames, frame{at: h.now, afterGap: afterGap, tables: tables}), h.bytes+len(tables)
	for len(h.frames) > 1 {
		if h.frames[0].at >= h.now-h.window.Milliseconds() {
			if h.bytes <= maxBytes {
				break
			}
			h.notices.Report(notice.Notice{
				Key:     "history.full",
				Problem: "The dashboard's history has reached its limit of 20 MiB, so it is shorter than the window.",
				Remedy:  "A longer collection interval makes room.",
			})
		}
		h.bytes -= len(h.frames[0].tables)
		h.frames[0], h.frames, h.first = frame{}, h.frames[1:], h.first+1
	}
	if h.now-h.swept > time.Minute.Milliseconds() {
		h.swept = h.now
		maps.DeleteFunc(h.entities, func(_ entityKey, k *known) bool { return k.seen < h.frames[0].at || k.seen > h.now })
	}
}

// identify returns an entity's id, or -1 if there is no room for another.
func (h *History) identify(s Entity) int {
	k := h.entities[s.key()]
	if k == nil {
		if len(h.entities) >= maxEntities {
			h.notices.Report(notice.Notice{
				Key:     "history.entities",
				Problem: "More than 8192 processes and names are in the dashboard's window, so new ones are left out.",
				Remedy:  "Shorten the window.",
			})
			return -1
		}
		h.ordinals[s.Kind]++
		k = &known{Entity: Entity{ID: h.nextID, Ordinal: h.ordinals[s.Kind]}}
		h.entities[s.key()], h.nextID = k, h.nextID+1
	}
	s.ID, s.Ordinal = k.ID, k.Ordinal
	if s != k.Entity {
		h.version++
		k.Entity, k.version = s, h.version
	}
	k.seen = h.now
	return k.ID
}

// Cursor is how far a reader has come. The zero value is at the beginning.
type Cursor struct {
	next, version, epoch int
	begun                bool
}

// Next returns the reader's next message, as JSON. If it has had everything, it
// gets a channel that closes when there is more.
func (h *History) Next(c *Cursor) (message []byte, wait <-chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	reset := !c.begun || c.epoch != h.epoch
	if reset {
		*c = Cursor{epoch: h.epoch, begun: true}
	}
	frames := h.frames[max(c.next-h.first, 0):]
	if len(frames) == 0 && !reset {
		return nil, h.changed
	}
	var m bytes.Buffer
	m.WriteString(`{"frames":[`)
	n := 0
	for ; n < len(frames) && m.Len() < messageBytes; n++ {
		if n > 0 {
			m.WriteByte(',')
		}
		m.Write(frames[n].appendJSON(m.AvailableBuffer()))
	}
	rest := envelope{Reset: reset, More: n < len(frames), Entities: []Entity{}}
	if c.version < h.version {
		for _, k := range h.entities {
			if k.version > c.version {
				rest.Entities = append(rest.Entities, k.Entity)
			}
		}
		slices.SortFunc(rest.Entities, func(a, b Entity) int { return a.ID - b.ID })
	}
	if step := h.cadence.Step(); step > 0 {
		rest.Overdue = int64(1000 * reader.GapAfter(step))
	}
	c.next, c.version = max(c.next, h.first)+n, h.version
	tail, _ := json.Marshal(rest) // it holds only texts, integers and flags
	m.WriteString("],")
	m.Write(tail[1:])
	return m.Bytes(), nil
}

// envelope is a message but for its frames.
type envelope struct {
	Entities []Entity `json:"subjects"`
	// Reset says to drop all that came before, and More that the history goes on in the next message.
	Reset bool `json:"reset,omitempty"`
	More  bool `json:"more,omitempty"`
	// Overdue is after how many milliseconds without a frame the data is stale.
	Overdue int64 `json:"overdue,omitempty"`
}
