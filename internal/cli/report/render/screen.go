package render

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// screenLines is the most that the default text has.
const screenLines = 30

// screen is the default text. Each list on it is cut to a number of entries, and those numbers fall until all of it fits.
type screen struct {
	*report.Report
	strings.Builder
	// marks has the footnotes, which all of the screen shares.
	marks table
	room
}

type room struct{ places, rows, changes, lines, notes, findings, gates, parts, serving int }

// Screen writes what matters of a report in at most 30 lines.
func Screen(w io.Writer, r *report.Report) error {
	limits := room{
		places: 2 * mostRows, rows: 8, changes: 8, lines: 6, notes: 6, findings: 3, gates: 6, parts: int(judge.NumParts),
		serving: len(servingKeys),
	}
	// Each list first gives up what it can spare, the least important first, and then all but its head.
	cuts := []struct {
		limit *int
		least int
	}{
		{&limits.places, 4}, {&limits.rows, 4}, {&limits.changes, 5}, {&limits.lines, 3}, {&limits.notes, 3}, {&limits.findings, 1},
		{&limits.serving, mainServingRows}, {&limits.places, 0}, {&limits.gates, 1}, {&limits.rows, 0}, {&limits.parts, 3},
		{&limits.changes, 2}, {&limits.notes, 1}, {&limits.lines, 1}, {&limits.findings, 0}, {&limits.serving, 2}, {&limits.notes, 0},
		{&limits.serving, 0},
	}
	lines := drawScreen(r, limits)
	for _, cut := range cuts {
		for len(lines) > screenLines && *cut.limit > cut.least {
			*cut.limit--
			lines = drawScreen(r, limits)
		}
	}
	if len(lines) > screenLines {
		lines = append(lines[:screenLines-1], "… --full has the rest.\n")
	}
	_, err := io.WriteString(w, strings.Join(lines, ""))
	return err
}

// Job writes the screen of a job with a row for each of its GPUs, tasks or pods, however many they are.
func Job(w io.Writer, r *report.Report) error {
	const all = math.MaxInt
	_, err := io.WriteString(w, strings.Join(drawScreen(r, room{all, all, all, all, all, all, all, all, all}), ""))
	return err
}

func drawScreen(r *report.Report, limits room) []string {
	s := &screen{Report: r, room: limits}
	s.writeFailures()
	s.writeHead()
	// An engine has its own account of the time.
	if r.Engine == nil || r.EngineTime == nil {
		s.writeBudget()
	}
	s.writeRankLines()
	s.gap()
	if v := verdictOf(r.Limit); v != nil {
		s.prose("Where: ", v.Culprit)
		s.prose("Try: ", v.Advice)
		for _, f := range head(otherFindings(r), s.findings) {
			s.prose("Also: ", f.Explanation())
		}
		if s.Allocation != nil && s.findings > 0 {
			s.prose("Not judged: ", notJudged(s.Limit))
		}
	}
	s.writeValues()
	s.gap()
	s.writeNotes()
	s.prose("", strings.Join(s.marks.Notes, " "))
	s.prose("", subtitle(r)+" --full has the tables.")
	return slices.Collect(strings.Lines(s.String()))
}

func head[T any](items []T, n int) []T { return items[:min(len(items), n)] }

func (s *screen) prose(prefix, paragraph string) { wrap(&s.Builder, "", prefix, paragraph) }

// gap is one empty line between two parts.
func (s *screen) gap() {
	if s.Len() > 0 && !strings.HasSuffix(s.String(), "\n\n") {
		s.WriteString("\n")
	}
}

// table writes rows whose columns from the second on are values.
func (s *screen) table(rows [][]string, left string) {
	if len(rows) > 1 {
		s.gap()
		writeRows(&s.Builder, table{Rows: rows, Numbers: 1, Prose: len(rows[0])})
		writeProse(&s.Builder, "", left)
	}
}

