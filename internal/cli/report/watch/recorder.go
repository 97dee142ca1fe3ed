package watch

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"go.opentelemetry.io/collector/pdata/pmetric"
)

// recorder writes batches as the file exporter does. It stops at its first error.
type recorder struct {
	path string
	// spare says that nobody asked for it.
	begun, spare bool
	file         *os.File
	out          io.WriteCloser
	err          error
}

func (r *recorder) create(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return fmt.Errorf("%w; record to a new file in a directory that you can write to", err)
	}
	r.use(file)
	return nil
}

func (r *recorder) createSpare() {
	r.begun = true
	file, err := os.CreateTemp("", "gpuproc-*.jsonl.gz")
	if err == nil {
		r.use(file)
		r.spare = true
	}
}

func (r *recorder) use(file *os.File) {
	r.begun, r.path, r.file, r.out = true, file.Name(), file, file
	if strings.HasSuffix(r.path, ".gz") {
		r.out, _ = gzip.NewWriterLevel(file, gzip.BestSpeed) // the level is valid
	}
}

func (r *recorder) write(batch pmetric.Metrics) {
	if r.out == nil || r.err != nil {
		return
	}
	var line []byte
	line, r.err = new(pmetric.JSONMarshaler).MarshalMetrics(batch)
	if r.err == nil {
		_, r.err = r.out.Write(append(line, '\n'))
	}
}

func (r *recorder) close() error {
	if r.out == nil {
		return nil
	}
	r.err = errors.Join(r.err, r.out.Close())
	if r.out != io.WriteCloser(r.file) {
		r.err = errors.Join(r.err, r.file.Close())
	}
	if r.err != nil && !r.spare {
		return fmt.Errorf("the recording is not whole: %w", r.err)
	}
	return nil
}
