// Package watch gathers a report's data on this host: while a command runs, or for a time.
package watch

import (
	"context"
	"errors"
	"os"
	"strconv"
	"sync"
	"time"

	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/analysis/report/curves"
	"github.com/gpuproc/gpuproc/internal/cli/pipeline"
	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// Interval is the time between readings.
const Interval = 500 * time.Millisecond

// Watch is a running pipeline that fills a report's data.
type Watch struct {
	Data *curves.Data

	options  *report.Options
	log      *zap.Logger
	pipeline *pipeline.Pipeline
	procs    *proc.FS

	mu sync.Mutex
	// command is the PID of the watched command, or 0.
	command  int
	recorder recorder
}

// Start starts watching, and returns when every engine has been read once. It keeps a recording at path, if that is set.
func Start(ctx context.Context, cfg pipeline.Config, o *report.Options, log *zap.Logger, path string) (w *Watch, err error) {
	w = &Watch{Data: o.NewData(), options: o, log: log}
	if w.procs, err = proc.Open("/"); err != nil {
		return nil, err
	}
	if path != "" {
		if err := w.recorder.create(path); err != nil {
			return nil, err
		}
	}
	w.Data.OnSeries = w.noteOwn
	cfg.Receiver.CollectionInterval, cfg.Engines.CollectionInterval = Interval, Interval
	cfg.Receiver.SampleInterval = 100 * time.Millisecond
	cfg.Receiver.Metrics = map[string]schema.Switch{schema.ProcessCPULimit.Name: {Enabled: new(true)}, schema.ProcessIOWaitTime.Name: {Enabled: new(true)}}
	if w.pipeline, err = pipeline.Start(ctx, cfg, log, w); err != nil {
		return nil, err
	}
	time.Sleep(3 * Interval) // one round finds the engines, and the next two show whether they are at rest
	o.From = time.Now()
	w.locked(w.Data.Replan)
	return w, nil
}

func (w *Watch) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// Capabilities implements consumer.Metrics.
func (*Watch) Capabilities() consumer.Capabilities { return consumer.Capabilities{MutatesData: true} }

// ConsumeMetrics implements consumer.Metrics.
func (w *Watch) ConsumeMetrics(_ context.Context, batch pmetric.Metrics) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.Data.Take(batch)
	// If the report will have to ask which engine is meant, the run must not be lost.
	if !w.recorder.begun && !w.options.Narrows() && len(w.Data.Of(schema.InferenceTokens).By(schema.AttrServerAddress, schema.AttrServerPort)) > 1 {
		w.recorder.createSpare()
	}
	w.recorder.write(batch)
	return nil
}

// noteOwn walks up from each new process while it still runs.
func (w *Watch) noteOwn(s *curves.Series) {
	for _, key := range []string{schema.AttrProcessPID, schema.AttrInferenceServerPID} {
		pid, _ := strconv.Atoi(s.Get(key))
		for depth := 0; w.command != 0 && pid > 1 && depth < 64; depth++ {
			if pid == w.command || w.options.Own[strconv.Itoa(pid)] {
				w.options.Own[s.Get(key)] = true
				break
			}
			stat, _ := w.procs.StatOf(pid)
			pid = stat.Parent
		}
	}
}

// Stop ends the run, and waits for the readings that show its last moments.
func (w *Watch) Stop() error {
	w.locked(func() { w.options.To = time.Now() })
	time.Sleep(3 * Interval)
	return errors.Join(w.pipeline.Stop(), w.recorder.close())
}

// Recording returns the path of the recording, if there is one. A spare one is deleted unless it is needed.
func (w *Watch) Recording(needed bool) string {
	if w.recorder.spare && !needed {
		_ = os.Remove(w.recorder.path) // it lies among temporary files
		return ""
	}
	return w.recorder.path
}
