// Package gpurecordingexporter writes a recording. The stock file exporter never writes again after one failed write,
// and cannot both rotate its files and compress one batch against the next.
package gpurecordingexporter

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/exporter"
	"go.opentelemetry.io/collector/exporter/exporterhelper"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/format/recording"
)

// Config is the exporter's configuration. README.md describes every key.
type Config struct {
	// Path is the newest file.
	Path string `mapstructure:"path"`
	// MaxMiB bounds all files together.
	MaxMiB int `mapstructure:"max_mib"`

	_ struct{} // forces keyed literals, so that keys can be added
}

// Validate names a wrong key and its remedy.
func (c *Config) Validate() error {
	switch {
	case c.Path == "":
		return errors.New("path is empty; name a file, such as recording.jsonl.zst")
	case c.MaxMiB < 1 || c.MaxMiB > 1<<30:
		return fmt.Errorf("max_mib: %d is out of range; use a number of MiB, such as 1024", c.MaxMiB)
	default:
		return nil
	}
}

// NewFactory returns the factory of the gpurecording exporter.
func NewFactory() exporter.Factory {
	defaults := func() component.Config { return &Config{MaxMiB: recording.DefaultLimit >> 20} }
	create := func(ctx context.Context, set exporter.Settings, config component.Config) (exporter.Metrics, error) {
		r := &recorder{config: config.(*Config)}
		return exporterhelper.NewMetrics(ctx, set, config, r.write, exporterhelper.WithStart(r.start), exporterhelper.WithShutdown(r.stop),
			exporterhelper.WithCapabilities(consumer.Capabilities{}))
	}
	return exporter.NewFactory(component.MustNewType("gpurecording"), defaults, exporter.WithMetrics(create, component.StabilityLevelAlpha))
}

type recorder struct {
	config *Config
	mu     sync.Mutex
	writer *recording.Writer
}

func (r *recorder) start(context.Context, component.Host) error {
	writer, err := recording.Open(r.config.Path, int64(r.config.MaxMiB)<<20)
	if err != nil {
		return fmt.Errorf("%w; record to a directory that this user can write to", err)
	}
	r.writer = writer
	return nil
}

func (r *recorder) write(_ context.Context, batch pmetric.Metrics) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.writer.InPlace() { // Someone has taken the file away, perhaps to make room.
		err := r.writer.Reopen()
		if err != nil {
			return err
		}
	}
	return r.writer.Write(batch)
}

func (r *recorder) stop(context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.writer == nil {
		return nil
	}
	return r.writer.Close()
}
