package listing

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

func numberColumn[T any](key, title string, value func(*T) opt.Float, spell func(opt.Float) string) Column[T] {
	return Column[T]{
		Key: key, Title: title, Numeric: true,
		Value: func(row *T) any { return value(row) }, Text: func(row *T) string { return spell(value(row)) },
	}
}

func twoDecimals(v opt.Float) string { return unit.Number(v, 2, "") }

func spanText(seconds opt.Float) string {
	if !seconds.OK {
		return unit.Dash
	}
	return unit.Span(time.Duration(seconds.Value) * time.Second)
}

func billColumns[T any](bill func(*T) *accounting.Bill, prices accounting.Prices) []Column[T] {
	column := func(key, title string, value func(*accounting.Bill) opt.Float) Column[T] {
		return numberColumn(key, title, func(row *T) opt.Float { return value(bill(row)) }, twoDecimals)
	}
	columns := []Column[T]{
		column(accounting.KeyGPUHours, "GPU-HOURS", func(b *accounting.Bill) opt.Float { return opt.Some(b.GPUHours) }),
		column(accounting.KeyIdleHours, "IDLE", func(b *accounting.Bill) opt.Float { return b.IdleHours }),
		column(accounting.KeyUnknownHours, "UNKNOWN", func(b *accounting.Bill) opt.Float { return b.UnknownHours }),
		column(accounting.KeyKWh, "KWH", func(b *accounting.Bill) opt.Float { return b.KWh }),
	}
	if prices.Given() {
		columns = append(columns, column(accounting.KeyCost, "COST", func(b *accounting.Bill) opt.Float { return b.Cost }))
	}
	return columns
}

// withUnmeasured adds that column where the hours are SLURM's. The table has it after the other hours, and CSV last.
func withUnmeasured[T any](columns []Column[T], l *accounting.Ledger, bill func(*T) *accounting.Bill) []Column[T] {
	if l.Source != accounting.FromSlurm {
		return columns
	}
	hours := func(row *T) opt.Float { return opt.Some(bill(row).UnmeasuredHours) }
	at := slices.IndexFunc(columns, func(c Column[T]) bool { return c.Key == accounting.KeyKWh })
	return append(slices.Insert(columns, at, numberColumn("", "UNMEASURED", hours, twoDecimals)),
		numberColumn(accounting.KeyUnmeasuredHours, "", hours, twoDecimals))
}

func periodFacts(l *accounting.Ledger) map[string]any {
	facts := map[string]any{
		"from": l.Period.From, "to": l.Period.To, "hosts": l.Hosts(), "no_data_share": l.NoData(), "simulated": l.Simulated, "ledger": l.Source,
	}
	if l.NotSlurm != "" {
		facts["ledger_reason"] = l.NotSlurm
	}
	return facts
}

func periodHeading(what string, l *accounting.Ledger) string {
	const layout = "2006-01-02 15:04"
	return fmt.Sprintf("%s from %s to %s. Hosts: %s. Without data: %s. %s", what, l.Period.From.Local().Format(layout),
		l.Period.To.Local().Format(layout+" MST"), unit.Number(l.Hosts(), 0, ""), unit.Number(l.NoData().Times(100), 2, "%"), ledgerText(l))
}

// ledgerText says whose record of allocations a ledger has.
func ledgerText(l *accounting.Ledger) string {
	switch {
	case l.Source == accounting.FromSlurm:
		return "Ledger: SLURM's, from sacct."
	case l.NotSlurm != "":
		return "Ledger: the collectors' (" + l.NotSlurm + ")."
	default:
		return "Ledger: the collectors'."
	}
}

// keyText returns a key for the table. One that could pass for "(none)" or "(total)" is quoted.
func keyText(key string) string {
	if strings.ContainsAny(key, `("`) {
		return strconv.Quote(key)
	}
	return cmp.Or(key, "(none)")
}

// UsageRow is a row of Usage, or its total.
type UsageRow struct {
	accounting.Row
	total bool
}

// Usage lists a ledger by some keys.
func Usage(l *accounting.Ledger, by accounting.Grouping, prices accounting.Prices) *Listing[UsageRow] {
	type row = UsageRow
	bills, total := l.Usage(by, prices)
	rows := make([]row, len(bills))
	for i := range bills {
		rows[i].Row = bills[i]
	}
	var columns []Column[row]
	var names []string
	for i, key := range by {
		names = append(names, key.Name)
		columns = append(columns, Column[row]{
			Key: key.Name, Title: strings.ToUpper(key.Name),
			Value: func(r *row) any { return r.Keys[i] },
			Text: func(r *row) string {
				if !r.total {
					return keyText(r.Keys[i])
				}
				return map[int]string{0: "(total)"}[i]
			},
		})
	}
	bill := func(r *row) *accounting.Bill { return &r.Bill }
	columns = slices.Concat(columns, billColumns(bill, prices), planColumns(l, by))
	if by.Has("job") && !by.Has("user") {
		columns = beside(columns, "user", func(r *row) string { return r.User })
	}
	facts := periodFacts(l)
	facts["by"] = strings.Join(names, ",")
	return &Listing[row]{
		Columns: withUnmeasured(withClusters(columns, rows, func(r *row) string { return r.Cluster }), l, bill),
		Rows:    rows, Total: &row{Row: total, total: true}, Marks: func(r *row) *report.Marks { return &r.Marks },
		Heading: periodHeading("Usage", l), Provenance: ledgerText(l), Facts: facts, Notes: l.Notes(),
	}
}