func (s *screen) writeFailures() {
	for _, n := range s.Notes {
		if n.Kind == report.NoteCommandFailed {
			s.prose("", text.Clean(n.Text))
		}
	}
	failed := slices.DeleteFunc(slices.Clone(s.Gates), func(g report.Gate) bool { return !g.Failed })
	for _, gate := range head(failed, s.gates) {
		s.prose("", gateText(gate))
	}
	if len(failed) > s.gates {
		s.prose("", fmt.Sprintf("It fails %s too.", counted(len(failed)-s.gates, "more rule")))
	}
}

func (s *screen) writeHead() {
	subject, v := shortTitle(s.Report), verdictOf(s.Limit)
	if length := s.To.Sub(s.From); length > 0 && s.Allocation == nil {
		subject += " for " + roundLength(length).String()
	}
	if c := s.Comparison; c != nil {
		s.prose("", subject+", against "+earlierRun(c)+":")
		s.writeChanges()
		subject = "Now"
	}
	if v == nil {
		if s.Comparison == nil {
			s.prose("", subject)
		}
		return
	}
	headline := subject + ": " + lowerFirst(v.Heading) + "."
	if failed := s.ExitStatus != nil && *s.ExitStatus != 0; gainOf(s.Limit) >= 1.05 && !failed {
		headline += fmt.Sprintf(" Up to %.1f times as fast without it.", s.Limit.Speedup)
	}
	if s.Comparison != nil && s.Comparison.CauseBefore != "" {
		headline += " Before: " + lowerFirst(headingOf(s.Comparison.CauseBefore)) + "."
	}
	s.prose("", headline)
	s.prose("", failedPrefix.ReplaceAllString(s.Limit.Explanation, ""))
}

// failedPrefix is in the verdict for those who read no notes.
var failedPrefix = regexp.MustCompile(`^The command failed with exit status \d+\. `)

func (s *screen) writeChanges() {
	rows := [][]string{{"", "before", "now", "change"}}
	for _, change := range head(tellingFirst(s.Comparison.Changes), s.changes) {
		rows = append(rows, s.marks.changeRow(change))
	}
	if len(rows) == 1 {
		s.prose("", "No value has changed.")
		return
	}
	writeRows(&s.Builder, table{Rows: rows, Numbers: 1, Prose: 4})
	s.gap()
}

// outcomes are what a run is made to improve.
var outcomes = []string{
	"steps_per_second", "tokens_per_second", "output_tokens_per_second", "avg_request_latency", "joules_per_1000_output_tokens", "seconds",
	"joules_per_step", "joules_per_1000_tokens",
}

// tellingFirst puts the whole run's outcomes before the other changes, which keep their order. Classes repeat the budget.
func tellingFirst(changes []report.Change) []report.Change {
	rank := func(c report.Change) int {
		switch {
		case c.Before == nil || c.Now == nil || strings.HasPrefix(c.Key, report.ClassPrefix):
			return 2
		case c.Stage == "" && slices.Contains(outcomes, c.Key):
			return 0
		default:
			return 1
		}
	}
	return slices.SortedStableFunc(slices.Values(changes), func(a, b report.Change) int { return cmp.Compare(rank(a), rank(b)) })
}

func (s *screen) writeNotes() {
	showsPartial := slices.ContainsFunc(s.marks.Notes, func(footnote string) bool { return strings.HasPrefix(footnote, partialSign) })
	notes := slices.DeleteFunc(slices.Clone(s.Notes), func(n report.Note) bool {
		return n.Kind == report.NoteCommandFailed || (n.Text == report.SomeReadingsMissing && !showsPartial)
	})
	for _, n := range head(notes, s.notes) {
		s.prose("Note: ", text.Clean(n.Text))
	}
	if len(notes) > s.notes {
		s.marks.Notes = append(s.marks.Notes, counted(len(notes)-s.notes, "more note")+" in --full.")
	}
	if len(s.Gates) > 0 && !slices.ContainsFunc(s.Gates, func(g report.Gate) bool { return g.Failed }) {
		var rules []string
		for _, gate := range s.Gates {
			rules = append(rules, text.Clean(gate.Rule))
		}
		s.prose("", "The run passes --fail-if "+strings.Join(rules, ", ")+".")
	}
}

