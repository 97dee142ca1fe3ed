// Package nemopayloadconnector turns the payload lines that NeMo-RL prints into metrics.
package nemopayloadconnector

import (
	"context"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/connector"
	"go.opentelemetry.io/collector/consumer"

	"github.com/gpuproc/gpuproc/connector/nemopayloadconnector/internal/metadata"
)

// NewFactory returns the factory of the nemopayload connector.
func NewFactory() connector.Factory {
	return connector.NewFactory(metadata.Type, createDefaultConfig, connector.WithLogsToMetrics(create, metadata.LogsToMetricsStability))
}

func createDefaultConfig() component.Config {
	return &Config{CollectionInterval: 10 * time.Second, StaleAfter: 6 * time.Hour}
}

func create(_ context.Context, set connector.Settings, cfg component.Config, next consumer.Metrics) (connector.Logs, error) {
	return newConnector(cfg.(*Config), set, next)
}
