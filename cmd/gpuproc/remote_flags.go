package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/charmbracelet/x/term"
	"github.com/spf13/cobra"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
	"github.com/gpuproc/gpuproc/internal/store/samples"
)

// remoteFlags name a server to read instead of this host.
type remoteFlags struct{ connect, prometheus, httpConfig string }

// The variables that a site sets for its users.
const prometheusVariable, httpConfigVariable = "GPUPROC_PROMETHEUS", "GPUPROC_HTTP_CONFIG"

func (f *remoteFlags) register(cmd *cobra.Command) {
	f.registerPrometheus(cmd)
	cmd.Flags().StringVar(&f.connect, "connect", "", "read the collector whose metrics endpoint is at this `URL`")
	cmd.MarkFlagsMutuallyExclusive("connect", "prometheus")
}

// registerPrometheus is register for a command that reads nothing else. Both set the command's PreRun.
func (f *remoteFlags) registerPrometheus(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.prometheus, "prometheus", "", "read the Prometheus at this `URL`, or at $"+prometheusVariable)
	flags.StringVar(&f.httpConfig, "http-config", "", "`file` with Prometheus's HTTP client configuration: auth, TLS and headers")
	cmd.PreRun = func(cmd *cobra.Command, _ []string) { f.useEnvironment(cmd) }
}

// sourceFlagNames are the flags that choose a source, or mean something only for this host or a file.
var sourceFlagNames = append([]string{"prometheus", "connect", "replay", "recording", "backend", "source", "export", "pick"},
	weightFlagNames...)

// useEnvironment takes the site's Prometheus unless a flag has chosen a source. Its credentials go to no other server.
func (f *remoteFlags) useEnvironment(cmd *cobra.Command) {
	site := os.Getenv(prometheusVariable)
	if !slices.ContainsFunc(sourceFlagNames, cmd.Flags().Changed) {
		f.prometheus = site
	}
	if site != "" && f.prometheus == site && !cmd.Flags().Changed("http-config") {
		f.httpConfig = os.Getenv(httpConfigVariable)
	}
}

// queryClient returns a client of the Prometheus, which shows its progress if standard error is a terminal.
func (f *remoteFlags) queryClient() (*promquery.Client, error) {
	if f.prometheus == "" {
		return nil, fmt.Errorf("this command reads the cluster's Prometheus; add --prometheus URL, or set %s", prometheusVariable)
	}
	server, err := f.server()
	if err != nil {
		return nil, err
	}
	return promquery.New(server.URL, server.Client, progressTerminal())
}

// progressTerminal returns standard error if it is a terminal, and otherwise nil.
func progressTerminal() io.Writer {
	if term.IsTerminal(os.Stderr.Fd()) && os.Getenv("TERM") != "dumb" {
		return os.Stderr
	}
	return nil
}

func (f *remoteFlags) given() bool { return f.connect != "" || f.prometheus != "" }

func (f *remoteFlags) server() (feed.Server, error) {
	flag, address, example := "prometheus", f.prometheus, "http://localhost:9090"
	if f.connect != "" {
		flag, address, example = "connect", f.connect, "http://gpu17:9464"
	}
	server, err := feed.NewServer(address, f.httpConfig)
	if errors.Is(err, feed.ErrNoURL) {
		return server, fmt.Errorf("--%s is no URL; use one such as %s", flag, example)
	}
	return server, err
}

// leastQueryInterval spares a Prometheus, which seldom has new samples more often.
const leastQueryInterval = 5 * time.Second

// liveFeed returns a feed of the present that asks once per interval, or with 0 just once.
func (f *remoteFlags) liveFeed(metrics []*schema.Metric, selector samples.Selector, interval time.Duration) (feed.Feed, error) {
	server, err := f.server()
	if f.connect != "" {
		return &feed.Endpoint{Server: server, Metrics: metrics, Interval: interval}, err
	}
	if interval > 0 {
		interval = max(interval, leastQueryInterval)
	}
	return &feed.Prometheus{Server: server, Metrics: metrics, Selector: selector, Interval: interval}, err
}

// refuse returns an error if a server is read and one of some flags, which are for a local source, is given too.
func (f *remoteFlags) refuse(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if f.given() && cmd.Flags().Changed(name) {
			return fmt.Errorf("--%s is for this host or a file, and a server's values are its collector's; leave it out", name)
		}
	}
	if !f.given() && f.httpConfig != "" {
		return errors.New("--http-config is for a server; add --connect or --prometheus")
	}
	return nil
}

// liveMetrics returns what a view of the present fetches. A Prometheus is asked for the verdicts' series apart.
func (f *remoteFlags) liveMetrics() []*schema.Metric {
	if f.prometheus != "" {
		return live.Metrics
	}
	return live.Judging
}
