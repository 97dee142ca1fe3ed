package gpuclassifyprocessor

import (
	"errors"
	"fmt"
	"time"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/processor/gpuclassifyprocessor/internal/metadata"
)

// Config is the processor's configuration. README.md describes every key.
type Config struct {
	// Preset names the score's weights: ai, hpc or mem. Empty means ai.
	Preset string `mapstructure:"preset"`
	// Weights replaces Preset.
	Weights *Weights `mapstructure:"weights"`
	// Annotate lists the gauges that get the class, bottleneck and band as attributes.
	Annotate []string `mapstructure:"annotate"`
	// StaleAfter is how long a silent GPU is remembered.
	StaleAfter time.Duration `mapstructure:"stale_after"`
	// Linger is how long an ended job's counters are repeated.
	Linger time.Duration `mapstructure:"linger"`
	// HealthRecovery is how long an Xid or an uncorrected ECC error keeps a GPU critical where the source
	// cannot show a reset, and how long NVLink errors keep a link degraded.
	HealthRecovery time.Duration `mapstructure:"health_recovery"`
	// MaxGPUs is the most GPUs that the processor keeps state for.
	MaxGPUs int `mapstructure:"max_gpus"`
	// SparseClasses opens a counter of a class only once there is time in that class.
	SparseClasses bool `mapstructure:"sparse_classes"`
	// ScrapeInterval is how often the points are scraped from a gateway. That of this collector's own endpoint is known.
	ScrapeInterval time.Duration `mapstructure:"scrape_interval"`
	// Drop lists metrics that are removed once they have been read.
	Drop []string `mapstructure:"drop"`
	// Metrics switches single metrics off.
	Metrics map[string]MetricConfig `mapstructure:"metrics"`

	_ struct{} // forces keyed literals, so that keys can be added
}

// Weights are custom weights for the score. They are scaled to add up to 1.
type Weights struct {
	SM       float64 `mapstructure:"sm"`
	Tensor   float64 `mapstructure:"tensor"`
	DRAM     float64 `mapstructure:"dram"`
	Graphics float64 `mapstructure:"graphics"`
}

// MetricConfig is the setting of one metric.
type MetricConfig = schema.Switch

// Validate names each wrong key and its remedy.
func (c *Config) Validate() error {
	_, weightsErr := c.weights()
	_, metricsErr := schema.Disabled(metadata.Type.String(), c.Metrics)
	errs := []error{weightsErr, metricsErr}
	if c.StaleAfter <= 0 {
		errs = append(errs, fmt.Errorf(
			"stale_after: %s is not positive; set it above the interval at which points arrive, such as 2m", c.StaleAfter))
	}
	if c.Linger < 0 {
		errs = append(errs, fmt.Errorf("linger: %s is negative; use 0s or more, such as 60s", c.Linger))
	}
	if c.HealthRecovery <= 0 {
		errs = append(errs, fmt.Errorf("health_recovery: %s is not positive; use a duration such as 10m", c.HealthRecovery))
	}
	if c.ScrapeInterval < 0 || c.ScrapeInterval > 5*time.Minute {
		errs = append(errs, fmt.Errorf("scrape_interval: %s is out of range; use 0s to 5m, such as 30s", c.ScrapeInterval))
	}
	if c.MaxGPUs < 1 {
		errs = append(errs, fmt.Errorf("max_gpus: %d is below 1; set it above the number of GPUs that report here", c.MaxGPUs))
	}
	for _, name := range c.Annotate {
		if !canAnnotate(name) {
			errs = append(errs, fmt.Errorf("annotate: %q is not a per-GPU or per-process gauge; "+
				"list names such as process.gpu.utilization, hw.power or DCGM_FI_DEV_GPU_UTIL", name))
		}
	}
	for _, name := range c.Drop {
		if schema.Lookup(name) == nil {
			errs = append(errs, fmt.Errorf("drop: %q is not one of our metrics; list names such as gpu.activity", name))
		}
	}
	return errors.Join(errs...)
}

func (c *Config) weights() (classify.Weights, error) {
	if c.Weights != nil {
		if c.Preset != "" {
			return classify.Weights{}, errors.New("preset and weights are both set; remove one of them")
		}
		w, err := classify.Weights(*c.Weights).Normalize()
		if err != nil {
			return w, fmt.Errorf("weights: %w", err)
		}
		return w, nil
	}
	name := c.Preset
	if name == "" {
		name = "ai"
	}
	w, ok := classify.Preset(name)
	if !ok {
		return w, fmt.Errorf("preset: %q is unknown; use ai, hpc or mem, or set weights instead", c.Preset)
	}
	return w, nil
}

// canAnnotate refuses counters, since a changed annotation would restart them as a
// new series at their old value.
func canAnnotate(name string) bool {
	m := schema.Lookup(name)
	if column, ok := dcgm.ByName(name); ok {
		if column.Field >= gpu.NumFields {
			return true
		}
		m = gpu.Specs[column.Field].Metric
	}
	if m == nil || m.Kind == schema.Counter {
		return false
	}
	switch m {
	case schema.GPUAllocation, schema.ProcessMemoryUsage, schema.ProcessGPUMemoryUsage, schema.ProcessGPUMemoryPeak,
		schema.ProcessGPUUtilization, schema.ProcessGPUPCIeThroughput:
		return true
	default:
		return len(gpu.FieldsOf(m.Name)) > 0
	}
}