// planColumns leave the highest values to CSV and JSON.
func planColumns(l *accounting.Ledger, by accounting.Grouping) []Column[UsageRow] {
	type row = UsageRow
	if !by.Plans() {
		return nil
	}
	columns := []Column[row]{
		numberColumn(accounting.KeyInstalledHours, "INSTALLED", func(r *row) opt.Float { return r.InstalledHours }, twoDecimals),
		numberColumn(accounting.KeyComputingHours, "COMPUTING", func(r *row) opt.Float { return r.ComputingHours }, twoDecimals),
	}
	for i, title := range []string{"VRAM P50", "VRAM P90", ""} {
		columns = append(columns, numberColumn(accounting.PeakKeys[i], title, func(r *row) opt.Float { return r.Peaks[i] }, unit.Bytes))
	}
	for i, title := range []string{"WAIT P50", "WAIT P90", ""} {
		if l.Source == accounting.FromSlurm {
			columns = append(columns, numberColumn(accounting.WaitKeys[i], title, func(r *row) opt.Float { return r.Waits[i] }, spanText))
		}
	}
	return columns
}

// Jobs lists the first of a ledger's jobs, or with a limit of 0 all.
func Jobs(l *accounting.Ledger, jobs []accounting.Job, prices accounting.Prices, limit int) *Listing[accounting.Job] {
	type job = accounting.Job
	columns := []Column[job]{
		{
			Key: "job", Title: "JOB", Value: func(j *job) any { return accounting.JobID(j.Holder) },
			Text: func(j *job) string { return keyText(accounting.JobID(j.Holder)) },
		},
		{Key: "user", Title: "USER", Value: func(j *job) any { return j.User }},
		{Key: "account", Value: func(j *job) any { return j.Account }},
		{Key: "namespace", Value: func(j *job) any { return j.Namespace }},
		{Key: "name", Title: "NAME", Value: func(j *job) any { return j.JobName }},
		{Key: "state", Title: "STATE", Value: func(j *job) any { return j.State }},
		{Key: "start", Title: "START", Value: func(j *job) any { return j.Start }, Text: startText},
		{Key: "end", Value: func(j *job) any { return j.End }},
		{Key: "began_earlier", Value: func(j *job) any { return j.BeganEarlier }},
		{Key: "hosts", Value: func(j *job) any { return j.Hosts }},
		{Key: "gpus", Title: "GPUS", Value: func(j *job) any { return j.GPUs }, Numeric: true},
	}
	bill := func(j *job) *accounting.Bill { return &j.Bill }
	columns = slices.Concat(columns, billColumns(bill, prices), []Column[job]{
		{
			Title: "LOST", MarksOf: accounting.KeyLostHours, Numeric: true, Text: func(j *job) string { return unit.Number(j.LostHours, 2, "") },
		},
		{Key: "cause", Value: func(j *job) any { return j.Verdict.Cause }},
		{Key: "reason", Title: "REASON", Value: func(j *job) any { return j.Verdict.Brief }},
		{Key: accounting.KeyLostHours, Value: func(j *job) any { return j.LostHours }},
		{Key: accounting.KeyUtilization, Value: func(j *job) any { return j.Utilization }},
		{Key: accounting.KeyPeakVRAM, Value: func(j *job) any { return j.PeakVRAM }},
		{Key: "idle_since", Value: func(j *job) any { return j.IdleSince }},
		{Key: "partition", Value: func(j *job) any { return j.Partition }},
		{Key: "exit_state", Value: func(j *job) any { return j.ExitState }},
	})
	columns = withUnmeasured(withClusters(columns, jobs, func(j *job) string { return j.Cluster }), l, bill)

	listing := &Listing[job]{
		Columns: columns, Rows: jobs, Marks: func(j *job) *report.Marks { return &j.Marks },
		Heading: periodHeading("Jobs", l), Provenance: ledgerText(l), Facts: periodFacts(l), Notes: l.Notes(),
	}
	listing.Facts["jobs"], listing.Facts["time_resolution_seconds"] = len(jobs), int(l.Resolution/time.Second)
	if limit > 0 && len(jobs) > limit {
		listing.Rows = jobs[:limit]
		listing.Footing = fmt.Sprintf("These are %d of %d jobs; --limit 0 shows all.", limit, len(jobs))
	}
	for i := range listing.Rows {
		if listing.Rows[i].BeganEarlier {
			const text = "Of a job that began earlier, only the part in the period is counted."
			listing.Notes = append([]report.Note{{Kind: "began_earlier", Text: text}}, listing.Notes...)
			break
		}
	}
	return listing
}

func startText(j *accounting.Job) string {
	switch {
	case j.BeganEarlier:
		return "earlier"
	case j.Start.IsZero():
		return unit.Dash
	default:
		return j.Start.Local().Format("Jan 02 15:04")
	}
}
