package nvmlsource

import (
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// roster is what is remembered of the physical GPUs from one session to the next.
type roster struct{ gpus []*rosterEntry }

type rosterEntry struct {
	gpu.Device
	// failingSince is when the GPU stopped answering, or zero.
	failingSince time.Time
}

// driverState is what the absence or failure of a GPU means in one round.
type driverState struct {
	// identifying says that some worker has yet to say which GPU it reads.
	identifying bool
	// reopening says that the driver is being initialized anew, so that a failure need not be the GPU's.
	reopening bool
}

// complete adds a reading for each GPU that the driver no longer shows, and gives the others their Xids and the status ok.
func (r *roster) complete(readings []device.Reading, state driverState, xids *xidInbox, now time.Time) []device.Reading {
	for i := range readings {
		d := &readings[i].Device
		known := slices.ContainsFunc(r.gpus, func(e *rosterEntry) bool { return e.ID == d.ID })
		if d.Parent == "" && !known && len(r.gpus) < 2*maxGPUs {
			r.gpus = append(r.gpus, &rosterEntry{Device: *d})
		}
	}
	for _, entry := range r.gpus {
		if own := device.Find(readings, entry.ID); own != nil {
			entry.Device = own.Device
		} else if state.identifying {
			readings = append(readings, device.Reading{Device: entry.Device, Late: true})
		} else {
			readings = append(readings, failedReading(entry.Device))
		}
		entry.judge(readings, state, xids, now)
	}
	return readings
}

// judge updates the readings of the GPU and of its MIG instances.
func (e *rosterEntry) judge(readings []device.Reading, state driverState, xids *xidInbox, now time.Time) {
	own := device.Find(readings, e.ID)
	failed := own.Values.Get(gpu.StatusFailed).AtLeast(1)
	if failed && e.failingSince.IsZero() {
		e.failingSince = now
	}
	excused := failed && state.reopening && now.Sub(e.failingSince) < hangAfter
	if !own.Late && !excused {
		own.Xids = xids.drain(e.ID)
		if !failed {
			e.failingSince = time.Time{}
		}
	}
	for i := range readings {
		switch r := &readings[i]; {
		case r.Late || r.BoardID() != e.ID:
		case excused:
			*r = device.Reading{Device: r.Device, Late: true}
		case !failed:
			r.Values.SetStatus(gpu.StatusOK)
		}
	}
}

func failedReading(d gpu.Device) device.Reading {
	r := device.Reading{Device: d}
	r.Values.SetStatus(gpu.StatusFailed)
	return r
}
