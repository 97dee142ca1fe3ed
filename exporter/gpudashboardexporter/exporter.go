package gpudashboardexporter

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"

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
	// browsers has a slot per WebSocket.
	browsers chan struct{}

	// mu guards what follows, up to the server.
	mu     sync.Mutex
	state  *live.State
	source source
	hosts  map[string]*host
	// first is the host that was heard first, and nil until then.
	first *host
	// saved is what the history file held, until its host is heard. keep then starts saving it.
	saved *history.History
	keep  func()

	server  *http.Server
	stop    context.CancelFunc
	running sync.WaitGroup
}

const (
	maxBrowsers    = 32
	maxConnections = 256
)

func newDashboard(cfg *Config, telemetry component.TelemetrySettings) *dashboard {
	return &dashboard{
		cfg: cfg, telemetry: telemetry, notices: notice.NewBoard(telemetry.Logger),
		state: live.NewState(), hosts: map[string]*host{}, browsers: make(chan struct{}, maxBrowsers),
	}
}

// Start implements component.Component.
func (d *dashboard) Start(ctx context.Context, collector component.Host) error {
	listener, err := d.cfg.Server.ToListener(ctx)
	if err != nil {
		return fmt.Errorf("the dashboard cannot listen: %w; choose a free port on one of this host's addresses", err)
	}
	address, _ := listener.Addr().(*net.TCPAddr)
	routes := d.routes(address != nil && address.IP.IsLoopback())
	d.server, err = d.cfg.Server.ToServer(ctx, collector.GetExtensions(), d.telemetry, routes)
	if err == nil {
		err = d.loadHistory()
	}
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	ctx, d.stop = context.WithCancel(context.Background())
	d.server.BaseContext = func(net.Listener) context.Context { return ctx }
	d.keep = func() {
		saved := d.saved
		d.running.Go(func() { saved.Keep(ctx, d.cfg.historyPath()) })
	}
	d.running.Go(func() {
		err := d.server.Serve(netutil.LimitListener(listener, maxConnections))
		if !errors.Is(err, http.ErrServerClosed) {
			stopped := notice.Notice{Key: "dashboard.stopped", Problem: "The dashboard's server has stopped.", Remedy: "Restart the collector."}
			d.notices.Report(stopped, zap.Error(err))
			componentstatus.ReportStatus(collector, componentstatus.NewPermanentErrorEvent(err))
		}
	})
	return nil
}

// Shutdown implements component.Component.
func (d *dashboard) Shutdown(context.Context) error {
	if d.stop == nil {
		return nil
	}
	d.mu.Lock()
	d.saved = nil // a late batch must not start saving
	d.mu.Unlock()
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
		d.add(s)
	}
	return nil
}
