package smi

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/format/cell"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Row is one line of a log: a GPU, or a process on a GPU. What the log does not say is empty, or -1.
type Row struct {
	// Time is the text of the row's date and time cells.
	Time, Host           string
	Index, Instance      int
	UUID, Address, Model string
	// PID is 0 in pmon's row for a GPU without a process.
	PID     int
	Command string
	// Begins says that the row is the first of a table or a document.
	Begins bool
	// Partitioned says that the GPU is in MIG mode, and Lost that it has fallen off the bus.
	Partitioned, Lost bool
	// Fields are in the units of their metrics.
	Fields [dcgm.NumFields]opt.Float
	// Last is the last cell, which a cut would have shortened, unless that would do no harm.
	Last string
}

func newRow() *Row { return &Row{Index: -1, Instance: -1} }

// Reuse takes back a row that is done with. Rows are large, and a log has millions.
func (l *Layout) Reuse(row *Row) { l.spare = append(l.spare, row) }

func (l *Layout) emptyRow() *Row {
	if len(l.spare) == 0 {
		return newRow()
	}
	row := l.spare[len(l.spare)-1]
	l.spare, *row = l.spare[:len(l.spare)-1], Row{Index: -1, Instance: -1}
	return row
}

// set reads a value into a row as if it stood in a column of --query-gpu.
func (r *Row) set(c column, content string) error {
	err := (&Layout{separator: ','}).read(r, &c, content)
	if err != nil {
		return fmt.Errorf("no GPU reports %.40q there", content)
	}
	return nil
}

// ErrCells says that a line has other cells than the columns. Later rows may be fine.
var ErrCells = errors.New("it does not have one cell per column")

// ErrNoRow says that a line is a message or a summary. Later rows may be fine.
var ErrNoRow = errors.New("it holds no reading")

// maxIndex is more GPUs than one host has.
const maxIndex = 127

// split returns a line's cells. A process's name can hold the separator, and a spreadsheet can add empty cells.
func (l *Layout) split(line string) []string {
	cells := cell.Split(line, l.separator)
	for len(cells) > len(l.columns) && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	if len(cells) == len(l.columns) {
		return cells
	}
	name := slices.IndexFunc(l.columns, func(c column) bool { return c.role == processName })
	if extra := len(cells) - len(l.columns); extra > 0 && name >= 0 {
		cells = slices.Replace(cells, name, name+extra+1, strings.Join(cells[name:name+extra+1], string(l.separator)))
	}
	for len(cells) < len(l.columns) && (l.columns[len(cells)].name == "" || (l.Monitor && len(cells) == name)) {
		cells = append(cells, "")
	}
	return cells
}

// Row returns the row on a line, or nil for a line that holds nothing, such as dmon's line of units.
func (l *Layout) Row(line string) (*Row, error) {
	cells := l.split(line)
	units := l.Monitor && slices.ContainsFunc(cells, func(c string) bool { return strings.EqualFold(strings.Trim(c, "# "), "idx") })
	switch {
	case units, !slices.ContainsFunc(cells, func(c string) bool { return c != "" }), strings.HasPrefix(cells[0], "#"):
		return nil, nil
	case len(cells) != len(l.columns) && !IsRow(line):
		return nil, ErrNoRow
	case len(cells) != len(l.columns):
		return nil, fmt.Errorf("%w (%d for %d)", ErrCells, len(cells), len(l.columns))
	}
	row := l.emptyRow()
	for i := range l.columns {
		err := l.read(row, &l.columns[i], cells[i])
		if err != nil && (errors.Is(err, ErrNoRow) || !IsRow(line)) {
			return nil, ErrNoRow
		}
		if err != nil {
			return nil, fmt.Errorf("%s holds %.40q; %w", l.columns[i].name, cells[i], err)
		}
	}
	if row.Time == "" && l.has(timePart) {
		return nil, ErrNoRow
	}
	if last := l.columns[len(cells)-1].role; last > ignored && last != processName {
		row.Last = cells[len(cells)-1]
	}
	return row, nil
}

// RowBelow returns the row on a line that lacks its first cell, the time, or else nil.
// A script that runs echo "$(date),$(nvidia-smi …)" gives only the first GPU of each reading a time.
func (l *Layout) RowBelow(above *Row, line string) *Row {
	if l.columns[0].role != timePart || l.separator == cell.Blanks {
		return nil
	}
	row, _ := l.Row(`"` + above.Time + `"` + string(l.separator) + line) // A line that does not fit is no row.
	return row
}

