package gpuprocreceiver

import (
	"errors"
	"fmt"
	"math"
	"net/url"
	"regexp"
	"slices"
	"time"

	"go.opentelemetry.io/collector/config/confighttp"
	"go.opentelemetry.io/collector/confmap"

	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/receiver/gpuprocreceiver/internal/metadata"
)

// Config is the receiver's configuration. README.md describes every key.
type Config struct {
	// CollectionInterval is how often points are emitted.
	CollectionInterval time.Duration `mapstructure:"collection_interval"`
	// SampleInterval is how often peaks and short-lived processes are looked for.
	SampleInterval time.Duration `mapstructure:"sample_interval"`
	// DiskInterval is the least time between two readings of the host's disks.
	DiskInterval time.Duration `mapstructure:"disk_interval"`
	// Linger is how long an ended process's counters are repeated.
	Linger time.Duration `mapstructure:"linger"`
	// HostName replaces the kernel's name of the host.
	HostName string `mapstructure:"host_name"`
	// Backend says where GPU metrics come from.
	Backend string `mapstructure:"backend"`
	// GPUs lists indices or UUIDs. Empty means all.
	GPUs []string `mapstructure:"gpus"`
	// StateDirectory is where the GPUs' faults are kept through restarts. Empty means nowhere.
	StateDirectory string `mapstructure:"state_directory"`
	// StateReadOnly is for a command that runs beside the host's collector. It has no key.
	StateReadOnly bool `mapstructure:"-"`
	// RootPath is where the host's / is mounted.
	RootPath     string                  `mapstructure:"root_path"`
	NVML         NVMLConfig              `mapstructure:"nvml"`
	DCGM         DCGMConfig              `mapstructure:"dcgm"`
	DCGMExporter confighttp.ClientConfig `mapstructure:"dcgm_exporter"`
	Replay       ReplayConfig            `mapstructure:"replay"`
	Processes    ProcessesConfig         `mapstructure:"processes"`
	Slurm        SlurmConfig             `mapstructure:"slurm"`
	// Metrics switches single metrics off.
	Metrics map[string]MetricConfig `mapstructure:"metrics"`

	// intervalGiven says that the configuration file sets collection_interval.
	intervalGiven bool

	_ struct{} // forces keyed literals, so that keys can be added
}

// The values of Config.Backend.
const (
	BackendAuto         = "auto"
	BackendNVML         = "nvml"
	BackendDCGM         = "dcgm"
	BackendDCGMExporter = "dcgm_exporter"
	BackendReplay       = "replay"
)

// NVMLConfig configures the driver's library.
type NVMLConfig struct {
	// LibraryPath is empty for libnvidia-ml.so.1 by the loader's search.
	LibraryPath string `mapstructure:"library_path"`

	_ struct{}
}

// DCGMConfig configures the calls of dcgmi.
type DCGMConfig struct {
	// Command is dcgmi's name or path.
	Command string `mapstructure:"command"`
	// Host is where the host engine listens. Empty means localhost.
	Host string `mapstructure:"host"`

	_ struct{}
}

// ReplayConfig configures the replay backend.
type ReplayConfig struct {
	// Path is the file to play.
	Path string `mapstructure:"path"`
	// Speed is a multiple of real time, or 0 for as fast as possible.
	Speed float64 `mapstructure:"speed"`
	// Loop plays the file again and again.
	Loop bool `mapstructure:"loop"`
	// Step is the time between two readings of a log without times. Without it, 1s is assumed, and a warning says so.
	Step time.Duration `mapstructure:"step"`
	// Columns names the columns of an nvidia-smi log without a header, as the list after --query-gpu does.
	Columns string `mapstructure:"columns"`

	_ struct{}
}

// ProcessesConfig says which processes are tracked besides those on a GPU.
type ProcessesConfig struct {
	// Match holds regular expressions on the command line.
	Match []string `mapstructure:"match"`
	// CPUByName adds the whole machine's CPU use by process name.
	CPUByName bool `mapstructure:"cpu_by_name"`
	// Limit is the most processes that are tracked at once.
	Limit int `mapstructure:"limit"`

	_ struct{}
}

// SlurmConfig configures the requests to SLURM.
type SlurmConfig struct {
	// NodeName is SLURM's name of this host. Empty means to ask SLURM.
	NodeName string `mapstructure:"node_name"`
	// PollInterval is how often the controller is asked for jobs that have no step here, or 0 for never.
	PollInterval time.Duration `mapstructure:"poll_interval"`

	_ struct{}
}

