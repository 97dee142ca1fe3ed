package track

import (
	"cmp"
	"slices"

	"github.com/gpuproc/gpuproc/internal/host/proc"
)

// counters are a process's IO counters, or its CPU ticks in the first place.
type counters = proc.IO

// ledger counts what a process and its untracked children have done, and leaves out what
// was counted for tracked children. When a parent reaps a child, Linux adds the child's
// counters to the parent's. What we had counted for the child is taken off again; what the
// child did after our last reading stays with the parent, so a tree's sum is exact.
type ledger struct {
	// latest is the kernel's counters, and counted what they were when last settled.
	latest, counted counters
	// own is the result.
	own    counters
	debits []debit
	// reaping counts down the passes since the process was seen to reap.
	reaping int
	// passedOn says that the process's own debit has gone to its parent.
	passedOn bool
}

// debit is a reaped child's counters, which have yet to show in the parent's.
type debit struct {
	amount counters
	passes int
}

// A reaping can fall between any two of our reads, so its signs are spread over
// two passes. A debit that is older went elsewhere: to init, or to nobody.
const debitPasses = 2

// observe takes the kernel's counters, and whether the process has reaped a child since the last call.
func (l *ledger) observe(latest counters, reaped bool) {
	l.latest, l.reaping = latest, max(l.reaping-1, 0)
	if reaped {
		l.reaping = debitPasses
	}
}

// settleLedgers runs after a pass that read parents before their children, so no
// parent's counters hold a child that the same pass saw alive.
func (t *Tracker) settleLedgers() {
	for _, p := range slices.Backward(t.order) {
		if !p.reaped {
			p.settle()
			continue
		}
		if parent := t.parentOf(p); parent != nil {
			p.io.passTo(&parent.io)
			p.cpu.passTo(&parent.cpu)
		}
	}
}

func (p *Process) settle() {
	p.io.settle()
	p.cpu.settle()
	p.IO, p.TreeTicks = p.io.own, p.cpu.own[0]
}

// passTo debits a reaped process's parent with all that has been counted for the process, once.
func (l *ledger) passTo(parent *ledger) {
	if !l.passedOn {
		parent.debits = append(append(parent.debits, debit{amount: l.counted}), l.debits...)
	}
	l.passedOn, l.debits = true, nil
}

func (l *ledger) settle() {
	var rise counters
	for i := range rise {
		rise[i] = max(l.latest[i], l.counted[i]) - l.counted[i]
	}
	l.counted = l.latest
	slices.SortFunc(l.debits, func(a, b debit) int { return cmp.Compare(sum(b.amount), sum(a.amount)) })
	var open []debit
	for _, d := range l.debits {
		if l.reaping > 0 && covers(rise, d.amount) {
			for i := range rise {
				rise[i] -= d.amount[i]
			}
			continue
		}
		d.passes++
		if d.passes < debitPasses {
			open = append(open, d)
		}
	}
	l.debits = open
	for i := range rise {
		l.own[i] += rise[i]
	}
}

func sum(c counters) uint64 { return c[0] + c[1] + c[2] + c[3] }

func covers(a, b counters) bool { return a[0] >= b[0] && a[1] >= b[1] && a[2] >= b[2] && a[3] >= b[3] }
