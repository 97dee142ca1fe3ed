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
	status status
	clock  Clock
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

// Go runs the receiver's loop until Shutdown, and reports its state to host as component status.
// interval is how often the loop calls Collect, or 0 if it keeps no cadence.
func (r *Receiver) Go(host component.Host, interval time.Duration, loop func(context.Context) error) {
	ctx, stop := context.WithCancel(context.Background())
	r.stop, r.done = stop, make(chan struct{})
	r.status.watch(host, interval, r.Notices)
	go func() {
		defer close(r.done)
		r.status.end(loop(ctx))
	}()
}

// StopWithin is how long a loop may wait at its end for calls that hang.
const StopWithin = 2 * time.Second

// Shutdown implements component.Component. Series get no staleness markers: they go
// on after a restart.
func (r *Receiver) Shutdown(ctx context.Context) error {
	if r.stop == nil {
		return nil
	}
	r.stop()
	r.status.end(nil)
	ctx, cancel := context.WithTimeout(ctx, StopWithin+time.Second/4)
	defer cancel()
	select {
	case <-r.done:
	case <-ctx.Done():
		r.Notices.Report(notice.Notice{Key: "receiver.abandoned", Problem: "A read has not returned, so the receiver stops without it."})
	}
	return nil
}

// Collect hands a registry's points for now to the pipeline.
func (r *Receiver) Collect(ctx context.Context, registry *series.Registry, now time.Time) {
	for _, batch := range r.clock.Flush(registry, now, r.Notices) {
		r.Deliver(ctx, batch)
	}
}

// Deliver hands a batch to the pipeline.
func (r *Receiver) Deliver(ctx context.Context, batch pmetric.Metrics) {
	var err error
	if points := batch.DataPointCount(); points > 0 {
		ctx = r.report.StartMetricsOp(ctx)
		err = Send(ctx, r.next, batch, r.Notices)
		r.report.EndMetricsOp(ctx, r.kind, points, err)
	}
	r.status.delivered(err)
}

var refused = notice.Notice{
	Key:     "pipeline.refused",
	Problem: "The pipeline refuses points, which are lost.",
	Remedy:  "Check the log lines of the exporters and the memory limiter.",
}

// Send hands a batch on, and logs once if that fails.
func Send(ctx context.Context, next consumer.Metrics, batch pmetric.Metrics, notices *notice.Board) error {
	err := next.ConsumeMetrics(ctx, batch)
	if err == nil {
		notices.Resolve(refused.Key)
	} else if ctx.Err() == nil {
		notices.Report(refused, zap.Error(err))
	}
	return err
}
