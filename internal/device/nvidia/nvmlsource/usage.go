package nvmlsource

import (
	"maps"
	"slices"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

const (
	usageEvery = time.Second
	// The driver takes six samples a second and credits each to one process, so
	// the processes of a shared GPU are averaged over at least sharedWindow.
	sharedWindow = 5 * time.Second
	maxWindow    = 30 * time.Second
)

// usageReader reads utilization per process.
type usageReader struct {
	reading pace.Clock
	// newest is the latest sample timestamp seen, in microseconds since the epoch.
	newest uint64
	// gpuBusy is the whole GPU's utilization since the last reading.
	gpuBusy opt.Mean
	history map[int][]usageSample
}

type usageSample struct {
	at    time.Time
	value float64
}

// fill sets the utilization of those processes for which it is known.
func (u *usageReader) fill(d *target, processes []device.Process, mpsClients []nvml.ProcessInfo, now time.Time) {
	if len(processes) == 0 {
		*u = usageReader{}
		return
	}
	window := min(max(d.session.options.Interval, usageEvery), maxWindow)
	if len(processes) > 1 {
		window = max(window, sharedWindow)
	}
	if previous := u.reading.Last; u.reading.Due(now, usageEvery) {
		if previous.IsZero() {
			previous = now.Add(-usageEvery)
		}
		u.read(d, processes, mpsClients, previous, now)
		for pid, samples := range u.history {
			u.history[pid] = slices.DeleteFunc(samples, func(s usageSample) bool { return now.Sub(s.at) > window-usageEvery/2 })
		}
	}
	for i := range processes {
		var m opt.Mean
		for _, s := range u.history[processes[i].PID] {
			m.Add(opt.Some(s.value))
		}
		processes[i].Utilization = m.Take()
	}
}

func (u *usageReader) read(d *target, processes []device.Process, mpsClients []nvml.ProcessInfo, previous, now time.Time) {
	// An idle GPU gives no timestamps, and the driver averages over all the time it is asked for.
	since := max(u.newest, uint64(previous.Add(-200*time.Millisecond).UnixMicro()))
	var samples []nvml.ProcessUtilizationSample
	ret := d.try(callProcessUtilization, func() (ret nvml.Return) { samples, ret = d.handles[0].GetProcessUtilization(since); return })
	if ret != nvml.SUCCESS {
		samples = nil // go-nvml can return a buffer along with an error
	}
	credited := make(map[int]*opt.Mean, len(processes))
	for _, p := range processes {
		credited[p.PID] = &opt.Mean{}
	}
	anyCredited := false
	for _, s := range samples {
		if m := credited[int(s.Pid)]; m != nil && s.TimeStamp > since && s.SmUtil <= 100 {
			m.Add(percent(s.SmUtil, true))
			u.newest, anyCredited = max(u.newest, min(s.TimeStamp, uint64(now.UnixMicro()))), true
		}
	}

	// A process without a sample was idle, unless the GPU was busy and nobody got
	// the credit: in a PID namespace, drivers before 570 name other PIDs here than
	// in their lists. An MPS client's time may be credited to the MPS server.
	busy := u.gpuBusy.Take()
	absentIsIdle := (ret == nvml.SUCCESS || ret == nvml.ERROR_NOT_FOUND || ret == nvml.ERROR_INSUFFICIENT_SIZE) && (anyCredited || busy.Below(0.05))
	if u.history == nil {
		u.history = map[int][]usageSample{}
	}
	maps.DeleteFunc(u.history, func(pid int, _ []usageSample) bool { return credited[pid] == nil })
	for pid, m := range credited {
		client := slices.ContainsFunc(mpsClients, func(c nvml.ProcessInfo) bool { return int(c.Pid) == pid })
		if v := m.Take(); v.OK || (absentIsIdle && (!client || busy.Below(0.05))) {
			u.history[pid] = append(u.history[pid], usageSample{now, v.Value})
		}
	}
}
