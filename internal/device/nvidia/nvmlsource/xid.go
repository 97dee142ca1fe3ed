package nvmlsource

import (
	"sync"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuproc/gpuproc/internal/device"
)

// maxXidsPerRound keeps a storm of events from holding up the worker. The rest stay queued.
const maxXidsPerRound = 64

// xidsAtLeastEvery keeps the driver's queue short when collections are far apart.
const xidsAtLeastEvery = 10 * time.Second

// xidInbox holds Xids by the UUID of their GPU until its next reading. One GPU's worker can receive another's event.
type xidInbox struct {
	mu    sync.Mutex
	codes map[string][]int
}

func (x *xidInbox) add(id string, code int) {
	const maxWaiting = 16 * maxXidsPerRound // A GPU that is not selected is never drained.
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.codes == nil {
		x.codes = map[string][]int{}
	}
	if len(x.codes[id]) < maxWaiting {
		x.codes[id] = append(x.codes[id], code)
	}
}

func (x *xidInbox) drain(id string) []int {
	x.mu.Lock()
	defer x.mu.Unlock()
	codes := x.codes[id]
	delete(x.codes, id)
	return codes
}

// xidReader polls a GPU's event set, on which the driver queues Xids in between.
type xidReader struct {
	set        nvml.EventSet
	registered bool
	polling    schedule
}

func (x *xidReader) read(r *gpuReader, round device.Round) {
	if !x.polling.due(round, sensorsEvery) && !x.polling.passed(round.Now, xidsAtLeastEvery) {
		return
	}
	x.polling.done(round.Now)
	if !x.registered {
		x.registered = r.do(callRegisterEvents, func() (ret nvml.Return) {
			if x.set == nil {
				set, ret := r.session.lib.EventSetCreate()
				if ret != nvml.SUCCESS {
					return ret
				}
				x.set = set
			}
			return r.handle().RegisterEvents(nvml.EventTypeXidCriticalError, x.set)
		})
		return
	}
	for range maxXidsPerRound {
		event, ok := answer(&r.caller, callWaitEvent, func() (nvml.EventData, nvml.Return) { return x.set.Wait(0) })
		if !ok {
			return
		}
		r.session.xids.add(r.ownerOf(event.Device), int(event.EventData))
	}
}

// ownerOf returns the UUID of an event's device. It goes by the handle first, since a lost GPU gives no UUID.
// An event that names no device is that of the set's GPU.
func (r *gpuReader) ownerOf(handle nvml.Device) string {
	if id, ok := r.session.uuids.Load(handle); ok {
		return id.(string)
	}
	// What the call says of another GPU must not count against this one.
	other := caller{session: r.session, since: r.since, model: r.model, id: "the GPU of an Xid event"}
	if id, ok := label(&other, callUUID, handle.GetUUID); ok {
		return id
	}
	return r.id
}

func (x *xidReader) release() {
	if x.set != nil {
		_ = x.set.Free()
	}
}
