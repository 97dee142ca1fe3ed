package history

import (
	"bytes"
	"encoding/json"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/otlp/reader"
)

// messageBytes is about how much one message holds.
const messageBytes = 256 << 10

// Cursor is how far a reader has come. The zero value reads from the oldest frame to the newest.
type Cursor struct {
	// NewestFirst begins with the latest frames, and goes back in time whenever there is no new one to send.
	NewestFirst bool

	// The frames from oldest up to, and without, next have been sent.
	oldest, next   int
	version, epoch int
	begun          bool
}

// envelope is a message but for its frames, which are in the order of time.
type envelope struct {
	Entities []Entity `json:"subjects"`
	// Reset says to drop all that came before, and Earlier that these frames lie before all others so far.
	Reset   bool `json:"reset,omitempty"`
	Earlier bool `json:"earlier,omitempty"`
	// More says that some of the history has yet to be sent.
	More bool `json:"more,omitempty"`
	// Age is how many milliseconds ago the newest frame came, and Overdue the age from which the data is stale.
	Age     int64 `json:"age,omitempty"`
	Overdue int64 `json:"overdue,omitempty"`
}

// Next returns the reader's next message, as JSON. If it has had everything, it
// gets a channel that closes when there is more.
func (h *History) Next(c *Cursor) (message []byte, wait <-chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	end := h.first + len(h.frames)
	// A reader that the window has overtaken would join frames that are not neighbours.
	rest := envelope{Reset: !c.begun || c.epoch != h.epoch || (c.NewestFirst && c.next < h.first)}
	if rest.Reset {
		start := h.first
		if c.NewestFirst {
			start = h.reachBack(end)
		}
		*c = Cursor{NewestFirst: c.NewestFirst, oldest: start, next: start, epoch: h.epoch, begun: true}
	}
	var from, to int
	switch {
	case rest.Reset || c.next < end:
		from = max(c.next, h.first)
		to = h.reachForward(from)
		c.next = to
	case c.oldest > h.first:
		from, to, rest.Earlier = h.reachBack(c.oldest), c.oldest, true
		c.oldest = from
	default:
		return nil, h.changed
	}
	rest.More = c.next < end || c.oldest > h.first
	rest.Entities, c.version = h.changedSince(c.version), h.version
	rest.Age, rest.Overdue = h.age().Milliseconds(), Overdue(time.Duration(h.cadence.Step()*float64(time.Second))).Milliseconds()

	m := bytes.NewBufferString(`{"frames":[`)
	for i := from; i < to; i++ {
		if i > from {
			m.WriteByte(',')
		}
		m.Write(h.frames[i-h.first].appendJSON(m.AvailableBuffer()))
	}
	tail, _ := json.Marshal(rest) // it holds only texts, integers and flags
	m.WriteString("],")
	m.Write(tail[1:])
	return m.Bytes(), nil
}

// reachForward returns where a message that begins with a frame ends.
func (h *History) reachForward(from int) int {
	for size := 0; from < h.first+len(h.frames) && size < messageBytes; from++ {
		size += len(h.frames[from-h.first].tables)
	}
	return from
}

// reachBack returns where a message that ends before a frame begins.
func (h *History) reachBack(to int) int {
	for size := 0; to > h.first && (size == 0 || size+len(h.frames[to-1-h.first].tables) < messageBytes); to-- {
		size += len(h.frames[to-1-h.first].tables)
	}
	return to
}

func (h *History) changedSince(version int) []Entity {
	changed := []Entity{}
	if version < h.version {
		for _, k := range h.entities {
			if k.version > version {
				changed = append(changed, k.Entity)
			}
		}
		slices.SortFunc(changed, func(a, b Entity) int { return a.ID - b.ID })
	}
	return changed
}

func (h *History) age() time.Duration {
	switch {
	case len(h.frames) == 0:
		return 0
	case h.added.IsZero(): // all frames are from a file
		return max(time.Since(time.UnixMilli(h.now)), 0)
	default:
		return time.Since(h.added)
	}
}

// Overdue returns how long a host that collects at a step may be silent. A step of 0 is not known yet.
func Overdue(step time.Duration) time.Duration {
	if step == 0 {
		step = time.Minute
	}
	return time.Duration(reader.GapAfter(step.Seconds()) * float64(time.Second))
}
