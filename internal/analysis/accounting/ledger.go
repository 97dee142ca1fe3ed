// Package accounting works out who has held how many GPU-hours, from the allocations' counters.
//
// A server adds up each counter's last value less its value before the period. That is exact but for counters that were
// reset or stored twice, which Recount counts again, and for gaps in a host's data, which Gap.Settle corrects.
// Where a scheduler has its own record of the hours, Rebill takes that.
package accounting

import (
	"cmp"
	"maps"
	"strings"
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
	// Model has " MIG " and its profile in it for an instance. Part is the name of a Part.
	Model, Part string
}

// BoardOf returns the model of a GPU, or of the GPU that an instance is part of.
func BoardOf(model string) string {
	board, _, _ := strings.Cut(model, " MIG ")
	return board
}

// Part is a day or a month of the period, or without a name all of it.
type Part struct {
	Name string
	Span
}

// Place is a host in a Part.
type Place struct{ Host, Part string }

// Place returns where and when the holding was.
func (h *Holding) Place() Place { return Place{h.Host, h.Part} }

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

// FellFrom reports whether the time of any class is less than it was.
func (a *Amounts) FellFrom(before *Amounts) bool {
	for counter := range ExclusiveEnergy {
		if a[counter] < before[counter] {
			return true
		}
	}
	return false
}

