package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/exporter"

	"github.com/gpuproc/gpuproc/exporter/gpudashboardexporter"
	"github.com/gpuproc/gpuproc/internal/cli/pipeline"
	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/receiver/gpuprocreceiver"
)

type monitorFlags struct {
	engineFlags
	logFlags
	replay                                         string
	host, historyFile                              string
	port, mainInterval, diskInterval, window, topN int
	match                                          []string
}

func monitorCommand() *cobra.Command {
	var f monitorFlags
	cmd := &cobra.Command{
		Use:   "monitor",
		Short: "Serve a live web dashboard, and the gauges of Dynamo's resource monitor",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.engineFlags.register(cmd)
	f.logFlags.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.replay, "replay", "", "play a recording or a log `file` instead of reading this host")
	flags.IntVar(&f.port, "port", 8051, "`port` of the page and of /metrics")
	flags.StringVar(&f.host, "host", "127.0.0.1", "`address` to listen on; 0.0.0.0 lets every host in")
	flags.IntVar(&f.mainInterval, "main-interval", 200, "`milliseconds` between readings of GPUs, CPU and network")
	flags.IntVar(&f.diskInterval, "disk-interval", 1000, "`milliseconds` between readings of the disks")
	flags.IntVar(&f.window, "window", 900, "`seconds` of history")
	flags.IntVar(&f.topN, "top-n", 12, "`processes` per chart; the rest are added up as Other")
	flags.StringArrayVar(&f.match, "match", nil, "also follow processes whose command line matches this `regexp`, before they touch a GPU")
	flags.StringVar(&f.historyFile, "history-file", "", "`file` in which history survives a restart, or none (default: in ~/.local/state/gpuproc)")
	return cmd
}

func (f *monitorFlags) run(cmd *cobra.Command) error {
	if err := errors.Join(
		inRange("port", f.port, 1, 65535, ""), inRange("window", f.window, 10, 86400, " seconds"), inRange("top-n", f.topN, 1, 100, ""),
		inRange("main-interval", f.mainInterval, 100, 60000, " milliseconds"), inRange("disk-interval", f.diskInterval, 100, 60000, " milliseconds"),
	); err != nil {
		return err
	}
	cfg, log := pipeline.NewConfig(), stderrLog()
	r := cfg.Receiver
	r.CollectionInterval, r.DiskInterval = time.Duration(f.mainInterval)*time.Millisecond, time.Duration(f.diskInterval)*time.Millisecond
	r.Processes.CPUByName, r.Processes.Match = true, slices.Concat(f.match, []string{identity.ServerPattern})
	f.engineFlags.apply(&cfg)
	if f.replay != "" {
		r.Backend, r.Replay.Path, r.CollectionInterval = gpuprocreceiver.BackendReplay, f.replay, time.Second
		f.historyFile = cmp.Or(f.historyFile, "none") // a file's readings are not this host's history
	}
	if err := f.logFlags.apply(r); err != nil {
		return err
	}
	cfg.PresentOnly()

	factory := gpudashboardexporter.NewFactory()
	page := factory.CreateDefaultConfig().(*gpudashboardexporter.Config)
	page.Server.NetAddr.Endpoint = net.JoinHostPort(f.host, strconv.Itoa(f.port))
	page.Window, page.TopN, page.HistoryFile = time.Duration(f.window)*time.Second, f.topN, f.historyFile
	ctx := cmd.Context()
	dashboard, err := factory.CreateMetrics(ctx, exporter.Settings{ID: component.NewID(factory.Type()), TelemetrySettings: pipeline.Telemetry(log)}, page)
	if err != nil {
		return err
	}
	p, err := pipeline.Start(ctx, cfg, log, dashboard)
	if err != nil {
		return err
	}
	f.announce(cmd)
	<-ctx.Done()
	return p.Stop()
}

func (f *monitorFlags) announce(cmd *cobra.Command) {
	name, _ := os.Hostname()
	host, ip := f.host, net.ParseIP(f.host)
	if host == "" || ip.IsUnspecified() {
		host = name
	}
	fmt.Fprintf(cmd.OutOrStdout(), "The dashboard is at http://%s/ and Prometheus text at /metrics.\n", net.JoinHostPort(host, strconv.Itoa(f.port)))
	if ip.IsLoopback() || host == "localhost" {
		fmt.Fprintf(cmd.OutOrStdout(), "From another machine: ssh -L %d:localhost:%[1]d %s, or start with --host 0.0.0.0.\n", f.port, name)
	} else {
		fmt.Fprintln(cmd.OutOrStdout(), "Anyone who can reach that address can see this host's processes.")
	}
}
