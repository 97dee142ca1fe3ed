// Package telemetry is the Collector's stock telemetry, through which every component logs and counts, with two additions:
// no credential reaches the log, and dropped points are counted even while the Collector's own metrics are off.
package telemetry

import (
	"context"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/service/telemetry"
	"go.opentelemetry.io/collector/service/telemetry/otelconftelemetry"
	"go.opentelemetry.io/otel"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// NewFactory returns the factory that builder-config.yaml names.
func NewFactory() telemetry.Factory {
	stock := otelconftelemetry.NewFactory()
	logger := func(ctx context.Context, set telemetry.LoggerSettings, cfg component.Config) (*zap.Logger, component.ShutdownFunc, error) {
		log, shutdown, err := stock.CreateLogger(ctx, set, cfg)
		if err != nil {
			return nil, nil, err
		}
		log = log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core { return maskingCore{core} }))
		// The stock factory has given the SDK its unmasked logger.
		otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Error("The Collector's own telemetry fails.", zap.Error(err)) }))
		return log, shutdown, nil
	}
	meters := func(ctx context.Context, set telemetry.MeterSettings, cfg component.Config) (telemetry.MeterProvider, error) {
		provider, err := stock.CreateMeterProvider(ctx, set, cfg)
		if err != nil {
			return nil, err
		}
		return lossProvider{provider}, nil
	}
	return telemetry.NewFactory(stock.CreateDefaultConfig, telemetry.WithCreateResource(stock.CreateResource),
		telemetry.WithCreateLogger(logger), telemetry.WithCreateMeterProvider(meters),
		telemetry.WithCreateTracerProvider(stock.CreateTracerProvider))
}
