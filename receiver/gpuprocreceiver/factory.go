// Package gpuprocreceiver emits the metrics of a host's NVIDIA GPUs, of the
// processes that use them, and of the host.
package gpuprocreceiver

import (
	"context"
	"os"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/config/confighttp"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/receiver"

	"github.com/gpuproc/gpuproc/internal/otlp/emit"
	"github.com/gpuproc/gpuproc/receiver/gpuprocreceiver/internal/metadata"
)

// NewFactory returns the factory of the gpuproc receiver.
func NewFactory() receiver.Factory {
	return receiver.NewFactory(metadata.Type, createDefaultConfig, receiver.WithMetrics(createMetrics, metadata.MetricsStability))
}

const defaultProcessLimit = 4096

func createDefaultConfig() component.Config {
	client := confighttp.NewDefaultClientConfig()
	client.Timeout = 5 * time.Second
	return &Config{
		DCGM:               DCGMConfig{Command: "dcgmi"},
		DCGMExporter:       client,
		Replay:             ReplayConfig{Speed: 1},
		CollectionInterval: 10 * time.Second,
		SampleInterval:     time.Second,
		DiskInterval:       time.Second,
		Linger:             time.Minute,
		Backend:            BackendAuto,
		StateDirectory:     os.Getenv("STATE_DIRECTORY"),
		RootPath:           "/",
		Processes:          ProcessesConfig{Limit: defaultProcessLimit},
		Slurm:              SlurmConfig{PollInterval: 2 * time.Minute},
	}
}

func createMetrics(_ context.Context, set receiver.Settings, config component.Config, next consumer.Metrics) (receiver.Metrics, error) {
	cfg := config.(*Config)
	options := emit.Options{Scope: metadata.ScopeName, HostName: cfg.HostName, Switches: cfg.Metrics}
	if cfg.Backend == BackendReplay && cfg.HostName == "" {
		options.HostName = "replay" // the file's GPUs are not this host's
	}
	base, err := emit.NewReceiver(set, next, options)
	return &gpuReceiver{Receiver: base, cfg: cfg, ended: make(chan error, 1)}, err
}
