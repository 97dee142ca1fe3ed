package feed

import (
	"context"
	"sync"
	"time"

	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
)

// Follower tracks the present of this host's service, if it has one. It is safe for concurrent use.
type Follower struct {
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	latest  *live.Snapshot
	pending bool
}

const (
	askAgainAfter = 10 * time.Second
	// slowestService stands in for its collection interval until that is known.
	slowestService = time.Minute
)

// Follow reads a service until Stop. The service may be nil.
func Follow(ctx context.Context, service Feed) *Follower {
	ctx, cancel := context.WithCancel(ctx)
	f := &Follower{cancel: cancel, pending: service != nil}
	if service != nil {
		f.running.Go(func() { f.run(ctx, service) })
	}
	return f
}

// Stop waits for the reading to end.
func (f *Follower) Stop() {
	f.cancel()
	f.running.Wait()
}

func (f *Follower) run(ctx context.Context, service Feed) {
	set := func(snapshot *live.Snapshot) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.latest, f.pending = snapshot, false
	}
	for ctx.Err() == nil {
		state := live.NewState()
		// Most hosts have no service, so a failure is no news.
		_ = service.Run(ctx, zap.NewNop(), func(batch pmetric.Metrics) error {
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

// Snapshot returns the service's latest, or nil if there is none or it is stale.
func (f *Follower) Snapshot() *live.Snapshot {
	f.mu.Lock()
	defer f.mu.Unlock()
	if now := time.Now(); f.latest == nil || f.latest.Silence(now) > 0 || (f.latest.Step == 0 && now.Sub(f.latest.Heard) > slowestService) {
		return nil
	}
	return f.latest
}

// Pending reports whether the service's first answer is still to come.
func (f *Follower) Pending() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.pending
}
