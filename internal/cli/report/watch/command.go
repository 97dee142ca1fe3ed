package watch

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/connector"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/connector/nemopayloadconnector"
	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/cli/pipeline"
	"github.com/gpuproc/gpuproc/internal/cli/report/launch"
	"github.com/gpuproc/gpuproc/internal/inference/payload"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// Command is what a watch runs.
type Command struct {
	Argv  []string
	Relay *launch.Relay
	// Stdout gets the command's output. With Payloads, that also passes through the payload connector.
	Stdout   *os.File
	Payloads bool
	// Visible are the GPUs that the command's environment allows, or none for all.
	Visible gpu.Selection
}

// Run runs a command to its end.
func (w *Watch) Run(c Command) (status launch.Status, err error) {
	marks := w.openMarks()
	defer marks.close()
	isMarks := func(variable string) bool { return strings.HasPrefix(variable, marksVariable) }
	spec := launch.Spec{Argv: c.Argv, Env: append(slices.DeleteFunc(os.Environ(), isMarks), marks.variable()), Stdout: c.Stdout}
	if c.Payloads {
		tap, err := w.tapPayloads()
		if err != nil {
			return status, err
		}
		defer tap.Close()
		spec.Tap = tap
	}
	var command *launch.Command
	if marks.file != nil {
		defer w.receiveAt(filepath.Base(marks.file.Name()))()
	}
	w.locked(func() {
		// Only the program is named, since its arguments may hold a token.
		w.begin(filepath.Base(c.Argv[0]), c.Visible)
		command, err = c.Relay.Start(spec)
		if err == nil {
			w.family.command, w.family.variable = command.PID, marks.variable()
			w.addRoot(command.PID)
		}
	})
	if err != nil {
		return status, err
	}
	polls := time.NewTicker(marksInterval)
	defer polls.Stop()
	ended := make(chan launch.Status)
	go func() { ended <- c.Relay.Wait() }()
	for {
		select {
		case <-polls.C:
			marks.poll()
		case status := <-ended:
			marks.finish()
			w.locked(func() { w.emit(report.EventExit, "", float64(status.Code)) })
			command.Drain()
			return status, nil
		}
	}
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
