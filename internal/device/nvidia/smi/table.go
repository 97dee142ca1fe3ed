package smi

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// Table reads the table that nvidia-smi prints without arguments. Each driver has other widths and headings,
// so a line is known by what its cells hold, and not by where it stands.
type Table struct {
	// named is the GPU whose first line has been read, and whose values are to follow.
	named *Row
	// sawName says that the log has such lines, which a grep for the values leaves out. rows counts the values of this table.
	sawName bool
	rows    int
	begins  bool
	// widths holds those of the lines so far, and tables counts the tables that have had a row.
	widths map[int]bool
	tables int
	// spliced says that this table has a line of a new width, where text may be lost. What follows it can be of any GPU and time.
	spliced bool
}

var (
	tableBanner = regexp.MustCompile(`\|\s*NVIDIA-SMI\s+\d`)
	// nameCells holds the index, the model and the persistence mode, or on Windows the driver model; then the bus id.
	nameCells = regexp.MustCompile(`^\|\s*(\d+)\s+(.*?)\s*(?:\b(?:On|Off|N/A|TCC|WDDM|MCDM)|ERR!)?\s*` +
		`\|\s*([[:xdigit:]]+:[[:xdigit:]:.]+)[^|]*\|`)
	// valueCells holds the fan, the temperature, the state, power and its limit; memory and its limit; and utilization.
	valueCells = regexp.MustCompile(`^\|\s*(?:\d+%|N/A|ERR!)\s*(-?\d+C|N/A|ERR!)\s+(P\d+|N/A|ERR!)\s+` +
		`(\d+W|N/A|ERR!)\s*/\s*(\d+W|N/A|ERR!)\s*` +
		`\|\s*(?:(\d+Mi?B|N/A)\s*/\s*(\d+Mi?B|N/A)|[A-Za-z/! ]*?)\s*\|\s*(\d+%|N/A|ERR!)[^|]*\|`)
	// instanceCells holds the GPU, the GPU instance, the compute instance and the MIG device; and memory and its limit.
	instanceCells = regexp.MustCompile(`^\|\s*(\d+)\s+(\d+)\s+\d+\s+\d+\s*\|\s*(\d+MiB|N/A)\s*/\s*(\d+MiB|N/A)\s*\|`)
	// processCell holds the GPU, since driver 450 its two instances, the PID, the type, the name and the memory.
	processCell = regexp.MustCompile(`^\|\s*(\d+)\s+(?:(\d+|N/A)\s+(?:\d+|N/A)\s+)?(\d+)\s+` +
		`(?:[CGMO](?:\+[CGMO])*\s+)?(.*?)\s*(\d+Mi?B|N/A)\s*\|`)
	// startsWithValue matches the lines that hold a reading, as headings and rules do not.
	startsWithValue = regexp.MustCompile(`^\|\s*(\d+\s+\S.*|\d+%.*|(N/A|ERR!)\s+\d.*)$`)
	bar1Cells       = regexp.MustCompile(`^\|\s*\|`)
)

// IsTable reports whether a line is the top of the table, or a GPU's line in it.
func IsTable(line string) bool {
	line = fromBar(line)
	return line != "" && (tableBanner.MatchString(line) || nameCells.MatchString(line) || valueCells.MatchString(line))
}

// fromBar drops what a pipe or a scheduler has put before a line of the table. It returns "" for other lines.
func fromBar(line string) string {
	if at := strings.IndexByte(line, '|'); at >= 0 {
		return strings.TrimSpace(line[at:])
	}
	return ""
}

// Begin says that the next row is the first of a table.
func (t *Table) Begin() {
	if !t.begins && t.rows > 0 {
		t.tables++
	}
	t.begins, t.rows, t.named, t.spliced = true, 0, nil, false
}

