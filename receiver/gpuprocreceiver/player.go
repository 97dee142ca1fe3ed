package gpuprocreceiver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/format/replay"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/scheduler/alloc"
)

// player is the loop of the replay backend. It reads nothing of this host.
type player struct {
	*gpuReceiver
	file     *replay.Reader
	registry *series.Registry
	gpus     *gpuSeries
	// shift moves the times of a loop's later passes after those of the first.
	shift time.Duration
	// last and step are the time of the last frame and its distance from the one before.
	last time.Time
	step time.Duration
	due  time.Time
}

func newPlayer(r *gpuReceiver) (*player, error) {
	p := &player{gpuReceiver: r, registry: series.NewRegistry(r.Scope, r.cfg.Linger), step: r.cfg.CollectionInterval}
	return p, p.open()
}

func (p *player) open() (err error) {
	p.file, err = replay.Open(p.cfg.Replay.Path, cmp.Or(p.cfg.Replay.Step, p.cfg.assumedStep()), func(message string) { p.Notices.Warn(message) })
	return err
}

func (p *player) run(ctx context.Context) (err error) {
	for err == nil {
		if err = errors.Join(p.pass(ctx), p.file.Close()); err != nil || !p.cfg.Replay.Loop || ctx.Err() != nil {
			break
		}
		err = p.open()
	}
	return err
}

func (p *player) pass(ctx context.Context) error {
	for first := true; ctx.Err() == nil; first = false {
		frame, err := p.file.Next()
		switch {
		case errors.Is(err, io.EOF) && first:
			return fmt.Errorf("%s holds no whole reading; record for longer", p.cfg.Replay.Path)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case first && !p.last.IsZero():
			p.shift = p.last.Add(p.step).Sub(frame.At)
		}
		frame.At = frame.At.Add(p.shift)
		p.wait(ctx, frame.At)
		p.Deliver(ctx, p.batch(frame))
	}
	return nil
}

// longestPause is the longest gap that is played. Recordings are added to, days apart.
const longestPause = time.Minute

func (p *player) wait(ctx context.Context, at time.Time) {
	gap := at.Sub(p.last)
	switch {
	case p.last.IsZero():
		gap = 0
	case gap > longestPause:
		gap = time.Second
	case gap > 0:
		p.step = gap
	default:
		return
	}
	if p.last = at; p.cfg.Replay.Speed == 0 {
		return
	}
	// After the pipeline has held us up, as a paused view does, we do not hurry to catch up.
	if time.Since(p.due) > time.Second {
		p.due = time.Now()
	}
	p.due = p.due.Add(time.Duration(float64(gap) / p.cfg.Replay.Speed))
	select {
	case <-ctx.Done():
	case <-time.After(time.Until(p.due)):
	}
}

func (p *player) batch(frame replay.Frame) pmetric.Metrics {
	if frame.Batch != nil {
		replay.Strip(*frame.Batch, p.cfg.GPUs, &p.Scope.Disabled)
		for point := range series.Timed(*frame.Batch) {
			point.SetTimestamp(point.Timestamp() + pcommon.Timestamp(p.shift))
			if start := point.StartTimestamp(); start != 0 {
				point.SetStartTimestamp(start + pcommon.Timestamp(p.shift))
			}
		}
		return *frame.Batch
	}
	if p.gpus == nil {
		p.gpus = newGPUSeries(p.registry, p.Resource, frame.At, p.Notices)
	}
	readings := slices.DeleteFunc(frame.Readings, func(r device.Reading) bool { return !gpu.Selection(p.cfg.GPUs).Has(&r.Device) })
	for i := range readings {
		p.gpus.sample(&readings[i], frame.At)
	}
	p.gpus.collect(readings, alloc.Named(readings))
	return p.registry.Flush(frame.At)
}
