package gpudashboardexporter

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componentstatus"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.uber.org/zap"
	"golang.org/x/net/netutil"

	"github.com/gpuproc/gpuproc/internal/analysis/history"
	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// dashboard takes batches and runs the server.
type dashboard struct {
	cfg       *Config
	telemetry component.TelemetrySettings
	notices   *notice.Board
	history   *history.History
	latest    atomic.Pointer[heard]
	// browsers has a slot per WebSocket.
	browsers chan struct{}

	mu    sync.Mutex
	state *live.State

	server  *http.Server
	stop    context.CancelFunc
	running sync.WaitGroup
}

// heard is a snapshot and when it came.
type heard struct {
	*live.Snapshot
	when time.Time
}

const (
	maxBrowsers    = 32
	maxConnections = 256
)

func newDashboard(cfg *Config, telemetry component.TelemetrySettings) *dashboard {
	d := &dashboard{
		cfg: cfg, telemetry: telemetry, notices: notice.NewBoard(telemetry.Logger),
		state: live.NewState(), browsers: make(chan struct{}, maxBrowsers),
	}
	d.history = d.newHistory()
	d.latest.Store(&heard{Snapshot: &live.Snapshot{}})
	return d
}

func (d *dashboard) newHistory() *history.History { return history.New(d.cfg.Window, d.notices) }

// Start implements component.Component.
func (d *dashboard) Start(ctx context.Context, host component.Host) error {
	listener, err := d.cfg.Server.ToListener(ctx)
	if err != nil {
		return fmt.Errorf("the dashboard cannot listen: %w; choose a free port on one of this host's addresses", err)
	}
	address, _ := listener.Addr().(*net.TCPAddr)
	routes := d.routes(address != nil && address.IP.IsLoopback())
	d.server, err = d.cfg.Server.ToServer(ctx, host.GetExtensions(), d.telemetry, routes)
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	ctx, d.stop = context.WithCancel(context.Background())
	d.server.BaseContext = func(net.Listener) context.Context { return ctx }
	if path := d.cfg.historyPath(); path != "" {
		d.history = history.Load(path, d.newHistory)
		d.running.Go(func() { d.history.Keep(ctx, path) })
	}
	d.running.Go(func() {
		if err := d.server.Serve(netutil.LimitListener(listener, maxConnections)); !errors.Is(err, http.ErrServerClosed) {
			stopped := notice.Notice{Key: "dashboard.stopped", Problem: "The dashboard's server has stopped.", Remedy: "Restart the collector."}
			d.notices.Report(stopped, zap.Error(err))
			componentstatus.ReportStatus(host, componentstatus.NewPermanentErrorEvent(err))
		}
	})
	return nil
}

// Shutdown implements component.Component.
func (d *dashboard) Shutdown(context.Context) error {
	if d.stop == nil {
		return nil
	}
	d.stop()
	defer d.running.Wait()
	return d.server.Close()
}

// Capabilities implements consumer.Metrics.
func (*dashboard) Capabilities() consumer.Capabilities { return consumer.Capabilities{} }

// ConsumeMetrics implements consumer.Metrics. It does no IO.
func (d *dashboard) ConsumeMetrics(_ context.Context, batch pmetric.Metrics) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range d.state.Apply(batch) {
		switch shown := d.latest.Load(); {
		case !shown.when.IsZero() && shown.Host != s.Host:
			d.notices.Report(notice.Notice{
				Key:     "dashboard.other_hosts",
				Problem: "The dashboard shows one host, the first that it hears from, so other hosts' metrics are left out.",
				Remedy:  "Run it on each host, or use Grafana for a fleet.",
			})
		case s.Collected:
			d.latest.Store(&heard{s, time.Now()})
			d.history.Add(s)
		}
	}
	return nil
}
