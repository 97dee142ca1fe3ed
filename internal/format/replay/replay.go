// Package replay streams saved GPU data frame by frame: our own recordings, KempnerPulse's CSV,
// the logs of nvidia-smi and dcgmi dmon, and dcgm-exporter's text.
package replay

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/smi"
	"github.com/gpuproc/gpuproc/internal/format/cell"
	"github.com/gpuproc/gpuproc/internal/format/promtext"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// Frame is what a file holds for one time: a batch if it is one of our recordings, else readings.
type Frame struct {
	At       time.Time
	Batch    *pmetric.Metrics
	Readings []device.Reading
	// Programs names the processes of the readings, by PID.
	Programs map[int]string
	// Damaged holds the IDs of the GPUs whose readings lack a value that was impossible. The series of those go on.
	Damaged []string
}

// Options give what a log may not say itself.
type Options struct {
	// Step is the time between the readings of a log without times. StepAssumed says that the user has not given it.
	Step        time.Duration
	StepAssumed bool
	// Columns is the list of names of an nvidia-smi log without a header.
	Columns string
	// Zone is that of times that name none.
	Zone *time.Location
	// GPUs and Disabled say which of a recording's GPUs and metrics are wanted.
	GPUs     gpu.Selection
	Disabled schema.Mask
	// Lent says that the caller is done with a frame when it asks for the next.
	Lent bool
	// Report is told of what is skipped or assumed. Each key starts with "replay.".
	Report func(notice.Notice)
}

// Reader reads one file.
type Reader struct {
	exporter dcgm.Exporter
	Options
	file  *os.File
	lines *lines
	clock cell.Clock
	read  func() (Frame, error)
	// reported holds the keys of the notices so far.
	reported map[string]bool
	damage
	failures map[smi.Failure]*lineSpan
	hosts    hostCheck
	frames   int
	// lastScrape is the latest scrape of exporter text.
	lastScrape []byte
	// spare is the memory of samples that are done with.
	spare []dcgm.Sample
}

const (
	// searchLines and searchBytes are how far into a file its format is looked for.
	searchLines, searchBytes = 1000, 1 << 19
	// maxTableLine bounds the lines that are tried as a table's. A header of all of nvidia-smi's fields has 6 KiB.
	maxTableLine = 1 << 16
)

var errNoData = errors.New("no GPU data found; " + formats)

const formats = "give a gpuproc recording (OTLP JSON), a CSV with a gpu_id column, " +
	"or the saved output of nvidia-smi (its table, -q -x, --query-gpu, --query-compute-apps, dmon, pmon), dcgmi dmon or dcgm-exporter"

var errTooManyGPUs = fmt.Errorf("one reading has more than %d GPUs; split the file by host", gpu.MaxDevices)

// Open recognises a file's format.
func Open(path string, options Options) (*Reader, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%w; check the path", err)
	}
	r := &Reader{Options: options, file: file, reported: map[string]bool{}, failures: map[smi.Failure]*lineSpan{}}
	err = r.start()
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), file.Close())
	}
	return r, nil
}

func (r *Reader) start() error {
	info, err := r.file.Stat()
	if err != nil {
		return err
	}
	if info.IsDir() {
		return errors.New("it is a directory; give one of its files")
	}
	r.clock = cell.Clock{Zone: r.Zone, Saved: info.ModTime()}
	if info.Mode().IsRegular() {
		r.clock.Texts = r.fromStart
	}
	r.lines, err = newLines(r.file)
	if err != nil {
		return fmt.Errorf("its gzip header is damaged (%w); copy the file again", err)
	}
	return r.recognise()
}

// fromStart yields the file's lines once more.
func (r *Reader) fromStart(yield func([]byte) bool) {
	again, err := newLines(io.NewSectionReader(r.file, 0, math.MaxInt64))
	for err == nil {
		var content []byte
		content, err = again.next()
		if err != nil || !yield(content) {
			return
		}
		if bytes.IndexByte(content, ':') >= 0 { // It may have a time.
			again.fruitful()
		}
	}
}

