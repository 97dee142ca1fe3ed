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
	"github.com/gpuproc/gpuproc/internal/analysis/stacks"
	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/cli/pipeline"
	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// Interval is the time between readings of this host.
const Interval = 500 * time.Millisecond

const (
	eventSpacing = 2 * time.Microsecond
	// maxHistory bounds the events that are kept for a spare recording.
	maxHistory = 1 << 16
)

// Watch is a running feed that fills a report's data.
type Watch struct {
	Data *timerange.Data

	options *report.Options
	log     *zap.Logger
	source  feed.Feed
	stop    context.CancelFunc
	// ended is closed when the feed has ended, with err.
	ended chan struct{}
	err   error
	// collected gets a value whenever the data has advanced.
	collected chan struct{}

	mu       sync.Mutex
	family   family
	recorder recorder
	// sampler is nil unless stacks are read.
	sampler *sampler
	// began has the monotonic clock's reading at the run's start.
	began, lastEvent time.Time
	// pending are the events that go with the next batch. history has all, while a spare recording may yet begin.
	pending, history []report.Event
}

// ThisHost returns the feed for watching this host.
func ThisHost(cfg pipeline.Config) *feed.Local {
	cfg.Receiver.CollectionInterval, cfg.Engines.CollectionInterval = Interval, Interval
	cfg.Receiver.SampleInterval = 100 * time.Millisecond
	cfg.Receiver.Processes.Match = []string{identity.ServerPattern}
	cfg.Receiver.Metrics = map[string]schema.Switch{
		schema.ProcessCPULimit.Name: {Enabled: new(true)}, schema.ProcessIOWaitTime.Name: {Enabled: new(true)},
		schema.ProcessWaitTime.Name: {Enabled: new(true)},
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
		Data: o.NewData(), options: o, log: log, source: source, family: family{procs: procs, members: map[int]bool{}},
		ended: make(chan struct{}), collected: make(chan struct{}, 1),
	}
	err = w.checkPIDs()
	if err != nil {
		return nil, err
	}
	if path != "" {
		err := w.recorder.create(path)
		if err != nil {
			return nil, err
		}
	}
	o.JustWatched = true
	if w.isLocal() { // Another host's PIDs say nothing of ours.
		w.Data.OnSeries = w.noteOwn
	}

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
	return w, nil
}

func (w *Watch) isLocal() bool {
	_, local := w.source.(*feed.Local)
	return local
}

// begin starts the run. program is the command's, if there is one, and visible the GPUs that it may use.
func (w *Watch) begin(program string, visible gpu.Selection) {
	w.began = time.Now()
	w.emit(report.EventStart, program, 0)
	if w.isLocal() && !w.options.NoStacks {
		w.sampler = newSampler(w.family.procs, w.now, w.addStacks)
		go w.sampler.run()
	}
	for _, name := range visible {
		w.emit(report.EventVisibleGPU, name, 0)
	}
	if w.isLocal() && !proc.InHostNamespace() {
		w.emit(report.EventContainer, "", 0)
	}
	for _, name := range w.options.PIDs {
		if pid, err := strconv.Atoi(name); err == nil {
			w.addRoot(pid)
		}
	}
	for _, s := range w.Data.Of(report.Metrics...) {
		w.noteOwn(s)
	}
}

// Wait is the run of a watch without a command. It ends after a time if that is set, or with the processes that were chosen.
func (w *Watch) Wait(ctx context.Context, length time.Duration) {
	w.locked(func() { w.begin("", nil) })
	if length > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, length)
		defer cancel()
	}
	for running := true; running; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(Interval / 5):
			w.locked(func() { running = len(w.family.roots) == 0 || w.family.anyRootRuns() })
		}
	}
}

// now is the time on the data's timeline, which leaves out steps of the clock.
func (w *Watch) now() time.Time { return w.began.Add(time.Since(w.began)).Round(0) }

// emit queues an event. The caller holds the lock.
func (w *Watch) emit(kind report.EventKind, text string, number float64) {
	e := report.Event{Kind: kind, At: w.now(), Text: text, Number: number}
	// Events keep their order also at the resolution of the report's times.
	if !e.At.After(w.lastEvent.Add(eventSpacing)) {
		e.At = w.lastEvent.Add(eventSpacing)
	}
	w.pending, w.lastEvent = append(w.pending, e), e.At
	// Only a scrape at a stage's edge tells on which side of it a token was counted.
	if local, ok := w.source.(*feed.Local); ok && (kind == report.EventStage || kind == report.EventEnd) {
		local.ScrapeEngines()
	}
}

// flush hands the queued events to the report and the recording. The caller holds the lock.
func (w *Watch) flush() {
	if len(w.pending) == 0 {
		return
	}
	batch := report.EventBatch(w.pending...)
	if !w.recorder.begun && len(w.history) < maxHistory {
		w.history = append(w.history, w.pending...)
	}
	w.pending = nil
	w.options.Read(w.Data, batch)
	w.recorder.write(batch)
}

func (w *Watch) addStacks(chunk stacks.Chunk) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sampler != nil { // It may have been given up on.
		w.flush()
		batch := report.StackBatch(w.now(), chunk)
		w.options.Read(w.Data, batch)
		w.recorder.write(batch)
	}
}

// patience is how long data may take to come.
func (w *Watch) patience() time.Duration {
	if w.isLocal() {
		return 10 * Interval
	}
	return 20 * time.Second
}

// awaitData waits until the data has reached a time. A host whose clock is behind, or that is silent, is given up on.
func (w *Watch) awaitData(until time.Time) {
	deadline := time.After(w.patience())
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
	w.flush()
	w.options.Read(w.Data, batch)
	if !w.recorder.begun && w.engineIsInDoubt() {
		w.recorder.createSpare()
		w.recorder.write(report.EventBatch(w.history...))
		w.history = nil
	}
	w.recorder.write(batch)
	select {
	case w.collected <- struct{}{}:
	default:
	}
	return nil
}

// engineIsInDoubt reports whether the flags may not choose one of the engines. The run is then recorded, so that it is not lost.
func (w *Watch) engineIsInDoubt() bool {
	engines := w.Data.Of(schema.InferenceTokens)
	if port := w.options.Port; port != "" && len(engines) > 0 {
		return len(engines.With(schema.AttrServerPort, port).By(schema.AttrServerAddress)) != 1
	}
	return len(engines.By(schema.AttrServerAddress, schema.AttrServerPort)) > 1
}

// Stop ends the run, and waits for the readings that show its last moments.
func (w *Watch) Stop() error {
	var end time.Time
	w.locked(func() {
		w.emit(report.EventEnd, "", 0)
		end = w.now()
	})
	if w.sampler != nil {
		w.sampler.end()
		w.locked(func() { w.sampler = nil })
	}
	w.awaitData(end.Add(2 * Interval))
	w.stop()
	<-w.ended
	w.locked(func() {
		w.noteSurvivors()
		w.flush()
	})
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
