package nvmlsource

import (
	"sync/atomic"
	"time"
)

// gate lets one call of a kind into the driver at a time. NVML's header calls the library thread-safe, but
// concurrent GPM calls and concurrent GetFieldValues calls have crashed it (datadog-agent#54458, #54821).
//
// A mutex would not do: a driver call can hang for ever, and would then hold up every other GPU.
type gate struct {
	// gives is what users lose while a hung call holds the gate, and reported says that they have been told.
	gives    string
	reported atomic.Bool
	// slot holds a token while a call is in flight. Waiters are served in order.
	slot chan struct{}
	// entered is when that call began, as a time.Duration since processStart, or 0.
	entered atomic.Int64
}

// The gates belong to the process, because all of its sources share one library.
var (
	gpmGate, fieldsGate = newGate("profiling counters"), newGate("error counters and link states")
	processStart        = time.Now()
)

func newGate(gives string) *gate { return &gate{gives: gives, slot: make(chan struct{}, 1)} }

func (g *gate) key() string { return "nvml.blocked/" + g.gives }

// enter waits for the caller's turn, and reports whether it came. It gives up once the call in flight has taken
// longer than patience, at once if it already has, and at the deadline unless that is zero.
func (g *gate) enter(patience time.Duration, deadline time.Time) bool {
	select {
	case g.slot <- struct{}{}:
		return g.admit()
	default:
	}
	for {
		wait := patience - g.held()
		if !deadline.IsZero() {
			wait = min(wait, time.Until(deadline))
		}
		if wait <= 0 {
			return false
		}
		select {
		case g.slot <- struct{}{}:
			return g.admit()
		case <-time.After(wait):
		}
	}
}

func (g *gate) admit() bool {
	g.entered.Store(int64(time.Since(processStart)))
	return true
}

func (g *gate) leave() {
	g.entered.Store(0)
	<-g.slot
}

// held returns how long the call in flight has taken, or 0.
func (g *gate) held() time.Duration {
	entered := g.entered.Load()
	if entered == 0 {
		return 0
	}
	return time.Since(processStart) - time.Duration(entered)
}
