package track

import (
	"time"

	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/host/sockets"
)

// Waits is the time that a process's main thread has waited, by what it waited for.
type Waits [3]time.Duration

// What a thread waits for. The kernel counts the first; the others are estimated from the samples.
const (
	ForCPU = iota
	ForNetwork
	ForTimer
)

// statesEvery is the least time between two samples of a process's state that no collection asks for.
const statesEvery = 3 * time.Second

func (p *Process) readRunQueueWait() {
	wait, err := p.files.RunQueueWait()
	if err == nil {
		p.Waits[ForCPU], p.HasWaits = max(wait, p.Waits[ForCPU]), true
	}
}

// readState samples what a process waits for, and leaves its counters and its end to the next whole reading.
func (t *Tracker) readState(p *Process, now time.Time) {
	if p.Anonymous() {
		return
	}
	stat, err := p.files.Stat()
	if err == nil && stat.Start == p.Stat.Start {
		t.countState(p, stat.State, now)
	}
}

// countState takes a sample to stand for the time since the one before.
func (t *Tracker) countState(p *Process, state byte, now time.Time) {
	elapsed := now.Sub(p.read)
	p.read = now
	if state == 'D' {
		p.Waited += elapsed.Seconds()
	}
	if state != 'S' || !t.options.Waits {
		return
	}
	switch p.files.Sleep() {
	case proc.NetworkSleep:
		p.Waits[ForNetwork] += elapsed
	case proc.TimerSleep:
		p.Waits[ForTimer] += elapsed
	case proc.OtherSleep:
	}
}

// readNetwork brings the processes' TCP bytes up to date.
func (t *Tracker) readNetwork(now time.Time, full bool) {
	accounts := make([]*sockets.Account, 0, len(t.order))
	for _, p := range t.order {
		if !p.Anonymous() && !p.Exited && !p.ioDenied {
			p.Network.PID = p.PID
			accounts = append(accounts, &p.Network)
		}
	}
	t.network.Update(accounts, now, full)
}
