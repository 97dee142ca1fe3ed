// Package listing writes rows as a table, as CSV or as JSON.
package listing

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Column is a column of rows of T.
type Column[T any] struct {
	// Key names it in CSV and JSON, and Title in the table. It is left out where it has no name.
	Key, Title string
	// MarksOf is the key whose marks the table shows, for a column that CSV has elsewhere.
	MarksOf string
	// Value returns a string, []string, bool, int, opt.Float or time.Time. The last two can be absent.
	Value func(*T) any
	// Text, if set, returns the table's cell.
	Text func(*T) string
	// Numeric puts the table's cells at the right.
	Numeric bool
}

// beside adds a column that tells rows apart. The table has it second, and CSV last, so that the others keep their places.
func beside[T any](columns []Column[T], key string, of func(*T) string) []Column[T] {
	value := func(row *T) any { return of(row) }
	return append(slices.Insert(columns, 1, Column[T]{Title: strings.ToUpper(key), Value: value}), Column[T]{Key: key, Value: value})
}

// withClusters adds the column of clusters if a row has one.
func withClusters[T any](columns []Column[T], rows []T, of func(*T) string) []Column[T] {
	if !slices.ContainsFunc(rows, func(row T) bool { return of(&row) != "" }) {
		return columns
	}
	return beside(columns, "cluster", of)
}

// Listing is a command's answer.
type Listing[T any] struct {
	Columns []Column[T]
	Rows    []T
	// Marks, if set, returns which of a row's values are partial, estimated or absent.
	Marks func(*T) *report.Marks
	// Total, if set, is the table's last row and the JSON's total.
	Total *T
	// Heading and Footing are lines around the table.
	Heading, Footing string
	// Provenance is what a reader of the CSV must know of the heading.
	Provenance string
	// Facts are further keys of the JSON.
	Facts map[string]any
	Notes []report.Note
}

// plain returns a value as JSON has it, or nil if it is absent.
func plain(value any) any {
	switch v := value.(type) {
	case opt.Float:
		if !v.OK {
			return nil
		}
		return math.Round(v.Value*1e6) / 1e6
	case time.Time:
		if v.IsZero() {
			return nil
		}
		return v.UTC().Format(time.RFC3339)
	case []string:
		return append([]string{}, v...)
	default:
		return v
	}
}

func spell(value any) string {
	switch v := plain(value).(type) {
	case nil:
		return ""
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64)
	case []string:
		return strings.Join(v, ", ")
	default:
		return fmt.Sprint(v)
	}
}

func (l *Listing[T]) marksOf(row *T) *report.Marks {
	if l.Marks == nil {
		return &report.Marks{}
	}
	return l.Marks(row)
}

func (l *Listing[T]) keyed() []Column[T] {
	return slices.DeleteFunc(slices.Clone(l.Columns), func(c Column[T]) bool { return c.Key == "" })
}

func object(values map[string]any) map[string]any {
	for key, value := range values {
		values[key] = plain(value)
	}
	maps.DeleteFunc(values, func(_ string, value any) bool { return value == nil })
	return values
}

// JSON writes one object, with the rows under "rows". An absent value has no key.
func (l *Listing[T]) JSON(out io.Writer) error {
	columns := l.keyed()
	objectOf := func(row *T) map[string]any {
		values, marks := map[string]any{}, l.marksOf(row)
		for _, c := range columns {
			values[c.Key] = c.Value(row)
		}
		if len(marks.Partial) > 0 {
			values[report.MarkPartial] = marks.Partial
		}
		if len(marks.Estimated) > 0 {
			values[report.MarkEstimated] = marks.Estimated
		}
		if len(marks.Absent) > 0 {
			values["absent"] = marks.Absent
		}
		return object(values)
	}
	rows := make([]map[string]any, len(l.Rows))
	for i := range l.Rows {
		rows[i] = objectOf(&l.Rows[i])
	}
	whole := map[string]any{"rows": rows, "notes": append([]report.Note{}, l.Notes...)}
	maps.Copy(whole, l.Facts)
	if l.Total != nil {
		total := objectOf(l.Total)
		maps.DeleteFunc(total, func(_ string, value any) bool { return value == "" })
		whole["total"] = total
	}
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(object(whole))
}