// writeValues writes the totals, and the table that this kind of run has.
func (s *screen) writeValues() {
	if s.Engine == nil {
		s.prose("", strings.TrimSpace(s.totals()+" "+servingTotals(&s.marks, s.Report)))
	}
	s.prose("", engineTimeText(s.Report))
	s.prose("", requestText(s.Allocation))
	s.prose("Next time: ", nextTimeText(s.Allocation))
	switch {
	case s.Allocation != nil && s.places > 0:
		rows := placeRows
		if len(s.Members) > 1 {
			rows = memberRows
		}
		s.table(rows(&s.marks, s.Report, s.places))
	case len(s.Sweep) > 0:
		left := ""
		if len(s.Sweep) > s.serving {
			left = fmt.Sprintf("and %d more", len(s.Sweep)-s.serving)
		}
		s.table(s.marks.sweepRows(head(s.Sweep, s.serving)), left)
	case s.Engine != nil || (len(s.Client)+len(s.Summary) > 0 && s.Job == nil) || len(s.Client) > 0:
		s.writeServing()
	}
	if s.Engine == nil {
		s.writeStages()
	}
	s.rowsOf("payloads", s.Payloads, keysOf(s.Payloads)...)
}

func (s *screen) rowsOf(first string, all []report.Labelled, keys ...string) {
	rows, left := [][]string{{first}}, ""
	for _, key := range keys {
		rows[0] = append(rows[0], cmp.Or(columnLabels[key], lowerFirst(labelOf(key))))
	}
	for _, row := range head(all, s.rows) {
		rows = append(rows, s.marks.rowOf(row, keys...))
	}
	if len(all) > s.rows {
		left = fmt.Sprintf("and %d more", len(all)-s.rows)
	}
	s.table(rows, left)
}

var columnLabels = map[string]string{
	"seconds": "seconds", "steps_per_second": "steps/s", "tokens_per_second": "tokens/s", "output_tokens_per_second": "tokens/s",
	"avg_request_latency": "latency", "avg_time_to_first_token": "first token", "joules_per_1000_output_tokens": "J/1,000 tokens",
	"cost_per_million_output_tokens": "cost/million", "joules": "joules", "budget.compute": "compute",
}

func (s *screen) writeStages() {
	var stages []report.Labelled
	for _, p := range s.Stages {
		row := report.Labelled{Name: stageLabel(p), Figures: slices.Clone(p.Cost)}
		row.Partial, row.Estimated = p.Partial, p.Estimated
		if share := p.Share(judge.Compute.String()); share.OK {
			row.Figures = append(row.Figures, report.Value{Key: "budget.compute", Number: share.Value})
			if slices.Contains(p.Partial, report.BudgetKey) {
				row.Partial = append(slices.Clip(row.Partial), "budget.compute")
			}
		}
		stages = append(stages, row)
	}
	wanted, known := []string{"seconds", "budget.compute", "steps_per_second", "tokens_per_second", "joules", "cost"}, keysOf(stages)
	s.rowsOf("stage", stages, slices.DeleteFunc(wanted, func(key string) bool { return !slices.Contains(known, key) })...)
}

// mainServingRows is how many are worth more room than the phases of the start-up.
const mainServingRows = 6

// servingKeys are cut from the end.
var servingKeys = []string{
	"output_tokens_per_second", "cost_per_million_output_tokens", "joules_per_1000_output_tokens", "avg_request_latency",
	"p99_request_latency", "avg_time_to_first_token", "avg_time_per_output_token", "requests_per_second", "total_requests",
	"avg_gpu_utilization", "avg_kv_cache_utilization",
}

