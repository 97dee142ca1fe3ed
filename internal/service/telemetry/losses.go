package telemetry

import (
	"context"

	"go.opentelemetry.io/collector/service/telemetry"
	"go.opentelemetry.io/otel/metric"

	"github.com/gpuproc/gpuproc/internal/service/loss"
)

// lossCounters are the Collector's counters of dropped points.
var lossCounters = map[string]loss.Cause{
	"otelcol_exporter_send_failed_metric_points":             loss.Export,
	"otelcol_gpudelivery_refused_metric_points":              loss.Export,
	"otelcol_exporter_enqueue_failed_metric_points":          loss.Queue,
	"otelcol_processor_memory_limiter_refused_metric_points": loss.Memory,
}

type lossProvider struct{ telemetry.MeterProvider }

func (p lossProvider) Meter(name string, options ...metric.MeterOption) metric.Meter {
	return lossMeter{p.MeterProvider.Meter(name, options...)}
}

type lossMeter struct{ metric.Meter }

func (m lossMeter) Int64Counter(name string, options ...metric.Int64CounterOption) (metric.Int64Counter, error) {
	counter, err := m.Meter.Int64Counter(name, options...)
	if cause, counts := lossCounters[name]; counts && err == nil {
		counter = lossCounter{counter, cause}
	}
	return counter, err
}

type lossCounter struct {
	metric.Int64Counter
	cause loss.Cause
}

func (lossCounter) Enabled(context.Context) bool { return true }

func (c lossCounter) Add(ctx context.Context, points int64, options ...metric.AddOption) {
	loss.Add(c.cause, points)
	c.Int64Counter.Add(ctx, points, options...)
}
