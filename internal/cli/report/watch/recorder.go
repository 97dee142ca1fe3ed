package watch

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"

	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/format/recording"
)

// recorder writes a run's recording. It goes on after a batch that it cannot write.
type recorder struct {
	path string
	// spare says that nobody asked for it.
	begun, spare bool
	out          *recording.Writer
	// err is the first failure, and lost counts them.
	err  error
	lost int
}

func (r *recorder) create(path string) error {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o644)
	if err == nil {
		err = r.use(file)
	}
	if err != nil {
		return fmt.Errorf("%w; record to a new file in a directory that you can write to", err)
	}
	return nil
}

func (r *recorder) createSpare() {
	r.begun = true
	file, err := os.CreateTemp("", "gpuproc-*.jsonl.zst")
	r.spare = err == nil && r.use(file) == nil
}

func (r *recorder) use(file *os.File) error {
	defer file.Close()
	out, err := recording.Open(file.Name(), recording.DefaultLimit)
	if err == nil {
		r.begun, r.path, r.out = true, file.Name(), out
	}
	return err
}

func (r *recorder) write(batch pmetric.Metrics) {
	if r.out == nil {
		return
	}
	err := r.out.Write(batch)
	if err != nil && r.lost == 0 {
		r.err = err
	}
	if err != nil {
		r.lost++
	}
}

func (r *recorder) close() error {
	if r.out == nil {
		return nil
	}
	_ = r.out.Finish() // Close tries again, and says so.
	errs := []error{r.rescue(), r.out.Close()}
	if r.spare {
		return errs[0]
	}
	if r.lost > 0 {
		errs = append(errs, fmt.Errorf("the recording is not whole: it lacks %d batches: %w", r.lost, r.err))
	}
	if r.out.Rotated() {
		fmt.Fprintf(os.Stderr, "gpuproc: %[1]s has only the end of this long run. "+
			"The parts before it are %[1]s.1 to .3, as far as 1 GiB holds them; join them with cat, the highest first.\n", r.path)
	}
	return errors.Join(errs...)
}

// rescue copies the recording to a temporary file if its path no longer leads to it, as when the command has cleared its directory.
func (r *recorder) rescue() error {
	if r.out.InPlace() {
		return nil
	}
	gone := r.path + " was removed or replaced during the run"
	spare, err := os.CreateTemp("", "gpuproc-*-"+filepath.Base(r.path))
	if err == nil {
		_, err = io.Copy(spare, io.NewSectionReader(r.out.File(), 0, math.MaxInt64))
		err = errors.Join(err, spare.Close())
	}
	if err != nil {
		return fmt.Errorf("%s, and the recording is lost: %w", gone, err)
	}
	r.path = spare.Name()
	return fmt.Errorf("%s; the recording is in %s instead", gone, r.path)
}
