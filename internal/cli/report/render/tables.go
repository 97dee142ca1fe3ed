package render

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

func tables(r *report.Report) []table {
	all := slices.Concat(
		[]table{changes(r), gates(r.Gates), sweepTable(r.Sweep), engineTimeTable(r)},
		scheduledTables(r),
		[]table{budget(r)}, lineTables(r),
		// What a scheduler bills stands in place of the cost of the run.
		periods(r, "Cost", slices.DeleteFunc(slices.Concat(report.CostKeys, report.OptionalCostKeys), func(key string) bool {
			return key == "cost" && r.Allocation != nil
		}), nil),
		periods(r, "Summary", report.SummaryKeys, r.Client),
		[]table{
			checks(r.Limit), startup(r.Startup), classes(r), gpus(r.GPUs), processes(r.Processes),
			labelled("Omni stages", "stage/replica", r.Pipeline), labelled("Omni transfers", "stages", r.Transfers),
			labelled("NeMo-RL payloads", "boundary", r.Payloads),
		},
	)
	return slices.DeleteFunc(all, func(t table) bool { return len(t.Rows) < 2 && t.Lead == "" })
}

func budget(r *report.Report) table {
	t := table{Title: "Where the time went", Rows: [][]string{{"part", "GPU-seconds", "share"}}, Numbers: 1, Prose: 3}
	var held float64
	for _, part := range r.Budget {
		held += part.Number
	}
	for _, part := range r.Budget {
		if share := opt.Some(part.Number).Over(opt.Some(held)); share.AtLeast(0.005) {
			marks := r.BudgetMarks(part.Key)
			t.Rows = append(t.Rows, []string{labelOf(part.Key), t.marked(marks, significant(part.Number)), unit.Percent(share)})
		}
	}
	return t
}

// maxPeriodColumns is how many columns of values fit on A4.
const maxPeriodColumns = 5

// periods has a column for the run, for the client and for each stage. Those that do not fit go on in further tables.
func periods(r *report.Report, name string, keys []string, client report.Values) (all []table) {
	columns := []report.Period{r.Period}
	if len(client) > 0 {
		columns = append(columns, report.Period{Name: "client", Summary: client})
	}
	for part := range slices.Chunk(append(columns, stageColumns(r, keys)...), maxPeriodColumns) {
		t := table{Title: name, Rows: [][]string{{""}}, Keys: []string{""}, Numbers: 1, Prose: len(part) + 1}
		if len(all) > 0 {
			t.Title += ", continued"
		}
		for _, p := range part {
			t.Rows[0] = append(t.Rows[0], cmp.Or(stageLabel(p), "run"))
		}
		for _, key := range keys {
			row := []string{labelOf(key)}
			for _, p := range part {
				row = append(row, t.cell(slices.Concat(p.Cost, p.Summary), &p.Marks, key))
			}
			if slices.ContainsFunc(row[1:], func(cell string) bool { return cell != unit.Dash }) {
				t.Rows, t.Keys = append(t.Rows, row), append(t.Keys, key)
			}
			t.addBuckets(part, key)
		}
		all = append(all, t)
	}
	return all
}

func gates(all []report.Gate) table {
	t := table{Title: "Rules of --fail-if", Rows: [][]string{{"rule", "outcome", "why"}}}
	for _, gate := range all {
		outcome := "passes"
		if gate.Failed {
			outcome = "FAILS"
		}
		t.Rows = append(t.Rows, []string{gate.Rule, outcome, gate.Text})
	}
	return t
}

// maxChangeRows keeps a comparison of many stages readable. The JSON has all.
const maxChangeRows = 40

func changes(r *report.Report) table {
	c := r.Comparison
	if c == nil {
		return table{}
	}
	t := table{Title: "Changes", Rows: [][]string{{"", "before", "now", "change"}}, Keys: []string{""}, Numbers: 1, Prose: 4}
	t.Lead = "These are against " + earlierRun(c) + ", which is from " + c.Source + ". The whole run's come first, by their size."
	if c.CauseBefore != "" {
		t.Lead += fmt.Sprintf(" Before: %s. Now: %s.", lowerFirst(headingOf(c.CauseBefore)), lowerFirst(headingOf(r.Limit.Cause)))
	}
	for _, change := range c.Changes[:min(len(c.Changes), maxChangeRows)] {
		t.Rows, t.Keys = append(t.Rows, t.changeRow(change)), append(t.Keys, change.Key)
	}
	if extra := len(c.Changes) - maxChangeRows; extra > 0 {
		t.Notes = append(t.Notes, fmt.Sprintf("The JSON has %d smaller changes too.", extra))
	}
	if len(c.Changes) == 0 {
		t.Rows, t.Notes = nil, []string{"No value has changed."}
	}
	return t
}

