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

func billColumns[T any](bill func(*T) *accounting.Bill, price opt.Float) []Column[T] {
	column := func(key, title string, value func(*accounting.Bill) opt.Float) Column[T] {
		return Column[T]{
			Key: key, Title: title, Numeric: true,
			Value: func(row *T) any { return value(bill(row)) },
			Text:  func(row *T) string { return unit.Number(value(bill(row)), 2, "") },
		}
	}
	columns := []Column[T]{
		column(accounting.KeyGPUHours, "GPU-HOURS", func(b *accounting.Bill) opt.Float { return opt.Some(b.GPUHours) }),
		column(accounting.KeyIdleHours, "IDLE", func(b *accounting.Bill) opt.Float { return opt.Some(b.IdleHours) }),
		column(accounting.KeyUnknownHours, "UNKNOWN", func(b *accounting.Bill) opt.Float { return opt.Some(b.UnknownHours) }),
		column(accounting.KeyKWh, "KWH", func(b *accounting.Bill) opt.Float { return b.KWh }),
	}
	if price.OK {
		columns = append(columns, column(accounting.KeyCost, "COST", func(b *accounting.Bill) opt.Float { return b.Cost }))
	}
	return columns
}

func periodFacts(l *accounting.Ledger) map[string]any {
	return map[string]any{
		"from": l.Period.From, "to": l.Period.To, "hosts": l.Hosts(), "no_data_share": l.NoData(), "simulated": l.Simulated,
	}
}

func periodHeading(what string, l *accounting.Ledger) string {
	const layout = "2006-01-02 15:04"
	return fmt.Sprintf("%s from %s to %s. Hosts: %s. Without data: %s.", what, l.Period.From.Local().Format(layout),
		l.Period.To.Local().Format(layout+" MST"), unit.Number(l.Hosts(), 0, ""), unit.Number(l.NoData().Times(100), 2, "%"))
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

// Usage lists a ledger by a key. price is per GPU-hour.
func Usage(l *accounting.Ledger, by accounting.Grouping, price opt.Float) *Listing[UsageRow] {
	type row = UsageRow
	bills, total := l.Usage(by, price)
	rows := make([]row, len(bills))
	for i := range bills {
		rows[i].Row = bills[i]
	}
	key := Column[row]{
		Key: by.Name, Title: strings.ToUpper(by.Name),
		Value: func(r *row) any { return r.Key },
		Text: func(r *row) string {
			if r.total {
				return "(total)"
			}
			return keyText(r.Key)
		},
	}
	columns := append([]Column[row]{key}, billColumns(func(r *row) *accounting.Bill { return &r.Bill }, price)...)
	if by.Name == "job" {
		columns = beside(columns, "user", func(r *row) string { return r.User })
	}
	facts := periodFacts(l)
	facts["by"] = by.Name
	return &Listing[row]{
		Columns: withClusters(columns, rows, func(r *row) string { return r.Cluster }),
		Rows:    rows, Total: &row{Row: accounting.Row{Bill: total}, total: true}, Marks: func(r *row) *report.Marks { return &r.Marks },
		Heading: periodHeading("Usage", l), Facts: facts, Notes: l.Notes(),
	}
}

// Jobs lists the first of a ledger's jobs, or with a limit of 0 all.
func Jobs(l *accounting.Ledger, jobs []accounting.Job, price opt.Float, limit int) *Listing[accounting.Job] {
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
	bill := billColumns(func(j *job) *accounting.Bill { return &j.Bill }, price)
	columns = slices.Concat(columns, bill, []Column[job]{
		{
			Title: "LOST", MarksOf: accounting.KeyLostHours, Numeric: true, Text: func(j *job) string { return unit.Number(j.LostHours, 2, "") },
		},
		{Key: "cause", Value: func(j *job) any { return j.Verdict.Cause }},
		{Key: "reason", Title: "REASON", Value: func(j *job) any { return j.Verdict.Brief }},
		{Key: accounting.KeyLostHours, Value: func(j *job) any { return j.LostHours }},
		{Key: accounting.KeyUtilization, Value: func(j *job) any { return j.Utilization }},
		{Key: accounting.KeyPeakVRAM, Value: func(j *job) any { return j.PeakVRAM }},
		{Key: "idle_since", Value: func(j *job) any { return j.IdleSince }},
	})
	columns = withClusters(columns, jobs, func(j *job) string { return j.Cluster })

	listing := &Listing[job]{
		Columns: columns, Rows: jobs, Marks: func(j *job) *report.Marks { return &j.Marks },
		Heading: periodHeading("Jobs", l), Facts: periodFacts(l), Notes: l.Notes(),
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