// recognise reads up to the first line that shows the format, and gives back the lines that hold data.
func (r *Reader) recognise() error {
	var passed []line
	var other string
	for r.lines.number < searchLines {
		content, err := r.lines.next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		if name := binaryFormat(content); name != "" && r.lines.number == 1 {
			return unreadFormat(name)
		}
		if r.recogniseLine(content, passed) {
			return nil
		}
		if other == "" {
			other = otherFormat(content)
		}
		if r.lines.barrenBytes > searchBytes && len(content) <= maxTableLine {
			break
		}
		if len(content) <= maxTableLine {
			passed = append(passed, line{content: bytes.Clone(content), number: r.lines.number, unended: r.lines.unended})
		}
	}
	if r.lines.number == 0 {
		return errors.New("it is empty; check that the tool which was to write it has run")
	}
	if other != "" && r.Columns == "" {
		return unreadFormat(other)
	}
	return r.startWithoutHeader(passed)
}

func (r *Reader) recogniseLine(content []byte, passed []line) bool {
	head := string(content[:min(len(content), maxTableLine)])
	_, exported := dcgm.ByName(string(promtext.Name(bytes.TrimSpace(content))))
	before, dmon, isDmon := dcgm.CutDmon(head)
	isDmon = isDmon && (strings.HasPrefix(dmon, "#") || smi.IsRow(dmon)) // A title can begin with "GPU 0" too.
	export := &csvReader{Reader: r}
	switch {
	case strings.Contains(head, `"resourceMetrics"`) && strings.Contains(head, "{"):
		r.read = newRecording(r).read
	case smi.IsXML(head):
		r.read = newTimeline(r, newXMLReader(r).read).read
	case smi.IsTable(head):
		r.read = newTimeline(r, newTableReader(r).read).read
		r.lines.unread(passed[max(len(passed)-linesAboveTable, 0):]...)
		return true
	case exported:
		r.read = newTimeline(r, r.readScrape).read
	case isDmon && (before == "" || r.isTime(before)):
		r.read = newTimeline(r, newDmonReader(r).read).read
		r.lines.unread(r.timeAbove(passed)...)
		return true
	case len(content) > maxTableLine:
		return false
	default:
		layout := smi.ParseHeader(head)
		if export.readHeader(head) && (layout == nil || export.values() >= layout.Values()) && (layout == nil || !layout.Processes()) {
			r.read = newTimeline(r, export.read).read
			break
		}
		if layout == nil {
			return false
		}
		r.startAtHeader(layout, passed)
		return true
	}
	r.lines.unread()
	return true
}

// isTime reports whether a whole text is a time, as date prints it between the runs of a tool.
func (r *Reader) isTime(text string) bool {
	text = strings.Trim(text, timeLineTrim)
	if len(text) > 64 || !cell.LooksLikeTime(text) {
		return false
	}
	trial := r.clock
	if trial.Texts != nil {
		trial.Texts = func(func([]byte) bool) {} // Any order of day and month will do.
	}
	_, err := trial.Parse(text)
	return err == nil
}

// timeLineTrim is what scripts write around a time.
const timeLineTrim = " \t[]=-#,;"

// timeAbove returns the last of the lines if it holds a time alone.
func (r *Reader) timeAbove(passed []line) []line {
	if len(passed) > 0 && r.isTime(string(passed[len(passed)-1].content)) {
		return passed[len(passed)-1:]
	}
	return nil
}

// Next returns the next frame, or io.EOF.
func (r *Reader) Next() (Frame, error) {
	frame, err := r.read()
	var located *lineError
	switch {
	case err == nil:
		r.frames++
		return frame, nil
	case errors.Is(err, io.EOF) && r.frames == 0 && r.firstSkip != nil:
		return Frame{}, fmt.Errorf("%s holds no whole reading: %w", r.file.Name(), r.firstSkip)
	case errors.Is(err, io.EOF):
		r.reportLosses()
		return Frame{}, io.EOF
	case errors.As(err, &located):
		return Frame{}, fmt.Errorf("%s, %w", r.file.Name(), err)
	default:
		return Frame{}, fmt.Errorf("%s, %w", r.file.Name(), atLine(r.lines.number, err))
	}
}

// Close closes the file.
func (r *Reader) Close() error { return r.file.Close() }

// lineError is an error about a line that need not be the last one read.
type lineError struct {
	number int
	err    error
}

func atLine(number int, err error) error { return &lineError{number: number, err: err} }

func (e *lineError) Error() string { return fmt.Sprintf("line %d: %v", e.number, e.err) }
func (e *lineError) Unwrap() error { return e.err }
