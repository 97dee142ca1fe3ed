// Package inferencereceiver scrapes inference engines, gives all of them one set
// of metric names, and links each to its process on this host.
package inferencereceiver

import (
	"context"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/config/confighttp"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/receiver"

	"github.com/gpuproc/gpuproc/internal/otlp/emit"
	"github.com/gpuproc/gpuproc/receiver/inferencereceiver/internal/metadata"
)

// NewFactory returns the factory of the inference receiver.
func NewFactory() receiver.Factory {
	return receiver.NewFactory(metadata.Type, createDefaultConfig, receiver.WithMetrics(createMetrics, metadata.MetricsStability))
}

func createDefaultConfig() component.Config {
	client := confighttp.NewDefaultClientConfig()
	client.Timeout = 5 * time.Second
	return &Config{CollectionInterval: 10 * time.Second, Client: client, Linger: time.Minute, RootPath: "/"}
}

func createMetrics(_ context.Context, set receiver.Settings, config component.Config, next consumer.Metrics) (receiver.Metrics, error) {
	cfg := config.(*Config)
	base, err := emit.NewReceiver(set, next, emit.Options{Scope: metadata.ScopeName, HostName: cfg.HostName, Switches: cfg.Metrics})
	return &engineReceiver{Receiver: base, cfg: cfg, urgent: make(chan struct{}, 1)}, err
}