func (t *table) changeRow(c report.Change) []string {
	label := labelOf(c.Key)
	if c.Stage != "" {
		label = c.Stage + ": " + label
	}
	before := t.marked(c.MarksBefore, valueText(c.Key, optional(c.Before)))
	return []string{label, before, t.marked(c.MarksNow, valueText(c.Key, optional(c.Now))), t.amountOf(c)}
}

// amountOf writes a change, which is no surer than either of its values.
func (t *table) amountOf(c report.Change) string {
	marks := slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.MarksBefore, c.MarksNow))))
	switch {
	case c.Points != nil:
		return t.marked(marks, fmt.Sprintf("%+.1f points", *c.Points))
	case c.Percent != nil:
		return t.marked(marks, fmt.Sprintf("%+.1f%%", *c.Percent))
	default:
		return unit.Dash
	}
}

func optional(v *float64) opt.Float {
	if v == nil {
		return opt.Float{}
	}
	return opt.Some(*v)
}

func checks(l *report.Limit) table {
	if l == nil {
		return table{}
	}
	t := table{Title: "Evidence for the verdict", Rows: [][]string{{"check", "holds", "evidence"}}}
	for _, c := range l.Checks {
		holds := "no"
		if c.Holds == nil {
			holds = unit.Dash
		} else if *c.Holds {
			holds = "yes"
		}
		t.Rows = append(t.Rows, []string{labelOf(c.Name), holds, c.Evidence})
	}
	return t
}

func startup(phases []report.Phase) table {
	t := table{Title: "Start-up", Rows: [][]string{{"phase", "length", "limited by", "evidence"}}, Numbers: 1, Prose: 2,
		Notes: []string{"The phases are estimated from what the engine's processes used. None counts in a cost per token."}}
	for _, p := range phases {
		t.Rows = append(t.Rows, []string{p.Name, unit.Number(optional(p.Seconds), 1, " s"), cmp.Or(p.Resource, unit.Dash), p.Evidence})
	}
	return t
}

func classes(r *report.Report) table {
	t := table{Title: "Time per class", Rows: [][]string{{"class", "GPU-seconds", "share"}}, Numbers: 1, Prose: 3}
	var total float64
	for _, class := range r.Classes {
		total += class.Number
	}
	for _, class := range r.Classes {
		seconds := t.marked(r.Of(report.ClassesKey), unit.Number(opt.Some(class.Number), 1, ""))
		t.Rows = append(t.Rows, []string{classify.ClassNamed(class.Key).Label(), seconds, valueText("share", opt.Some(class.Number/total))})
	}
	return t
}

func gpus(all []report.GPU) table {
	heading := []string{"GPU", "model", "share", "joules", "watts", "utilization", "Real Util.", "host and UUID"}
	t := table{Title: "GPUs counted", Rows: [][]string{heading}, Numbers: 2, Prose: 7}
	for _, g := range all {
		row := []string{"GPU " + g.Name, g.Model}
		for _, key := range []string{"share", "joules", "avg_watts", "avg_gpu_utilization", "avg_real_utilization"} {
			row = append(row, t.cell(g.Figures, &g.Marks, key))
		}
		if g.Shared {
			t.footnote("~", "On a shared GPU, the watts and both utilizations in this table are the whole GPU's.")
		}
		t.Rows = append(t.Rows, append(row, g.Host+" "+g.ID))
	}
	return t
}

func processes(all []report.Process) table {
	t := table{Title: "Peak VRAM", Rows: [][]string{{"process", "PID", "GPU", "peak"}}, Numbers: 1, Prose: 4}
	for _, p := range all {
		name := cmp.Or(p.Title, unit.Dash)
		if p.Host != "" {
			name += " on " + p.Host
		}
		t.Rows = append(t.Rows, []string{name, p.PID, p.GPU, unit.Bytes(opt.Some(p.Peak))})
	}
	return t
}

func keysOf(rows []report.Labelled) (keys []string) {
	for _, row := range rows {
		for _, v := range row.Figures {
			if !slices.Contains(keys, v.Key) {
				keys = append(keys, v.Key)
			}
		}
	}
	return keys
}

func labelled(name, first string, rows []report.Labelled) table {
	keys, heading := keysOf(rows), []string{first}
	for _, key := range keys {
		heading = append(heading, lowerFirst(labelOf(key)))
	}
	t := table{Title: name, Rows: [][]string{heading}, Numbers: 1, Prose: len(heading)}
	for _, row := range rows {
		cells := []string{row.Name}
		for _, key := range keys {
			cells = append(cells, t.cell(row.Figures, &row.Marks, key))
		}
		t.Rows = append(t.Rows, cells)
	}
	return t
}
