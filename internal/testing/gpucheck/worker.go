package gpucheck

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	"github.com/gpuproc/gpuproc/internal/testing/gpucheck/cudaload"
)

// WorkerFlag makes the check's own binary the process that loads the GPU.
const WorkerFlag = "--worker"

// Work is that process. For each line "LOAD NANOSECONDS" it repeats the load
// that long, and answers with the repeats per second.
func Work(in io.Reader, out io.Writer) error {
	g, err := cudaload.Open()
	if err != nil {
		return fmt.Errorf("CUDA cannot be used: %w. Check nvidia-smi, and that libcuda.so.1 is on the loader's path", err)
	}
	rest := func() error { time.Sleep(10 * time.Millisecond); return nil }
	loads := map[string]func() error{"idle": rest, "allocate": g.Allocate, "copy": g.Copy, "matmul": g.Matmul, "stream": g.Stream}
	for lines := bufio.NewScanner(in); lines.Scan(); {
		var name string
		var length time.Duration
		if _, err := fmt.Sscan(lines.Text(), &name, &length); err != nil || loads[name] == nil {
			return fmt.Errorf("%q is no load", lines.Text())
		}
		began, repeats := time.Now(), 0.0
		for ; repeats == 0 || time.Since(began) < length; repeats++ {
			if err := loads[name](); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
		fmt.Fprintln(out, repeats/time.Since(began).Seconds())
	}
	return nil
}

type worker struct {
	cmd *exec.Cmd
	in  io.WriteCloser
	out *bufio.Reader
}

func startWorker(ctx context.Context, uuid string) (*worker, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self, WorkerFlag)
	cmd.Env, cmd.Stderr = append(os.Environ(), "CUDA_VISIBLE_DEVICES="+uuid), os.Stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	return &worker{cmd, in, bufio.NewReader(out)}, errors.Join(inErr, outErr, cmd.Start())
}

// run returns the load's repeats per second.
func (w *worker) run(load string, length time.Duration) (rate float64, err error) {
	if _, err = fmt.Fprintln(w.in, load, int64(length)); err == nil {
		_, err = fmt.Fscanln(w.out, &rate)
	}
	if err != nil {
		return 0, fmt.Errorf("the %s load did not run; the line above says why", load)
	}
	return rate, nil
}

// stop ignores the exit status, since run has reported any failure.
func (w *worker) stop() {
	_ = w.in.Close()
	_ = w.cmd.Wait()
}
