package accounting

import (
	"cmp"
	"fmt"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// The keys of a bill's values.
const (
	KeyGPUHours        = "gpu_hours"
	KeyIdleHours       = "idle_gpu_hours"
	KeyUnknownHours    = "unknown_gpu_hours"
	KeyUnmeasuredHours = "unmeasured_gpu_hours"
	KeyKWh             = "kwh"
	KeyCost            = "cost"
)

const (
	// tolerance is the part of a value that may be in doubt before it is marked.
	tolerance = 0.01
	// noise is the GPU-seconds that can be left over when a server's sums are subtracted.
	noise = 0.01
)

// Unmeasured is why a job or a row has only its hours.
const Unmeasured = "no collector has measured this use"

// Bill is what some holders have used.
type Bill struct {
	// UnmeasuredHours are those of GPUHours that only the scheduler knows of.
	GPUHours, UnmeasuredHours          float64
	IdleHours, UnknownHours, KWh, Cost opt.Float
	report.Marks
}

// sum is some of a ledger's tallies, added up.
type sum struct {
	Tally
	cost float64
	// unpriced names a model that has no price.
	unpriced string
	// places are where the hours are the collectors' own count, and polled those of them with SLURM's jobs.
	places, polled map[Place]bool
}

func (s *sum) add(h Holding, t *Tally, prices Prices) {
	s.Add(t)
	price := prices.Of(h.Model)
	s.cost += price.Value * t.Held() / 3600
	if !price.OK && t.Held() >= noise {
		s.unpriced = max(s.unpriced, cmp.Or(BoardOf(h.Model), "GPUs of an unknown model"))
	}
	if !t.Scheduled && t.counts() {
		if s.places == nil {
			s.places, s.polled = map[Place]bool{}, map[Place]bool{}
		}
		s.places[h.Place()] = true
		if h.Scheduler == FromSlurm {
			s.polled[h.Place()] = true
		}
	}
}

// sums adds up the tallies by a key, and leaves out the keys that have held nothing.
func sums[K comparable](l *Ledger, prices Prices, keyOf func(Holding) K) map[K]*sum {
	all := map[K]*sum{}
	for h, t := range l.Tallies {
		key := keyOf(h)
		all[key] = cmp.Or(all[key], &sum{})
		all[key].add(h, t, prices)
	}
	for key, s := range all {
		if !s.counts() {
			delete(all, key)
		}
	}
	return all
}

// bill rounds off a sum. unseen are the most GPU-seconds of whole jobs that it may lack.
func (l *Ledger) bill(s *sum, prices Prices, unseen float64) Bill {
	hours := func(c Counter) opt.Float {
		if s.Amounts[c] < noise {
			return opt.Float{OK: s.Seconds() >= noise || s.Unmeasured == 0}
		}
		return opt.Some(s.Amounts[c] / 3600)
	}
	seconds, joules := max(s.Held(), 0), 3600*(hours(ExclusiveEnergy).Value+hours(EstimatedEnergy).Value)
	b := Bill{
		GPUHours: seconds / 3600, UnmeasuredHours: s.Unmeasured / 3600,
		IdleHours: hours(Counter(classify.Idle)), UnknownHours: hours(Counter(classify.Unknown)),
		KWh: opt.Float{Value: joules / 3.6e6, OK: joules > 0}, Cost: opt.Float{Value: s.cost, OK: prices.Given() && s.unpriced == ""},
	}
	matters := func(doubt float64) bool { return doubt > tolerance*seconds }
	uncertain := len(l.Warnings) > 0 || len(l.Unwatched) > 0
	inexact := s.Apportioned + s.Inferred
	for place := range s.polled {
		inexact += l.Late[place] * l.gpusOf(place.Host)
	}
	partial, estimated := matters(s.Missing+unseen) || (uncertain && len(s.places) > 0), matters(inexact)
	b.mark(KeyGPUHours, opt.Some(b.GPUHours), partial, estimated, "")
	usePartial := partial || uncertain || matters(s.Unmeasured)
	b.mark(KeyIdleHours, b.IdleHours, usePartial, estimated, Unmeasured)
	b.mark(KeyUnknownHours, b.UnknownHours, usePartial, estimated, Unmeasured)
	noEnergy := "the server has no energy or power of these GPUs"
	if !b.IdleHours.OK {
		noEnergy = Unmeasured
	}
	b.mark(KeyKWh, b.KWh, usePartial || s.Unmetered || (s.FromPower && matters(s.InGaps)),
		estimated || s.Amounts[EstimatedEnergy] > tolerance*joules, noEnergy)
	if prices.Given() {
		b.mark(KeyCost, b.Cost, partial, estimated, fmt.Sprintf("--price has none for %s", s.unpriced))
	}
	return b
}

// mark notes a value's marks, or why it is absent.
func (b *Bill) mark(key string, v opt.Float, partial, estimated bool, absent string) {
	if !v.OK {
		if b.Absent == nil {
			b.Absent = map[string]string{}
		}
		b.Absent[key] = absent
	}
	if v.OK && partial {
		b.Partial = append(b.Partial, key)
	}
	if v.OK && estimated {
		b.Estimated = append(b.Estimated, key)
	}
}

// Bills returns a bill for each key of the jobs that are known, whoever their users are.
func (l *Ledger) Bills(key func(gpu.Holder) string, prices Prices) map[string]Bill {
	bills := map[string]Bill{}
	for k, s := range sums(l, prices, func(h Holding) string { return key(h.Holder) }) {
		bills[k] = l.bill(s, prices, 0)
	}
	return bills
}
