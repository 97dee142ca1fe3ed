package pipeline

import (
	"context"
	"errors"

	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
)

// ErrDone is what a watcher returns when it has seen enough.
var ErrDone = errors.New("seen enough")

// Watch is Feed for a watcher of snapshots.
func Watch(ctx context.Context, cfg Config, log *zap.Logger, watch func(*live.Snapshot) error) error {
	cfg.PresentOnly()
	model := live.NewModel()
	return Feed(ctx, cfg, log, func(batch pmetric.Metrics) error { return watch(model.Apply(batch)) })
}

// Feed runs a pipeline and hands each batch to take, until that returns an
// error, a replay is over or ctx ends. A slow taker slows a replay.
func Feed(ctx context.Context, cfg Config, log *zap.Logger, take func(pmetric.Metrics) error) error {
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
	for err == nil {
		select {
		case batch := <-batches:
			err = take(batch)
		case err = <-p.Ended():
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
