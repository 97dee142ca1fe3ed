package gpuprocreceiver

import (
	"context"

	"go.opentelemetry.io/collector/component"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/host/track"
	"github.com/gpuproc/gpuproc/internal/otlp/emit"
)

// gpuReceiver starts the loop of its backend.
type gpuReceiver struct {
	*emit.Receiver
	cfg     *Config
	ended   chan error
	matcher *track.Matcher
}

// Start implements component.Component.
func (r *gpuReceiver) Start(ctx context.Context, host component.Host) (err error) {
	var loop interface{ run(context.Context) error }
	if r.cfg.Backend == BackendReplay {
		loop, err = newPlayer(r)
	} else {
		loop, err = newSampler(ctx, r, host)
	}
	if err != nil {
		return err
	}
	r.Go(func(ctx context.Context) {
		err := loop.run(ctx)
		if err != nil {
			r.Telemetry.Logger.Error("The replay has stopped.", zap.Error(err))
		} else if ctx.Err() == nil {
			r.Telemetry.Logger.Info("The replay is over.")
		}
		r.ended <- err
	})
	return nil
}

// Ended lets the CLI wait for the end of a replay.
func (r *gpuReceiver) Ended() <-chan error { return r.ended }

// Follow lets the CLI follow a command that it has started.
func (r *gpuReceiver) Follow(pid int) { r.matcher.Add(pid) }
