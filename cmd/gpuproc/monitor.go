package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/exporter"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/exporter/gpudashboardexporter"
	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/cli/monitor"
	"github.com/gpuproc/gpuproc/internal/cli/pipeline"
	"github.com/gpuproc/gpuproc/internal/cli/trouble"
	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/host/inspect"
	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/store/samples"
	"github.com/gpuproc/gpuproc/receiver/gpuprocreceiver"
)

type monitorFlags struct {
	engineFlags
	logFlags
	remoteFlags
	replay                                         string
	host, historyFile, node, job                   string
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
	f.remoteFlags.register(cmd)
	cmd.PreRun = nil // it also serves this host's gauges, so the site's Prometheus is no default for it
	flags := cmd.Flags()
	flags.StringVar(&f.replay, "replay", "", "play a recording or a log `file` instead of reading this host")
	flags.StringVar(&f.node, "node", "", "of a source with several hosts, show the one of this `name`")
	flags.StringVar(&f.job, "job", "", "show only the hosts, GPUs and processes of the job with this `id`")
	flags.IntVar(&f.port, "port", 8051, "`port` of the page and of /metrics")
	flags.StringVar(&f.host, "host", "127.0.0.1", "`address` to listen on; 0.0.0.0 lets every host in")
	flags.IntVar(&f.mainInterval, "main-interval", 200, "`milliseconds` between readings of GPUs, CPU and network")
	flags.IntVar(&f.diskInterval, "disk-interval", 1000, "`milliseconds` between readings of the disks")
	flags.IntVar(&f.window, "window", 900, "`seconds` of history")
	flags.IntVar(&f.topN, "top-n", 12, "`processes` per chart; the rest are added up as Other")
	flags.StringArrayVar(&f.match, "match", nil, "also track processes whose command line matches this `regexp`")
	flags.StringVar(&f.historyFile, "history-file", "",
		"`file` in which history survives a restart, or none (default: in ~/.local/state/gpuproc)")
	return cmd
}

func (f *monitorFlags) run(cmd *cobra.Command) error {
	err := errors.Join(
		inRange("port", f.port, 1, 65535, ""), inRange("window", f.window, 10, 86400, " seconds"), inRange("top-n", f.topN, 1, 100, ""),
		inRange("main-interval", f.mainInterval, 100, 60000, " milliseconds"),
		inRange("disk-interval", f.diskInterval, 100, 60000, " milliseconds"),
	)
	if err != nil {
		return err
	}
	source, err := f.chooseFeed(cmd)
	if err != nil {
		return err
	}
	thisHost := !f.given() && source.Live()
	if !thisHost || f.job != "" {
		f.historyFile = cmp.Or(f.historyFile, "none") // these readings are not this host's history
	}

	factory := gpudashboardexporter.NewFactory()
	page := factory.CreateDefaultConfig().(*gpudashboardexporter.Config)
	page.Server.NetAddr.Endpoint = net.JoinHostPort(f.host, strconv.Itoa(f.port))
	page.Window, page.TopN, page.HistoryFile = time.Duration(f.window)*time.Second, f.topN, f.historyFile
	var notices trouble.Log
	ctx, log := cmd.Context(), notices.Logger(printWarning)
	settings := exporter.Settings{ID: component.NewID(factory.Type()), TelemetrySettings: pipeline.Telemetry(log)}
	dashboard, err := factory.CreateMetrics(ctx, settings, page)
	if err != nil {
		return err
	}
	controls := dashboard.(pageControls)
	choice := &monitor.Choice{Host: f.node, Job: f.job}
	if thisHost {
		describeThisHost(controls, choice, &notices)
		service, err := feed.Service(live.Metrics, 2*time.Second)
		if err != nil {
			return err
		}
		if service != nil {
			follower := feed.Follow(ctx, service)
			defer follower.Stop()
			controls.SupplementWith(follower.Snapshot)
		}
	} else {
		describeElsewhere(controls, choice, &notices, source, page.Window)
	}
	err = dashboard.Start(ctx, pipeline.Host{})
	if err != nil {
		return err
	}
	// A source that fails at once gets no announcement.
	announce := sync.OnceFunc(func() { f.announce(cmd) })
	err = source.Run(ctx, log, func(batch pmetric.Metrics) error {
		defer announce()
		return dashboard.ConsumeMetrics(ctx, batch)
	})
	if err == nil && !source.Live() {
		controls.EndSource()
		<-ctx.Done() // the end of a file stays on show
	}
	return errors.Join(err, dashboard.Shutdown(context.WithoutCancel(ctx)))
}

