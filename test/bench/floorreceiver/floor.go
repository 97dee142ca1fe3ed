// Package floorreceiver emits one recorded batch again and again. A collector
// built on it shows what the pipeline costs without any reading.
package floorreceiver

import (
	"context"
	"os"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/receiver"

	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// Config names the batch, as OTLP JSON.
type Config struct {
	Path     string        `mapstructure:"path"`
	Interval time.Duration `mapstructure:"interval"`
}

type floor struct {
	component.StartFunc
	component.ShutdownFunc
}

// NewFactory returns the factory of the floor receiver.
func NewFactory() receiver.Factory {
	return receiver.NewFactory(component.MustNewType("floor"), func() component.Config { return &Config{} },
		receiver.WithMetrics(create, component.StabilityLevelDevelopment))
}

func create(_ context.Context, _ receiver.Settings, config component.Config, next consumer.Metrics) (receiver.Metrics, error) {
	cfg := config.(*Config)
	data, err := os.ReadFile(cfg.Path)
	if err != nil {
		return nil, err
	}
	template, err := new(pmetric.JSONUnmarshaler).UnmarshalMetrics(data)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	emit := func(now time.Time) {
		batch := pmetric.NewMetrics()
		template.CopyTo(batch)
		for _, m := range series.Metrics(batch) {
			points, _ := series.Points(m)
			for _, p := range points.All() {
				p.SetTimestamp(pcommon.NewTimestampFromTime(now))
			}
		}
		_ = next.ConsumeMetrics(ctx, batch) // the exporter logs its own trouble
	}
	return floor{
		func(context.Context, component.Host) error { go pace.Every(ctx, cfg.Interval, emit); return nil },
		func(context.Context) error { stop(); return nil },
	}, nil
}
