package nvmlsource

import (
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// maxXidsPerRound keeps a storm of events from holding up the worker. The rest stay queued.
const maxXidsPerRound = 64

// xidReader polls a board's Xid events, which the driver queues in between.
type xidReader struct {
	set        nvml.EventSet
	registered bool
	polling    pace.Clock
}

func (x *xidReader) read(r *boardReader, now time.Time) (codes []int) {
	if !x.polling.Due(now, sensorsEvery) {
		return nil
	}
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
		return nil
	}
	var event nvml.EventData
	for len(codes) < maxXidsPerRound && r.do(callWaitEvent, func() (ret nvml.Return) { event, ret = x.set.Wait(0); return }) {
		codes = append(codes, int(event.EventData))
	}
	return codes
}

func (x *xidReader) release() {
	if x.set != nil {
		_ = x.set.Free()
	}
}
