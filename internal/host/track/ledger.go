package track

import (
	"cmp"
	"slices"

	"github.com/gpuproc/gpuproc/internal/host/proc"
)

// ledger keeps a process's IO apart from its children's. When a parent reaps a
// child, Linux adds the child's counters to the parent's. What we had reported
// for the child is taken off again; what the child did after our last reading
// stays with the parent, so a job's total is exact.
type ledger struct {
	// latest is the kernel's counters, and counted what they were when last settled.
	latest, counted proc.IO
	debits          []debit
	// reaping counts down the passes since the process was seen to reap.
	reaping int
	// passedOn says that the process's own debit has gone to its parent.
	passedOn bool
}

// debit is a reaped child's IO that has yet to show in the parent.
type debit struct {
	io     proc.IO
	passes int
}

// A reaping can fall between any two of our reads, so its signs are spread over
// two passes. A debit that is older went elsewhere: to init, or to nobody.
const debitPasses = 2

func (l *ledger) noteReaping(reaped bool) {
	l.reaping = max(l.reaping-1, 0)
	if reaped {
		l.reaping = debitPasses
	}
}

// settleIO runs after a pass that read parents before their children, so no
// parent's counters hold a child that the same pass saw alive.
func (t *Tracker) settleIO() {
	for _, p := range slices.Backward(t.order) {
		l := &p.ledger
		if !p.reaped {
			l.settle(&p.IO)
			continue
		}
		if parent := t.byPID[p.Stat.Parent]; parent != nil && !l.passedOn && parent.Stat.Start <= p.Stat.Start {
			parent.ledger.debits = append(append(parent.ledger.debits, debit{io: l.counted}), l.debits...)
		}
		l.passedOn, l.debits = true, nil
	}
}

func (l *ledger) settle(own *proc.IO) {
	var rise proc.IO
	for i := range rise {
		rise[i] = max(l.latest[i], l.counted[i]) - l.counted[i]
	}
	l.counted = l.latest
	slices.SortFunc(l.debits, func(a, b debit) int { return cmp.Compare(total(b.io), total(a.io)) })
	var open []debit
	for _, d := range l.debits {
		if l.reaping > 0 && covers(rise, d.io) {
			for i := range rise {
				rise[i] -= d.io[i]
			}
		} else if d.passes++; d.passes < debitPasses {
			open = append(open, d)
		}
	}
	l.debits = open
	for i := range rise {
		own[i] += rise[i]
	}
}

func total(io proc.IO) uint64 { return io[0] + io[1] + io[2] + io[3] }

func covers(a, b proc.IO) bool { return a[0] >= b[0] && a[1] >= b[1] && a[2] >= b[2] && a[3] >= b[3] }
