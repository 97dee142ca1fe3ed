package pipeline

import (
	"context"
	"errors"

	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/view"
)

// ErrDone is what a watcher returns when it has seen enough.
var ErrDone = errors.New("seen enough")

// Watch runs a pipeline and shows each snapshot to a watcher, until the watcher
// returns an error, a replay is over or ctx ends. A slow watcher slows a replay.
func Watch(ctx context.Context, cfg Config, log *zap.Logger, watch func(*view.Snapshot) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	batches := make(chan pmetric.Metrics)
	next, err := consumer.NewMetrics(func(_ context.Context, batch pmetric.Metrics) error {
		select {
		case batches <- batch:
		case <-ctx.Done():
		}
		return nil
	})
	if err != nil {
		return err
	}
	p, err := Start(ctx, cfg, log, next)
	if err != nil {
		return err
	}
	for model := view.NewModel(); err == nil; {
		select {
		case batch := <-batches:
			err = watch(model.Apply(batch))
		case err = <-p.Ended:
			if err == nil {
				err = ErrDone
			}
		case <-ctx.Done():
			err = ErrDone
		}
	}
	if cancel(); errors.Is(err, ErrDone) {
		err = nil
	}
	return errors.Join(err, p.Stop())
}
