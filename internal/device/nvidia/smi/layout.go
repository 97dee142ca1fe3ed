package smi

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/format/cell"
)

// Layout says what the cells of a log's rows hold.
type Layout struct {
	columns   []column
	separator rune
	// Monitor says that the log is dmon's or pmon's.
	Monitor bool
	spare   []*Row
	// model is the latest cell of that column, and what it was made into.
	model struct{ cell, label string }
}

func newLayout(headings []string, separator rune) *Layout {
	named := func(name string) bool {
		return slices.ContainsFunc(headings, func(h string) bool { return normalize(h) == name })
	}
	l := &Layout{separator: separator}
	l.Monitor = named("gpu") && slices.ContainsFunc([]string{"sm", "pwr", "fb", "mclk", "rxpci", "sbecc", "pviol", "gract", "smutil"}, named)
	l.Monitor = l.Monitor || (named("gpu") && strings.HasPrefix(headings[0], "#"))
	table := queryColumns
	if l.Monitor {
		table = monitorColumns
	}
	for _, heading := range headings {
		l.columns = append(l.columns, lookup(table, heading))
	}
	// In --query-compute-apps, name is the process's.
	if at := slices.IndexFunc(headings, func(h string) bool { return normalize(h) == "name" }); at >= 0 && l.Processes() {
		l.columns[at].role = processName
	}
	return l
}

// maxColumns is several times the fields that nvidia-smi has.
const maxColumns = 1024

// mayNameColumns spares most lines of other text the work of being tried as a header.
func mayNameColumns(line string) bool {
	line = strings.ToLower(line)
	return slices.ContainsFunc(columnWords, func(word string) bool { return strings.Contains(line, word) })
}

// columnWords are such that every header with a value or a process has one of them.
var columnWords = []string{"gpu", "util", "mem", "vram", "power", "temp", "clock", "pid", "pcie", "ecc", "remapped", "reset"}

// ParseHeader returns the layout that a line names, or nil if the line is no header.
func ParseHeader(line string) *Layout {
	if strings.Contains(line, "--query") || !mayNameColumns(line) { // The command may stand above its output.
		return nil
	}
	var best *Layout
	for _, separator := range cell.Separators + string(cell.Blanks) {
		headings := cell.Split(line, separator)
		if separator == cell.Blanks {
			headings = monitorHeadings(line)
		}
		if len(headings) == 0 || len(headings) > maxColumns || (len(headings) == 1 && separator != ',') {
			continue
		}
		l := newLayout(headings, separator)
		if l.isHeader() && (best == nil || l.Known() > best.Known()) {
			best = l
		}
	}
	return best
}

// monitorHeadings returns the words of a header of dmon's. A time that a pipe has put before each line
// stands before the # too, and its words become columns.
func monitorHeadings(line string) []string {
	before, after, marked := strings.Cut(line, "#")
	if !marked {
		return strings.Fields(line)
	}
	headings := slices.Repeat([]string{"time"}, len(strings.Fields(before)))
	if len(headings) > 0 && !cell.LooksLikeTime(strings.Trim(before, "[] \t")) {
		return nil
	}
	return append(headings, strings.Fields("#"+strings.TrimSpace(after))...)
}

// isHeader tells a header from a title that happens to hold a column's name.
func (l *Layout) isHeader() bool {
	known, headings := l.Known(), l.Known()+len(l.Unknown())
	switch {
	case l.Values() == 0 && !l.Processes(), l.separator == cell.Blanks && !l.Monitor:
		return false
	case headings == 1:
		return slices.ContainsFunc(l.columns, func(c column) bool { return strings.Contains(c.name, ".") })
	default:
		return known >= 2 && (3*known >= headings || l.Monitor)
	}
}

// ParseColumns returns the layout of rows such as line, from the user's list of names. A column named - is left out.
func ParseColumns(list, line string) (*Layout, error) {
	list = strings.TrimSpace(list[strings.IndexByte(list, '=')+1:]) // The whole of --query-gpu=… will do.
	l := newLayout(cell.Split(strings.Trim(list, ", "), ','), SeparatorOf(line))
	if unknown := l.Unknown(); len(unknown) > 0 {
		return nil, fmt.Errorf("nvidia-smi has no column %.40q; use the names after --query-gpu, or - for a column to leave out", unknown[0])
	}
	if l.Values() == 0 && !l.Processes() {
		return nil, fmt.Errorf("none of the columns %.80q holds a metric; name one such as utilization.gpu, memory.used or power.draw", list)
	}
	return l, nil
}

