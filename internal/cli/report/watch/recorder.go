package watch

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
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
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o644)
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
	if r.out != io.WriteCloser(r.file) {
		r.err = errors.Join(r.err, r.out.Close())
	}
	moved := r.rescue()
	r.err = errors.Join(r.err, r.file.Close())
	if r.err != nil && !r.spare {
		return errors.Join(moved, fmt.Errorf("the recording is not whole: %w", r.err))
	}
	return moved
}

// rescue copies the recording to a temporary file if its path no longer leads to it, as when the command has cleared its directory.
func (r *recorder) rescue() error {
	open, openErr := r.file.Stat()
	named, namedErr := os.Stat(r.path)
	if openErr != nil || (namedErr == nil && os.SameFile(open, named)) {
		return openErr
	}
	gone := r.path + " was removed or replaced during the run"
	spare, err := os.CreateTemp("", "gpuproc-*-"+filepath.Base(r.path))
	if err == nil {
		_, err = io.Copy(spare, io.NewSectionReader(r.file, 0, open.Size()))
		err = errors.Join(err, spare.Close())
	}
	if err != nil {
		return fmt.Errorf("%s, and the recording is lost: %w", gone, err)
	}
	r.path = spare.Name()
	return fmt.Errorf("%s; the recording is in %s instead", gone, r.path)
}
