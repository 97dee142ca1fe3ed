package accounting

import (
	"cmp"
	"fmt"
	"maps"
	"math"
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
	var unlisted, outside, suspended float64
	late := map[string]bool{}
	for h, t := range l.Tallies {
		all.Add(t)
		if h.Scheduler == FromSlurm && !t.Scheduled && l.Late[h.Place()] > 0 {
			late[h.Host] = true
		}
		suspended += t.Suspended
		if t.Unlisted {
			unlisted += t.Held()
		}
	}
	for _, seconds := range l.outside {
		outside += seconds
	}
	for _, warning := range l.Warnings {
		note(true, report.NotePartialAnswer, "%s", warning)
	}
	note(l.beginsLate(), "data_begins_later", "The server's data begins only at %s, so nothing before that is measured. "+
		"Check its retention, or begin the period there with --from.", l.Begins.Local().Format("2006-01-02 15:04 MST"))
	differing := l.differingHosts()
	note(len(differing) > 0 && len(l.Named) > 0, "ledgers_differ", "SLURM's hours and the collectors' differ by over 1%% on %s. "+
		"Collectors miss the time in which they do not run, and learn late of a job without a process.", report.Some(differing))
	note(suspended > 0, "suspended", "%.2f GPU-hours are those of suspended jobs, which keep their GPUs. "+
		"sreport counts them too, and sacct's Elapsed does not.", suspended/3600)
	note(unlisted > 0, "not_in_sacct", "sacct shows no GPUs for some jobs that the collectors saw, so %.2f GPU-hours are their count. "+
		"Check PrivateData in slurmdbd.conf, and that AccountingStorageTRES has gres/gpu and gres/shard.", unlisted/3600)
	note(outside > 0, "outside_jobs", "%.2f GPU-hours of %s outside any job on SLURM's nodes are left out. `gpuproc jobs` lists them.",
		outside/3600, report.Some(slices.Sorted(maps.Keys(l.outside))))
	gappy := l.hostsWithGaps()
	effect := "A job that ran through a gap is counted in full, and one that began and ended in a gap not at all, whoever's it was."
	if !slices.ContainsFunc(gappy, func(host string) bool { return !l.scheduledHosts[host] }) {
		effect = "SLURM's hours are complete all the same."
	}
	note(len(gappy) > 0, report.NoteGap, "%.2f%% of the hosts' time has no data. The gaps are mostly on %s. %s",
		100*l.NoData().Value, report.Some(gappy), effect)
	blind := l.blindHosts()
	note(len(blind) > 0, "holders_unreadable", "For over 1%% of the time, the collectors of %s could not read their scheduler, "+
		"so jobs without a process on a GPU may be missing. Run `gpuproc doctor` there.", report.Some(blind))
	note(len(late) > 0, "seen_late", "The collectors of %s saw SLURM's jobs begin or end late, so their hours are not exact. "+
		"SLURM's ledger is, and so are collectors with PrologFlags=Contain.", report.Some(slices.Sorted(maps.Keys(late))))
	note(all.Missing > 0, "missing_time",
		"Collectors were stopped, or jobs ended during gaps. Up to %.2f GPU-hours of those jobs are missing.", all.Missing/3600)
	note(all.Apportioned > 0, "apportioned",
		"A gap crosses an edge of the period. %.2f GPU-hours are the period's part of it, by time.", all.Apportioned/3600)
	unwatched := slices.DeleteFunc(slices.Sorted(maps.Keys(l.Unwatched)), func(host string) bool { return host == "" })
	note(l.Unwatched[""], report.NoteNoHostNames, "Hosts cannot be told apart, so their gaps cannot be found. %s", report.NoHostNames)
	note(len(unwatched) > 0, "unwatched", "Gaps cannot be found on %s, so values may be too high or too low. "+
		"Turn system.memory.usage or hw.status on there.", report.Some(unwatched))
	note(len(l.Ahead) > 0, "clock_ahead", "Samples of %s lie in the future, so their times are late and their newest use is missing. "+
		"Set the clock there, or here if it is slow.", report.Some(slices.Compact(slices.Sorted(slices.Values(l.Ahead)))))
	note(all.FromPower, "energy_from_power", "Some allocations have no energy counter. Their energy is estimated from readings of power.")
	note(l.Simulated, "simulated", "The GPUs are simulated.")
	return notes
}

// hostsWithGaps returns those with the least data first.
func (l *Ledger) hostsWithGaps() []string {
	hosts := maps.Clone(l.Covered)
	whole := l.Period.Length()
	if l.beginsLate() {
		whole = l.Period.To.Sub(l.Begins) - Silence // No host is to blame for the time before.
	}
	maps.DeleteFunc(hosts, func(_ string, covered time.Duration) bool { return covered >= whole })
	return slices.SortedFunc(maps.Keys(hosts), func(a, b string) int { return cmp.Or(cmp.Compare(hosts[a], hosts[b]), cmp.Compare(a, b)) })
}

// blindHosts returns those whose hours rest on a collector that could not read its scheduler for a while.
func (l *Ledger) blindHosts() (hosts []string) {
	for _, host := range slices.Sorted(maps.Keys(l.Covered)) {
		blind := l.Covered[host]
		for _, part := range l.Parts {
			blind -= l.Known[Place{host, part.Name}]
		}
		if !l.scheduledHosts[host] && blind.Seconds() > tolerance*l.Period.Length().Seconds() {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

// differingHosts returns those on which the two ledgers differ, the most first, each with both its numbers of hours.
func (l *Ledger) differingHosts() (hosts []string) {
	apart := func(host string) float64 {
		return math.Abs(l.differences[host].scheduled - l.differences[host].counted)
	}
	for _, host := range slices.SortedFunc(maps.Keys(l.differences), func(a, b string) int {
		return cmp.Or(cmp.Compare(apart(b), apart(a)), cmp.Compare(a, b))
	}) {
		if d := l.differences[host]; apart(host) > tolerance*d.scheduled {
			hosts = append(hosts, fmt.Sprintf("%s (%.2f against %.2f)", host, d.scheduled/3600, d.counted/3600))
		}
	}
	return hosts
}
