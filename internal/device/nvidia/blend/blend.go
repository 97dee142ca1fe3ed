// Package blend joins what two sources say of a GPU, by its UUID. Indices
// cannot serve: inside a job NVML renumbers the GPUs and DCGM does not.
package blend

import (
	"context"
	"slices"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Processes is a source of metrics, with the processes that the local driver lists.
type Processes struct {
	Metrics, Driver device.Source
}

// Read implements device.Source.
func (p *Processes) Read(ctx context.Context, round device.Round) []device.Reading {
	local, readings := p.Driver.Read(ctx, round), p.Metrics.Read(ctx, round)
	for i := range readings {
		r := &readings[i]
		r.Unlisted = true
		if l := device.Find(local, r.ID); l != nil {
			r.Minor, r.Aliases, r.Model, r.Partitioned = l.Minor, l.Aliases, l.Model, l.Partitioned
			r.Processes, r.ProcessesLate, r.Unlisted = l.Processes, l.Late, l.Unlisted
			if !r.Late {
				r.Values.Set(gpu.PowerLimit, l.Values.Get(gpu.PowerLimit))
			}
			if !r.Late && l.Values.Get(gpu.ResetRequired).AtLeast(1) { // DCGM does not pass on a call's return code.
				r.Values.Set(gpu.ResetRequired, opt.Some(1))
				r.Values.SetStatus(gpu.StatusDegraded)
			}
		}
	}
	return readings
}

// Close implements device.Source.
func (p *Processes) Close(ctx context.Context) {
	p.Metrics.Close(ctx)
	p.Driver.Close(ctx)
}

// Profiling is the driver, with other sources' profiling counters on the cards for which it has none.
type Profiling struct {
	Driver device.Source
	// Selected says which GPUs matter.
	Selected gpu.Selection
	// Start starts the other sources for these physical GPUs, the preferred one first.
	// It is called only once a GPU needs them.
	Start func(gpus gpu.Selection) []device.Source

	lacking gpu.Selection
	others  []device.Source
}

// Read implements device.Source.
func (p *Profiling) Read(ctx context.Context, round device.Round) []device.Reading {
	readings := p.Driver.Read(ctx, round)
	before := len(p.lacking)
	for i := range readings {
		if r := &readings[i]; r.NoProfiling && p.Selected.Has(&r.Device) && !p.lacking.Names(&r.Device) {
			p.lacking = append(p.lacking, r.BoardID())
		}
	}
	if len(p.lacking) > before {
		p.closeOthers(ctx)
		p.others = p.Start(slices.Clone(p.lacking))
	}
	for _, other := range p.others {
		// An exporter that has yet to answer must not hold up the driver's values.
		now, cancel := context.WithCancel(ctx)
		cancel()
		extra := other.Read(now, round)
		for i := range readings {
			if r, e := &readings[i], device.Find(extra, readings[i].ID); r.NoProfiling && e != nil {
				r.NoProfiling = !copyProfiling(r, e)
			}
		}
	}
	return readings
}

// FailedUnidentified implements device.Enumerator.
func (p *Profiling) FailedUnidentified() []int { return device.FailedUnidentified(p.Driver) }

// copyProfiling copies e's profiling counters, and reports whether it had any.
func copyProfiling(r, e *device.Reading) (copied bool) {
	for _, f := range dcgm.Profiling {
		if v := e.Values.Get(f); v.OK {
			r.Values.Set(f, v)
			copied = true
		}
	}
	if e.Values.Get(gpu.PCIeReceive).OK {
		r.PCIeBytes, r.PCIeSpot = e.PCIeBytes, e.PCIeSpot
	}
	return copied
}

func (p *Profiling) closeOthers(ctx context.Context) {
	for _, other := range p.others {
		other.Close(ctx)
	}
}

// Close implements device.Source.
func (p *Profiling) Close(ctx context.Context) {
	p.closeOthers(ctx)
	p.Driver.Close(ctx)
}
