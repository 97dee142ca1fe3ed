package inferencereceiver

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/collector/component"

	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/host/track"
	"github.com/gpuproc/gpuproc/internal/inference/discover"
	"github.com/gpuproc/gpuproc/internal/otlp/emit"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// engineReceiver keeps the list of targets, and collects from them.
type engineReceiver struct {
	*emit.Receiver
	cfg      *Config
	finder   discover.Finder
	registry *series.Registry
	// local is the client of discovered engines. It has no proxy and none of the user's headers.
	local   *http.Client
	targets []*target
	found   chan *discover.Server
	// urgent asks for a round out of turn.
	urgent  chan struct{}
	running sync.WaitGroup
}

// Start implements component.Component.
func (r *engineReceiver) Start(ctx context.Context, host component.Host) error {
	fs, err := proc.Open(r.cfg.RootPath)
	if err != nil {
		return fmt.Errorf("root_path: %w; mount the host's /proc under it", err)
	}
	client, err := r.cfg.Client.ToClient(ctx, host.GetExtensions(), r.Telemetry)
	if err != nil {
		return fmt.Errorf("client: %w", err)
	}
	urls, err := r.cfg.urls()
	if err != nil {
		return err
	}
	client.CheckRedirect = sameServer
	transport := &http.Transport{IdleConnTimeout: time.Minute, DisableCompression: true}
	r.local = &http.Client{Timeout: r.cfg.Client.Timeout, CheckRedirect: sameServer, Transport: transport}
	r.finder = discover.Finder{Describer: &identity.Describer{FS: fs, Users: identity.NewUsers(r.cfg.RootPath), Notices: r.Notices}}
	r.registry, r.found = series.NewRegistry(r.Scope, r.cfg.Linger), make(chan *discover.Server, maxEngines)
	for _, u := range urls {
		r.targets = append(r.targets, newTarget(&scraper{client: client, finder: r.finder, listed: u}))
	}
	if len(urls) == 0 && !r.cfg.Discover {
		r.Notices.Report(notice.Notice{
			Key: "engine.none", Problem: "The inference receiver has nothing to scrape.",
			Remedy: "List endpoints, or set discover: true.", CLIRemedy: "Engines' metrics are left out.",
		})
	}
	r.Go(host, r.cfg.CollectionInterval, func(ctx context.Context) error {
		if r.cfg.Discover {
			r.running.Go(func() { r.discover(ctx) })
		}
		r.loop(ctx)
		r.running.Wait()
		client.CloseIdleConnections()
		r.local.CloseIdleConnections()
		return nil
	})
	return nil
}

// discover runs beside the loop, since reading a command line can block.
func (r *engineReceiver) discover(ctx context.Context) {
	matcher := track.NewMatcher(r.finder.FS, []*regexp.Regexp{regexp.MustCompile(identity.ServerPattern)})
	pace.Every(ctx, max(r.cfg.CollectionInterval/2, time.Second), func(now time.Time) {
		matcher.Search(now)
		for _, pid := range matcher.Found() {
			for _, server := range r.finder.Engines(pid) {
				if len(r.found) < cap(r.found) {
					r.found <- server
				}
			}
		}
	})
}

func (r *engineReceiver) updateTargets() {
	r.targets = slices.DeleteFunc(r.targets, func(t *target) bool { return t.listed == nil && !t.found.Alive() })
	for len(r.found) > 0 {
		server := <-r.found
		switch {
		case slices.ContainsFunc(r.targets, func(t *target) bool { return t.listed == nil && sameEndpoint(t.found, server) }):
		case len(r.targets) >= maxEngines:
			r.Notices.Report(notice.Notice{Key: "engine.too_many", Problem: "More than 256 engines run here, so the rest are left out."})
		default:
			r.targets = append(r.targets, newTarget(&scraper{client: r.local, found: server}))
		}
	}
}

// collect waits for the scrapes for most of an interval. A slower one counts in a later round.
func (r *engineReceiver) collect(ctx context.Context, now time.Time) {
	r.updateTargets()
	var asked []*target
	for _, t := range r.targets {
		if !t.busy && !r.shadowed(t) {
			t.busy, asked = true, append(asked, t)
			r.running.Go(func() { t.results <- t.scrape(ctx) })
		}
	}
	waiting, cancel := context.WithTimeout(ctx, r.cfg.CollectionInterval*4/5)
	defer cancel()
	for _, t := range asked {
		select {
		case result := <-t.results:
			t.results <- result
		case <-waiting.Done():
		}
	}
	if ctx.Err() != nil {
		return
	}
	for _, t := range r.targets { // the listed ones come first
		t.write(r, now, r.shadowed(t))
	}
	r.Collect(ctx, r.registry, now)
}

// shadowed reports whether a discovered engine is also listed.
func (r *engineReceiver) shadowed(t *target) bool {
	lists := func(other *target) bool { return other.listed != nil && sameEndpoint(&other.last.server, t.found) }
	return t.listed == nil && slices.ContainsFunc(r.targets, lists)
}

func sameEndpoint(a, b *discover.Server) bool { return a.PID == b.PID && a.Rank == b.Rank }

// ScrapeNow asks for a round out of turn. The CLI calls it where a stage of a benchmark ends.
func (r *engineReceiver) ScrapeNow() {
	select {
	case r.urgent <- struct{}{}:
	default:
	}
}

func (r *engineReceiver) loop(ctx context.Context) {
	ticker := time.NewTicker(r.cfg.CollectionInterval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		r.collect(ctx, time.Now())
		select {
		case <-ctx.Done():
		case <-ticker.C:
		case <-r.urgent:
			ticker.Reset(r.cfg.CollectionInterval)
		}
	}
}
