// Package render writes a report for people: as text, or as one HTML page.
package render

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
)

// table is a part of the report. Both forms show the same ones.
type table struct {
	Title, Lead string
	// Rows start with the heading. The columns from Numbers up to Prose hold values.
	Rows           [][]string
	Numbers, Prose int
	// Keys has the JSON's key for each row, if the rows have any.
	Keys  []string
	Notes []string
	// reasons are those for absent values so far.
	reasons []string
}

// Numeric reports whether a column holds values, which stand at the right.
func (t table) Numeric(column int) bool { return column >= t.Numbers && column < t.Prose }

// Counts reports whether a column holds amounts, whose thousands the page separates, and not ids.
func (t table) Counts(column int) bool {
	return t.Numeric(column) && !strings.EqualFold(t.Rows[0][column], "pid")
}

// Wide reports whether the table has too many columns for a phone, where each of its rows then becomes a block.
func (t table) Wide() bool {
	return len(t.Rows) > 0 && (len(t.Rows[0]) > 3 || t.Prose < len(t.Rows[0]))
}

// footnote explains a mark under the table, once, and returns the mark.
func (t *table) footnote(mark, meaning string) string {
	if line := mark + " " + meaning; !slices.Contains(t.Notes, line) {
		t.Notes = append(t.Notes, line)
	}
	return mark
}

// absent returns the mark of a reason for which a value is absent.
func (t *table) absent(reason string) string {
	if !slices.Contains(t.reasons, reason) {
		t.reasons = append(t.reasons, reason)
	}
	return t.footnote(fmt.Sprintf("[%d]", slices.Index(t.reasons, reason)+1), "Absent: "+reason+".")
}

const partialSign = "!"

// marked puts a value's marks before its cell.
func (t *table) marked(marks []string, cell string) string {
	var signs string
	for _, mark := range marks {
		switch mark {
		case report.MarkPartial:
			signs += t.footnote(partialSign, "Partial: some of its data is missing or doubtful. See the notes.")
		case report.MarkCoarse:
			signs += t.footnote("*", "Coarse: the histogram's bucket is too wide to place it well.")
		case report.MarkEstimated:
			signs += t.footnote("~", "Estimated, not measured directly.")
		}
	}
	return strings.TrimSpace(signs + " " + cell)
}

// cell writes a value with its marks, or with the reason for which it is absent.
func (t *table) cell(values report.Values, marks *report.Marks, key string) string {
	cell := valueText(key, values.Get(key))
	if reason := marks.Absent[key]; reason != "" {
		return t.absent(reason) + " " + cell
	}
	return t.marked(marks.Of(key), cell)
}

// Class returns a cell's classes on the page. Long text may break anywhere, so that it never pushes values out of sight.
func (t table) Class(column int, cell string) string {
	const shortText = 12
	var classes []string
	if t.Numeric(column) {
		classes = append(classes, "number")
	}
	if len(cell) <= shortText {
		classes = append(classes, "short")
	}
	return strings.Join(classes, " ")
}
