package gpuprocreceiver

import (
	"cmp"
	"context"
	"os"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/receiverhelper"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/notice"
	"github.com/gpuproc/gpuproc/internal/schema"
	"github.com/gpuproc/gpuproc/internal/series"
	"github.com/gpuproc/gpuproc/receiver/gpuprocreceiver/internal/metadata"
)

// gpuReceiver runs the component's life cycle.
type gpuReceiver struct {
	cfg       *Config
	next      consumer.Metrics
	report    *receiverhelper.ObsReport
	notices   *notice.Board
	scope     *series.Scope
	resource  series.Labels
	telemetry component.TelemetrySettings

	stop  context.CancelFunc
	done  chan struct{}
	ended chan error
}

func newReceiver(cfg *Config, set receiver.Settings, next consumer.Metrics) (*gpuReceiver, error) {
	disabled, err := schema.Disabled(metadata.Type.String(), cfg.Metrics)
	if err != nil {
		return nil, err
	}
	report, err := receiverhelper.NewObsReport(receiverhelper.ObsReportSettings{ReceiverID: set.ID, ReceiverCreateSettings: set})
	if err != nil {
		return nil, err
	}
	name, _ := os.Hostname()
	if cfg.Backend == BackendReplay {
		name = "replay" // the file's GPUs are not this host's
	}
	return &gpuReceiver{
		cfg: cfg, next: next, report: report, notices: notice.NewBoard(set.Logger),
		scope:    &series.Scope{Name: metadata.ScopeName, Version: set.BuildInfo.Version, Disabled: disabled},
		resource: series.HostResource(cmp.Or(cfg.HostName, name)), telemetry: set.TelemetrySettings, ended: make(chan error, 1),
	}, nil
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
	ctx, r.stop = context.WithCancel(context.Background())
	r.done = make(chan struct{})
	go func() {
		defer close(r.done)
		err := loop.run(ctx)
		if err != nil {
			r.telemetry.Logger.Error("The replay has stopped.", zap.Error(err))
		} else if ctx.Err() == nil {
			r.telemetry.Logger.Info("The replay is over.")
		}
		r.ended <- err
	}()
	return nil
}

// Ended lets the CLI wait for the end of a replay.
func (r *gpuReceiver) Ended() <-chan error { return r.ended }

// stopWithin is how long shutdown waits for calls that hang.
const stopWithin = 2 * time.Second

// Shutdown implements component.Component. Series get no end markers: they go
// on after a restart.
func (r *gpuReceiver) Shutdown(ctx context.Context) error {
	if r.stop == nil {
		return nil
	}
	r.stop()
	ctx, cancel := context.WithTimeout(ctx, stopWithin+time.Second)
	defer cancel()
	select {
	case <-r.done:
	case <-ctx.Done():
		r.notices.Warn("A read has not returned, so the receiver stops without it.")
	}
	return nil
}

const refused = "The pipeline refuses points, which are lost. Check the exporters' and the memory limiter's log lines."

func (r *gpuReceiver) deliver(ctx context.Context, batch pmetric.Metrics) {
	points := batch.DataPointCount()
	if points == 0 {
		return
	}
	ctx = r.report.StartMetricsOp(ctx)
	err := r.next.ConsumeMetrics(ctx, batch)
	r.report.EndMetricsOp(ctx, metadata.Type.String(), points, err)
	if err == nil {
		r.notices.Forget(refused)
	} else if ctx.Err() == nil {
		r.notices.Warn(refused, zap.Error(err))
	}
}
