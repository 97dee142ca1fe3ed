// Package replay streams saved GPU data frame by frame: our own recordings,
// KempnerPulse's CSV, the output of dcgmi dmon, and dcgm-exporter's text.
package replay

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/format/promtext"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// Frame is what a file holds for one time: a batch if it is one of our recordings, else readings.
type Frame struct {
	At       time.Time
	Batch    *pmetric.Metrics
	Readings []device.Reading
}

// Reader reads one file.
type Reader struct {
	file  *os.File
	lines *lines
	read  func() (Frame, error)
	// step and ticks give times to a file that has none.
	step      time.Duration
	ticks     int
	converter dcgm.Converter
	warn      func(string)
}

// searchLines is how far into a file its format is looked for.
const searchLines = 200

// Open recognises a file's format. Frames without a time of their own lie step
// apart, from the epoch on. warn is told of what is skipped.
func Open(path string, step time.Duration, warn func(message string)) (*Reader, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%w; check the path", err)
	}
	var content io.Reader = file
	if strings.HasSuffix(path, ".gz") {
		if content, err = gzip.NewReader(file); err != nil {
			return nil, errors.Join(fmt.Errorf("%s: %w; if it is not compressed, take .gz off its name", path, err), file.Close())
		}
	}
	r := &Reader{file: file, lines: newLines(content), step: step, warn: warn, converter: dcgm.Converter{Estimated: true}}
	for r.read == nil && r.lines.number < searchLines && err == nil {
		var line []byte
		if line, err = r.lines.next(); err == nil {
			r.read = r.recognise(line)
		}
	}
	if r.lines.again = true; r.read != nil {
		return r, nil
	}
	if err == nil || errors.Is(err, io.EOF) {
		err = errors.New("no GPU data found")
	}
	return nil, errors.Join(fmt.Errorf("%s: %w; give a gpuproc recording (OTLP JSON), a CSV with a gpu_id column, "+
		"or the saved output of dcgmi dmon or dcgm-exporter", path, err), file.Close())
}

func (r *Reader) recognise(line []byte) func() (Frame, error) {
	line = bytes.TrimSpace(line)
	head := string(line[:min(len(line), 4096)])
	_, exported := dcgm.ByName(string(promtext.Name(line)))
	switch {
	case strings.Contains(head, `"resourceMetrics"`):
		return r.readBatch
	case exported:
		return r.readScrape
	case dcgm.IsDmon(head):
		return (&dmonReader{Reader: r, dmon: dcgm.NewDmon()}).read
	}
	if c := (&csvReader{Reader: r}); c.takeHeader(head) {
		return c.read
	}
	return nil
}

// Next returns the next frame, or io.EOF.
func (r *Reader) Next() (Frame, error) {
	frame, err := r.read()
	if err != nil && !errors.Is(err, io.EOF) {
		return frame, fmt.Errorf("%s, line %d: %w", r.file.Name(), r.lines.number, err)
	}
	return frame, err
}

// Close closes the file.
func (r *Reader) Close() error { return r.file.Close() }

func (r *Reader) skip(why string) {
	r.warn(fmt.Sprintf("%s: line %d is skipped, because %s.", r.file.Name(), r.lines.number, why))
}

const cutOff = "the file stops in the middle of it"

// tick returns the next time of a file that has none. OTLP has no time 0, hence the nanosecond.
func (r *Reader) tick() time.Time {
	r.ticks++
	return time.Unix(0, 1).Add(time.Duration(r.ticks-1) * r.step)
}

// frame ends a tick, which the end of the file does as well.
func (r *Reader) frame(samples []dcgm.Sample, at time.Time, err error) (Frame, error) {
	if err != nil && (len(samples) == 0 || !errors.Is(err, io.EOF)) {
		return Frame{}, err
	}
	return Frame{At: at, Readings: r.converter.Readings(samples, at)}, nil
}

var errTooManyGPUs = fmt.Errorf("one tick has more than %d GPUs; split the file by host", gpu.MaxDevices)
