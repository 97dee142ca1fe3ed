package gpuprocreceiver

import (
	"context"

	"go.opentelemetry.io/collector/component"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/host/track"
	"github.com/gpuproc/gpuproc/internal/otlp/emit"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/scheduler/alloc"
)

// gpuReceiver starts the loop of its backend.
type gpuReceiver struct {
	*emit.Receiver
	cfg     *Config
	ended   chan error
	matcher *track.Matcher
	// schedulers is nil in a replay.
	schedulers *alloc.Schedulers
}

// Start implements component.Component.
func (r *gpuReceiver) Start(ctx context.Context, host component.Host) (err error) {
	var loop interface{ run(context.Context) error }
	interval := r.cfg.CollectionInterval
	if r.cfg.Backend == BackendReplay {
		interval = 0 // a replay keeps its file's cadence, and can be paused
		r.Scope.Lent = series.IsLent(ctx)
		loop, err = newPlayer(r)
	} else {
		loop, err = newSampler(ctx, r, host)
	}
	if err != nil {
		return err
	}
	r.Go(host, interval, func(ctx context.Context) error {
		err := loop.run(ctx)
		if err != nil {
			r.Telemetry.Logger.Error("The replay has stopped.", zap.String("error", text.MaskSecrets(err.Error())))
		} else if ctx.Err() == nil {
			r.Telemetry.Logger.Info("The replay is over.")
		}
		r.ended <- err
		return err
	})
	return nil
}

// Ended lets the CLI wait for the end of a replay.
func (r *gpuReceiver) Ended() <-chan error { return r.ended }

// SchedulersAsked lets the CLI wait for the holders that have no process.
func (r *gpuReceiver) SchedulersAsked() bool { return r.schedulers == nil || r.schedulers.Asked() }

// Follow lets the CLI track a command that it has started.
func (r *gpuReceiver) Follow(pid int) { r.matcher.Add(pid) }
