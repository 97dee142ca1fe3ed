package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/cli/pipeline"
	"github.com/gpuproc/gpuproc/internal/cli/report/launch"
	"github.com/gpuproc/gpuproc/internal/cli/report/watch"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/visible"
	"github.com/gpuproc/gpuproc/internal/format/replay"
	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/store/samples"
	"github.com/gpuproc/gpuproc/receiver/gpuprocreceiver"
)

// gather makes the report from the source that the flags name. status is a watched command's.
func (f *reportFlags) gather(cmd *cobra.Command, command []string) (r *report.Report, status launch.Status, err error) {
	ctx, cfg, stored := cmd.Context(), pipeline.NewConfig(), f.prometheus != "" || f.recording != ""
	err = errors.Join(f.weightFlags.apply(&cfg), f.refuse(cmd, weightFlagNames...))
	if err != nil {
		return nil, status, err
	}
	switch {
	case stored && (len(command) > 0 || f.record != "" || f.payloads || f.connect != ""):
		err = errors.New("a command, --connect, --record and --payloads are for watching; leave them out, or --prometheus and --recording")
	case !stored && (f.from != "" || f.to != "" || (len(command) > 0 && f.duration > 0)):
		err = errors.New("a run that is watched starts now and ends with its command or its --duration; leave out the other times")
	case f.prometheus != "":
		r, err = f.fromPrometheus(ctx, cfg)
	case f.recording != "":
		r, err = f.fromRecording(ctx, cfg)
	case f.guests:
		err = f.serveGuests(ctx, cfg)
	case len(command) > 0 || f.duration > 0 || (len(f.pids) > 0 && f.connect == ""):
		r, status, err = f.fromWatching(ctx, cfg, command)
	default:
		err = errors.New("give a source: -- COMMAND, --pid, --duration, --recording or --prometheus; see `gpuproc report --help`")
	}

	// The file is read last, since a watched load generator writes it.
	if f.requests == "" || (r == nil && !errors.Is(err, feed.ErrUnreachable)) {
		return r, status, err
	}
	client, clientErr := report.LoadClient(f.requests)
	switch {
	case clientErr != nil:
		return r, status, errors.Join(err, fmt.Errorf("--requests: %w", clientErr))
	case r == nil:
		complain(fmt.Errorf("%w, so the report has the client's values alone", err))
		return report.FromClient(client, f.requests), status, nil
	}
	r.AddClient(client)
	return r, status, err
}

// warnings prints the warnings of a feed, and keeps those about the data as notes.
type warnings struct {
	mu     sync.Mutex
	notes  []report.Note
	doubts report.Doubts
}

const maxSourceNotes = 16

func (w *warnings) logger() *zap.Logger {
	return pipeline.Logger(func(warning pipeline.Warning) {
		printWarning(warning)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.doubts.Step = w.doubts.Step || warning.Key == replay.KeyStepAssumed
		w.doubts.Power = w.doubts.Power || warning.Key == replay.KeyDamagedPower
		switch {
		case warning.Key == feed.PartialAnswerKey, warning.Key == replay.KeyDamaged:
			w.notes = append(w.notes, report.Note{Kind: report.NotePartialAnswer, Text: warning.Text})
		case strings.HasPrefix(warning.Key, "replay.") && len(w.notes) < maxSourceNotes:
			w.notes = append(w.notes, report.Note{Kind: report.NoteSource, Text: warning.Text})
		}
	})
}

// fromStored reads a feed to its end.
func (f *reportFlags) fromStored(ctx context.Context, source feed.Feed) (*report.Report, error) {
	var warned warnings
	data := f.options.NewData()
	err := source.Run(ctx, warned.logger(), func(batch pmetric.Metrics) error {
		f.options.Read(data, batch)
		return nil
	})
	err = errors.Join(err, ctx.Err())
	if err != nil {
		return nil, err
	}
	described := report.Source{Name: source.Name(), Notes: warned.notes}
	if server, ok := source.(*feed.Prometheus); ok {
		described.Lag = server.Lag.Seconds()
	}
	return report.Build(data, &f.options, described)
}

func (f *reportFlags) fromPrometheus(ctx context.Context, cfg pipeline.Config) (*report.Report, error) {
	client, err := f.queryClient()
	if err != nil {
		return nil, err
	}
	o := &f.options
	if o.From.IsZero() {
		return nil, errors.New("--prometheus needs a time range; add --from, or --duration")
	}
	selector := samples.Selector{Host: o.Host, Job: o.Job, Pod: o.Pod, Port: o.Port}
	r, err := f.ofLargeJob(ctx, client)
	if r == nil && err == nil {
		r, err = f.fromStored(ctx, &feed.Prometheus{Queries: client, Metrics: report.Metrics, Selector: selector, From: o.From, To: o.To})
	}
	switch {
	case !errors.Is(err, feed.ErrUnreachable):
		return r, err
	case f.recording != "":
		complain(fmt.Errorf("%w, so the report is from the recording", err))
		return f.fromRecording(ctx, cfg)
	case f.requests != "":
		return nil, err
	default:
		return nil, fmt.Errorf("%w; check the URL, or add --recording or --requests to fall back on", err)
	}
}

