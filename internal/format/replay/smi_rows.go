package replay

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/device/nvidia/smi"
	"github.com/gpuproc/gpuproc/internal/format/cell"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// smiRow is a row of an nvidia-smi log with its place in the file.
type smiRow struct {
	*smi.Row
	// at is zero if the log does not give it.
	at   time.Time
	line int
	// block counts the headers and lone times above the row. A loop around nvidia-smi writes one per reading.
	block int
}

// smiRows reads the rows of an nvidia-smi log.
type smiRows struct {
	*Reader
	layout *smi.Layout
	// foreign says that the rows below the last header are another log's.
	foreign bool
	block   int
	// announced is the time on a line of its own above the next row.
	announced time.Time
	// These tell a line that was cut: the last row and its width, and the latest and the largest value in the last column.
	above     *smi.Row
	width     int
	lastValue string
	largest   float64
}

// startAtHeader begins at the current line. A log that was cut from a longer one can have rows above its first header.
func (r *Reader) startAtHeader(layout *smi.Layout, passed []line) {
	first := len(passed)
	for first > 0 && layout.Fits(string(passed[first-1].content)) && smi.IsRow(string(passed[first-1].content)) {
		first--
	}
	r.lines.unread(slices.Concat(r.timeAbove(passed[:first]), passed[first:])...)
	r.read = newTimeline(r, newSMIReader(&smiRows{Reader: r, layout: layout}).read).read
}

// startWithoutHeader begins at the first line that looks like a row, with the user's columns or the only likely ones.
func (r *Reader) startWithoutHeader(passed []line) error {
	first := slices.IndexFunc(passed, func(l line) bool { return smi.IsRow(string(l.content)) && !r.isTime(string(l.content)) })
	if first < 0 {
		for _, l := range passed {
			if _, failed := smi.ParseFailure(string(l.content)); failed || strings.HasPrefix(string(l.content), "NVIDIA-SMI has failed") {
				return fmt.Errorf("it has no reading, only nvidia-smi's error %.120q", l.content)
			}
		}
		return errNoData
	}
	content, list := string(passed[first].content), r.Columns
	if list == "" {
		guess, ambiguous := smi.GuessColumns(content)
		if ambiguous {
			return atLine(passed[first].number, fmt.Errorf("the log has no header with nvidia-smi's names, and the cells of %.80q are "+
				"ambiguous; give the list that followed --query-gpu with --columns (replay.columns in a collector), such as %s",
				content, example(guess)))
		}
		list = guess
		r.report(notice.Notice{
			Key:       KeyColumnsAssumed,
			Problem:   fmt.Sprintf(" has no header, so its columns are assumed from their units to be %s.", list),
			Remedy:    "If they are others, set replay.columns.",
			CLIRemedy: "If they are others, name them with --columns.",
		})
	}
	layout, err := smi.ParseColumns(list, content)
	if err != nil {
		return fmt.Errorf("--columns (replay.columns in a collector): %w", err)
	}
	r.lines.pending = slices.Concat(r.timeAbove(passed[:first]), passed[first:])
	r.read = newTimeline(r, newSMIReader(&smiRows{Reader: r, layout: layout}).read).read
	return nil
}

// example returns a guess if it names a metric, so that the message shows a list that would be accepted.
func example(guess string) string {
	_, err := smi.ParseColumns(guess, "")
	if err != nil {
		return "timestamp,index,utilization.gpu,memory.used"
	}
	return guess
}

// next returns the next row, or io.EOF.
func (s *smiRows) next() (*smiRow, error) {
	for {
		content, err := s.lines.next()
		if err != nil {
			return nil, err
		}
		if len(content) > maxTableLine {
			s.skip(s.lines.number, tooLong)
			continue
		}
		row, err := s.parse(string(content))
		if err != nil {
			return nil, atLine(s.lines.number, err)
		}
		if row != nil {
			s.gotRow()
			return row, nil
		}
	}
}

