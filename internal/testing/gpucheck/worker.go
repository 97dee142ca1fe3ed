package gpucheck

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/testing/gpucheck/cudaload"
)

// WorkerFlag makes the check's own binary the process that loads the GPU. A load's name follows it.
const WorkerFlag = "--worker"

// Work is that process. It repeats the load until in ends. It answers each line of in, once the repeat in hand is
// done, with the repeats and the seconds so far.
func Work(load string, in io.Reader, out io.Writer) error {
	g, err := cudaload.Open()
	if err != nil {
		return fmt.Errorf("CUDA cannot be used: %w. Check nvidia-smi, and that libcuda.so.1 is on the loader's path", err)
	}
	rest := func() error { time.Sleep(10 * time.Millisecond); return nil }
	repeat := map[string]func() error{
		"idle": rest, "allocate": rest, "copy-in": g.CopyIn, "copy-out": g.CopyOut,
		"matmul": g.Matmul, "stream": g.Stream, "churn": g.Churn,
	}[load]
	if repeat == nil {
		return fmt.Errorf("%q is no load", load)
	}
	if load != "idle" {
		err := g.Allocate()
		if err != nil {
			return err
		}
	}
	asked := make(chan struct{})
	go func() {
		defer close(asked)
		for lines := bufio.NewScanner(in); lines.Scan(); {
			asked <- struct{}{}
		}
	}()
	for began, repeats := time.Now(), 1; ; repeats++ {
		err := repeat()
		if err != nil {
			return err
		}
		select {
		case _, open := <-asked:
			if !open {
				return nil
			}
			fmt.Fprintln(out, repeats, time.Since(began).Seconds())
		default:
		}
	}
}

// worker is a running load. Each has a process of its own, because a CUDA error spoils the whole context.
type worker struct {
	load   string
	cmd    *exec.Cmd
	in     io.WriteCloser
	out    *bufio.Reader
	stderr bytes.Buffer
	// ready is when the load had run once, and exited when the process had gone.
	ready, exited    time.Time
	repeats, seconds float64
}

func (c *check) startWorker(ctx context.Context, load string) (*worker, error) {
	w := &worker{load: load, cmd: exec.CommandContext(ctx, c.self, WorkerFlag, load)}
	w.cmd.Env, w.cmd.Stderr = append(os.Environ(), "CUDA_VISIBLE_DEVICES="+c.device.ID), &w.stderr
	in, inErr := w.cmd.StdinPipe()
	out, outErr := w.cmd.StdoutPipe()
	err := errors.Join(inErr, outErr, w.cmd.Start())
	if err != nil {
		return nil, err
	}
	w.in, w.out = in, bufio.NewReader(out)
	_, err = w.rate()
	w.ready = time.Now()
	return w, err
}

func (w *worker) pid() string { return strconv.Itoa(w.cmd.Process.Pid) }

// rate returns the repeats per second since it was last called. If the load has failed, it stops the worker.
func (w *worker) rate() (float64, error) {
	repeats, seconds := w.repeats, w.seconds
	_, err := fmt.Fprintln(w.in)
	if err == nil {
		_, err = fmt.Fscanln(w.out, &w.repeats, &w.seconds)
	}
	if err != nil {
		w.stop()
		return 0, fmt.Errorf("the %s load stopped (%s): %s", w.load, w.cmd.ProcessState, strings.TrimSpace(w.stderr.String()))
	}
	return (w.repeats - repeats) / (w.seconds - seconds), nil
}

// stop ignores the exit status, since rate reports any failure.
func (w *worker) stop() {
	if w.exited.IsZero() {
		_ = w.in.Close()
		_ = w.cmd.Wait()
		w.exited = time.Now()
	}
}
