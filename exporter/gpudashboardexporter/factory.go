// Package gpudashboardexporter serves a live web dashboard of one host or several, and the
// gauges of NVIDIA Dynamo's local resource monitor.
package gpudashboardexporter

import (
	"context"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/config/confighttp"
	"go.opentelemetry.io/collector/config/confignet"
	"go.opentelemetry.io/collector/exporter"

	"github.com/gpuproc/gpuproc/exporter/gpudashboardexporter/internal/metadata"
)

// NewFactory returns the factory of the gpudashboard exporter.
func NewFactory() exporter.Factory {
	return exporter.NewFactory(metadata.Type, createDefaultConfig, exporter.WithMetrics(createMetrics, metadata.MetricsStability))
}

func createDefaultConfig() component.Config {
	server := confighttp.NewDefaultServerConfig()
	server.NetAddr = confignet.AddrConfig{Endpoint: "localhost:8051", Transport: confignet.TransportTypeTCP}
	return &Config{Server: server, Window: 15 * time.Minute, TopN: 12}
}

func createMetrics(_ context.Context, set exporter.Settings, cfg component.Config) (exporter.Metrics, error) {
	return newDashboard(cfg.(*Config), set.TelemetrySettings), nil
}
