package track

import (
	"time"

	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/host/sockets"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// Process is a tracked process: one PID with one start time.
type Process struct {
	PID int
	// Started is zero for a process that only the driver knows.
	Started time.Time
	// Born is Started to the tick, and on Go's monotonic clock. It is for measuring durations.
	Born time.Time
	// Tree is nil for a process that only the driver knows.
	Tree *Tree
	Info identity.Info
	// Described says that Info has been filled in.
	Described bool
	Stat      proc.Stat
	// IO and TreeTicks are the process's part of its tree's IO and CPU time. They include the children
	// that it has reaped, but not what was counted for those children while they were tracked.
	IO        proc.IO
	TreeTicks uint64
	HasIO     bool
	Allowance proc.Allowance
	// Waited is the seconds between samples that found the main thread blocked on IO.
	Waited float64
	// Waits is what else the main thread has waited for, if HasWaits.
	Waits    Waits
	HasWaits bool
	Network  sockets.Account
	// Exited says that the values are the last ones read.
	Exited bool

	files       proc.Handle
	found, read time.Time
	onGPU       bool
	reaped      bool
	// ioDenied spares us asking again for a file that stays forbidden.
	ioDenied bool
	io, cpu  ledger
	naming   naming
	// search spaces out the search for children in all threads, or for an unknown PID.
	search pace.Clock
}

// Anonymous reports whether /proc shows no process that is surely this one.
func (p *Process) Anonymous() bool { return p.Started.IsZero() }

// Tree is a tracked process whose parent is not tracked, with all its descendants. A process
// stays in the tree that it first joined, also after its parent or the root has exited.
type Tree struct {
	// PID is the root's.
	PID int
	// Young says that the root had only just started when it was found.
	Young bool
}

// parentOf returns a process's parent, if that is tracked.
func (t *Tracker) parentOf(p *Process) *Process {
	if parent := t.byPID[p.Stat.Parent]; parent != nil && !parent.Anonymous() && parent.Stat.Start <= p.Stat.Start {
		return parent
	}
	return nil
}

// placeInTree gives a new process its parent's tree, or one of its own.
func (t *Tracker) placeInTree(p *Process) {
	if p.Tree != nil || p.Anonymous() {
		return
	}
	p.Tree = &Tree{PID: p.PID, Young: p.Born.After(t.created) && p.found.Sub(p.Born) < youth}
	if parent := t.parentOf(p); parent != nil {
		t.placeInTree(parent)
		p.Tree = parent.Tree
	}
}
