package top

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/cli/pipeline"
	"github.com/gpuproc/gpuproc/internal/cli/trouble"
	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/host/inspect"
	"github.com/gpuproc/gpuproc/internal/host/track"
)

// watch runs a feed, and hands the snapshots of each batch to show.
func watch(ctx context.Context, source feed.Feed, options Options, show func([]*live.Snapshot) error) error {
	state, warn := live.NewState(), func(pipeline.Warning) {}
	if options.Warn != nil {
		warn = options.Warn
	}
	if options.Inspector != nil {
		state.Orphaned = func(p *live.Process) bool { return options.details(p).Orphaned }
		state.Run = func(p *live.Process) string { return options.details(p).Run }
		state.ContainerName = new(inspect.Containers).Name
	}
	service := startService(ctx, options.Service, warn)
	defer service.stop()
	state.Service = service.snapshot

	server, stored := source.(*feed.Prometheus)
	if stored {
		state.Jobs = server.Verdicts(0)
	}
	notices := cmp.Or(options.notices, &trouble.Log{})
	if local, ok := source.(*feed.Local); ok {
		notices.Selection = local.Config.Receiver.GPUs
	}
	var others []string
	found := false
	overflowed := false
	pass := func(snapshots []*live.Snapshot) error {
		var chosen []*live.Snapshot
		for _, s := range snapshots {
			service.settle(s)
			if isThisHost(source) {
				s = notices.Explain(s)
			}
			if stored && s.At.Before(s.Heard) {
				s.Heard = s.At // A server also answers with the last samples of a host that has gone silent.
			}
			if options.Host == "" || options.Host == s.Host {
				chosen = append(chosen, s.Only(options.GPUs))
			} else if !found && len(others) < 5 && !slices.Contains(others, s.Host) {
				others = append(others, s.Host)
			}
		}
		if state.Overflowed && !overflowed {
			overflowed = true
			warn(pipeline.Warning{Text: fmt.Sprintf("There are more than %d series, so some hosts are left out or incomplete. "+
				"Choose some with --job, --user or --host.", live.MaxSeries)})
		}
		if len(chosen) == 0 && isThisHost(source) && len(others) > 0 {
			return feed.ErrEnough
		}
		if len(chosen) == 0 {
			return nil
		}
		found = true
		return show(chosen)
	}
	err := source.Run(ctx, notices.Logger(service.warn), func(batch pmetric.Metrics) error { return pass(state.Apply(batch)) })
	if err == nil && ctx.Err() == nil && !source.Live() && options.showsEnd {
		err = pass(state.Rejudge())
	}
	switch {
	case errors.Is(err, feed.ErrNoSeries) && options.Host != "":
		return fmt.Errorf("%s has no recent data of a host %q; leave out --host to see the names", source.Name(), options.Host)
	case errors.Is(err, feed.ErrNoSeries) && !options.Filter.IsZero():
		return errNotHeld(source, options.Filter)
	case err == nil && !found && len(others) > 0 && ctx.Err() == nil:
		return fmt.Errorf("%s has no host %q; use one such as %s", source.Name(), options.Host, strings.Join(others, ", "))
	}
	return err
}

// service tracks the present of this host's service, if it has one.
type service struct {
	next func(pipeline.Warning)
	stop func()

	mu     sync.Mutex
	latest *live.Snapshot
	// pending says that its first answer is still to come. Until then, the warnings that it may make untrue are held.
	pending, helps bool
	held           []pipeline.Warning
}

const (
	askAgainAfter = 10 * time.Second
	// slowestService stands in for its collection interval until that is known.
	slowestService = time.Minute
)

func startService(ctx context.Context, source feed.Feed, warn func(pipeline.Warning)) *service {
	s := &service{next: warn, stop: func() {}, pending: source != nil}
	if source == nil {
		return s
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { s.run(ctx, source) })
	s.stop = func() {
		cancel()
		running.Wait()
		s.release()
	}
	return s
}

func (s *service) run(ctx context.Context, source feed.Feed) {
	set := func(snapshot *live.Snapshot) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.latest, s.pending = snapshot, false
	}
	for ctx.Err() == nil {
		state := live.NewState()
		// Most hosts have no service, so a failure is no news.
		_ = source.Run(ctx, zap.NewNop(), func(batch pmetric.Metrics) error {
			for _, snapshot := range state.Apply(batch) {
				if snapshot.Collected {
					set(snapshot)
				}
			}
			return nil
		})
		set(nil)
		select {
		case <-ctx.Done():
		case <-time.After(askAgainAfter):
		}
	}
}

// snapshot returns the service's latest, unless that is stale.
func (s *service) snapshot() *live.Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now := time.Now(); s.latest == nil || s.latest.Silence(now) > 0 || (s.latest.Step == 0 && now.Sub(s.latest.Heard) > slowestService) {
		return nil
	}
	return s.latest
}

func (s *service) warn(w pipeline.Warning) {
	if w.Key != identity.UnreadableNotice.Key && w.Key != track.HiddenNotice.Key {
		s.next(w)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = append(s.held, w)
}

// settle takes a snapshot of this host, and passes the held warnings on once it is clear that the service does not help.
func (s *service) settle(snapshot *live.Snapshot) {
	s.mu.Lock()
	answered := s.latest != nil && len(snapshot.GPUs) > 0 && s.latest.GPU(snapshot.GPUs[0].ID) != nil && s.latest.Silence(time.Now()) == 0
	s.helps = snapshot.Supplemented || answered
	pending := s.pending
	s.mu.Unlock()
	if !pending {
		s.release()
	}
}

func (s *service) release() {
	s.mu.Lock()
	held := s.held
	if s.helps {
		held = nil
	} else {
		s.held = nil
	}
	s.mu.Unlock()
	for _, w := range held {
		s.next(w)
	}
}
