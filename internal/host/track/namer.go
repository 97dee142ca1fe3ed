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
	process  *Process
	update   int
	identity identity.Description
	// execs is the process's count of execs when the reading began.
	execs     int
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
		n.accept(<-n.results)
	}
	for _, p := range processes {
		if p.Anonymous() || p.Exited || p.naming.busy || now.Before(p.naming.due) {
			continue
		}
		if n.running == maxDescribing && !n.acceptNext(ctx) {
			break
		}
		n.running, n.awaited = n.running+1, n.awaited+1
		p.naming.busy = true
		p.naming.due = now.Add(min(max(3*now.Sub(p.Born), describeSoonest), describeLatest))
		go func(d description) {
			d.identity, d.err = n.describer.Describe(d.process.PID)
			if n.allowances {
				d.allowance = n.describer.FS.AllowanceOf(d.process.PID)
			}
			n.results <- d
		}(description{process: p, update: n.updates, execs: p.naming.execs})
	}
	for n.acceptNext(ctx) {
		continue
	}
	for _, p := range processes {
		if p.Exited || now.Sub(p.found) >= nameWithin {
			p.nameByKernel()
		}
	}
}

// acceptNext accepts one more of this update's descriptions, if one comes in time.
func (n *namer) acceptNext(ctx context.Context) bool {
	if n.awaited == 0 {
		return false
	}
	select {
	case d := <-n.results:
		n.accept(d)
		return true
	case <-ctx.Done():
		return false
	}
}

func (n *namer) accept(d description) {
	n.running--
	if d.update == n.updates {
		n.awaited--
	}
	p := d.process
	p.naming.busy = false
	if d.err != nil || p.reaped {
		return
	}
	p.naming.newServer = d.identity.ServerPID != 0
	p.Allowance = d.allowance
	p.describe(d.identity, d.execs)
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