func (f *reportFlags) fromRecording(ctx context.Context, cfg pipeline.Config) (*report.Report, error) {
	if f.duration > 0 && f.options.From.IsZero() {
		return nil, errors.New("in a recording, --duration needs --from or --to")
	}
	r := cfg.Receiver
	r.Backend, r.CollectionInterval, r.Replay.Path, r.Replay.Speed = gpuprocreceiver.BackendReplay, time.Second, f.recording, 0
	err := f.logFlags.apply(r)
	if err != nil {
		return nil, err
	}
	// A replay makes much garbage and keeps little, so the garbage collector would run all the time.
	defer debug.SetGCPercent(debug.SetGCPercent(200))
	var warned warnings
	file, data := &feed.Local{Config: cfg}, f.options.NewData()
	err = file.Sum(ctx, warned.logger(), func(batch pmetric.Metrics) { f.options.Read(data, batch) })
	if err != nil {
		return nil, err
	}
	return report.Build(data, &f.options, report.Source{Name: file.Name(), Notes: warned.notes, Doubts: warned.doubts})
}

func (f *reportFlags) watchedFeed(cfg pipeline.Config) (feed.Feed, error) {
	if f.connect != "" {
		return f.liveFeed(report.Metrics, samples.Selector{}, watch.Interval)
	}
	f.engineFlags.apply(&cfg)
	return watch.ThisHost(cfg), nil
}

func (f *reportFlags) fromWatching(
	ctx context.Context, cfg pipeline.Config, command []string,
) (r *report.Report, status launch.Status, err error) {
	source, err := f.watchedFeed(cfg)
	if err != nil {
		return nil, status, err
	}
	name := "watching " + source.Name()
	if len(command) > 0 {
		if failure := launch.Check(command[0]); failure != nil {
			return nil, status, failure
		}
		// Only the program is named, since its arguments may hold a token.
		f.relay, name = launch.NewRelay(), "watching "+filepath.Base(command[0])
	}

	w, err := watch.Start(ctx, source, &f.options, stderrLog(), f.record)
	if err != nil {
		return nil, status, err
	}
	if len(command) > 0 {
		status, err = w.Run(f.watchedCommand(ctx, command))
	} else {
		w.Wait(ctx, f.duration)
	}
	stopErr := w.Stop()
	if err == nil {
		r, err = report.Build(w.Data, &f.options, report.Source{Name: name})
	}

	choseNothing := r != nil && slices.ContainsFunc(r.Notes, func(n report.Note) bool { return n.Kind == report.NoteChoice })
	if choseNothing && len(command) == 0 {
		err = errors.New("the flags chose nothing, so the report is of other GPUs; see its first note")
	}
	isNeeded := choseNothing || errors.Is(err, report.ErrAmbiguous)
	path := w.Recording(isNeeded)
	if path != "" && isNeeded {
		kept := fmt.Errorf("the run is kept: gpuproc report --recording %s --endpoint ADDRESS", path)
		if err == nil {
			complain(kept)
		} else {
			err = errors.Join(err, kept)
		}
	}
	return r, status, errors.Join(err, stopErr)
}

// serveGuests watches the blocks of gpuproc.watch(), which ask for their reports themselves.
func (f *reportFlags) serveGuests(ctx context.Context, cfg pipeline.Config) error {
	f.engineFlags.apply(&cfg)
	w, err := watch.Start(ctx, watch.ThisHost(cfg), &f.options, stderrLog(), "")
	if err != nil {
		return err
	}
	return errors.Join(w.Serve(ctx, os.Stdin, f.watchedCommand(ctx, nil).Visible), w.Stop())
}

func (f *reportFlags) watchedCommand(ctx context.Context, command []string) watch.Command {
	c := watch.Command{Argv: command, Relay: f.relay, Stdout: os.Stdout, Payloads: f.payloads}
	if f.takesStdout() {
		c.Stdout = os.Stderr
	}
	if !proc.InHostNamespace() {
		// A variable that cannot be read is the command's to complain of.
		c.Visible, _, _ = visible.ThisHost(ctx).FromEnvironment()
	}
	return c
}
