// Package gpulossreceiver emits gpuproc.dropped on a gateway, which has no gpuproc receiver to do so.
package gpulossreceiver

import (
	"context"
	"fmt"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/receiver"

	"github.com/gpuproc/gpuproc/internal/otlp/emit"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/service/loss"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// Config is the receiver's configuration. README.md describes every key.
type Config struct {
	// CollectionInterval is how often the count is emitted.
	CollectionInterval time.Duration `mapstructure:"collection_interval"`

	_ struct{} // forces keyed literals, so that keys can be added
}

// Validate names a wrong key and its remedy.
func (c *Config) Validate() error {
	if c.CollectionInterval < 100*time.Millisecond {
		return fmt.Errorf("collection_interval: %s is under 100ms; use a duration with a unit, such as 10s", c.CollectionInterval)
	}
	return nil
}

// NewFactory returns the factory of the gpuloss receiver.
func NewFactory() receiver.Factory {
	defaults := func() component.Config { return &Config{CollectionInterval: 10 * time.Second} }
	create := func(_ context.Context, set receiver.Settings, config component.Config, next consumer.Metrics) (receiver.Metrics, error) {
		base, err := emit.NewReceiver(set, next, emit.Options{Scope: "github.com/gpuproc/gpuproc/receiver/gpulossreceiver"})
		return &lossReceiver{Receiver: base, interval: config.(*Config).CollectionInterval}, err
	}
	return receiver.NewFactory(component.MustNewType("gpuloss"), defaults, receiver.WithMetrics(create, component.StabilityLevelAlpha))
}

type lossReceiver struct {
	*emit.Receiver
	interval time.Duration
}

// Start implements component.Component.
func (r *lossReceiver) Start(_ context.Context, host component.Host) error {
	registry := series.NewRegistry(r.Scope, 0)
	r.Go(host, r.interval, func(ctx context.Context) error {
		pace.Every(ctx, r.interval, func(now time.Time) {
			// What a gateway refuses is not lost: it stays in its sender's queue.
			emit.SetLosses(registry.Group(r.Resource, series.Labels{}), loss.Export, loss.DamagedQueue)
			r.Collect(ctx, registry, now)
		})
		return nil
	})
	return nil
}