func (l *Layout) read(row *Row, c *column, content string) (err error) {
	if strings.HasPrefix(content, "[") {
		row.Lost = row.Lost || strings.EqualFold(content, "[GPU is lost]")
		if strings.EqualFold(content, "[GPU requires reset]") {
			row.Fields[gpu.ResetRequired] = opt.Some(1)
		}
	}
	if cell.Absent(content) && (c.role != flag || !strings.EqualFold(content, "none")) {
		return nil
	}
	switch c.role {
	case timePart:
		return l.readTime(row, content)
	case host:
		row.Host = content
	case index:
		row.Index, err = l.wholeNumber(strings.TrimLeft(content, "gpucdaGPUCDA: "), maxIndex)
	case instance:
		row.Instance, err = l.wholeNumber(content, maxIndex)
	case pid:
		row.PID, err = l.wholeNumber(content, 1<<32)
	case uuid:
		row.UUID, _ = text.Label(strings.ReplaceAll(content, "/", "-"))
	case address:
		if !busPattern.MatchString(row.Address) { // Of the two, the bus id is the one that every card has.
			row.Address, _ = text.Label(strings.ReplaceAll(content, "/", "-"))
		}
	case model:
		if content != l.model.cell {
			l.model.cell = content
			l.model.label, _ = text.Label(content)
		}
		row.Model = l.model.label
	case processName:
		row.Command = content
	case migMode:
		row.Partitioned = strings.EqualFold(content, "enabled")
	case flag:
		row.Fields[c.field], err = readFlag(content)
	case mask:
		bits, parseErr := strconv.ParseUint(strings.ToLower(content), 0, 32)
		if parseErr != nil {
			return errors.New("save it as nvidia-smi writes it, such as 0x0000000000000004")
		}
		row.Fields[c.field] = opt.Some(float64(bits))
	case number:
		return l.readNumber(row, c, content)
	}
	return err
}

// readTime joins a date and a time of day. Of two columns that each hold a whole time, the first counts.
func (l *Layout) readTime(row *Row, content string) error {
	hasDigit := strings.ContainsAny(content, "0123456789")
	switch {
	case !hasDigit && l.separator != cell.Blanks:
		return ErrNoRow
	case row.Time == "":
		row.Time = content
	case l.separator == cell.Blanks && !cell.LooksLikeTime(row.Time):
		row.Time += " " + content
	case cell.LooksLikeTime(row.Time):
	case strings.ContainsAny(content, "/-") || !strings.Contains(content, ":"):
		if cell.LooksLikeTime(content) {
			row.Time = content
		}
	default:
		row.Time += " " + content
	}
	return nil
}

var errColumns = errors.New("check the names and the order of the columns")

func (l *Layout) wholeNumber(content string, limit float64) (int, error) {
	v, unit, err := cell.Number(content, l.separator, true)
	if err != nil || !v.OK || unit != "" || v.Value > limit || v.Value != float64(int(v.Value)) {
		return 0, errColumns
	}
	return int(v.Value), nil
}

func readFlag(content string) (opt.Float, error) {
	switch strings.ToLower(content) {
	case "not active", "no", "none", "false", "0":
		return opt.Some(0), nil
	case "active", "yes", "true", "1", "reset", "reboot", "gpu reset", "node reboot", "drain and reset":
		return opt.Some(1), nil
	case "drain p2p": // This recovery action ends without a reset.
		return opt.Float{}, nil
	default:
		return opt.Float{}, errColumns
	}
}

func (l *Layout) readNumber(row *Row, c *column, content string) error {
	v, unit, err := cell.Number(content, l.separator, c.quantity.whole && !strings.HasPrefix(c.unit, "g"))
	if err != nil {
		return err
	}
	if c.scale == 0 || unit != c.cellUnit {
		c.cellUnit, c.scale = unit, c.quantity.scales[cmp.Or(strings.ToLower(unit), c.unit)]
	}
	scale := c.scale
	if scale == 0 {
		return errColumns
	}
	if v.Value*scale > c.quantity.limit {
		return fmt.Errorf("no GPU reports that much, so %w", errColumns)
	}
	if !c.fallback || !row.Fields[c.field].OK {
		row.Fields[c.field] = v.Times(scale)
	}
	return nil
}