// MetricConfig is the setting of one metric.
type MetricConfig = schema.Switch

const minInterval = 100 * time.Millisecond

// Unmarshal lets `gpus: [0, 1]` hold bare numbers.
func (c *Config) Unmarshal(conf *confmap.Conf) error {
	if list, ok := conf.Get("gpus").([]any); ok {
		words := make([]string, len(list))
		for i, entry := range list {
			words[i] = fmt.Sprint(entry)
		}
		err := conf.Merge(confmap.NewFromStringMap(map[string]any{"gpus": words}))
		if err != nil {
			return err
		}
	}
	err := joinReplayColumns(conf)
	if err != nil {
		return err
	}
	c.intervalGiven = conf.IsSet("collection_interval")
	return conf.Unmarshal(c)
}

// Validate names each wrong key and its remedy.
func (c *Config) Validate() error {
	var errs []error
	check := func(ok bool, format string, args ...any) {
		if !ok {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	const tooShort = "%s: %s is under 100ms; use a duration with a unit, such as %s"
	check(c.CollectionInterval >= minInterval, tooShort, "collection_interval", c.CollectionInterval, "10s")
	check(c.SampleInterval >= minInterval, tooShort, "sample_interval", c.SampleInterval, "1s")
	check(c.DiskInterval >= minInterval, tooShort, "disk_interval", c.DiskInterval, "1s")
	check(c.Linger >= 0, "linger: %s is negative; use 0s or more, such as 60s", c.Linger)
	check(c.Processes.Limit >= 1, "processes.limit: %d is below 1; leave it out for %d", c.Processes.Limit, defaultProcessLimit)
	check(c.Slurm.PollInterval == 0 || c.Slurm.PollInterval >= time.Second,
		"slurm.poll_interval: %s is under 1s; use a duration such as 2m, or 0s for no polling", c.Slurm.PollInterval)
	err := gpu.Selection(c.GPUs).Validate()
	check(err == nil, "gpus: %w", err)
	_, patternsErr := c.patterns()
	_, metricsErr := schema.Disabled(metadata.Type.String(), c.Metrics)
	return errors.Join(append(errs, proc.CheckRoot(c.RootPath), c.validateBackend(), patternsErr, metricsErr)...)
}

func (c *Config) validateBackend() error {
	endpoint, err := url.Parse(c.DCGMExporter.Endpoint)
	switch {
	case !slices.Contains([]string{BackendAuto, BackendNVML, BackendDCGM, BackendDCGMExporter, BackendReplay}, c.Backend):
		return fmt.Errorf("backend: %q is unknown; use auto, nvml, dcgm, dcgm_exporter or replay", c.Backend)
	case c.DCGM.Command == "":
		return errors.New("dcgm.command is empty; leave it out for dcgmi")
	case c.DCGMExporter.Endpoint != "" && (err != nil || endpoint.Host == "" || (endpoint.Scheme != "http" && endpoint.Scheme != "https")):
		return errors.New("dcgm_exporter.endpoint is no http or https URL; use one such as " + defaultExporter)
	case (c.Backend == BackendReplay) != (c.Replay.Path != ""):
		return errors.New("backend: replay and replay.path go together; set both or neither")
	case c.Replay.Speed != 0 && !(c.Replay.Speed >= 0.001 && c.Replay.Speed < math.Inf(1)):
		return fmt.Errorf("replay.speed: %g is no speed; use 1 for real time, 0.001 or more, or 0 for as fast as possible", c.Replay.Speed)
	default:
		return c.Replay.validateLog()
	}
}

func (c *Config) patterns() (patterns []*regexp.Regexp, err error) {
	for _, expression := range c.Processes.Match {
		pattern, err := regexp.Compile(expression)
		if err != nil {
			return nil, fmt.Errorf("processes.match: %w; use RE2 syntax, such as 'vllm serve|train\\.py'", err)
		}
		patterns = append(patterns, pattern)
	}
	return patterns, nil
}

// samplesPerCollection divides the collection interval evenly, into steps no longer than SampleInterval.
func (c *Config) samplesPerCollection() int {
	n := (c.CollectionInterval + c.SampleInterval - 1) / c.SampleInterval
	return int(max(min(n, c.CollectionInterval/minInterval), 1))
}
