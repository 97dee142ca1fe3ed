package top

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/cli/pipeline"
	"github.com/gpuproc/gpuproc/internal/cli/trouble"
	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/host/inspect"
	"github.com/gpuproc/gpuproc/internal/host/track"
	"github.com/gpuproc/gpuproc/internal/store/samples"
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
	service := &service{Follower: feed.Follow(ctx, options.Service), next: warn}
	defer service.stop()
	state.Service = service.Snapshot

	server, stored := source.(*feed.Prometheus)
	if stored {
		state.Jobs = server.Verdicts(0)
		if options.showsEnd {
			server.Past = serverPast
		}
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
	case errors.Is(err, samples.ErrNoSeries) && options.Host != "":
		return fmt.Errorf("%s has no recent data of a host %q; leave out --host to see the names", source.Name(), options.Host)
	case errors.Is(err, samples.ErrNoSeries) && !options.Filter.IsZero():
		return errNotHeld(source, options.Filter)
	case err == nil && !found && len(others) > 0 && ctx.Err() == nil:
		return fmt.Errorf("%s has no host %q; use one such as %s", source.Name(), options.Host, strings.Join(others, ", "))
	}
	return err
}

// service holds back the warnings that this host's service may make untrue, until it has answered.
type service struct {
	*feed.Follower
	next func(pipeline.Warning)

	mu    sync.Mutex
	helps bool
	held  []pipeline.Warning
}

func (s *service) stop() {
	s.Stop()
	s.release()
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
	pending, theirs := s.Pending(), s.Snapshot()
	s.mu.Lock()
	s.helps = snapshot.Supplemented || theirs != nil && len(snapshot.GPUs) > 0 && theirs.GPU(snapshot.GPUs[0].ID) != nil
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
