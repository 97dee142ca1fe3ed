package dcgm

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Entity is DCGM's name of a physical GPU or a MIG instance.
type Entity struct {
	Instance bool
	ID       int
}

// String returns the entity as dcgmi's -i takes it.
func (e Entity) String() string {
	if e.Instance {
		return "i:" + strconv.Itoa(e.ID)
	}
	return strconv.Itoa(e.ID)
}

// Row is one line of dcgmi dmon.
type Row struct {
	Entity
	Fields [NumFields]opt.Float
}

// Dmon reads the output of dcgmi dmon line by line.
type Dmon struct {
	// columns has nil for a column that we do not read.
	columns []*Definition
	// starts are where the header's names begin.
	starts []int
}

// NewDmon returns a reader of these field ids, or without any, of what the header names.
func NewDmon(ids ...int) *Dmon { return &Dmon{columns: definitionsOf(ids)} }

func definitionsOf(ids []int) (columns []*Definition) {
	for _, id := range ids {
		columns = append(columns, find(func(d Definition) bool { return d.ID == id }))
	}
	return columns
}

func find(is func(Definition) bool) *Definition {
	if at := slices.IndexFunc(Definitions, is); at >= 0 {
		return &Definitions[at]
	}
	return nil
}

// kempnerPulse is the fixed order in which KempnerPulse reads dmon, whatever the header says.
var kempnerPulse = definitionsOf([]int{
	100, 101, 140, 150, 155, 156, 202, 203, 204, 251, 252, 253, 449, 1001, 1002, 1003, 1004, 1005, 1006, 1007, 1008, 1009, 1010,
})

var (
	headerStart = regexp.MustCompile(`(?i)^\s*#\s*Entity\s`)
	rowStart    = regexp.MustCompile(`(?i)^\s*GPU(-I)?\s+(\d{1,6})\s`)
	anyStart    = regexp.MustCompile(`(?i)#\s*Entity\s|\bGPU(-I)?\s+\d{1,6}\s`)
	word        = regexp.MustCompile(`\S+`)
)

// CutDmon finds dmon's header or one of its rows in a line. before is what a pipe has put in front, such as a time.
func CutDmon(line string) (before, dmon string, found bool) {
	at := anyStart.FindStringIndex(line)
	if at == nil {
		return "", "", false
	}
	return strings.Trim(line[:at[0]], " \t,;:|-"), line[at[0]:], true
}

// ErrRow says that one row's cells cannot be read or told apart. Later rows may be fine.
var ErrRow = errors.New("it does not have one number per column")

// Line returns the row on a line, or nil if the line is something else.
func (d *Dmon) Line(line string) (*Row, error) {
	if head := headerStart.FindString(line); head != "" {
		d.readHeader(line, len(head))
		return nil, nil
	}
	head := rowStart.FindStringSubmatch(line)
	if head == nil {
		return nil, nil
	}
	cells := strings.Fields(line[len(head[0]):])
	switch {
	case len(cells) > 0 && strings.EqualFold(cells[0], "LINK"):
		return nil, nil
	case d.columns == nil && len(cells) == len(kempnerPulse):
		d.columns = kempnerPulse
	case d.columns == nil:
		return nil, fmt.Errorf("no #Entity line names the %d columns; save dmon's output from its first line", len(cells))
	case len(cells) != len(d.columns):
		cells = d.cut(line)
		if cells == nil {
			return nil, ErrRow
		}
	}
	row := &Row{Entity: Entity{Instance: head[1] != ""}}
	row.ID, _ = strconv.Atoi(head[2])
	for i, cell := range cells {
		// N/A, a blank, a word and a value cut short with ... have no number.
		if d.columns[i] == nil || strings.IndexAny(strings.TrimPrefix(cell, "-"), "0123456789") != 0 || strings.HasSuffix(cell, "...") {
			continue
		}
		v, err := strconv.ParseFloat(cell, 64)
		if bits, hexErr := strconv.ParseUint(cell, 0, 64); err != nil && hexErr == nil {
			v, err = float64(bits), nil
		}
		if err != nil {
			return nil, fmt.Errorf("%w: %s holds %.40q", ErrRow, d.columns[i].Short, cell)
		}
		row.Fields[d.columns[i].Field] = d.columns[i].Convert(opt.Some(v))
	}
	return row, nil
}

func (d *Dmon) readHeader(line string, from int) {
	var named []*Definition
	d.starts = nil
	for _, span := range word.FindAllStringIndex(line[from:], -1) {
		name := line[from+span[0] : from+span[1]]
		named = append(named, find(func(d Definition) bool { return strings.EqualFold(d.Short, name) }))
		d.starts = append(d.starts, from+span[0])
	}
	fits := func(known []*Definition) bool {
		return slices.EqualFunc(named, known, func(a, b *Definition) bool { return a == nil || a == b })
	}
	switch {
	case fits(d.columns):
	case fits(kempnerPulse):
		d.columns = kempnerPulse
	default:
		d.columns = named
	}
}

// cut splits a row where the header's names begin, for rows with a blank cell
// or a text with spaces. It returns nil if the row does not line up.
func (d *Dmon) cut(line string) (cells []string) {
	for i, start := range d.starts {
		end := len(line)
		if i+1 < len(d.starts) {
			end = min(d.starts[i+1], end)
		}
		if start > len(line) || line[start-1] != ' ' {
			return nil
		}
		cell := strings.TrimRight(line[start:end], " ")
		if strings.HasPrefix(cell, " ") {
			return nil
		}
		cells = append(cells, cell)
	}
	return cells
}

// ParentOf returns the physical GPU of the MIG instance in rows[at], where the rows of one tick show it.
// dmon does not print it. It shows when the tick has one GPU, when only one GPU has the power or energy that the
// instance repeats, or when each GPU is listed with its instances below it.
func ParentOf(rows []*Row, at int) (parent int, shown bool) {
	var physical, alike []int
	above, interleaved := -1, false
	for i, row := range rows {
		if row.Instance {
			continue
		}
		physical = append(physical, row.ID)
		interleaved = interleaved || (i > 0 && rows[i-1].Instance)
		if i < at {
			above = row.ID
		}
		repeats := func(f gpu.Field) bool { return row.Fields[f].OK && row.Fields[f] == rows[at].Fields[f] }
		if repeats(gpu.Power) || repeats(gpu.Energy) {
			alike = append(alike, row.ID)
		}
	}
	switch {
	case len(physical) == 1:
		return physical[0], true
	case len(alike) == 1:
		return alike[0], true
	default:
		return above, interleaved && !rows[0].Instance
	}
}
