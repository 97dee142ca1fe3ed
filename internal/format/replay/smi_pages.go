package replay

import (
	"cmp"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/smi"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// pageReader reads the logs in which nvidia-smi prints a page for each reading: its table, and its XML.
// Other text between the pages, such as a job's own output, is passed over.
type pageReader struct {
	*Reader
	// parse returns the rows that a line completes.
	parse func(line string) ([]*smi.Row, error)
	queue []*smiRow
	// announced is the latest time above the next page.
	announced time.Time
	// label is what a launcher has put before the lines, such as a host's name or a task's number.
	label string
	pages int
	// byAddress holds the GPUs by their bus id.
	byAddress map[string]gpu.Device
	// programs keeps each process's first name while the process lasts.
	programs map[int]string
	// end, if set, returns the rows that the end of the file completes.
	end func() ([]*smi.Row, error)
}

// linesAboveTable is how far above the table's top its date can stand.
const linesAboveTable = 3

func newXMLReader(r *Reader) *pageReader {
	document, p := new(smi.XML), &pageReader{Reader: r, byAddress: map[string]gpu.Device{}}
	programs, above := &desktop{Reader: r, types: map[int]string{}}, ""
	p.parse = func(line string) ([]*smi.Row, error) {
		if strings.Contains(line, "</gpu>") {
			r.lines.fruitful() // A reading of many GPUs is longer than what may lie between two.
		}
		if strings.Contains(line, "<type>") {
			programs.learn(typeInXML, above+line)
		}
		rows, err := document.Line(line)
		above = line
		return programs.leaveOut(rows), err
	}
	p.end = func() ([]*smi.Row, error) {
		rows, err := document.End()
		return programs.leaveOut(rows), err
	}
	return p
}

// ownDate matches the date with which nvidia-smi begins.
var ownDate = regexp.MustCompile(`[A-Z][a-z]{2} [A-Z][a-z]{2} +\d\d? \d\d:\d\d:\d\d \d{4}\s*$`)

func newTableReader(r *Reader) *pageReader {
	table, p := new(smi.Table), &pageReader{Reader: r, byAddress: map[string]gpu.Device{}}
	programs := &desktop{Reader: r, types: map[int]string{}}
	p.parse = func(line string) ([]*smi.Row, error) {
		table.Measure(line)
		before, _, inTable := strings.Cut(line, "|")
		if inTable {
			rows, err := table.Line(line)
			if len(rows) > 0 {
				p.notePrefix(strings.TrimSpace(before), rows[0])
			}
			if len(rows) > 0 && rows[0].PID != 0 {
				programs.learn(typeInTable, line)
			}
			return programs.leaveOut(rows), err
		}
		date := strings.Trim(line, timeLineTrim)
		if len(line) < 256 && strings.Contains(line, ":") && ownDate.MatchString(line) {
			date = ownDate.FindString(line)
		}
		if r.isTime(date) {
			p.announced, _ = r.clock.Parse(date)
			table.Begin()
		}
		return nil, nil
	}
	return p
}

// launcherLabel matches what pdsh, clush and srun --label write before each line.
var launcherLabel = regexp.MustCompile(`^[\w.-]+:$`)

// notePrefix looks at the text before a line of the table.
func (p *pageReader) notePrefix(prefix string, row *smi.Row) {
	switch {
	case prefix == "":
	case p.isTime(prefix):
		if row.Begins && p.announced.IsZero() {
			row.Time = strings.Trim(prefix, timeLineTrim)
		}
	case launcherLabel.MatchString(prefix):
		if p.label != "" && p.label != prefix {
			p.lines.refusal = severalHosts("lines begin with %.40q and with %.40q", p.label, prefix)
		}
		p.label = prefix
	}
}

// peek returns the next row.
func (p *pageReader) peek() (*smiRow, error) {
	for len(p.queue) == 0 {
		content, err := p.lines.next()
		if errors.Is(err, io.EOF) && p.end != nil {
			rows, cut := p.end()
			if cut != nil {
				p.report(notice.Notice{Key: KeyCutOff, Problem: " stops in the middle of a reading, which is left out."})
			}
			p.enqueue(rows)
			p.end = nil
			continue
		}
		if err != nil {
			return nil, err
		}
		line := string(content)
		if p.noteFailure(line) {
			continue
		}
		rows, err := p.parse(line)
		if err != nil && p.lines.unended {
			p.skipCutOff()
		} else if err != nil {
			p.skip(p.lines.number, err.Error())
		}
		p.enqueue(rows)
	}
	return p.queue[0], nil
}

func (p *pageReader) enqueue(rows []*smi.Row) {
	for _, row := range rows {
		p.gotRow()
		p.queue = append(p.queue, &smiRow{Row: row, line: p.lines.number, at: p.announced})
		p.announced = time.Time{}
	}
}

func (p *pageReader) read() (*tick, error) {
	for {
		rows, err := p.pageRows()
		if err != nil {
			return nil, err
		}
		next, err := p.tickOf(rows)
		if next != nil || err != nil {
			return next, err
		}
	}
}

func isBoard(row *smiRow) bool { return row.PID == 0 && row.Instance < 0 }

// pageRows returns the rows up to the next page's top, or to a GPU that comes again where that top is lost.
func (p *pageReader) pageRows() (rows []*smiRow, err error) {
	seen := map[int]bool{}
	for len(rows) < maxTickRows {
		row, err := p.peek()
		if errors.Is(err, io.EOF) && len(rows) > 0 {
			break
		}
		if err != nil {
			return nil, err
		}
		if len(rows) > 0 && (row.Begins || (isBoard(row) && seen[row.Index])) {
			break
		}
		seen[row.Index] = seen[row.Index] || isBoard(row)
		rows, p.queue = append(rows, row), p.queue[1:]
	}
	return rows, nil
}

// tickOf returns nil for a page of which nothing can be used.
func (p *pageReader) tickOf(rows []*smiRow) (next *tick, err error) {
	p.pages++
	next = &tick{at: rows[0].at, line: rows[0].line, block: p.pages}
	if rows[0].Time != "" {
		next.at, err = p.clock.Parse(rows[0].Time)
	}
	if err != nil || (next.at.IsZero() && !p.clock.Last().IsZero()) {
		p.skip(next.line, "its reading has no time that can be read")
		return nil, nil //nolint:nilerr // It has been reported.
	}
	boards := map[int]gpu.Device{}
	for _, row := range rows {
		board, listed := boards[row.Index]
		switch {
		case isBoard(row):
			if board, listed, err = p.addBoard(next, row); listed {
				boards[row.Index] = board
			}
		case !listed:
		case row.PID == 0:
			instance := instanceOf(board, row.Instance)
			next.samples[next.position(instance)].Fields = row.Fields // Compute instances repeat their GPU instance's memory.
		default:
			instance := instanceOf(board, row.Instance)
			if slices.ContainsFunc(next.samples, func(s dcgm.Sample) bool { return s.ID == instance.ID }) {
				board = instance
			}
			next.addProcess(board, row, p.programs)
		}
		if len(next.samples) > gpu.MaxDevices {
			err = errTooManyGPUs
		}
		if err != nil {
			return nil, atLine(row.line, err)
		}
	}
	if len(next.samples) == 0 {
		return nil, nil
	}
	p.programs = next.programs
	return next, nil
}

func (p *pageReader) addBoard(next *tick, row *smiRow) (board gpu.Device, added bool, err error) {
	board, _ = gpu.Named(strconv.Itoa(row.Index))
	// XML has no index, so the GPUs after one that has dropped out would each take another's.
	if known, found := p.byAddress[row.Address]; found {
		board = known
	} else if row.UUID != "" && !slices.ContainsFunc(next.samples, func(s dcgm.Sample) bool { return s.ID == row.UUID }) {
		board.ID = row.UUID
	}
	board.Model, board.Partitioned = cmp.Or(board.Model, row.Model), row.Partitioned
	err = p.hosts.identify(board, row.Row)
	// Where text is lost between two GPUs, the first one's address has the second one's values.
	if known := p.hosts.identities[board.ID].uuid; known != "" && row.UUID != "" && row.UUID != known {
		p.skip(row.line, "the GPU that ends there has another UUID than in the readings above")
		return board, false, err
	}
	if row.Address != "" && len(p.byAddress) < gpu.MaxDevices {
		p.byAddress[row.Address] = board
	}
	next.samples[next.position(board)].Fields = row.Fields
	if row.Lost {
		next.lost = append(next.lost, board.ID)
	}
	return board, true, err
}

func instanceOf(board gpu.Device, instance int) gpu.Device {
	return gpu.Device{ID: gpu.InstanceID(board.ID, instance), Parent: board.ID, Model: board.Model, Index: board.Index, Minor: -1}
}
