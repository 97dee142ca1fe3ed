// Package gpuclassifyprocessor adds Real Utilization, a workload class, health
// and time per class to the metrics of gpuproc or dcgm-exporter.
package gpuclassifyprocessor

import (
	"context"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/processor"
	"go.opentelemetry.io/collector/processor/processorhelper"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/processor/gpuclassifyprocessor/internal/metadata"
)

// NewFactory returns the factory of the gpuclassify processor.
func NewFactory() processor.Factory {
	return processor.NewFactory(metadata.Type, createDefaultConfig, processor.WithMetrics(createMetrics, metadata.MetricsStability))
}

func createDefaultConfig() component.Config {
	return &Config{
		Annotate:       []string{schema.ProcessGPUUtilization.Name},
		StaleAfter:     2 * time.Minute,
		Linger:         time.Minute,
		HealthRecovery: 10 * time.Minute,
		SparseClasses:  true,
		MaxGPUs:        200_000,
	}
}

func createMetrics(ctx context.Context, set processor.Settings, cfg component.Config, next consumer.Metrics) (processor.Metrics, error) {
	c, err := newClassifier(cfg.(*Config), set, time.Now)
	if err != nil {
		return nil, err
	}
	c.scope.Lent = series.IsLent(ctx)
	return processorhelper.NewMetrics(ctx, set, cfg, next, c.process,
		processorhelper.WithCapabilities(consumer.Capabilities{MutatesData: true}),
		processorhelper.WithShutdown(func(ctx context.Context) error {
			c.telemetry.Shutdown()
			// A Collector, which has a command, stops its exporters last. The CLI takes each batch for a collection.
			if set.BuildInfo.Command == "" {
				return nil
			}
			if last := c.drain(); last.DataPointCount() > 0 {
				return next.ConsumeMetrics(ctx, last)
			}
			return nil
		}))
}
