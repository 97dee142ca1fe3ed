package watch

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/connector"
	"go.opentelemetry.io/collector/pdata/plog"
	"golang.org/x/sys/unix"

	"github.com/gpuproc/gpuproc/connector/nemopayloadconnector"
	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/cli/pipeline"
	"github.com/gpuproc/gpuproc/internal/inference/payload"
)

// Run runs a command to its end and returns its exit status, as a shell would.
// With payloads, its standard output passes through the payload connector.
func (w *Watch) Run(cmd *exec.Cmd, payloads bool) (status int, err error) {
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = os.Stdin, os.Stdout, os.Stderr, time.Second
	if payloads {
		tap, err := w.tapPayloads()
		if err != nil {
			return 1, err
		}
		defer tap.Close()
		cmd.Stdout = io.MultiWriter(os.Stdout, tap)
	}
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2)
	defer signal.Stop(signals)
	w.locked(func() {
		if err = cmd.Start(); err == nil {
			w.command, w.options.Own = cmd.Process.Pid, map[string]bool{}
		}
	})
	if err != nil {
		return 126, err
	}
	if local, ok := w.source.(*feed.Local); ok {
		local.Track(cmd.Process.Pid)
	}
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
		case <-ended:
			if wait := cmd.ProcessState.Sys().(syscall.WaitStatus); wait.Signaled() {
				return 128 + int(wait.Signal()), nil
			}
			return cmd.ProcessState.ExitCode(), nil
		}
	}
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
	c, err := factory.CreateLogsToMetrics(ctx, connector.Settings{ID: component.NewID(factory.Type()), TelemetrySettings: pipeline.Telemetry(w.log)}, factory.CreateDefaultConfig(), w)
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
