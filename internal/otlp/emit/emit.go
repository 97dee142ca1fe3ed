// Package emit is what our receivers have in common: a loop that runs from
// start to shutdown, and the delivery of its batches.
package emit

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

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// Options are a receiver's own settings.
type Options struct {
	Scope string
	// HostName is empty for the kernel's.
	HostName string
	Switches map[string]schema.Switch
}

// Receiver lacks only Start to be a component.
type Receiver struct {
	Telemetry component.TelemetrySettings
	Notices   *notice.Board
	Scope     *series.Scope
	// Resource is the host's.
	Resource series.Labels

	kind   string
	next   consumer.Metrics
	report *receiverhelper.ObsReport
	stop   context.CancelFunc
	done   chan struct{}
}

// NewReceiver returns a receiver that has not started.
func NewReceiver(set receiver.Settings, next consumer.Metrics, options Options) (*Receiver, error) {
	kind := set.ID.Type().String()
	disabled, err := schema.Disabled(kind, options.Switches)
	if err != nil {
		return nil, err
	}
	report, err := receiverhelper.NewObsReport(receiverhelper.ObsReportSettings{ReceiverID: set.ID, ReceiverCreateSettings: set})
	kernelName, _ := os.Hostname()
	return &Receiver{
		Telemetry: set.TelemetrySettings, Notices: notice.NewBoard(set.Logger), kind: kind, next: next, report: report,
		Scope:    &series.Scope{Name: options.Scope, Version: set.BuildInfo.Version, Disabled: disabled},
		Resource: series.HostResource(cmp.Or(options.HostName, kernelName)),
	}, err
}

// Go runs the receiver's loop until Shutdown.
func (r *Receiver) Go(loop func(context.Context)) {
	ctx, stop := context.WithCancel(context.Background())
	r.stop, r.done = stop, make(chan struct{})
	go func() {
		defer close(r.done)
		loop(ctx)
	}()
}

// StopWithin is how long a loop may wait at its end for calls that hang.
const StopWithin = 2 * time.Second

// Shutdown implements component.Component. Series get no end markers: they go
// on after a restart.
func (r *Receiver) Shutdown(ctx context.Context) error {
	if r.stop == nil {
		return nil
	}
	r.stop()
	ctx, cancel := context.WithTimeout(ctx, StopWithin+time.Second/4)
	defer cancel()
	select {
	case <-r.done:
	case <-ctx.Done():
		r.Notices.Warn("A read has not returned, so the receiver stops without it.")
	}
	return nil
}

// Deliver hands a batch to the pipeline.
func (r *Receiver) Deliver(ctx context.Context, batch pmetric.Metrics) {
	if points := batch.DataPointCount(); points > 0 {
		ctx = r.report.StartMetricsOp(ctx)
		r.report.EndMetricsOp(ctx, r.kind, points, Send(ctx, r.next, batch, r.Notices))
	}
}

// Send hands a batch on, and says once if that fails.
func Send(ctx context.Context, next consumer.Metrics, batch pmetric.Metrics, notices *notice.Board) error {
	const refused = "The pipeline refuses points, which are lost. Check the exporters' and the memory limiter's log lines."
	err := next.ConsumeMetrics(ctx, batch)
	if err == nil {
		notices.Forget(refused)
	} else if ctx.Err() == nil {
		notices.Warn(refused, zap.Error(err))
	}
	return err
}
