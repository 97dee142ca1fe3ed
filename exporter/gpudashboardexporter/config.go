package gpudashboardexporter

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"go.opentelemetry.io/collector/config/confighttp"
)

// Config is the exporter's configuration. README.md describes every key.
type Config struct {
	// Server holds the endpoint, TLS and authentication.
	Server confighttp.ServerConfig `mapstructure:",squash"`
	// Window is how much history the page has.
	Window time.Duration `mapstructure:"window"`
	// TopN is how many processes a chart shows before it adds up the rest.
	TopN int `mapstructure:"top_n"`
	// HistoryFile is where history is kept. Empty means the user's state directory, and "none" nowhere.
	HistoryFile string `mapstructure:"history_file"`

	_ struct{} // forces keyed literals, so that keys can be added
}

// Validate names each wrong key and its remedy.
func (c *Config) Validate() (err error) {
	_, _, splitErr := net.SplitHostPort(c.Server.NetAddr.Endpoint)
	if splitErr != nil {
		err = fmt.Errorf("endpoint: %q is not host:port; use one such as localhost:8051", c.Server.NetAddr.Endpoint)
	}
	if c.Window < 10*time.Second || c.Window > 24*time.Hour {
		err = errors.Join(err, fmt.Errorf("window: %s is out of range; use 10s to 24h, such as 15m", c.Window))
	}
	if c.TopN < 1 || c.TopN > 100 {
		err = errors.Join(err, fmt.Errorf("top_n: %d is out of range; use 1 to 100", c.TopN))
	}
	return err
}

// historyPath names the default file after the port, which only one process can hold.
func (c *Config) historyPath() string {
	home, err := os.UserHomeDir()
	stateHome := cmp.Or(os.Getenv("XDG_STATE_HOME"), filepath.Join(home, ".local/state"))
	dir := cmp.Or(os.Getenv("STATE_DIRECTORY"), filepath.Join(stateHome, "gpuproc"))
	switch _, port, _ := net.SplitHostPort(c.Server.NetAddr.Endpoint); {
	case c.HistoryFile == "none", c.HistoryFile == "" && err != nil && !filepath.IsAbs(dir):
		return ""
	case c.HistoryFile == "":
		// A home directory is often shared by a cluster's nodes.
		host, _ := os.Hostname()
		return filepath.Join(dir, "history-"+host+"-"+port+".jsonl")
	default:
		return c.HistoryFile
	}
}
