package nvmlsource

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// request is a round as a worker gets it.
type request struct {
	device.Round
	// queueUntil is when the worker stops waiting at gates, so as to answer in time. It may be zero.
	queueUntil time.Time
	// opening marks a source's first round, which is the base of rates and is not emitted.
	opening bool
}

// worker is the goroutine that reads one physical GPU, and what it shares with the others.
type worker struct {
	session  *session
	index    int
	requests chan request
	answered chan struct{}
	// since and spotSince are the caller.since of the worker and of its PCIe sampler.
	since, spotSince atomic.Int64
	// down says that the last round got nothing from the GPU.
	down atomic.Bool
	// refused says that the driver keeps the GPU from this user.
	refused atomic.Bool

	mu      sync.Mutex
	busy    bool
	rounds  int
	devices []gpu.Device
	unread  []device.Reading
	// hangKey is the key of the notice that the GPU hangs, while it does.
	hangKey string
	// late says that its first readings have been noted as overdue.
	late bool
}

func newWorker(s *session, index int) *worker {
	return &worker{session: s, index: index, requests: make(chan request, 1), answered: make(chan struct{}, 1)}
}

func (w *worker) work() {
	r := newGPUReader(w)
	defer r.release()
	for {
		select {
		case <-w.session.stop:
			return
		case request := <-w.requests:
			w.publish(r.read(request))
		}
	}
}

// ask starts a round unless the worker is still in an earlier one.
func (w *worker) ask(request request) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.busy {
		return false
	}
	select {
	case <-w.answered: // of a round that nobody waited for
	default:
	}
	w.busy = true
	w.requests <- request
	return true
}

// introduce names the GPU before its first readings, which may hang.
func (w *worker) introduce(d gpu.Device) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.devices = []gpu.Device{d}
}

func (w *worker) publish(readings []device.Reading) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.devices = w.devices[:0]
	for i := range readings {
		r := &readings[i]
		w.devices = append(w.devices, r.Device)
		// What an unread reading counted must not be lost.
		if old := device.Find(w.unread, r.ID); old != nil {
			for direction, bytes := range old.PCIeBytes {
				if bytes.OK {
					r.PCIeBytes[direction] = opt.Some(bytes.Value + r.PCIeBytes[direction].Value)
				}
			}
		}
	}
	if w.hangKey != "" {
		w.session.notices.Resolve(w.hangKey)
		w.hangKey = ""
	}
	w.unread, w.busy = readings, false
	w.rounds++
	w.answered <- struct{}{}
}

// appendReadings appends the newest readings, or stand-ins if there are none. known is
// false while it is not known whether the GPU has an identity at all.
func (w *worker) appendReadings(readings []device.Reading) (_ []device.Reading, known bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.unread != nil {
		readings, w.unread = append(readings, w.unread...), nil
		w.noteLate(w.late && w.rounds < firstRounds)
		return readings, true
	}
	hung := w.inCall(&w.since) > hangAfter
	if hung {
		w.reportHang()
	}
	w.noteLate(!hung && w.rounds < firstRounds && (w.busy || w.late))
	for _, d := range w.devices {
		if hung {
			readings = append(readings, failedReading(d))
		} else {
			readings = append(readings, device.Reading{Device: d, Late: true})
		}
	}
	return readings, hung || w.rounds > 0
}

// firstRounds is how many rounds it may take until a GPU's readings are emitted.
const firstRounds = 3

// noteLate lets a command that reads only once wait for the GPU.
func (w *worker) noteLate(late bool) {
	if late == w.late {
		return
	}
	w.late = late
	name := fmt.Sprintf("GPU %d", w.index)
	if late {
		w.session.notices.Note(notice.Notice{Key: keyLate + name, Problem: name + " has not answered yet."})
	} else {
		w.session.notices.Resolve(keyLate + name)
	}
}

func (w *worker) reportHang() {
	name := fmt.Sprintf("GPU %d", w.index)
	if len(w.devices) > 0 {
		name = w.devices[0].ID
	}
	w.hangKey = keyHung + name
	w.session.notices.ReportFailure(notice.Driver, notice.Notice{
		Key:     w.hangKey,
		Problem: fmt.Sprintf("%s has not answered for %s and counts as failed until it does.", name, hangAfter),
		Remedy:  "See dmesg for Xid lines.",
	})
}

// inCall returns how long the call in progress has taken, or 0.
func (w *worker) inCall(since *atomic.Int64) time.Duration {
	began := since.Load()
	if began == 0 {
		return 0
	}
	return time.Since(w.session.began) - time.Duration(began)
}

// stuck reports whether the GPU's goroutines could keep the session from closing.
func (w *worker) stuck() bool { return max(w.inCall(&w.since), w.inCall(&w.spotSince)) > time.Second }
