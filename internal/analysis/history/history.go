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
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

const (
	maxBytes    = 20 << 20
	maxSubjects = 8192
	// messageBytes is about how much one message holds.
	messageBytes = 256 << 10
)

// History is safe for concurrent use.
type History struct {
	window  time.Duration
	notices *notice.Board

	mu sync.Mutex
	// frames[0] has the sequence number first.
	frames       []stored
	first, bytes int
	subjects     map[[2]string]*known
	nextID       int
	ordinals     map[string]int
	// version counts changes of subjects, and epoch the times that all was dropped.
	version, epoch int
	now, swept     int64
	changed        chan struct{}
	scratch        []byte
}

type stored struct {
	at   int64
	json []byte
}

type known struct {
	Subject
	version int
	seen    int64
}

// New returns an empty history.
func New(window time.Duration, notices *notice.Board) *History {
	return &History{window: window, notices: notices, subjects: map[[2]string]*known{}, nextID: 1, ordinals: map[string]int{}, changed: make(chan struct{})}
}

// clockJump is how far time must go back to be taken for another clock, and not for a late batch.
const clockJump = 10 * time.Second

// Add appends a snapshot.
func (h *History) Add(s *live.Snapshot) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if at := s.At.UnixMilli(); at < h.now-clockJump.Milliseconds() {
		h.notices.Warn("Time has gone back, so the dashboard's history starts anew.")
		h.first, h.frames, h.bytes, h.swept = h.first+len(h.frames), nil, 0, 0
		h.epoch++
	} else if at <= h.now {
		return
	}
	h.now = s.At.UnixMilli()
	h.append(h.encode(s))
	close(h.changed)
	h.changed = make(chan struct{})
}

func (h *History) append(json []byte) {
	h.frames, h.bytes = append(h.frames, stored{h.now, json}), h.bytes+len(json)
	for len(h.frames) > 1 {
		if h.frames[0].at >= h.now-h.window.Milliseconds() {
			if h.bytes <= maxBytes {
				break
			}
			h.notices.Warn("The dashboard's history has reached its limit of 20 MiB, so it is shorter than the window. A longer collection interval makes room.")
		}
		h.bytes -= len(h.frames[0].json)
		h.frames[0], h.frames, h.first = stored{}, h.frames[1:], h.first+1
	}
	if h.now-h.swept > time.Minute.Milliseconds() {
		h.swept = h.now
		maps.DeleteFunc(h.subjects, func(_ [2]string, k *known) bool { return k.seen < h.frames[0].at || k.seen > h.now })
	}
}

// identify returns a subject's id, or -1 if there is no room for another.
func (h *History) identify(s Subject) int {
	k := h.subjects[[2]string{s.Kind, s.Key}]
	if k == nil {
		if len(h.subjects) >= maxSubjects {
			h.notices.Warn("More than 8192 processes and names are in the dashboard's window, so new ones are left out. Shorten the window.")
			return -1
		}
		h.ordinals[s.Kind]++
		k = &known{Subject: Subject{ID: h.nextID, Ordinal: h.ordinals[s.Kind]}}
		h.subjects[[2]string{s.Kind, s.Key}], h.nextID = k, h.nextID+1
	}
	if s.ID, s.Ordinal = k.ID, k.Ordinal; s != k.Subject {
		h.version++
		k.Subject, k.version = s, h.version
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
		m.Write(frames[n].json)
	}
	rest := envelope{Reset: reset, More: n < len(frames), Subjects: []Subject{}}
	if c.version < h.version {
		for _, k := range h.subjects {
			if k.version > c.version {
				rest.Subjects = append(rest.Subjects, k.Subject)
			}
		}
		slices.SortFunc(rest.Subjects, func(a, b Subject) int { return a.ID - b.ID })
	}
	c.next, c.version = max(c.next, h.first)+n, h.version
	tail, _ := json.Marshal(rest) // it holds only texts, integers and flags
	m.WriteString("],")
	m.Write(tail[1:])
	return m.Bytes(), nil
}

// envelope is a message but for its frames.
type envelope struct {
	Subjects []Subject `json:"subjects"`
	// Reset says to drop all that came before, and More that the history goes on in the next message.
	Reset bool `json:"reset,omitempty"`
	More  bool `json:"more,omitempty"`
}