// Tally is what a ledger knows of one key.
type Tally struct {
	Amounts
	// Unmeasured are the GPU-seconds that only the scheduler knows of, and Inferred those that are not known exactly.
	Unmeasured, Inferred float64
	// Suspended are those in which the job was.
	Suspended float64
	// Scheduled says that the hours are the scheduler's. On its nodes, Unlisted is a job that it does not show, and Outside no job.
	Scheduled, Unlisted, Outside bool
	// Peaks has each job's most VRAM, and Waits each run's seconds in the queue.
	Peaks, Waits []float64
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

// Held returns all GPU-seconds, measured or not.
func (t *Tally) Held() float64 { return t.Seconds() + t.Unmeasured }

func (t *Tally) counts() bool { return t.Held() >= noise || t.Missing > 0 }

// Scale multiplies the collectors' seconds, and leaves the energy as it is.
func (t *Tally) Scale(factor float64) {
	for class := range classify.NumClasses {
		t.Amounts[class] *= factor
	}
	t.Apportioned, t.Missing, t.InGaps, t.Inferred = t.Apportioned*factor, t.Missing*factor, t.InGaps*factor, t.Inferred*factor
}

// Add adds another tally.
func (t *Tally) Add(other *Tally) {
	for counter, amount := range other.Amounts {
		t.Amounts[counter] += amount
	}
	t.Apportioned, t.Missing, t.InGaps = t.Apportioned+other.Apportioned, t.Missing+other.Missing, t.InGaps+other.InGaps
	t.Unmeasured, t.Inferred = t.Unmeasured+other.Unmeasured, t.Inferred+other.Inferred
	t.Peaks, t.Waits = append(t.Peaks, other.Peaks...), append(t.Waits, other.Waits...)
	t.FromPower, t.Unmetered = t.FromPower || other.FromPower, t.Unmetered || other.Unmetered
	t.BeganEarlier, t.Unseen = t.BeganEarlier || other.BeganEarlier, t.Unseen || other.Unseen
	t.BeganUnseen = t.BeganUnseen || other.BeganUnseen
}

// Ledger is the use of some hosts in a period.
type Ledger struct {
	Period  Span
	Parts   []Part
	Tallies map[Holding]*Tally
	// Source is whose record of allocations it has, and NotSlurm why that is not SLURM's, where SLURM is set up.
	Source, NotSlurm string
	// Known is the time in which a place's allocations could be read, and Present the time since its host's first data.
	Known, Present map[Place]time.Duration
	// Late is the most seconds by which a place's collector has seen starts and ends of SLURM's jobs late, in all.
	Late map[Place]float64
	// Named has all hosts that have data in the period or around it, and Begins is when the first of that data came.
	Named  map[string]bool
	Begins time.Time
	// Boards has the model of each host's physical GPUs by their index, and Offered the models that its jobs can get.
	Boards  map[string]map[string]string
	Offered map[string]map[string]bool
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
	// Simulated says that some of the GPUs are.
	Simulated bool

	// Rebill sets these. Runs is by JobKey, and unwatchedNodes says that some nodes have no collector.
	Runs           map[gpu.Holder][]gpu.Run
	scheduledHosts map[string]bool
	differences    map[string]*difference
	unwatchedNodes bool
	// outside has, by user, the GPU-seconds that DropOutside has left out.
	outside map[string]float64
}

// NewLedger returns an empty ledger.
func NewLedger(period Span) *Ledger {
	return &Ledger{
		Period: period, Tallies: map[Holding]*Tally{}, Covered: map[string]time.Duration{}, Unwatched: map[string]bool{},
		Lives: map[gpu.Holder]Span{}, Running: map[gpu.Holder]bool{}, Parts: []Part{{Span: period}}, Source: FromCollectors,
		Known: map[Place]time.Duration{}, Present: map[Place]time.Duration{}, Named: map[string]bool{},
		Boards: map[string]map[string]string{}, Offered: map[string]map[string]bool{}, Late: map[Place]float64{},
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
	for place := range part.Present {
		l.Known[place], l.Present[place] = l.Known[place]+part.Known[place], l.Present[place]+part.Present[place]
	}
	for place, seconds := range part.Late {
		l.Late[place] += seconds
	}
	maps.Copy(l.Unwatched, part.Unwatched)
	maps.Copy(l.Named, part.Named)
	l.Saw(part.Begins)
	l.Ahead, l.HostLabel = append(l.Ahead, part.Ahead...), cmp.Or(l.HostLabel, part.HostLabel)
	for job, life := range part.Lives {
		l.Extend(job, life)
	}
	for job := range part.Running {
		l.Running[job] = l.Running[job] || last
	}
	l.Resolution = max(l.Resolution, part.Resolution)
}

// Saw notes that some host had data at a time, unless that is zero.
func (l *Ledger) Saw(at time.Time) {
	if !at.IsZero() {
		l.Begins = earlier(cmp.Or(l.Begins, at), at)
	}
}

func (l *Ledger) beginsLate() bool { return l.Begins.Sub(l.Period.From) > Silence }

// Keep leaves out the holders that do not have, by attribute, some values.
func (l *Ledger) Keep(only map[string]string) {
	want := gpu.HolderOf(func(attribute string) string { return only[attribute] })
	maps.DeleteFunc(l.Tallies, func(h Holding, t *Tally) bool {
		// The server has chosen the collectors' own tallies, which need not have those attributes.
		return t.Scheduled && (want.Namespace != "" || cmp.Or(want.User, h.User) != h.User ||
			!strings.EqualFold(cmp.Or(want.Account, h.Account), h.Account) || cmp.Or(want.Partition, h.Partition) != h.Partition)
	})
	if len(only) > 0 {
		clear(l.differences) // They would be between all jobs and some.
	}
}

// DropOutside leaves out the use of the scheduler's nodes outside any job, which is no part of its bill.
func (l *Ledger) DropOutside() {
	l.outside = map[string]float64{}
	maps.DeleteFunc(l.Tallies, func(h Holding, t *Tally) bool {
		if t.Outside && t.Held() >= noise {
			l.outside[h.User] += t.Held()
		}
		return t.Outside
	})
}

// Extend notes that a job held GPUs during a span.
func (l *Ledger) Extend(job gpu.Holder, held Span) {
	if known, ok := l.Lives[job]; ok {
		held = Span{From: earlier(known.From, held.From), To: later(known.To, held.To)}
	}
	l.Lives[job] = held
}