// pageControls are what the gpudashboard exporter offers the CLI beside the Collector's interfaces.
type pageControls interface {
	DescribeSource(name string, recorded bool, lag time.Duration, trouble func() ([]string, bool))
	ReviewWith(review func(*live.Snapshot) (*live.Snapshot, []string))
	InspectWith(orphaned func(*live.Process) bool, run func(*live.Process) string, container func(string) string)
	SupplementWith(service func() *live.Snapshot)
	JudgeWith(jobs func() []*live.Job)
	EndSource()
}

// describeThisHost gives the page the warnings of the pipeline as the host's problems.
func describeThisHost(page pageControls, choice *monitor.Choice, notices *trouble.Log) {
	page.DescribeSource("", false, 0, func() ([]string, bool) { return choice.Unmatched(), false })
	page.ReviewWith(func(s *live.Snapshot) (*live.Snapshot, []string) { return choice.Apply(notices.Explain(s)) })
	procs, err := proc.Open("/")
	if err == nil { // the receiver reports a /proc that cannot be read
		inspector := inspect.New(procs)
		page.InspectWith(
			func(p *live.Process) bool { return inspector.Details(p.PID, p.Started).Orphaned },
			func(p *live.Process) string { return inspector.Details(p.PID, p.Started).Run },
			new(inspect.Containers).Name,
		)
	}
}

// storedAfter is how long a Prometheus may take to show a sample. It also answers with the last ones of a host that is long silent.
const storedAfter = 45 * time.Second

// describeElsewhere gives the page the warnings as trouble with a server or a file.
func describeElsewhere(page pageControls, choice *monitor.Choice, notices *trouble.Log, source feed.Feed, window time.Duration) {
	var lag time.Duration
	review := choice.Apply
	switch server := source.(type) {
	case *feed.Endpoint:
		lag = server.Interval
	case *feed.Prometheus:
		page.JudgeWith(server.Verdicts(10 * time.Second))
		lag, server.Past = server.Interval, window
		review = func(s *live.Snapshot) (*live.Snapshot, []string) {
			if latest := s.At.Add(storedAfter); latest.Before(s.Heard) {
				s.Heard = latest
			}
			return choice.Apply(s)
		}
	}
	page.DescribeSource(source.Name(), !source.Live(), lag, func() ([]string, bool) {
		return append(notices.Open(), choice.Unmatched()...), notices.Down()
	})
	page.ReviewWith(review)
}

func (f *monitorFlags) chooseFeed(cmd *cobra.Command) (feed.Feed, error) {
	err := f.refuse(cmd, "replay", "step", "columns", "endpoint", "match")
	if err != nil {
		return nil, err
	}
	interval := time.Duration(f.mainInterval) * time.Millisecond
	if f.given() {
		return f.liveFeed(f.liveMetrics(), samples.Selector{Host: f.node, Job: f.job}, max(interval, time.Second))
	}
	cfg := pipeline.NewConfig()
	r := cfg.Receiver
	r.CollectionInterval, r.DiskInterval = interval, time.Duration(f.diskInterval)*time.Millisecond
	r.Processes.CPUByName, r.Processes.Match = true, slices.Concat(f.match, []string{identity.ServerPattern})
	if f.replay != "" {
		r.Backend, r.Replay.Path, r.CollectionInterval = gpuprocreceiver.BackendReplay, f.replay, time.Second
	}
	f.engineFlags.apply(&cfg)
	cfg.PresentOnly()
	return &feed.Local{Config: cfg}, f.logFlags.apply(r)
}

func (f *monitorFlags) announce(cmd *cobra.Command) {
	name, _ := os.Hostname()
	host, ip := f.host, net.ParseIP(f.host)
	if host == "" || ip.IsUnspecified() {
		host = name
	}
	address := net.JoinHostPort(host, strconv.Itoa(f.port))
	fmt.Fprintf(cmd.OutOrStdout(), "The dashboard is at http://%s/ and Prometheus text at /metrics.\n", address)
	if ip.IsLoopback() || host == "localhost" {
		fmt.Fprintf(cmd.OutOrStdout(), "From another machine: ssh -L %d:localhost:%[1]d %s, or start with --host 0.0.0.0.\n", f.port, name)
	} else {
		fmt.Fprintln(cmd.OutOrStdout(), "Anyone who can reach that address can see this host's processes.")
	}
}
