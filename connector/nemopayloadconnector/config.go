package nemopayloadconnector

import (
	"errors"
	"fmt"
	"time"

	"github.com/gpuproc/gpuproc/connector/nemopayloadconnector/internal/metadata"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// Config is the connector's configuration. README.md describes every key.
type Config struct {
	// CollectionInterval is how often the totals are emitted.
	CollectionInterval time.Duration `mapstructure:"collection_interval"`
	// StaleAfter is how long a log without a payload line is remembered.
	StaleAfter time.Duration `mapstructure:"stale_after"`
	// HostName is the host of logs that name none. Empty means the kernel's name.
	HostName string `mapstructure:"host_name"`
	// Metrics switches single metrics off.
	Metrics map[string]MetricConfig `mapstructure:"metrics"`

	_ struct{} // forces keyed literals, so that keys can be added
}

// MetricConfig is the setting of one metric.
type MetricConfig = schema.Switch

// Validate names each wrong key and its remedy.
func (c *Config) Validate() error {
	_, err := schema.Disabled(metadata.Type.String(), c.Metrics)
	if c.CollectionInterval < 100*time.Millisecond {
		const message = "collection_interval: %s is under 100ms; use a duration with a unit, such as 10s"
		err = errors.Join(err, fmt.Errorf(message, c.CollectionInterval))
	}
	if c.StaleAfter < 2*c.CollectionInterval {
		const message = "stale_after: %s is under two collections; set it above the time between two training steps, such as 6h"
		err = errors.Join(err, fmt.Errorf(message, c.StaleAfter))
	}
	return err
}
