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
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/scheduler/alloc"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// player is the loop of the replay backend. It reads nothing of this host.
type player struct {
	*gpuReceiver
	file     *replay.Reader
	registry *series.Registry
	gpus     *gpuSeries
	held     *allocationSeries
	// anyHeld says that the log has named a job or a pod, as few do.
	anyHeld bool
	pacer   pacer
	// shift moves the times of a loop's later passes after those of the first.
	shift time.Duration
	// latest is the latest time that has been played.
	latest time.Time
}

func newPlayer(r *gpuReceiver) (*player, error) {
	p := &player{gpuReceiver: r, registry: series.NewRegistry(r.Scope, r.cfg.Linger)}
	p.pacer = pacer{speed: r.cfg.Replay.Speed, step: cmp.Or(r.cfg.Replay.Step, r.cfg.assumedStep())}
	return p, p.open()
}

func (p *player) open() (err error) {
	p.file, err = replay.Open(p.cfg.Replay.Path, replay.Options{
		Step: cmp.Or(p.cfg.Replay.Step, p.cfg.assumedStep()), StepAssumed: p.cfg.Replay.Step == 0,
		GPUs: p.cfg.GPUs, Disabled: p.Scope.Disabled, Lent: p.Scope.Lent,
		Columns: p.cfg.Replay.Columns, Zone: time.Local, Report: func(n notice.Notice) { p.Notices.Report(n) },
	})
	return err
}

func (p *player) run(ctx context.Context) error {
	for {
		err := errors.Join(p.pass(ctx), p.file.Close())
		if err != nil || !p.cfg.Replay.Loop || ctx.Err() != nil {
			return err
		}
		err = p.open()
		if err != nil {
			return err
		}
	}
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
		case first && !p.latest.IsZero():
			p.shift = p.latest.Add(p.pacer.step).Sub(frame.At)
		}
		frame.At = frame.At.Add(p.shift)
		if frame.At.After(p.latest) {
			p.latest = frame.At
		}
		p.pacer.wait(ctx, sourceOf(frame), frame.At)
		p.Deliver(ctx, p.batch(frame))
	}
	return nil
}

// sourceOf names the host and the component that a frame is from. Each has a clock and a cadence of its own.
func sourceOf(frame replay.Frame) string {
	if frame.Batch == nil {
		return ""
	}
	for _, rm := range frame.Batch.ResourceMetrics().All() {
		for _, sm := range rm.ScopeMetrics().All() {
			return series.Text(rm.Resource().Attributes(), "host.name") + " " + sm.Scope().Name()
		}
	}
	return ""
}

func (p *player) batch(frame replay.Frame) pmetric.Metrics {
	if frame.Batch != nil {
		for point := range series.Timed(*frame.Batch) {
			if p.shift == 0 {
				break
			}
			point.SetTimestamp(point.Timestamp() + pcommon.Timestamp(p.shift))
			if start := point.StartTimestamp(); start != 0 {
				point.SetStartTimestamp(start + pcommon.Timestamp(p.shift))
			}
		}
		return *frame.Batch
	}
	if p.gpus == nil {
		p.gpus = newGPUSeries(p.registry, p.Resource, frame.At, p.Notices)
		p.held = newAllocationSeries(p.registry, p.Resource, p.Notices)
	}
	selected := gpu.Selection(p.cfg.GPUs)
	readings := slices.DeleteFunc(frame.Readings, func(r device.Reading) bool { return !selected.Has(&r.Device) })
	used := make(map[string]energy, len(readings))
	for i := range readings {
		used[readings[i].ID] = p.gpus.sample(&readings[i], frame.At)
		p.setProcesses(&readings[i], frame.Programs)
		if slices.Contains(frame.Damaged, readings[i].ID) {
			p.registry.Group(p.Resource, p.gpus.state(&readings[i].Device).labels).Hold()
		}
	}
	p.gpus.collect(readings)
	p.anyHeld = p.anyHeld || slices.ContainsFunc(readings, func(r device.Reading) bool { return len(r.Holders) > 0 })
	if p.anyHeld {
		p.held.sample(readings, used, alloc.Named(readings))
		p.held.collect(readings, frame.At, asNamed)
	}
	return p.registry.Flush(frame.At)
}

// setProcesses sets the series of the processes that a log lists on a GPU.
func (p *player) setProcesses(r *device.Reading, programs map[int]string) {
	for _, process := range r.Processes {
		labels := series.NewLabels(
			series.Int(schema.AttrProcessPID, process.PID),
			series.Str(schema.AttrProcessExecutableName, programs[process.PID]),
			series.Str(schema.AttrProcessTitle, programs[process.PID]),
			series.Str(schema.AttrHWID, r.ID),
			series.Int(schema.AttrGPUIndex, r.Index),
		)
		group := p.registry.Group(p.Resource, labels)
		group.Set(schema.ProcessGPUMemoryUsage, series.Labels{}, process.Memory)
		group.Set(schema.ProcessGPUUtilization, series.Labels{}, process.Utilization)
		group.Set(schema.ProcessGPUMemoryPeak, series.Labels{}, process.Memory)
	}
}