// CSV writes the rows alone. A last column names the marked values, as in "gpu_hours:partial kwh:estimated".
func (l *Listing[T]) CSV(out io.Writer) error {
	columns, records := l.keyed(), make([][]string, 1+len(l.Rows))
	for _, c := range columns {
		records[0] = append(records[0], c.Key)
	}
	if l.Marks != nil {
		records[0] = append(records[0], "marks")
	}
	for i := range l.Rows {
		var marks []string
		for _, c := range columns {
			records[i+1] = append(records[i+1], text.Cell(spell(c.Value(&l.Rows[i]))))
			for _, mark := range l.marksOf(&l.Rows[i]).Of(c.Key) {
				marks = append(marks, c.Key+":"+mark)
			}
		}
		if l.Marks != nil {
			records[i+1] = append(records[i+1], strings.Join(marks, " "))
		}
	}
	return csv.NewWriter(out).WriteAll(records)
}

var signs = map[string]struct{ sign, meaning string }{
	report.MarkPartial:   {"!", "Partial: some of its data is missing."},
	report.MarkEstimated: {"~", "Estimated, not measured directly."},
}

// widestCell keeps a user's long name from pushing the values out of sight.
const widestCell = 64

// Table writes the listing for people.
func (l *Listing[T]) Table(out io.Writer) error {
	columns := slices.DeleteFunc(slices.Clone(l.Columns), func(c Column[T]) bool { return c.Title == "" })
	rows := l.Rows
	if l.Total != nil && len(rows) > 0 {
		rows = append(slices.Clip(rows), *l.Total)
	}
	cells, widths, legend := make([][]string, 1+len(rows)), make([]int, len(columns)), map[string]bool{}
	for x, c := range columns {
		cells[0], widths[x] = append(cells[0], c.Title), ansi.StringWidth(c.Title)
		for y := range rows {
			cell := l.cell(c, &rows[y], legend)
			cells[y+1], widths[x] = append(cells[y+1], cell), max(widths[x], ansi.StringWidth(cell))
		}
	}

	w := bufio.NewWriter(out)
	fmt.Fprintf(w, "%s\n\n", text.Clean(l.Heading))
	for y := 0; y < len(cells) && len(l.Rows) > 0; y++ {
		for x, cell := range cells[y] {
			padding := strings.Repeat(" ", widths[x]-ansi.StringWidth(cell))
			cells[y][x] = cell + padding
			if columns[x].Numeric {
				cells[y][x] = padding + cell
			}
		}
		fmt.Fprintln(w, strings.TrimRight(strings.Join(cells[y], "  "), " "))
	}
	if len(l.Rows) == 0 {
		fmt.Fprintln(w, "None.")
	}
	below := slices.Concat([]string{l.Footing}, slices.Sorted(maps.Keys(legend)))
	for _, note := range l.Notes {
		below = append(below, "* "+strings.ReplaceAll(ansi.Wordwrap(text.Clean(note.Text), 110, ""), "\n", "\n  "))
	}
	if lines := strings.TrimSpace(strings.Join(below, "\n")); lines != "" {
		fmt.Fprintf(w, "\n%s\n", lines)
	}
	return w.Flush()
}

// cell returns a cell with its marks, and adds their meanings to the legend.
func (l *Listing[T]) cell(c Column[T], row *T, legend map[string]bool) string {
	var cell string
	if c.Text != nil {
		cell = c.Text(row)
	} else {
		cell = spell(c.Value(row))
	}
	cell = ansi.Truncate(text.Clean(cell), widestCell, "…")
	marks, key := l.marksOf(row), cmp.Or(c.MarksOf, c.Key)
	for _, mark := range marks.Of(key) {
		cell, legend[signs[mark].sign+" "+signs[mark].meaning] = signs[mark].sign+cell, true
	}
	if reason := marks.Absent[key]; reason != "" {
		legend[unit.Dash+" Absent: "+reason+"."] = true
	}
	return cell
}