// Measure is given every line of the log before Line is.
func (t *Table) Measure(line string) {
	line = strings.TrimSpace(line)
	start := strings.IndexAny(line, "|+")
	if start < 0 || (start > 0 && !strings.ContainsAny(line[len(line)-1:], "|+")) || len(line) > maxTableWidth {
		return
	}
	if t.widths == nil {
		t.widths = map[int]bool{}
	}
	// A name in other letters than ASCII can make a line wider.
	width := len(line) - start
	if !t.widths[width] && utf8.RuneCountInString(line) == len(line) && !t.overflows(line[start:]) {
		t.widths[width], t.spliced = true, t.spliced || t.tables > 0
	}
}

// overflows reports whether a value that is too large for its cell explains a line's width, or that of an earlier one.
func (t *Table) overflows(line string) bool {
	const digits = 4
	for width := len(line) - digits; width <= len(line)+digits; width++ {
		if t.widths[width] {
			return valueCells.MatchString(line)
		}
	}
	return false
}

const maxTableWidth = 1024

var (
	errTableLine = errors.New("it is no whole line of nvidia-smi's table")
	errSpliced   = errors.New("its table has a line of another width than those before, as if text were lost")
)

// Line returns the row that a line completes, if any.
func (t *Table) Line(line string) (rows []*Row, err error) {
	line = fromBar(line)
	named := t.named
	if line == "" || strings.HasPrefix(line, "|=") || strings.HasPrefix(line, "|-") || bar1Cells.MatchString(line) {
		return nil, nil
	}
	t.named = nil
	row := newRow()
	if cells := valueCells.FindStringSubmatch(line); cells != nil {
		row, err = t.values(named, cells)
	} else if cells := nameCells.FindStringSubmatch(line); cells != nil {
		t.sawName = true
		err = row.setAll(cells[1:], is(index), is(model), is(address))
		if err == nil {
			t.named = row
		}
		return nil, err
	} else if cells := instanceCells.FindStringSubmatch(line); cells != nil {
		err = row.setAll(cells[1:], is(index), is(instance), holds(gpu.MemoryUsed, memory), holds(gpu.MemoryLimit, memory))
	} else if cells := processCell.FindStringSubmatch(line); cells != nil {
		// A long path loses its start to three dots.
		cells[4] = strings.TrimPrefix(cells[4], "...")
		err = row.setAll(cells[1:], is(index), is(instance), is(pid), is(processName), holds(gpu.MemoryUsed, memory))
		if row.PID == 0 {
			return nil, err
		}
	} else {
		if tableBanner.MatchString(line) {
			sinceDate := t.begins && t.spliced
			t.Begin()
			t.spliced = sinceDate
		} else if named != nil || (startsWithValue.MatchString(line) && strings.Contains(line, "MiB")) {
			err = errTableLine
		}
		return nil, err
	}
	if err == nil && t.spliced {
		err, t.begins = errSpliced, false
	}
	if err != nil {
		return nil, err
	}
	row.Begins, t.begins = t.begins, false
	return []*Row{row}, nil
}

func (t *Table) values(row *Row, cells []string) (*Row, error) {
	if t.rows > 0 || t.begins {
		t.rows++
	}
	if row == nil {
		if t.sawName || t.rows == 0 {
			return nil, errors.New("no line above it says which GPU it is of, or where a table begins")
		}
		row = newRow()
		err := row.set(is(index), strconv.Itoa(t.rows-1))
		if err != nil {
			return nil, err
		}
	}
	row.Lost = cells[1] == "ERR!" && cells[2] == "ERR!" // A fan or a power sensor alone can fail on a GPU that works.
	return row, row.setAll(cells[1:], holds(gpu.Temperature, celsius), is(ignored), holds(gpu.Power, watts), holds(gpu.PowerLimit, watts),
		holds(gpu.MemoryUsed, memory), holds(gpu.MemoryLimit, memory), holds(gpu.Utilization, percent))
}

func (r *Row) setAll(cells []string, columns ...column) error {
	for i, c := range columns {
		err := r.set(c, cells[i])
		if err != nil {
			return err
		}
	}
	return nil
}
