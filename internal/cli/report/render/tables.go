// Package render writes a report for people: as text, or as one HTML page.
package render

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// table is a part of the report. Both forms show the same ones.
type table struct {
	Title, Lead string
	// Rows start with the heading. The columns from Numbers up to Prose hold figures.
	Rows           [][]string
	Numbers, Prose int
	Notes          []string
}

// figure writes a value by what its key says that it is.
func figure(key string, v opt.Float) string {
	switch {
	case !v.OK:
		return unit.Dash
	case strings.HasSuffix(key, "utilization") || key == "share":
		return unit.Number(v.Times(100), 1, "%")
	case strings.HasSuffix(key, "bytes"):
		return unit.Bytes(v)
	case strings.Contains(key, "latency") || strings.Contains(key, "time_to") || strings.Contains(key, "time_per") || strings.HasSuffix(key, "_time"):
		return significant(v.Value) + " s"
	default:
		return significant(v.Value)
	}
}

// significant keeps four digits, and all before the point.
func significant(v float64) string {
	if math.Abs(v) < 1000 {
		v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'g', 4, 64), 64)
		return strconv.FormatFloat(v, 'f', -1, 64)
	}
	return strconv.FormatFloat(v, 'f', 0, 64)
}

func title(r *report.Report) string {
	if r.Engine != nil {
		return strings.Join(strings.Fields(fmt.Sprintf("%s %s at %s on %s", r.Engine.Name, r.Engine.Model, r.Engine.Address, r.Engine.Host)), " ")
	}
	return "GPU run"
}

func subtitle(r *report.Report) string {
	line := "From " + r.Source + "."
	if !r.From.IsZero() {
		line = fmt.Sprintf("%s for %s. %s", r.From.Format(time.DateTime+" MST"), r.To.Sub(r.From).Round(100*time.Millisecond), line)
	}
	if r.Simulated {
		line += " The GPUs are SIMULATED."
	}
	return line
}

func tables(r, old *report.Report) []table {
	all := []table{
		limit(r.Limit),
		periods(r, "Cost", report.CostKeys, func(p *report.Period) report.Values { return p.Cost }, nil),
		periods(r, "Summary", report.SummaryKeys, func(p *report.Period) report.Values { return p.Summary }, r.Client),
		changes(r, old), startup(r.Startup), classes(r), gpus(r.GPUs), processes(r.Processes),
		labelled("Omni stages", "stage/replica", r.Pipeline), labelled("Omni transfers", "stages", r.Transfers), labelled("NeMo-RL payloads", "boundary", r.Payloads),
	}
	return slices.DeleteFunc(all, func(t table) bool { return len(t.Rows) < 2 && t.Lead == "" })
}

// periods has a column for the run and for each stage, and a note for each mark and each reason.
func periods(r *report.Report, name string, keys []string, values func(*report.Period) report.Values, client report.Values) table {
	all := append([]report.Period{r.Period}, r.Stages...)
	t := table{Title: name, Rows: [][]string{{""}}, Numbers: 1, Prose: len(all) + 2}
	for _, p := range all {
		t.Rows[0] = append(t.Rows[0], cmp.Or(p.Name, "run"))
	}
	if len(client) > 0 {
		t.Rows[0] = append(t.Rows[0], "client")
	}
	var reasons []string
	for _, key := range keys {
		row := []string{key}
		for _, p := range all {
			cell := figure(key, values(&p).Get(key))
			switch reason := p.Absent[key]; {
			case reason != "":
				if !slices.Contains(reasons, reason) {
					reasons = append(reasons, reason)
				}
				cell = t.footnote(fmt.Sprintf("[%d]", slices.Index(reasons, reason)+1), "Absent: "+reason+".") + " " + cell
			default:
				cell = t.marked(&p.Marks, key, cell)
			}
			row = append(row, cell)
		}
		if len(client) > 0 {
			row = append(row, figure(key, client.Get(key)))
		}
		if slices.ContainsFunc(row[1:], func(cell string) bool { return cell != unit.Dash }) {
			t.Rows = append(t.Rows, row)
		}
	}
	return t
}

// footnote explains a mark under the table, once, and returns the mark.
func (t *table) footnote(mark, meaning string) string {
	if line := mark + " " + meaning; !slices.Contains(t.Notes, line) {
		t.Notes = append(t.Notes, line)
	}
	return mark
}

// marked puts a value's marks before its cell.
func (t *table) marked(m *report.Marks, key, cell string) string {
	var marks string
	if slices.Contains(m.Partial, key) {
		marks += t.footnote("!", "Partial: some of its data is missing or doubtful. See the notes at the top.")
	}
	if slices.Contains(m.Coarse, key) {
		marks += t.footnote("*", "Coarse: it lies in the histogram's first or last bucket.")
	}
	if slices.Contains(m.Estimated, key) {
		marks += t.footnote("~", "Estimated: a GPU is shared, or has no energy counter.")
	}
	return strings.TrimSpace(marks + " " + cell)
}

