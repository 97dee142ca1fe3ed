package watch

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/format/text"
)

const (
	marksVariable = "GPUPROC_MARKS="
	// marksInterval is how often the marks are read. A line gets the time at which it is read.
	marksInterval = 20 * time.Millisecond
	// maxMarksRead bounds the bytes that one poll reads, and maxMarkLine those of a line.
	maxMarksRead, maxMarkLine = 1 << 18, 200
	// maxBadMarks is how many bad lines get a note each.
	maxBadMarks = 3
	// maxMarkedCount is the highest count that a float holds exactly.
	maxMarkedCount = 1 << 53
	// burstLines of one kind in one poll, after quietPolls without any, have come out of a buffer.
	burstLines, quietPolls = 100, 10
)

// marksFile reads what a command appends to GPUPROC_MARKS. It is a plain file
// and no pipe, so that the command can never be made to wait for us.
type marksFile struct {
	// file is nil if it could not be made.
	file *os.File
	emit func(kind report.EventKind, text string, number float64)

	buffer []byte
	offset int64
	// tail is the last bytes that were read. If the file no longer has them there, it was overwritten.
	tail []byte
	// line is the beginning of a line whose end has not come yet.
	line            []byte
	lines, badLines int
	overwritten     bool
	// counts holds this poll's steps and tokens. Of a rising run of them only the first and the last matter.
	counts map[report.EventKind][]float64
	flows  map[report.EventKind]*flow
}

// flow is how the lines of one kind come.
type flow struct {
	// lines counts those of this poll, and quiet the polls without any before it.
	lines, quiet int
	buffered     bool
}

// newMarksFile returns a usable value also with an error.
func newMarksFile(emit func(report.EventKind, string, float64)) (*marksFile, error) {
	file, err := os.CreateTemp("", "gpuproc-marks-*")
	return &marksFile{
		file: file, emit: emit, buffer: make([]byte, maxMarksRead), counts: map[report.EventKind][]float64{},
		flows: map[report.EventKind]*flow{report.EventSteps: {}, report.EventTokens: {}},
	}, err
}

// variable is the entry of the command's environment.
func (m *marksFile) variable() string {
	if m.file == nil {
		return marksVariable + os.DevNull
	}
	return marksVariable + m.file.Name()
}

func (m *marksFile) close() {
	if m.file != nil {
		_ = m.file.Close() // Nothing was written through it.
		_ = os.Remove(m.file.Name())
	}
}

// poll reads the new lines, and reports whether there may be more.
func (m *marksFile) poll() (more bool) {
	if m.file == nil {
		return false
	}
	n, _ := m.file.ReadAt(m.buffer, m.offset-int64(len(m.tail))) // It stops at the file's end.
	fresh, continues := bytes.CutPrefix(m.buffer[:n], m.tail)
	if !continues {
		if !m.overwritten {
			m.emit(report.EventBadMark, "The command overwrote GPUPROC_MARKS, so lines may be lost. Append to it, as >> does.", 0)
		}
		m.overwritten, m.offset, m.tail, m.line = true, 0, nil, nil
		return m.poll()
	}
	m.offset += int64(len(fresh))
	m.tail = append(m.tail[:0], m.buffer[max(n-maxMarkLine, 0):n]...)
	for piece := range bytes.Lines(fresh) {
		if len(m.line) <= maxMarkLine {
			m.line = append(m.line, piece...)
		}
		if piece[len(piece)-1] == '\n' {
			m.endLine()
		}
	}
	m.emitCounts()
	m.watchFlows(n == len(m.buffer))
	return n == len(m.buffer)
}

func (m *marksFile) watchFlows(isBehind bool) {
	for kind, f := range m.flows {
		if f.lines >= burstLines && (f.quiet >= quietPolls || isBehind) && !f.buffered {
			f.buffered = true
			m.emit(report.EventBuffered, string(kind), 0)
		}
		f.quiet++
		if f.lines > 0 {
			f.lines, f.quiet = 0, 0
		}
	}
}

// finish reads what is left when the command has ended, also a last line without a line end.
func (m *marksFile) finish() {
	// A child that lives on could write for ever.
	const maxPolls = 64
	more := true
	for polls := 0; more && polls < maxPolls; polls++ {
		more = m.poll()
	}
	if more {
		m.emit(report.EventMarksCut, "", 0)
		return
	}
	m.endLine()
	m.emitCounts()
	if m.badLines > maxBadMarks {
		m.emit(report.EventBadMark, fmt.Sprintf("%d lines of GPUPROC_MARKS in all are skipped.", m.badLines), 0)
	}
}

func (m *marksFile) endLine() {
	line, isLong := strings.TrimSpace(strings.TrimPrefix(string(m.line), "\ufeff")), len(m.line) > maxMarkLine
	m.line = m.line[:0]
	m.lines++
	word, rest := line, ""
	if at := strings.IndexFunc(line, unicode.IsSpace); at >= 0 {
		word, rest = line[:at], strings.TrimSpace(line[at:])
	}
	kind := report.EventKind(strings.ToLower(word))
	count, err := strconv.ParseFloat(rest, 64)
	isCount := err == nil && !math.IsNaN(count) && count >= 0 && count <= maxMarkedCount
	switch {
	case line == "":
	case kind == report.EventStage && rest != "" && !isLong:
		m.emitCounts()
		m.emit(kind, text.MaskSecrets(rest), 0)
	case (kind == report.EventSteps || kind == report.EventTokens) && isCount && !isLong:
		m.addCount(kind, count)
	default:
		m.skip(line)
	}
}

func (m *marksFile) skip(line string) {
	m.badLines++
	if m.badLines <= maxBadMarks {
		const form = "Line %d of GPUPROC_MARKS is skipped: %.40q is not `stage NAME`, `steps N` or `tokens N`."
		m.emit(report.EventBadMark, fmt.Sprintf(form, m.lines, text.MaskSecrets(line)), 0)
	}
}

func (m *marksFile) addCount(kind report.EventKind, count float64) {
	counts := m.counts[kind]
	if n := len(counts); n == 0 || count != counts[n-1] { // Many ranks may write the same total.
		m.flows[kind].lines++
	}
	// The first two stay, because they show whether a job counts from 0.
	if n := len(counts); n >= 3 && count >= counts[n-1] && counts[n-1] >= counts[n-2] {
		counts = counts[:n-1]
	}
	m.counts[kind] = append(counts, count)
}

func (m *marksFile) emitCounts() {
	for _, kind := range []report.EventKind{report.EventSteps, report.EventTokens} {
		for _, count := range m.counts[kind] {
			m.emit(kind, "", count)
		}
	}
	clear(m.counts)
}
