package render

import (
	"encoding/json"
	"fmt"
	"io"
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

// Text writes a report as plain text. old is one to compare with, or nil.
func Text(w io.Writer, r, old *report.Report) error {
	var b strings.Builder
	prose := func(lines ...string) {
		for _, line := range lines {
			if line != "" {
				fmt.Fprintf(&b, "  %s\n", strings.ReplaceAll(ansi.Wordwrap(line, 98, ""), "\n", "\n  "))
			}
		}
	}
	fmt.Fprintf(&b, "%s\n", title(r))
	prose(append([]string{subtitle(r)}, noteTexts(r)...)...)
	for _, t := range tables(r, old) {
		fmt.Fprintf(&b, "\n%s\n", t.Title)
		prose(t.Lead)
		widths := map[int]int{}
		for _, row := range t.Rows {
			for i, cell := range row {
				widths[i] = max(widths[i], ansi.StringWidth(cell))
			}
		}
		for _, row := range t.Rows {
			var line string
			for i, cell := range row {
				if gap := strings.Repeat(" ", widths[i]-ansi.StringWidth(cell)); t.Numeric(i) {
					line += "  " + gap + cell
				} else {
					line += "  " + cell + gap
				}
			}
			fmt.Fprintln(&b, strings.TrimRight(line, " "))
		}
		prose(t.Notes...)
	}
	_, err := io.WriteString(w, b.String())
	return err
}
