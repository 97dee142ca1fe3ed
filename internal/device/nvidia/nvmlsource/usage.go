package nvmlsource

import (
	"maps"
	"slices"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

const (
	// Utilization per process is read twice per collection, within these bounds, and half as often for a lone process.
	// The driver keeps 12 s of samples.
	usageEvery, usageAtLeastEvery = time.Second, 5 * time.Second
	// The driver takes six samples a second and credits each to one process, so
	// the processes of a shared GPU are averaged over at least sharedWindow.
	sharedWindow = 5 * time.Second
	maxWindow    = 30 * time.Second
	// idleBelow is the utilization under which a GPU's processes are idle whoever got the credit.
	idleBelow = 0.05
)

// usageReader reads utilization per process.
type usageReader struct {
	reading schedule
	buffers usageBuffers
	clock   sampleClock
	// gpuBusy is the whole GPU's utilization since the last reading.
	gpuBusy opt.Mean
	// history has an entry for each process that the last reading knew.
	history map[int][]usageSample
	// awaitsNewcomer says that the last reading began before a process did, so another follows soon.
	awaitsNewcomer bool
}

// usageSample is a process's mean utilization over the seconds before a time.
type usageSample struct {
	at             time.Time
	value, seconds float64
}

// fill sets the utilization of those processes for which it is known.
func (u *usageReader) fill(d *target, processes []device.Process, mpsClients []nvml.ProcessInfo, round device.Round) {
	if len(processes) == 0 {
		*u = usageReader{buffers: u.buffers, clock: u.clock}
		return
	}
	now, interval := round.Now, d.session.options.Interval
	urgent := round.Full || u.awaitsNewcomer || slices.ContainsFunc(processes, u.isNewcomer)
	period := clamp(interval/2, usageEvery, usageAtLeastEvery)
	if len(processes) == 1 { // Its share of the GPU is known without.
		period = clamp(interval, usageEvery, 2*usageAtLeastEvery)
	}
	if urgent {
		period = usageEvery
	}
	if u.reading.passed(now, period) {
		u.read(d, processes, mpsClients, now)
		u.reading.done(now)
		window := clamp(interval, usageEvery, maxWindow)
		if len(processes) > 1 {
			window = max(window, sharedWindow)
		}
		isOld := func(s usageSample) bool { return now.Sub(s.at) > window-usageEvery/2 }
		for pid, samples := range u.history {
			u.history[pid] = slices.DeleteFunc(samples, isOld)
		}
	}
	for i := range processes {
		processes[i].Utilization = meanOverTime(u.history[processes[i].PID])
	}
}

func meanOverTime(samples []usageSample) opt.Float {
	if len(samples) == 1 {
		return opt.Some(samples[0].value)
	}
	var sum, seconds float64
	for _, s := range samples {
		sum, seconds = sum+s.value*s.seconds, seconds+s.seconds
	}
	return opt.Some(sum).Over(opt.Some(seconds))
}

func (u *usageReader) isNewcomer(p device.Process) bool {
	_, known := u.history[p.PID]
	return !known
}

func (u *usageReader) read(d *target, processes []device.Process, mpsClients []nvml.ProcessInfo, now time.Time) {
	span := usageEvery
	if !u.reading.last.IsZero() {
		span = now.Sub(u.reading.last)
	}
	busy := u.gpuBusy.Take()
	credited, answered := u.credit(d, span, now, busy)
	anyCredited := slices.ContainsFunc(processes, func(p device.Process) bool { return credited[p.PID].OK })

	// A process without a sample was idle, unless the GPU was busy and nobody got
	// the credit: in a PID namespace, drivers before 570 name other PIDs here than
	// in their lists. An MPS client's time may be credited to the MPS server.
	absentIsIdle := answered && (anyCredited || busy.Below(idleBelow))
	if u.history == nil {
		u.history = map[int][]usageSample{}
	}
	maps.DeleteFunc(u.history, func(pid int, _ []usageSample) bool {
		return !slices.ContainsFunc(processes, func(p device.Process) bool { return p.PID == pid })
	})
	u.awaitsNewcomer = false
	for _, p := range processes {
		client := slices.ContainsFunc(mpsClients, func(c nvml.ProcessInfo) bool { return int(c.Pid) == p.PID })
		samples, v := u.history[p.PID], credited[p.PID]
		switch {
		case u.isNewcomer(p) && span > usageEvery*3/2: // The mean would include the time before its start.
			u.awaitsNewcomer = true
		case v.OK || (absentIsIdle && (!client || busy.Below(idleBelow))):
			samples = append(samples, usageSample{at: now, value: v.Value, seconds: span.Seconds()})
		}
		u.history[p.PID] = samples
	}
}

// credit returns the mean utilization over the last span of each PID that the driver has samples for.
func (u *usageReader) credit(d *target, span time.Duration, now time.Time, busy opt.Float) (map[int]opt.Float, bool) {
	since := u.clock.since(now, span)
	samples, answered := u.buffers.fetch(d, since)
	if answered && !u.clock.known {
		// A driver that counts from boot has nothing after a timestamp that counts from 1970.
		evidence := samples
		if len(samples) == 0 && busy.AtLeast(0.005) {
			evidence, _ = u.buffers.fetch(d, 0)
		}
		u.clock.learn(evidence, now)
		if u.clock.fromBoot {
			since = u.clock.since(now, span)
			samples, answered = u.buffers.fetch(d, since)
		}
	}
	means := map[int]opt.Mean{}
	for _, s := range samples {
		if s.TimeStamp > since && s.SmUtil <= 100 {
			mean := means[int(s.Pid)]
			mean.Add(percent(s.SmUtil, true))
			means[int(s.Pid)] = mean
			u.clock.saw(s.TimeStamp, now)
		}
	}
	credited := make(map[int]opt.Float, len(means))
	for pid, mean := range means {
		credited[pid] = mean.Take()
	}
	return credited, answered
}