func (s *screen) writeServing() {
	columns := []report.Period{s.Period}
	if len(s.Client) > 0 {
		columns = append(columns, report.Period{Name: "client", Summary: s.Client})
	}
	rows := [][]string{{""}}
	columns = head(append(columns, stageColumns(s.Report, servingKeys)...), maxPeriodColumns)
	for _, p := range columns {
		rows[0] = append(rows[0], cmp.Or(p.Name, "run"))
	}
	for _, key := range servingKeys {
		row := []string{labelOf(key)}
		for _, p := range columns {
			row = append(row, s.marks.cell(slices.Concat(p.Cost, p.Summary), &p.Marks, key))
		}
		if slices.ContainsFunc(row[1:], func(cell string) bool { return cell != unit.Dash }) {
			rows = append(rows, row)
		}
	}
	s.table(append(rows[:1], head(rows[1:], s.serving)...), "")
	var phases []string
	for _, p := range s.Startup {
		if p.Seconds != nil && *p.Seconds > 0 {
			phases = append(phases, strings.TrimSuffix(fmt.Sprintf("%s %.1f s (%s)", p.Name, *p.Seconds, p.Resource), " ()"))
		}
	}
	if len(phases) > 0 && s.serving >= mainServingRows {
		s.gap()
		s.prose("Start-up, estimated: ", strings.Join(phases, ", ")+".")
	}
}

// totals says what the run has cost. For a job that was looked up, that is what a scheduler would bill.
func (s *screen) totals() string {
	var sentences []string
	say := func(format string, v opt.Float, marks []string) {
		if v.OK {
			sentences = append(sentences, fmt.Sprintf(format, s.signed(marks, brief(v.Value))))
		}
	}
	hours, kWh, cost := s.Cost.Get("gpu_seconds").Times(1.0/3600), s.Cost.Get("joules").Times(1/3.6e6), s.Cost.Get("cost")
	hourMarks, kWhMarks, costMarks := s.Of("gpu_seconds"), s.Of("joules"), s.Of("cost")
	measured := hours
	if a := s.Allocation; a != nil {
		hours, kWh, cost = a.Figures.Get("gpu_hours"), a.Figures.Get("kwh"), a.Figures.Get("cost")
		hourMarks, kWhMarks, costMarks = a.Of("gpu_hours"), a.Of("kwh"), a.Of("cost")
		measured = hours.Sum(a.Figures.Get("unmeasured_gpu_hours").Times(-1))
	}
	// A bill can cover more time than was judged. As in `jobs`, its measured hours lose the budget's share.
	lostShare := 1 - s.Share(judge.Compute.String()).Value - s.Share(judge.NotMeasured.String()).Value
	lostMarks := slices.Compact(slices.Sorted(slices.Values(slices.Concat(hourMarks, s.BudgetMarks(judge.Compute.String())))))
	// The budget of an array is that of the members that were judged.
	if unseen := s.Share(judge.NotMeasured.String()); s.Share(judge.Compute.String()).OK && unseen.Value < 1 && len(s.Members) < 2 {
		lostText := s.signed(lostMarks, brief(max(lostShare, 0)*measured.Value))
		say("%s GPU-hours, of which "+lostText+" lost.", hours, hourMarks)
	} else {
		say("%s GPU-hours.", hours, hourMarks)
	}
	if s.Allocation != nil {
		say("%s of them unmeasured.", s.Allocation.Figures.Get("unmeasured_gpu_hours"), nil)
	}
	say("%s kWh.", kWh, kWhMarks)
	if cost.OK {
		sentences = append(sentences, "Cost "+s.signed(costMarks, valueText("cost", cost))+".")
	}
	say("%s steps a second.", s.Cost.Get("steps_per_second"), s.Of("steps_per_second"))
	say("%s tokens a second.", s.Cost.Get("tokens_per_second"), s.Of("tokens_per_second"))
	for _, key := range []string{"avg_gpu_utilization", "avg_real_utilization"} {
		if v := s.Cost.Get(key); v.OK && (s.Allocation != nil || len(s.Budget) == 0) {
			sentences = append(sentences, labelOf(key)+" "+s.signed(s.Of(key), unit.Percent(v))+".")
		}
	}
	if peak, limit, marks := s.PeakVRAM(); peak.OK {
		size := strings.TrimSuffix(brief(peak.Value/(1<<30))+" of "+unit.Number(limit.Times(1.0/(1<<30)), 0, ""), " of "+unit.Dash)
		sentences = append(sentences, "Peak VRAM "+s.signed(marks, size)+" GiB.")
	}
	return strings.Join(sentences, " ")
}

// signed keeps a value's marks with it where a line may break.
func (s *screen) signed(marks []string, value string) string {
	return strings.Replace(s.marks.marked(marks, value), " ", "", min(len(marks), 1))
}
