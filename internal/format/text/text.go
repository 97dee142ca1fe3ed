// Package text makes what users and processes wrote safe to show.
package text

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxLabel is the longest attribute value, in bytes, that gpuproc emits.
const MaxLabel = 256

// Clean replaces invalid UTF-8, and whatever a terminal would obey rather than
// print, with U+FFFD.
func Clean(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return utf8.RuneError
	}, s)
}

// Label is Clean for an attribute value. cut says that it was too long.
func Label(s string) (label string, cut bool) {
	s = Clean(s[:min(len(s), MaxLabel+1)])
	if len(s) <= MaxLabel {
		return strings.Clone(s), false
	}
	return strings.ToValidUTF8(s[:MaxLabel-len("…")], "") + "…", true
}

// Cell keeps a spreadsheet from running a text as a formula.
func Cell(s string) string {
	s = Clean(s)
	if strings.IndexAny(strings.TrimSpace(s), "=+-@") == 0 {
		return "'" + s
	}
	return s
}
