// Package watch gathers a report's data from a live feed: while a command runs, or for a time.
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
	"github.com/gpuproc/gpuproc/internal/analysis/timerange"
	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/cli/pipeline"
	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// Interval is the time between readings of this host.
const Interval = 500 * time.Millisecond

// Watch is a running feed that fills a report's data.
type Watch struct {
	Data *timerange.Data

	options *report.Options
	log     *zap.Logger
	source  feed.Feed
	procs   *proc.FS
	stop    context.CancelFunc
	// ended is closed when the feed has ended, with err.
	ended chan struct{}
	err   error
	// collected gets a value whenever the data has advanced.
	collected chan struct{}

	mu sync.Mutex
	// command is the PID of the watched command, or 0.
	command  int
	recorder recorder
}

// ThisHost returns the feed for watching this host.
func ThisHost(cfg pipeline.Config) *feed.Local {
	cfg.Receiver.CollectionInterval, cfg.Engines.CollectionInterval = Interval, Interval
	cfg.Receiver.SampleInterval = 100 * time.Millisecond
	cfg.Receiver.Processes.Match = []string{identity.ServerPattern}
	cfg.Receiver.Metrics = map[string]schema.Switch{
		schema.ProcessCPULimit.Name: {Enabled: new(true)}, schema.ProcessIOWaitTime.Name: {Enabled: new(true)},
	}
	return &feed.Local{Config: cfg}
}

// Start starts watching, and returns when every engine has been read once. It keeps a recording at path, if that is set.
func Start(ctx context.Context, source feed.Feed, o *report.Options, log *zap.Logger, path string) (*Watch, error) {
	procs, err := proc.Open("/")
	if err != nil {
		return nil, err
	}
	w := &Watch{
		Data: o.NewData(), options: o, log: log, source: source, procs: procs,
		ended: make(chan struct{}), collected: make(chan struct{}, 1),
	}
	if path != "" {
		if err := w.recorder.create(path); err != nil {
			return nil, err
		}
	}
	w.Data.OnSeries = w.noteOwn

	// A signal ends the command, and the watch goes on to see its last moments.
	ctx, w.stop = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer close(w.ended)
		w.err = source.Run(ctx, log, func(batch pmetric.Metrics) error { return w.ConsumeMetrics(ctx, batch) })
	}()
	// One round finds the engines, and the next two show whether they are at rest.
	w.awaitData(time.Now().Add(2 * Interval))
	select {
	case <-w.ended:
		w.stop()
		return nil, errors.Join(w.err, w.recorder.close())
	default:
	}
	w.locked(func() {
		o.From = time.Now()
		w.Data.Replan()
	})
	return w, nil
}

// awaitData waits until the data has reached a time. A host whose clock is behind, or that is silent, is given up on.
func (w *Watch) awaitData(until time.Time) {
	patience := 10 * Interval
	if _, local := w.source.(*feed.Local); !local {
		patience = 20 * time.Second
	}
	deadline := time.After(patience)
	for reached := false; !reached; {
		select {
		case <-w.collected:
			w.locked(func() { reached = w.Data.Span.To >= timerange.Seconds(until) })
		case <-w.ended:
			return
		case <-deadline:
			return
		}
	}
}

func (w *Watch) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// Capabilities implements consumer.Metrics.
func (*Watch) Capabilities() consumer.Capabilities { return consumer.Capabilities{} }

// ConsumeMetrics implements consumer.Metrics.
func (w *Watch) ConsumeMetrics(_ context.Context, batch pmetric.Metrics) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.Data.Read(batch)
	// If the report will have to ask which engine is meant, the run must not be lost.
	if !w.recorder.begun && !w.options.Narrows() {
		if engines := w.Data.Of(schema.InferenceTokens).By(schema.AttrServerAddress, schema.AttrServerPort); len(engines) > 1 {
			w.recorder.createSpare()
		}
	}
	w.recorder.write(batch)
	select {
	case w.collected <- struct{}{}:
	default:
	}
	return nil
}

// noteOwn walks up from each new process while it still runs.
func (w *Watch) noteOwn(s *timerange.Series) {
	if _, local := w.source.(*feed.Local); !local {
		return // another host's PIDs say nothing of ours
	}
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
	// The data's timeline leaves out steps of the clock, and so does the elapsed time.
	end := w.options.From.Add(time.Since(w.options.From))
	w.locked(func() { w.options.To = end })
	w.awaitData(end.Add(2 * Interval))
	w.stop()
	<-w.ended
	return errors.Join(w.err, w.recorder.close())
}

// Recording returns the path of the recording, if there is one. A spare one is deleted unless it is needed.
func (w *Watch) Recording(needed bool) string {
	if w.recorder.spare && !needed {
		_ = os.Remove(w.recorder.path) // it lies among temporary files
		return ""
	}
	return w.recorder.path
}
