package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"path/filepath"
	"time"

	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/cli/feed/promsource"
	"github.com/gpuproc/gpuproc/internal/cli/pipeline"
	"github.com/gpuproc/gpuproc/internal/cli/report/watch"
	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/receiver/gpuprocreceiver"
)

// gather makes the report from the source that the flags name. status is a watched command's.
func (f *reportFlags) gather(ctx context.Context, command []string) (r *report.Report, status int, err error) {
	cfg, stored := pipeline.NewConfig(), f.prometheus != "" || f.recording != ""
	if err := f.weightFlags.apply(&cfg); err != nil {
		return nil, 0, err
	}
	switch {
	case stored && (len(command) > 0 || f.record != "" || f.payloads):
		err = errors.New("a command, --record and --payloads are for watching this host; leave them out, or --prometheus and --recording")
	case !stored && (f.from != "" || f.to != "" || (len(command) > 0 && f.duration > 0)):
		err = errors.New("a run that is watched starts now and ends with its command or its --duration; leave out the other times")
	case f.prometheus != "":
		r, err = f.fromPrometheus(ctx, cfg)
	case f.recording != "":
		r, err = f.fromRecording(ctx, cfg)
	case len(command) > 0 || f.duration > 0:
		r, status, err = f.fromHost(ctx, cfg, command)
	default:
		err = errors.New("give a source: -- COMMAND, --duration, --recording or --prometheus; see `gpuproc report --help`")
	}
	// The file is read last, since a watched load generator writes it.
	if f.requests == "" || (r == nil && !errors.Is(err, promsource.ErrUnreachable)) {
		return r, status, err
	}
	client, clientErr := report.LoadClient(f.requests)
	switch {
	case clientErr != nil:
		return r, status, errors.Join(err, fmt.Errorf("--requests: %w", clientErr))
	case r == nil:
		complain(fmt.Errorf("%w, so the report has the client's figures alone", err))
		return report.FromClient(client, f.requests), 0, nil
	}
	r.Client = client
	return r, status, err
}

func (f *reportFlags) fromPrometheus(ctx context.Context, cfg pipeline.Config) (*report.Report, error) {
	u, err := url.Parse(withScheme(f.prometheus))
	switch {
	case err != nil:
		return nil, errors.New("--prometheus is no URL; use one such as http://localhost:9090")
	case f.options.From.IsZero():
		return nil, errors.New("--prometheus needs a time range; add --from, or --duration")
	case f.weightFlags != weightFlags{}:
		return nil, errors.New("the scores in a Prometheus are the collector's; leave out the weights, or use --recording")
	}
	data, source := f.options.NewData(), "the Prometheus at "+u.Host
	switch err := promsource.Read(ctx, u.String(), &f.options, data); {
	case err == nil:
		return report.Build(data, &f.options, source)
	case !errors.Is(err, promsource.ErrUnreachable):
		return nil, err
	case f.recording != "":
		complain(fmt.Errorf("%s %w, so the report is from the recording", source, err))
		return f.fromRecording(ctx, cfg)
	case f.requests != "":
		return nil, fmt.Errorf("%s %w", source, err)
	default:
		return nil, fmt.Errorf("%s %w; check the URL, or add --recording or --requests to fall back on", source, err)
	}
}

func (f *reportFlags) fromRecording(ctx context.Context, cfg pipeline.Config) (*report.Report, error) {
	if f.duration > 0 && f.options.From.IsZero() {
		return nil, errors.New("in a recording, --duration needs --from or --to")
	}
	r, data := cfg.Receiver, f.options.NewData()
	r.Backend, r.CollectionInterval, r.Replay.Path, r.Replay.Speed = gpuprocreceiver.BackendReplay, time.Second, f.recording, 0
	if err := f.logFlags.apply(r); err != nil {
		return nil, err
	}
	err := pipeline.Feed(ctx, cfg, stderrLog(), func(batch pmetric.Metrics) error { data.Take(batch); return nil })
	if err = errors.Join(err, ctx.Err()); err != nil {
		return nil, err
	}
	return report.Build(data, &f.options, "the recording "+filepath.Base(f.recording))
}

func (f *reportFlags) fromHost(ctx context.Context, cfg pipeline.Config, command []string) (r *report.Report, status int, err error) {
	var cmd *exec.Cmd
	source := "watching this host"
	if len(command) > 0 {
		// Only the program is named, since its arguments may hold a token.
		if cmd, source = exec.Command(command[0], command[1:]...), "watching "+filepath.Base(command[0]); cmd.Err != nil {
			return nil, 127, cmd.Err
		}
	}
	f.engineFlags.apply(&cfg)
	cfg.Receiver.Processes.Match = []string{identity.ServerPattern}
	w, err := watch.Start(ctx, cfg, &f.options, stderrLog(), f.record)
	if err != nil {
		return nil, 0, err
	}
	if cmd != nil && ctx.Err() == nil {
		status, err = w.Run(cmd, f.payloads)
	} else {
		select {
		case <-ctx.Done():
		case <-time.After(f.duration):
		}
	}
	stopErr := w.Stop()
	if err == nil {
		r, err = report.Build(w.Data, &f.options, source)
	}
	if ambiguous := errors.Is(err, report.ErrAmbiguous); w.Recording(ambiguous) != "" && ambiguous {
		err = fmt.Errorf("%w\nThe run is kept: gpuproc report --recording %s --endpoint ADDRESS", err, w.Recording(true))
	}
	return r, status, errors.Join(err, stopErr)
}
