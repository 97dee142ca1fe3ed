package accounting

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Hosts returns how many hosts have data. That is not known if some have no name.
func (l *Ledger) Hosts() opt.Float {
	return opt.Float{Value: float64(len(l.Covered)), OK: !l.Unwatched[""]}
}

// NoData returns the share of the hosts' time in the period for which the server has no data.
func (l *Ledger) NoData() opt.Float {
	var missing float64
	for _, covered := range l.Covered {
		missing += (l.Period.Length() - covered).Seconds()
	}
	return opt.Some(missing).Over(opt.Some(l.Period.Length().Seconds() * float64(len(l.Covered))))
}

// Notes says what a reader must know of the ledger's data.
func (l *Ledger) Notes() (notes []report.Note) {
	note := func(applies bool, kind report.NoteKind, format string, args ...any) {
		if applies {
			notes = append(notes, report.Note{Kind: kind, Text: fmt.Sprintf(format, args...)})
		}
	}
	var all Tally
	for _, t := range l.Tallies {
		all.Add(t)
	}
	for _, warning := range l.Warnings {
		note(true, report.NotePartialAnswer, "%s", warning)
	}
	gappy := l.hostsWithGaps()
	note(len(gappy) > 0, report.NoteGap, "%.2f%% of the hosts' time has no data, most of it on %s. "+
		"A job that ran through a gap is counted in full, and one that began and ended in a gap not at all.", 100*l.NoData().Value,
		report.Some(gappy))
	note(all.Missing > 0, "missing_time",
		"Jobs ended or collectors restarted during gaps. Up to %.2f GPU-hours of those jobs are missing.", all.Missing/3600)
	note(all.Apportioned > 0, "apportioned",
		"A gap crosses an edge of the period. %.2f GPU-hours are the period's part of it, by time.", all.Apportioned/3600)
	unwatched := slices.DeleteFunc(slices.Sorted(maps.Keys(l.Unwatched)), func(host string) bool { return host == "" })
	note(l.Unwatched[""], report.NoteNoHostNames, "Hosts cannot be told apart, so their gaps cannot be found. %s", report.NoHostNames)
	note(len(unwatched) > 0, "unwatched", "Gaps cannot be found on %s, so values may be too high or too low. "+
		"Turn system.memory.usage or hw.status on there.", report.Some(unwatched))
	note(len(l.Ahead) > 0, "clock_ahead", "Samples of %s lie in the future, so their times are late and their newest use is missing. "+
		"Set the clock there, or here if it is slow.", report.Some(slices.Compact(slices.Sorted(slices.Values(l.Ahead)))))
	note(all.FromPower, "energy_from_power", "Some allocations have no energy counter. Their energy is estimated from readings of power.")
	note(l.MIG, "mig", "An hour of a MIG instance counts as a GPU-hour.")
	note(l.Simulated, "simulated", "The GPUs are simulated.")
	return notes
}

// hostsWithGaps returns those with the least data first.
func (l *Ledger) hostsWithGaps() []string {
	hosts := maps.Clone(l.Covered)
	maps.DeleteFunc(hosts, func(_ string, covered time.Duration) bool { return covered >= l.Period.Length() })
	return slices.SortedFunc(maps.Keys(hosts), func(a, b string) int { return cmp.Or(cmp.Compare(hosts[a], hosts[b]), cmp.Compare(a, b)) })
}