// SeparatorOf returns the separator of a row. Commas come last, since they can be decimal commas.
func SeparatorOf(line string) rune {
	for _, separator := range ";\t|," {
		if len(cell.Split(line, separator)) > 1 {
			return separator
		}
	}
	if len(strings.Fields(line)) > 2 {
		return cell.Blanks
	}
	return ','
}

// IsRow reports whether at least half of a line's cells are numbers or times, or say that they have no value.
func IsRow(line string) bool {
	separator := SeparatorOf(line)
	var values, absent, words int
	for _, text := range cell.Split(line, separator) {
		v, _, err := cell.Number(text, separator, true)
		switch {
		case text == "":
		case v.OK, cell.LooksLikeTime(text), uuidPattern.MatchString(text):
			values++
		case err == nil:
			absent++
		default:
			words++
		}
	}
	return values > 0 && values+absent >= words
}

var (
	uuidPattern   = regexp.MustCompile(`^(?i:GPU|MIG)-[\w-]+$`)
	busPattern    = regexp.MustCompile(`^[[:xdigit:]]{4,8}:[[:xdigit:]]{2}:[[:xdigit:]]{2}\.\d$`)
	modelPattern  = regexp.MustCompile(`^(NVIDIA|Tesla|GeForce|Quadro|GRID|TITAN) `)
	statePattern  = regexp.MustCompile(`^P\d\d?$`)
	indexPattern  = regexp.MustCompile(`^1?\d$`)
	columnsByUnit = map[string][]string{
		"%":   {"utilization.gpu", "utilization.memory"},
		"MiB": {"memory.used", "memory.total"},
		"W":   {"power.draw", "power.limit"},
		"MHz": {"clocks.sm", "clocks.mem"},
	}
)

// usualProcessRow matches a PID, a name and an amount of memory. No GPU has so high an index.
var usualProcessRow = regexp.MustCompile(`^\d{3,}, [^,]*[A-Za-z][^,]*, \d+ MiB$`)

// GuessColumns returns the list of names that a row without a header most likely has, with - for each cell that
// gives no clue. ambiguous says that there is such a cell, or that two cells have the same unit.
func GuessColumns(line string) (list string, ambiguous bool) {
	if usualProcessRow.MatchString(line) {
		return "pid,process_name,used_memory", false
	}
	separator, used := SeparatorOf(line), map[string]int{}
	var names []string
	for _, text := range cell.Split(line, separator) {
		name := "-"
		_, unit, _ := cell.Number(text, separator, true)
		switch choices := columnsByUnit[unit]; {
		case busPattern.MatchString(text):
			name = "pci.bus_id"
		case cell.LooksLikeTime(text):
			name = "timestamp"
		case uuidPattern.MatchString(text):
			name = "uuid"
		case modelPattern.MatchString(text):
			name = "name"
		case statePattern.MatchString(text):
			name = "pstate"
		case indexPattern.MatchString(text) && len(used) == 0 && !slices.Contains(names, "index") && strings.ContainsAny(line, "%W"):
			name = "index"
		case used[unit] < len(choices):
			name = choices[used[unit]]
			used[unit]++
		}
		ambiguous = ambiguous || name == "-" || used[unit] > 1
		names = append(names, name)
	}
	return strings.Join(names, ","), ambiguous || len(used) == 0
}

func (l *Layout) count(matches func(column) bool) (n int) {
	for _, c := range l.columns {
		if matches(c) {
			n++
		}
	}
	return n
}

func (l *Layout) has(roles ...role) bool {
	return slices.ContainsFunc(l.columns, func(c column) bool { return slices.Contains(roles, c.role) })
}

// Known counts the columns that are nvidia-smi's.
func (l *Layout) Known() int { return l.count(func(c column) bool { return c.role != unknown }) }

// Values counts the columns that hold a metric.
func (l *Layout) Values() int { return l.count(func(c column) bool { return c.role >= number }) }

// Unknown returns the headings that are not nvidia-smi's.
func (l *Layout) Unknown() (headings []string) {
	for _, c := range l.columns {
		if c.role == unknown && c.name != "" && c.name != "-" {
			headings = append(headings, c.name)
		}
	}
	return headings
}

// Processes reports whether each row is a process's, and not a GPU's.
func (l *Layout) Processes() bool { return l.has(pid) }

// NamesGPUs reports whether a row says which GPU it is about.
func (l *Layout) NamesGPUs() bool { return l.has(index, uuid, address) }

// Fits reports whether a line has one cell per column.
func (l *Layout) Fits(line string) bool { return len(l.split(line)) == len(l.columns) }
