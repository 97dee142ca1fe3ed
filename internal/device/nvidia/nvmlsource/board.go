package nvmlsource

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// board hands rounds to one board's worker and takes its answers back.
type board struct {
	session  *session
	index    int
	requests chan device.Round
	answered chan struct{}
	// since and spotSince are the caller.since of the worker and of its PCIe sampler.
	since, spotSince atomic.Int64
	// down says that the last round got nothing from the board.
	down atomic.Bool

	mu      sync.Mutex
	busy    bool
	rounds  int
	devices []gpu.Device
	unread  []device.Reading
}

func newBoard(s *session, index int) *board {
	return &board{session: s, index: index, requests: make(chan device.Round, 1), answered: make(chan struct{}, 1)}
}

func (b *board) work() {
	r := newBoardReader(b)
	defer r.release()
	for {
		select {
		case <-b.session.stop:
			return
		case round := <-b.requests:
			b.publish(r.read(round))
		}
	}
}

// ask starts a round unless the worker is still in an earlier one.
func (b *board) ask(round device.Round) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.busy {
		return false
	}
	select {
	case <-b.answered: // of a round that nobody waited for
	default:
	}
	b.busy = true
	b.requests <- round
	return true
}

// introduce names the board before its first readings, which may hang.
func (b *board) introduce(d gpu.Device) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.devices = []gpu.Device{d}
}

func (b *board) publish(readings []device.Reading) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.devices = b.devices[:0]
	for i := range readings {
		r := &readings[i]
		b.devices = append(b.devices, r.Device)
		// What an unread reading counted must not be lost.
		if at := slices.IndexFunc(b.unread, func(old device.Reading) bool { return old.ID == r.ID }); at >= 0 {
			old := &b.unread[at]
			r.Xids = append(old.Xids, r.Xids...)
			for direction, bytes := range old.PCIeBytes {
				if bytes.OK {
					r.PCIeBytes[direction] = opt.Some(bytes.Value + r.PCIeBytes[direction].Value)
				}
			}
		}
	}
	b.unread, b.busy = readings, false
	b.rounds++
	b.answered <- struct{}{}
}

// take appends the newest readings, or stand-ins if there are none. known is
// false while it is not known whether the board has an identity at all.
func (b *board) take(readings []device.Reading) (_ []device.Reading, known bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.unread != nil {
		readings, b.unread = append(readings, b.unread...), nil
		return readings, true
	}
	hung := b.inCall(&b.since) > hangAfter
	if hung {
		name := fmt.Sprintf("GPU %d", b.index)
		if len(b.devices) > 0 {
			name = b.devices[0].ID
		}
		b.session.notices.Fail(notice.Driver, fmt.Sprintf("%s has not answered for %s and counts as failed until it does. See dmesg for Xid lines.", name, hangAfter))
	}
	for _, d := range b.devices {
		if hung {
			readings = append(readings, failedReading(d))
		} else {
			readings = append(readings, device.Reading{Device: d, Late: true})
		}
	}
	return readings, hung || b.rounds > 0
}

// inCall returns how long the call in progress has taken, or 0.
func (b *board) inCall(since *atomic.Int64) time.Duration {
	began := since.Load()
	if began == 0 {
		return 0
	}
	return time.Since(b.session.began) - time.Duration(began)
}

// stuck reports whether the board's goroutines could keep the session from closing.
func (b *board) stuck() bool { return max(b.inCall(&b.since), b.inCall(&b.spotSince)) > time.Second }
