// Package queuedremotewriteexporter is the stock prometheus_remote_write exporter behind the Collector's stock
// sending_queue, which it lacks. Its own queue is in memory, and its write-ahead log has no bound.
package queuedremotewriteexporter

import (
	"context"
	"strings"

	stock "github.com/open-telemetry/opentelemetry-collector-contrib/exporter/prometheusremotewriteexporter"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/config/configoptional"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/exporter"
	"go.opentelemetry.io/collector/exporter/exporterhelper"
	"go.opentelemetry.io/collector/exporter/xexporter"
	"go.opentelemetry.io/otel/metric/noop"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// Config has the stock exporter's keys, and sending_queue.
type Config struct {
	Stock stock.Config `mapstructure:",squash"`
	// Queue takes the place of remote_write_queue.
	Queue configoptional.Optional[exporterhelper.QueueBatchConfig] `mapstructure:"sending_queue"`
}

// Unmarshal gives the stock exporter only the keys that it knows.
func (c *Config) Unmarshal(conf *confmap.Conf) error {
	const key = "sending_queue"
	if conf.IsSet(key) {
		queue, err := conf.Sub(key)
		if err != nil {
			return err
		}
		err = queue.Unmarshal(&c.Queue)
		if err != nil {
			return err
		}
		conf.Delete(key)
	}
	return c.Stock.Unmarshal(conf)
}

// NewFactory returns a factory that takes the place of the stock one.
func NewFactory() exporter.Factory {
	inner := stock.NewFactory()
	defaults := func() component.Config {
		return &Config{
			Stock: *inner.CreateDefaultConfig().(*stock.Config), Queue: configoptional.Default(exporterhelper.NewDefaultQueueConfig()),
		}
	}
	create := func(ctx context.Context, set exporter.Settings, config component.Config) (exporter.Metrics, error) {
		cfg := config.(*Config)
		if !cfg.Queue.HasValue() {
			return inner.CreateMetrics(ctx, set, &cfg.Stock)
		}
		// The stock exporter makes one attempt and counts nothing. What it gave up at a shutdown would be lost.
		once, quiet := cfg.Stock, set
		once.RemoteWriteQueue.Enabled, once.BackOffConfig.Enabled, quiet.MeterProvider = false, false, noop.NewMeterProvider()
		quiet.Logger = set.Logger.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core { return attemptCore{core} }))
		sender, err := inner.CreateMetrics(ctx, quiet, &once)
		if err != nil {
			return nil, err
		}
		return exporterhelper.NewMetrics(ctx, set, cfg, sender.ConsumeMetrics,
			exporterhelper.WithStart(sender.Start), exporterhelper.WithShutdown(sender.Shutdown),
			exporterhelper.WithCapabilities(sender.Capabilities()), exporterhelper.WithTimeout(exporterhelper.TimeoutConfig{}),
			exporterhelper.WithQueue(cfg.Queue), exporterhelper.WithRetry(cfg.Stock.BackOffConfig))
	}
	return xexporter.NewFactory(inner.Type(), defaults, xexporter.WithMetrics(create, inner.MetricsStability()),
		xexporter.WithDeprecatedTypeAlias(component.MustNewType("prometheusremotewrite")))
}

// attemptCore leaves out the message that a failed attempt's points are rejected, since they wait in the queue.
type attemptCore struct{ zapcore.Core }

func (c attemptCore) With(fields []zapcore.Field) zapcore.Core {
	return attemptCore{c.Core.With(fields)}
}

func (c attemptCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if strings.HasPrefix(entry.Message, "Exporting failed") {
		return checked
	}
	return c.Core.Check(entry, checked)
}
