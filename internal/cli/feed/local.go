package feed

import (
	"context"
	"errors"
	"path/filepath"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/cli/pipeline"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// Local runs the collector's components in this process: on this host, or with the replay backend on a file.
type Local struct {
	Config pipeline.Config

	running atomic.Pointer[pipeline.Pipeline]
}

// Name implements Feed.
func (l *Local) Name() string {
	if l.Live() {
		return "this host"
	}
	return "the recording " + filepath.Base(l.Config.Receiver.Replay.Path)
}

// Live implements Feed.
func (l *Local) Live() bool { return l.Config.Receiver.Replay.Path == "" }

// Track adds a process and its descendants to those that are tracked. It works from the first batch on.
func (l *Local) Track(pid int) {
	if p := l.running.Load(); p != nil {
		p.Follow(pid)
	}
}

// SchedulersAsked reports whether SLURM and the kubelet have been asked.
func (l *Local) SchedulersAsked() bool {
	p := l.running.Load()
	return p != nil && p.SchedulersAsked()
}

// ScrapeEngines asks for a scrape of every engine out of turn.
func (l *Local) ScrapeEngines() {
	if p := l.running.Load(); p != nil {
		p.ScrapeEngines()
	}
}

// Sum is Run for a file that is read to its end by a consumer that keeps no batch, which is several times as fast.
// It calls consume from another goroutine.
func (l *Local) Sum(ctx context.Context, log *zap.Logger, consume func(pmetric.Metrics)) error {
	l.Config.Classifier.StaleAfter = max(l.Config.Classifier.StaleAfter, slowestLog)
	next, err := consumer.NewMetrics(func(_ context.Context, batch pmetric.Metrics) error {
		consume(batch)
		return nil
	})
	if err != nil {
		return err
	}
	p, err := pipeline.Start(series.Lend(ctx), l.Config, log, next)
	if err != nil {
		return err
	}
	select {
	case err = <-p.Ended():
	case <-ctx.Done():
		err = ctx.Err()
	}
	return errors.Join(err, p.Stop())
}

// slowestLog is the longest step of a log whose time is still counted. Scripts often log every few minutes.
const slowestLog = time.Hour

// Run implements Feed.
func (l *Local) Run(ctx context.Context, log *zap.Logger, consume Consumer) error {
	if !l.Live() {
		l.Config.Classifier.StaleAfter = max(l.Config.Classifier.StaleAfter, slowestLog)
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	// Each receiver sends from a goroutine of its own.
	batches := make(chan pmetric.Metrics)
	next, err := consumer.NewMetrics(func(_ context.Context, batch pmetric.Metrics) error {
		select {
		case batches <- batch:
		case <-running.Done():
		}
		return nil
	})
	if err != nil {
		return err
	}
	p, err := pipeline.Start(running, l.Config, log, next)
	if err != nil {
		return err
	}
	l.running.Store(p)

	err = relay(running, batches, p.Ended(), consume)
	stop()
	return errors.Join(outcome(ctx, err), p.Stop())
}

func relay(ctx context.Context, batches <-chan pmetric.Metrics, ended <-chan error, consume Consumer) error {
	for {
		select {
		case batch := <-batches:
			err := consume(batch)
			if err != nil {
				return err
			}
		case err := <-ended:
			return err
		case <-ctx.Done():
			return nil
		}
	}
}