func (s *smiRows) parse(content string) (*smiRow, error) {
	row, err := s.layout.Row(content)
	if errors.Is(err, smi.ErrCells) && s.above != nil && !s.lines.unended {
		if below := s.layout.RowBelow(s.above, content); below != nil {
			row, err = below, nil
		}
	}
	if row == nil || s.foreign {
		if s.noteFailure(content) {
			return nil, nil
		}
		if header := smi.ParseHeader(content); header != nil {
			if s.above != nil && slices.ContainsFunc(header.Unknown(), startsWithDigit) {
				s.skip(s.lines.number, "it was cut, and a header follows on the same line")
				s.block++
				return nil, nil
			}
			return nil, s.useHeader(header, content)
		}
		if s.isTime(content) && !s.lines.unended {
			s.block++
			s.announced, err = s.clock.Parse(strings.Trim(content, timeLineTrim))
			return nil, err
		}
	}
	switch {
	case s.foreign:
		s.skipText(s.lines.number, "it belongs to another kind of log than the file's first; keep GPUs and processes in a file each")
		return nil, nil
	case s.lines.unended && s.above != nil && (err != nil || (row != nil && s.cutShort(row, content))):
		s.skipCutOff()
		return nil, nil //nolint:nilerr // The error comes from the cut, which has been reported.
	case errors.Is(err, smi.ErrCells) && s.above == nil:
		s.skip(s.lines.number, fmt.Sprintf("%v; check the header or --columns (replay.columns in a collector), "+
			"and with decimal commas save the file with semicolons between the cells", err))
		return nil, nil
	case errors.Is(err, smi.ErrCells):
		s.skip(s.lines.number, fmt.Sprintf("%v: %.60q", err, content))
		return nil, nil
	case errors.Is(err, smi.ErrNoRow):
		s.skipText(s.lines.number, fmt.Sprintf("%v: %.60q", err, content))
		return nil, nil
	case err != nil:
		s.skip(s.lines.number, err.Error())
		return nil, nil
	case row == nil:
		return nil, nil
	}
	return s.place(row, content)
}

func startsWithDigit(text string) bool { return strings.IndexAny(text, "0123456789") == 0 }

func (s *smiRows) place(row *smi.Row, content string) (placed *smiRow, err error) {
	if s.above != nil && row.Host != s.above.Host && row.Host != "" && s.above.Host != "" {
		return nil, fmt.Errorf("the log has rows of %.40q and of %.40q; split the file by host", s.above.Host, row.Host)
	}
	placed = &smiRow{Row: row, at: s.announced, line: s.lines.number, block: s.block}
	if row.Time != "" {
		placed.at, err = s.clock.Parse(row.Time)
		if err != nil {
			s.skip(s.lines.number, err.Error())
			return nil, nil
		}
	}
	last, _, _ := cell.Number(row.Last, ',', true)
	s.announced, s.above, s.width = time.Time{}, row, len(strings.TrimRight(content, " "))
	if !cell.Absent(row.Last) {
		s.lastValue, s.largest = row.Last, max(s.largest, last.Value)
	}
	return placed, nil
}

// useHeader prefers a header in nvidia-smi's own names to the user's columns, and those to any other header.
func (s *smiRows) useHeader(header *smi.Layout, content string) (err error) {
	s.block++
	s.foreign = header.Processes() != s.layout.Processes()
	unknown := header.Unknown()
	switch {
	case s.foreign:
	case s.Columns != "" && len(unknown) > 0:
		s.layout, err = smi.ParseColumns(s.Columns, content)
	case s.Columns != "":
		s.layout = header
		s.report(notice.Notice{Key: KeyColumnsUnused, Problem: " has a header, so the columns that were given are not used."})
	default:
		s.layout = header
	}
	if len(unknown) > 0 && s.Columns == "" {
		s.report(notice.Notice{
			Key:       KeyUnknownColumns,
			Problem:   fmt.Sprintf(" has columns that are not known, and are left out: %.200q.", strings.Join(unknown, ", ")),
			Remedy:    "If they hold nvidia-smi's values, give all columns their --query-gpu names in replay.columns.",
			CLIRemedy: "If they hold nvidia-smi's values, give all columns their --query-gpu names with --columns.",
		})
	}
	return err
}

// cutShort reports whether the last cell of a line without an end may lack its last characters.
func (s *smiRows) cutShort(row *smi.Row, content string) bool {
	value, unit, err := cell.Number(row.Last, ',', true)
	_, unitAbove, _ := cell.Number(s.lastValue, ',', true)
	switch {
	case row.Last == "":
		return s.above.Last != ""
	case cell.Absent(row.Last), unit != "":
		return false
	case unitAbove != "":
		return true
	case strings.HasSuffix(content, " "):
		return false
	case s.layout.Monitor && strings.HasPrefix(content, " "): // Its columns are aligned.
		return len(content) < s.width
	case err != nil || strings.ContainsAny(s.lastValue, ".,"):
		return s.lines.cutShort(row.Last, s.lastValue)
	default:
		// A whole number that has lost a digit is a tenth or less of one that the column could hold.
		return value.Value > 0 && 10*value.Value <= 1.2*s.largest
	}
}