func noteTexts(r *report.Report) (texts []string) {
	for _, n := range r.Notes {
		texts = append(texts, text.Clean(n.Text))
	}
	return texts
}

func changes(r, old *report.Report) table {
	t := table{Title: "Changes", Rows: [][]string{{"", "before", "now", "change"}}, Numbers: 1, Prose: 4}
	if old == nil {
		return t
	}
	t.Lead = text.Clean("Against " + title(old) + ". " + subtitle(old))
	for _, now := range append([]report.Period{r.Period}, r.Stages...) {
		for _, before := range append([]report.Period{old.Period}, old.Stages...) {
			for _, key := range slices.Concat(report.CostKeys, report.SummaryKeys) {
				a, b := slices.Concat(before.Cost, before.Summary).Get(key), slices.Concat(now.Cost, now.Summary).Get(key)
				if now.Name != before.Name || figure(key, a) == figure(key, b) {
					continue
				}
				change := unit.Dash
				if ratio := b.Over(a); ratio.OK {
					change = fmt.Sprintf("%+.1f%%", 100*(ratio.Value-1))
				}
				t.Rows = append(t.Rows, []string{strings.TrimSpace(now.Name + " " + key),
					t.marked(&before.Marks, key, figure(key, a)), t.marked(&now.Marks, key, figure(key, b)), change})
			}
		}
	}
	if r.Limit != nil && old.Limit != nil && r.Limit.Cause != old.Limit.Cause {
		t.Rows = append(t.Rows, []string{"limit", text.Clean(old.Limit.Cause), r.Limit.Cause, ""})
	}
	if len(t.Rows) == 1 {
		t.Rows, t.Notes = nil, []string{"No figure has changed."}
	}
	return t
}

func limit(l *report.Limit) table {
	if l == nil {
		return table{}
	}
	t := table{Title: "What limits the run", Lead: l.Explanation}
	for i, c := range l.Checks {
		holds := unit.Dash
		if i == 0 {
			t.Rows = [][]string{{"check", "holds", "evidence"}}
		}
		if c.Holds != nil {
			holds = map[bool]string{true: "yes", false: "no"}[*c.Holds]
		}
		t.Rows = append(t.Rows, []string{c.Name, holds, c.Evidence})
	}
	return t
}

func startup(phases []report.Phase) table {
	t := table{Title: "Start-up", Rows: [][]string{{"phase", "length", "limited by", "evidence"}}, Numbers: 1, Prose: 2,
		Notes: []string{"The phases are estimated from what the engine's processes used. None of them counts in the cost."}}
	for _, p := range phases {
		length := unit.Dash
		if p.Seconds != nil {
			length = unit.Number(opt.Some(*p.Seconds), 1, " s")
		}
		t.Rows = append(t.Rows, []string{p.Name, length, cmp.Or(p.Resource, unit.Dash), p.Evidence})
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
		seconds := t.marked(&r.Marks, report.ClassesKey, unit.Number(opt.Some(class.Number), 1, ""))
		t.Rows = append(t.Rows, []string{classify.ClassNamed(class.Key).Label(), seconds, figure("share", opt.Some(class.Number/total))})
	}
	return t
}

func gpus(all []report.GPU) table {
	t := table{Title: "GPUs counted", Rows: [][]string{{"GPU", "model", "share", "joules", "watts", "util", "real", "host and UUID"}}, Numbers: 2, Prose: 7}
	for _, g := range all {
		row := []string{g.Name, g.Model}
		for _, key := range []string{"share", "joules", "avg_watts", "avg_gpu_utilization", "avg_real_utilization"} {
			row = append(row, t.marked(&g.Marks, key, figure(key, g.Figures.Get(key))))
		}
		if g.Shared {
			t.footnote("~", "On a shared GPU, watts, utilization and classes are the whole GPU's.")
		}
		t.Rows = append(t.Rows, append(row, g.Host+" "+g.ID))
	}
	return t
}

func processes(all []report.Process) table {
	t := table{Title: "Peak VRAM", Rows: [][]string{{"process", "PID", "GPU", "peak"}}, Numbers: 1, Prose: 4}
	for _, p := range all {
		t.Rows = append(t.Rows, []string{cmp.Or(p.Title, unit.Dash), p.PID, p.GPU, unit.Bytes(opt.Some(p.Peak))})
	}
	return t
}

func labelled(name, first string, rows []report.Labelled) table {
	heading := []string{first}
	for _, row := range rows {
		for _, v := range row.Figures {
			if !slices.Contains(heading, v.Key) {
				heading = append(heading, v.Key)
			}
		}
	}
	t := table{Title: name, Rows: [][]string{heading}, Numbers: 1, Prose: len(heading)}
	for _, row := range rows {
		cells := []string{row.Name}
		for _, key := range heading[1:] {
			cells = append(cells, t.marked(&row.Marks, key, figure(key, row.Figures.Get(key))))
		}
		t.Rows = append(t.Rows, cells)
	}
	return t
}

// Numeric reports whether a column holds figures, which stand at the right.
func (t table) Numeric(column int) bool { return column >= t.Numbers && column < t.Prose }
