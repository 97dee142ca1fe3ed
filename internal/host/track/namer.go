package track

import (
	"context"
	"time"

	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/host/proc"
)

const (
	// maxDescribing bounds the goroutines, and so the threads, that processes can block.
	maxDescribing = 16
	// nameWithin is how long a process's points wait for its description.
	nameWithin = 3 * time.Second
	// A process is described again each time that its age has grown fourfold, within
	// these bounds: launchers move it to its cgroup, and engines retitle it.
	describeSoonest = 2 * time.Second
	describeLatest  = 5 * time.Minute
)

// naming is where a process's description stands.
type naming struct {
	busy bool
	due  time.Time
	// newServer says that Info names a server that may not be followed yet.
	newServer bool
}

// namer describes processes off the sampling loop, since reading a command line
// or asking a directory for a user's name can block.
type namer struct {
	describer  *identity.Describer
	allowances bool
	results    chan description
	// running counts all goroutines, and awaited those that the current update started.
	running, awaited int
	updates          int
}

type description struct {
	process   *Process
	update    int
	info      identity.Info
	allowance proc.Allowance
	err       error
}

func newNamer(d *identity.Describer, allowances bool) *namer {
	return &namer{describer: d, allowances: allowances, results: make(chan description, maxDescribing)}
}

// update describes the processes that are due, and waits for them until ctx
// ends. It does not wait again for one that is stuck.
func (n *namer) update(ctx context.Context, processes []*Process, now time.Time) {
	n.updates, n.awaited = n.updates+1, 0
	for len(n.results) > 0 {
		n.take(<-n.results)
	}
	for _, p := range processes {
		if p.Anonymous() || p.Exited || p.naming.busy || now.Before(p.naming.due) {
			continue
		}
		if n.running == maxDescribing && !n.takeNext(ctx) {
			break
		}
		n.running, n.awaited = n.running+1, n.awaited+1
		p.naming.busy = true
		p.naming.due = now.Add(min(max(3*now.Sub(p.Started), describeSoonest), describeLatest))
		go func(d description) {
			if d.info, d.err = n.describer.Describe(d.process.PID); n.allowances {
				d.allowance = n.describer.FS.AllowanceOf(d.process.PID)
			}
			n.results <- d
		}(description{process: p, update: n.updates})
	}
	for n.takeNext(ctx) {
		continue
	}
	for _, p := range processes {
		if p.Exited || now.Sub(p.found) >= nameWithin {
			p.nameByKernel()
		}
	}
}

// takeNext takes one more of this update's descriptions, if one comes in time.
func (n *namer) takeNext(ctx context.Context) bool {
	if n.awaited == 0 {
		return false
	}
	select {
	case d := <-n.results:
		n.take(d)
		return true
	case <-ctx.Done():
		return false
	}
}

func (n *namer) take(d description) {
	n.running--
	if d.update == n.updates {
		n.awaited--
	}
	p := d.process
	p.naming.busy = false
	if d.err != nil || p.reaped {
		return
	}
	p.naming.newServer = d.info.ServerPID != 0
	d.info.Keep(p.Info)
	p.Info, p.Allowance, p.Named = d.info, d.allowance, true
}

func (n *namer) wait(ctx context.Context) {
	for ; n.running > 0; n.running-- {
		select {
		case <-n.results:
		case <-ctx.Done():
			return
		}
	}
}

// nameByKernel gives a process that has no description the kernel's short name.
func (p *Process) nameByKernel() {
	if !p.Named {
		name := identity.Name(p.Stat.Comm)
		p.Info, p.Named = identity.Info{Executable: name, Title: name}, true
	}
}
