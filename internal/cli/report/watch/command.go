package watch

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/connector"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/gpuproc/gpuproc/connector/nemopayloadconnector"
	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/cli/pipeline"
	"github.com/gpuproc/gpuproc/internal/inference/payload"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// Command is what a watch runs.
type Command struct {
	Cmd *exec.Cmd
	// Stdout gets the command's output. With Payloads, that also passes through the payload connector.
	Stdout   *os.File
	Payloads bool
	// Visible are the GPUs that the command's environment allows, or none for all.
	Visible gpu.Selection
}

// Run runs a command to its end and returns its exit status, as a shell would.
func (w *Watch) Run(c Command) (status int, err error) {
	cmd := c.Cmd
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = os.Stdin, c.Stdout, os.Stderr, time.Second
	if c.Payloads {
		tap, err := w.tapPayloads()
		if err != nil {
			return 1, err
		}
		defer tap.Close()
		cmd.Stdout = io.MultiWriter(c.Stdout, tap)
	}
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2)
	defer signal.Stop(signals)
	marks := w.openMarks()
	defer marks.close()
	cmd.Env = append(cmd.Environ(), marks.variable())
	w.locked(func() {
		// Only the program is named, since its arguments may hold a token.
		w.begin(filepath.Base(cmd.Args[0]), c.Visible)
		err = cmd.Start()
		if err == nil {
			w.family.command, w.family.variable = cmd.Process.Pid, marks.variable()
			w.addRoot(cmd.Process.Pid)
		}
	})
	if err != nil {
		return 126, err
	}
	polls := time.NewTicker(marksInterval)
	defer polls.Stop()
	ended := make(chan struct{})
	go func() {
		_ = cmd.Wait() // the status says how it ended
		close(ended)
	}()
	for {
		select {
		case sig := <-signals:
			// The terminal sends its keys' signals to the command too, and a second one often means "abort".
			if (sig != syscall.SIGINT && sig != syscall.SIGQUIT) || !inForeground() {
				_ = cmd.Process.Signal(sig) // it may have ended
			}
		case <-polls.C:
			marks.poll()
		case <-ended:
			marks.finish()
			status = statusOf(cmd.ProcessState)
			w.locked(func() { w.emit(report.EventExit, "", float64(status)) })
			return status, nil
		}
	}
}

func statusOf(state *os.ProcessState) int {
	if wait := state.Sys().(syscall.WaitStatus); wait.Signaled() {
		return 128 + int(wait.Signal())
	}
	return state.ExitCode()
}

// openMarks makes the marks file. Without one the command still runs, and what it writes is thrown away.
func (w *Watch) openMarks() *marksFile {
	marks, err := newMarksFile(func(kind report.EventKind, text string, number float64) {
		w.locked(func() { w.emit(kind, text, number) })
	})
	if err != nil {
		w.log.Warn("GPUPROC_MARKS is not read, because its file cannot be made. Set TMPDIR to a directory that you can write to.",
			zap.Error(err))
	}
	return marks
}

func inForeground() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	group, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && group == unix.Getpgrp()
}

// tap is a pipe into the payload connector.
type tap struct {
	*io.PipeWriter
	connector connector.Logs
	reading   sync.WaitGroup
}

func (w *Watch) tapPayloads() (*tap, error) {
	ctx, factory := context.Background(), nemopayloadconnector.NewFactory()
	settings := connector.Settings{ID: component.NewID(factory.Type()), TelemetrySettings: pipeline.Telemetry(w.log)}
	c, err := factory.CreateLogsToMetrics(ctx, settings, factory.CreateDefaultConfig(), w)
	if err != nil {
		return nil, err
	}
	read, write := io.Pipe()
	t := &tap{PipeWriter: write, connector: c}
	t.reading.Go(func() {
		// A line longer than the buffer comes in pieces, of which a payload one counts as malformed.
		for lines := bufio.NewReaderSize(read, 1<<17); ; {
			line, _, err := lines.ReadLine()
			if err != nil {
				return
			}
			if text := string(line); strings.Contains(text, payload.Marker) {
				logs := plog.NewLogs()
				logs.ResourceLogs().AppendEmpty().ScopeLogs().AppendEmpty().LogRecords().AppendEmpty().Body().SetStr(text)
				_ = c.ConsumeLogs(ctx, logs) // it refuses nothing
			}
		}
	})
	return t, c.Start(ctx, pipeline.Host{})
}

func (t *tap) Close() error {
	err := t.PipeWriter.Close()
	t.reading.Wait()
	return errors.Join(err, t.connector.Shutdown(context.Background()))
}
