// Package feed holds the sources that the CLI's views read: this host, a file,
// one collector's metrics endpoint and a Prometheus. All of them give OTLP
// batches, so any view runs on any of them.
package feed

import (
	"context"
	"errors"

	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// Feed is a source of batches.
type Feed interface {
	// Run hands each batch to consume, one at a time and each host's in order. It returns
	// nil when the data or ctx ends, or consume returns ErrEnough. A slow consumer slows it down.
	// Trouble that it can get over goes to log, as notices.
	Run(ctx context.Context, log *zap.Logger, consume Consumer) error
	// Name names the source in a sentence, with no credentials.
	Name() string
	// Live reports whether the batches describe the present.
	Live() bool
}

// Consumer takes a batch, which it may keep.
type Consumer func(pmetric.Metrics) error

// ErrEnough is what a Consumer returns when it wants no more.
var ErrEnough = errors.New("seen enough")

// ErrUnreachable says that a server could not be read.
var ErrUnreachable = promquery.ErrUnreachable

// outcome turns the ways in which a run can end well into nil.
func outcome(ctx context.Context, err error) error {
	if errors.Is(err, ErrEnough) || ctx.Err() != nil {
		return nil //nolint:nilerr // Being stopped is no failure.
	}
	return err
}
