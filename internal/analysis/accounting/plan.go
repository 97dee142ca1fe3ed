package accounting

import (
	"math"
	"slices"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// The keys of a plan's values. Those of a spread go with Quantiles.
const (
	KeyInstalledHours = "installed_gpu_hours"
	KeyComputingHours = "computing_gpu_hours"
)

// Quantiles are those of a Spread, and PeakKeys and WaitKeys their keys.
var (
	Quantiles = [...]float64{0.5, 0.9, 1}
	PeakKeys  = [len(Quantiles)]string{"p50_peak_vram_bytes", "p90_peak_vram_bytes", "max_peak_vram_bytes"}
	WaitKeys  = [len(Quantiles)]string{"p50_wait_seconds", "p90_wait_seconds", "max_wait_seconds"}
)

// Spread has a value for each of the Quantiles.
type Spread [len(Quantiles)]opt.Float

func spreadOf(values []float64) (s Spread) {
	slices.Sort(values)
	for i, q := range Quantiles {
		if len(values) > 0 {
			s[i] = opt.Some(values[int(math.Ceil(q*float64(len(values))))-1])
		}
	}
	return s
}

// Plan is what a row by model, day or month tells those who buy GPUs.
type Plan struct {
	InstalledHours, ComputingHours opt.Float
	// Peaks is that of the jobs' peak VRAM, and Waits that of their seconds in the queue.
	Peaks, Waits Spread
}

// Plans reports whether its rows have a Plan.
func (g Grouping) Plans() bool { return g.Has("model", "day", "month") }

// notComputing are the classes in which a GPU is not known to do the job's work.
var notComputing = []classify.Class{classify.Unknown, classify.Idle, classify.IOOrDataLoading, classify.BusyLowSM, classify.LowUtilization}

// withoutHolder returns the key of the GPUs and the time that a row shares with other holders' rows.
func (g Grouping) withoutHolder(row RowKey) (shared RowKey) {
	for i, k := range g {
		if k.attributes == nil {
			shared.Keys[i] = row.Keys[i]
		}
	}
	return shared
}

// installed returns the GPU-seconds that the hosts had to give.
func (l *Ledger) installed(by Grouping) map[RowKey]float64 {
	seconds := map[RowKey]float64{}
	for place, present := range l.Present {
		for _, model := range l.Boards[place.Host] {
			seconds[by.rowOf(Holding{Model: model, Part: place.Part})] += present.Seconds()
		}
	}
	return seconds
}

func (l *Ledger) plan(row *Row, by Grouping, s *sum, installed float64) {
	if !by.Plans() {
		return
	}
	computing := s.Seconds()
	for _, class := range notComputing {
		computing -= s.Amounts[class]
	}
	row.Plan = Plan{
		InstalledHours: opt.Float{Value: installed / 3600, OK: installed > 0},
		ComputingHours: opt.Float{Value: max(computing, 0) / 3600, OK: row.IdleHours.OK},
		Peaks:          spreadOf(s.Peaks), Waits: spreadOf(s.Waits),
	}
	row.mark(KeyInstalledHours, row.InstalledHours, l.beginsLate() || len(l.Warnings) > 0 || l.unwatchedNodes, false,
		"the server has no series of such GPUs")
	row.mark(KeyComputingHours, row.ComputingHours,
		slices.Contains(row.Partial, KeyIdleHours) || s.Amounts[classify.Unknown] > tolerance*s.Held(),
		slices.Contains(row.Estimated, KeyIdleHours), Unmeasured)
	for i := range Quantiles {
		row.mark(PeakKeys[i], row.Peaks[i], slices.Contains(row.Partial, KeyIdleHours), false, "no job's process was seen on a GPU")
		if l.Source == FromSlurm {
			row.mark(WaitKeys[i], row.Waits[i], false, false, "no job of SLURM's began in that time")
		}
	}
}
