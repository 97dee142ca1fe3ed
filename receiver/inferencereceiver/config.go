package inferencereceiver

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"go.opentelemetry.io/collector/config/confighttp"

	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/receiver/inferencereceiver/internal/metadata"
)

// Config is the receiver's configuration. README.md describes every key.
type Config struct {
	// CollectionInterval is how often each engine is scraped.
	CollectionInterval time.Duration `mapstructure:"collection_interval"`
	// Endpoints are the URLs of engines' metrics endpoints.
	Endpoints []string `mapstructure:"endpoints"`
	// Discover also finds engines among this host's processes.
	Discover bool `mapstructure:"discover"`
	// Client has the time limit of all scrapes, and the headers and TLS of the listed ones.
	Client confighttp.ClientConfig `mapstructure:"client"`
	// Linger is how long an ended engine's counters are repeated.
	Linger time.Duration `mapstructure:"linger"`
	// HostName replaces the kernel's name of the host.
	HostName string `mapstructure:"host_name"`
	// RootPath is where the host's / is mounted.
	RootPath string `mapstructure:"root_path"`
	// Metrics switches single metrics off.
	Metrics map[string]MetricConfig `mapstructure:"metrics"`

	_ struct{} // forces keyed literals, so that keys can be added
}

// MetricConfig is the setting of one metric.
type MetricConfig = schema.Switch

const maxEngines = 256

// Validate names each wrong key and its remedy.
func (c *Config) Validate() error {
	_, endpointsErr := c.urls()
	_, metricsErr := schema.Disabled(metadata.Type.String(), c.Metrics)
	errs := []error{endpointsErr, metricsErr, proc.CheckRoot(c.RootPath)}
	if c.CollectionInterval < 100*time.Millisecond {
		const message = "collection_interval: %s is under 100ms; use a duration with a unit, such as 10s"
		errs = append(errs, fmt.Errorf(message, c.CollectionInterval))
	}
	if c.Client.Timeout < time.Millisecond {
		errs = append(errs, fmt.Errorf("client.timeout: %s is no time limit; use a duration with a unit, such as 5s", c.Client.Timeout))
	}
	if c.Linger < 0 {
		errs = append(errs, fmt.Errorf("linger: %s is negative; use 0s or more, such as 60s", c.Linger))
	}
	return errors.Join(errs...)
}

// urls never quotes an endpoint, which may hold a password.
func (c *Config) urls() (urls []*url.URL, err error) {
	if len(c.Endpoints) > maxEngines {
		return nil, fmt.Errorf("endpoints: there are more than %d; spread them over several receivers", maxEngines)
	}
	for i, endpoint := range c.Endpoints {
		u, err := url.Parse(endpoint)
		if err != nil || u.Hostname() == "" || (u.Scheme != "http" && u.Scheme != "https") {
			return nil, fmt.Errorf("endpoints: number %d is no http or https URL; use one such as http://localhost:8000/metrics", i+1)
		}
		if slices.ContainsFunc(urls, func(other *url.URL) bool { return other.Hostname() == u.Hostname() && portOf(other) == portOf(u) }) {
			return nil, fmt.Errorf("endpoints: %s is listed twice, and would give the same series; list it once", u.Host)
		}
		if u.Path == "" || u.Path == "/" {
			u.Path = "/metrics"
		}
		urls = append(urls, u)
	}
	return urls, nil
}
