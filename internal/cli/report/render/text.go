package render

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
)

// JSON writes a report for programs.
func JSON(w io.Writer, r *report.Report) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

// Text writes all of a report as plain text.
func Text(w io.Writer, r *report.Report) error {
	var b strings.Builder
	fmt.Fprintln(&b, title(r))
	writeProse(&b, "", subtitle(r))
	if notes := noteTexts(r); len(notes) > 0 {
		fmt.Fprint(&b, "\nNotes\n")
		for _, note := range notes {
			writeProse(&b, "- ", note)
		}
	}
	if v := verdictOf(r.Limit); v != nil {
		fmt.Fprintf(&b, "\n%s\n", v.Heading)
		writeProse(&b, "", v.Explanation)
		writeProse(&b, "Where: ", v.Culprit)
		writeProse(&b, "Try: ", v.Advice)
	}
	for _, t := range tables(r) {
		fmt.Fprintf(&b, "\n%s\n", t.Title)
		writeProse(&b, "", t.Lead)
		writeRows(&b, t.withKeys())
		for _, note := range t.Notes {
			writeProse(&b, "", note)
		}
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func writeProse(b *strings.Builder, prefix, paragraph string) { wrap(b, "  ", prefix, paragraph) }

// wrap breaks a paragraph at spaces alone, so that a flag stays whole. An empty one is left out with its prefix.
func wrap(b *strings.Builder, indent, prefix, paragraph string) {
	const width = 100
	line, isBegun := indent+prefix, false
	for word := range strings.FieldsSeq(paragraph) {
		switch {
		case !isBegun:
			line, isBegun = line+word, true
		case ansi.StringWidth(line+" "+word) > width:
			fmt.Fprintln(b, line)
			line = strings.Repeat(" ", len(indent)+min(len(prefix), len("Where: "))) + word
		default:
			line += " " + word
		}
	}
	if isBegun {
		fmt.Fprintln(b, line)
	}
}

// withKeys puts each key beside its label, for those who look for it in the JSON or want it for --fail-if.
func (t table) withKeys() table {
	if len(t.Keys) == 0 {
		return t
	}
	rows := make([][]string, len(t.Rows))
	for i, row := range t.Rows {
		rows[i] = slices.Concat(row[:1], []string{t.Keys[i]}, row[1:])
	}
	t.Rows, t.Numbers, t.Prose = rows, t.Numbers+1, t.Prose+1
	return t
}

func writeRows(b *strings.Builder, t table) {
	widths := map[int]int{}
	for _, row := range t.Rows {
		for i, cell := range row {
			widths[i] = max(widths[i], ansi.StringWidth(cell))
		}
	}
	for _, row := range t.Rows {
		var line strings.Builder
		for i, cell := range row {
			if gap := strings.Repeat(" ", widths[i]-ansi.StringWidth(cell)); t.Numeric(i) {
				line.WriteString("  " + gap + cell)
			} else {
				line.WriteString("  " + cell + gap)
			}
		}
		fmt.Fprintln(b, strings.TrimRight(line.String(), " "))
	}
}
