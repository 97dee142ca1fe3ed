// Package cell reads the cells of tables as tools, scripts and spreadsheets write them: numbers and times.
package cell

import (
	"encoding/csv"
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Separators are those that a CSV may have between its cells.
const Separators = ",;\t|"

// Blanks is the separator of a table whose columns are aligned with spaces.
const Blanks = ' '

// Split returns a line's cells, without the spaces around them.
func Split(line string, separator rune) []string {
	var cells []string
	switch {
	case separator == Blanks:
		return strings.Fields(line)
	case !strings.Contains(line, `"`):
		cells = strings.Split(line, string(separator))
	default:
		reader := csv.NewReader(strings.NewReader(line))
		reader.Comma, reader.LazyQuotes, reader.TrimLeadingSpace = separator, true, separator != '\t'
		cells, _ = reader.Read() // With lazy quotes, every line has a reading.
	}
	for i := range cells {
		cells[i] = strings.TrimSpace(cells[i])
	}
	return cells
}

// Absent reports whether a cell says that it has no value, as [N/A] and [Not Supported] do.
func Absent(text string) bool {
	const longestWord = len("not supported")
	if text != "" && (text[0]-'0' <= 9 || (len(text) > longestWord && text[0] != '[')) {
		return false
	}
	switch strings.ToLower(text) {
	case "", "-", "--", "n/a", "na", "#n/a", "nan", "null", "none", "err!", "not supported":
		return true
	default:
		return strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") && !strings.ContainsAny(text, "0123456789")
	}
}

// ErrNumber says that a cell holds no number, or one that can be read in two ways.
var ErrNumber = errors.New("save it as a plain number of 0 or more, without thousands separators")

var (
	// withUnit splits "1 094 MiB" into its digits and its unit.
	withUnit = regexp.MustCompile(`^'?\+?([\d.,](?:[\d.,'’ \x{a0}\x{202f}]*[\d.])?(?:[eE][-+]?\d+)?)[\s\x{a0}\x{202f}]*([%°/A-Za-z]*)$`)
	// oneMark has either a thousands separator or three decimals.
	oneMark = regexp.MustCompile(`^[1-9]\d{0,2}([.,])\d{3}$`)
	// grouped has thousands separators, and perhaps decimals.
	grouped = regexp.MustCompile(`^([1-9]\d{0,2}(?:(?:,\d{3})+|(?:\.\d{3})+|(?:['’ \x{a0}\x{202f}]\d{3})+))(?:[.,](\d+))?$`)
	noDigit = regexp.MustCompile(`\D`)
)

// plain is the quick way for most cells: digits, with a point that cannot be a thousands separator, and perhaps a unit.
func plain(text string) (value float64, unit string, ok bool) {
	end := 0
	for end < len(text) && (text[end] == '.' || text[end]-'0' <= 9) {
		end++
	}
	switch text[end:] {
	case "":
	case " %", " W", " MiB", " MHz":
		unit = text[end+1:]
	default:
		return 0, "", false
	}
	if end == 0 || (end > 4 && text[end-4] == '.') {
		return 0, "", false
	}
	value, err := strconv.ParseFloat(text[:end], 64)
	return value, unit, err == nil
}

// Number returns a cell's value and the unit that follows it, if any. The separator of the cell's file tells a
// decimal comma from a thousands separator. whole says that the column's values have no decimals.
func Number(text string, separator rune, whole bool) (value opt.Float, unit string, err error) {
	if v, unit, ok := plain(text); ok {
		return opt.Some(v), unit, nil
	}
	if Absent(text) {
		return opt.Float{}, "", nil
	}
	parts := withUnit.FindStringSubmatch(text)
	if parts == nil {
		return opt.Float{}, "", ErrNumber
	}
	digits := parts[1]
	if mark := oneMark.FindStringSubmatch(digits); mark != nil {
		decimalComma := separator == ';'
		switch isDecimal := (mark[1] == ",") == decimalComma; {
		case whole && (!isDecimal || separator == ';'):
			digits = noDigit.ReplaceAllString(digits, "")
		case !isDecimal && separator != '\t':
			return opt.Float{}, "", ErrNumber
		}
	} else if groups := grouped.FindStringSubmatch(digits); groups != nil {
		digits = noDigit.ReplaceAllString(groups[1], "") + "." + groups[2]
	}
	v, err := strconv.ParseFloat(strings.Replace(digits, ",", ".", 1), 64)
	if err != nil || math.IsInf(v, 0) {
		return opt.Float{}, "", ErrNumber
	}
	return opt.Some(v), parts[2], nil
}
