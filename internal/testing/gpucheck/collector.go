package gpucheck

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/testing/flat"
)

const collectorConfig = `yaml:
receivers: {gpuproc: {gpus: [%q]%s}}
processors: {gpuclassify: {}}
exporters: {file: {path: %q, flush_interval: 100ms}}
service:
  telemetry: {metrics: {level: none}}
  pipelines: {metrics: {receivers: [gpuproc], processors: [gpuclassify], exporters: [file]}}`

// defaultInterval asks for a collector with the receiver's own default.
const defaultInterval time.Duration = 0

// collector is a running otelcol-gpu that records to a directory of its own, which another user may write to.
type collector struct {
	cmd    *exec.Cmd
	dir    string
	exited chan struct{}
	// err is the process's result, once exited is closed.
	err error
}

// startCollector returns when the collector has made its first collection.
func (c *check) startCollector(ctx context.Context, interval time.Duration, as *syscall.SysProcAttr) (*collector, error) {
	dir, err := os.MkdirTemp("", "gpucheck")
	if err != nil {
		return nil, err
	}
	r := &collector{dir: dir, exited: make(chan struct{})}
	var setting string
	if interval != defaultInterval {
		setting = ", collection_interval: " + interval.String()
	}
	r.cmd = exec.CommandContext(ctx, c.Collector, "--config", fmt.Sprintf(collectorConfig, c.device.ID, setting, r.path()))
	r.cmd.Stderr = c.log
	if as != nil {
		err = os.Chown(dir, nobody, nobody)
	}
	if err == nil {
		err = start(r.cmd, as)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the collector did not start: %w", err), os.RemoveAll(dir))
	}
	go func() {
		r.err = r.cmd.Wait()
		close(r.exited)
	}()
	err = r.await(ctx, 1)
	if err != nil {
		r.discard()
		return nil, err
	}
	return r, nil
}

// start starts a command, perhaps as another user. That user may not be able to reach the program by its path, as
// in root's home, so it is run through a file descriptor.
func start(cmd *exec.Cmd, as *syscall.SysProcAttr) error {
	if as == nil {
		return cmd.Start()
	}
	program, err := os.Open(cmd.Path)
	if err != nil {
		return err
	}
	defer program.Close()
	cmd.Path, cmd.ExtraFiles, cmd.Dir, cmd.SysProcAttr = "/proc/self/fd/3", []*os.File{program}, "/", as
	return cmd.Start()
}

func (r *collector) path() string { return filepath.Join(r.dir, "recording.jsonl") }

func (r *collector) collections() int {
	data, _ := os.ReadFile(r.path()) // The file appears with the first collection.
	return bytes.Count(data, []byte("\n"))
}

// await waits until the recording has this many collections.
func (r *collector) await(ctx context.Context, collections int) error {
	for r.collections() < collections {
		select {
		case <-r.exited:
			return fmt.Errorf("the collector stopped (%s); see %s", r.cmd.ProcessState, logFile)
		case <-ctx.Done():
			return fmt.Errorf("the collector made no collection in time; see %s", logFile)
		case <-time.After(100 * time.Millisecond):
		}
	}
	return nil
}

func (r *collector) stop() {
	_ = r.cmd.Process.Signal(syscall.SIGTERM) // It fails only if the process has gone.
	<-r.exited
}

// discard stops the collector and removes its recording.
func (r *collector) discard() {
	r.stop()
	_ = os.RemoveAll(r.dir)
}

// keep stops a collector, adds its recording to the results, and returns the points.
func (c *check) keep(r *collector) (points flat.Points, err error) {
	r.stop()
	data, err := os.ReadFile(r.path())
	if err != nil {
		return nil, err
	}
	_, err = c.recording.Write(data)
	if err != nil {
		return nil, err
	}
	if r.err != nil {
		return nil, fmt.Errorf("the collector failed: %w; see %s", r.err, logFile)
	}
	for line := range bytes.Lines(data) {
		batch, err := new(pmetric.JSONUnmarshaler).UnmarshalMetrics(line)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", recordingFile, err)
		}
		points = append(points, flat.Of(batch)...)
	}
	return points, nil
}
