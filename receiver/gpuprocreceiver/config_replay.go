package gpuprocreceiver

import (
	"fmt"
	"strings"
	"time"

	"go.opentelemetry.io/collector/confmap"
)

// joinReplayColumns lets replay.columns be a YAML list as well as nvidia-smi's own list with commas.
func joinReplayColumns(conf *confmap.Conf) error {
	list, ok := conf.Get("replay::columns").([]any)
	if !ok {
		return nil
	}
	names := make([]string, len(list))
	for i, entry := range list {
		names[i] = fmt.Sprint(entry)
	}
	return conf.Merge(confmap.NewFromStringMap(map[string]any{"replay::columns": strings.Join(names, ",")}))
}

func (c *ReplayConfig) validateLog() error {
	if c.Step != 0 && (c.Step < time.Millisecond || c.Step > 24*time.Hour) {
		return fmt.Errorf("replay.step: %s is out of range; use 1ms to 24h, with a unit, such as 100ms", c.Step)
	}
	return nil
}

// assumedStep is the step of a log without times when replay.step is not set. The default of nvidia-smi and dcgmi
// is one second. Configurations from before replay.step gave the step as collection_interval.
func (c *Config) assumedStep() time.Duration {
	if c.intervalGiven || c.CollectionInterval != createDefaultConfig().(*Config).CollectionInterval {
		return c.CollectionInterval
	}
	return time.Second
}
