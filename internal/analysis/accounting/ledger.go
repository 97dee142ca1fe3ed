// Package accounting works out who has held how many GPU-hours, from the allocations' counters.
//
// A server adds up each counter's last value less its value before the period. That is exact but for counters that were
// reset or stored twice, which Recount counts again, and for gaps in a host's data, which Gap.Settle corrects.
package accounting

import (
	"cmp"
	"time"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// Span is the time after From, up to and including To.
type Span struct{ From, To time.Time }

// Length is 0 for a span that ends before it begins.
func (s Span) Length() time.Duration { return max(s.To.Sub(s.From), 0) }

// Within returns the part of the span that lies in another.
func (s Span) Within(other Span) Span {
	return Span{From: later(s.From, other.From), To: earlier(s.To, other.To)}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}

// Holding is a holder on a GPU. As a ledger's key, it has only the fields by which the ledger is kept.
type Holding struct {
	gpu.Holder
	Host, GPU string
}

// Counter is one of a holding's counters: the seconds in a classify.Class, or one of the following.
type Counter int

// The counters of joules.
const (
	ExclusiveEnergy = Counter(classify.NumClasses) + iota
	EstimatedEnergy
	numCounters
)

// Amounts has a value for each Counter.
type Amounts [numCounters]float64

// Seconds returns the GPU-seconds in all classes.
func (a *Amounts) Seconds() (seconds float64) {
	for class := range classify.NumClasses {
		seconds += a[class]
	}
	return seconds
}

// Tally is what a ledger knows of one key.
type Tally struct {
	Amounts
	// Apportioned are the GPU-seconds that are the period's part of a gap across one of its edges.
	Apportioned float64
	// Missing are the most GPU-seconds that can have been lost in gaps.
	Missing float64
	// InGaps are the GPU-seconds that were counted during gaps, and for which there are no readings of power.
	InGaps float64
	// FromPower says that some GPUs had no energy counter, so that readings of power stand in. Unmetered says that some had neither.
	FromPower, Unmetered bool
	// BeganEarlier says that GPUs were held before the period, and BeganUnseen that some were first held during a gap.
	BeganEarlier, BeganUnseen bool
	// Unseen says that GPUs were held on a host that was silent at the period's end, or could not read its scheduler.
	Unseen bool
}

// Add adds another tally.
func (t *Tally) Add(other *Tally) {
	for counter, amount := range other.Amounts {
		t.Amounts[counter] += amount
	}
	t.Apportioned, t.Missing, t.InGaps = t.Apportioned+other.Apportioned, t.Missing+other.Missing, t.InGaps+other.InGaps
	t.FromPower, t.Unmetered = t.FromPower || other.FromPower, t.Unmetered || other.Unmetered
	t.BeganEarlier, t.Unseen = t.BeganEarlier || other.BeganEarlier, t.Unseen || other.Unseen
	t.BeganUnseen = t.BeganUnseen || other.BeganUnseen
}

// Ledger is the use of some hosts in a period.
type Ledger struct {
	Period  Span
	Tallies map[Holding]*Tally
	// Covered is, by host, the part of the period that has data.
	Covered map[string]time.Duration
	// Unwatched has the hosts with allocations but without the series that shows their gaps, and "" for those without a name.
	Unwatched map[string]bool
	// Ahead has the hosts whose clocks are.
	Ahead []string
	// Lives has, by JobKey, when each job held GPUs, to within Resolution. Running has those that held some at the end.
	Lives      map[gpu.Holder]Span
	Resolution time.Duration
	Running    map[gpu.Holder]bool
	// Warnings are the server's, of partial answers.
	Warnings []string
	// Clusters and HostLabel say how the server names the hosts.
	Clusters  promquery.Clusters
	HostLabel string
	// Simulated and MIG say that some of the GPUs are.
	Simulated, MIG bool
}

// NewLedger returns an empty ledger.
func NewLedger(period Span) *Ledger {
	return &Ledger{
		Period: period, Tallies: map[Holding]*Tally{}, Covered: map[string]time.Duration{}, Unwatched: map[string]bool{},
		Lives: map[gpu.Holder]Span{}, Running: map[gpu.Holder]bool{},
	}
}

// Of returns a key's tally, which it opens if need be.
func (l *Ledger) Of(key Holding) *Tally {
	if l.Tallies[key] == nil {
		l.Tallies[key] = &Tally{}
	}
	return l.Tallies[key]
}

// Add adds the ledger of some hosts in a part of the period.
func (l *Ledger) Add(part *Ledger) {
	first, last := part.Period.From.Equal(l.Period.From), part.Period.To.Equal(l.Period.To)
	for key, t := range part.Tallies {
		t.BeganEarlier, t.Unseen = t.BeganEarlier && first, t.Unseen && last
		l.Of(key).Add(t)
	}
	for host, covered := range part.Covered {
		l.Covered[host] += covered
	}
	for host := range part.Unwatched {
		l.Unwatched[host] = true
	}
	l.Ahead, l.HostLabel = append(l.Ahead, part.Ahead...), cmp.Or(l.HostLabel, part.HostLabel)
	for job, life := range part.Lives {
		l.Extend(job, life)
	}
	for job := range part.Running {
		l.Running[job] = l.Running[job] || last
	}
	l.Resolution, l.Simulated, l.MIG = max(l.Resolution, part.Resolution), l.Simulated || part.Simulated, l.MIG || part.MIG
}

// Extend notes that a job held GPUs during a span.
func (l *Ledger) Extend(job gpu.Holder, held Span) {
	if known, ok := l.Lives[job]; ok {
		held = Span{From: earlier(known.From, held.From), To: later(known.To, held.To)}
	}
	l.Lives[job] = held
}
