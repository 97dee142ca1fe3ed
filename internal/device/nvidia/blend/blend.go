// Package blend joins what two sources say of a GPU, by its UUID. Indices
// cannot serve: inside a job NVML renumbers the GPUs and DCGM does not.
package blend

import (
	"context"
	"slices"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

func find(readings []device.Reading, id string) *device.Reading {
	if at := slices.IndexFunc(readings, func(r device.Reading) bool { return r.ID == id }); at >= 0 {
		return &readings[at]
	}
	return nil
}

// Processes is a source of figures, with the processes that the local driver lists.
type Processes struct {
	Figures, Driver device.Source
}

// Read implements device.Source.
func (p *Processes) Read(ctx context.Context, round device.Round) []device.Reading {
	local, readings := p.Driver.Read(ctx, round), p.Figures.Read(ctx, round)
	for i := range readings {
		r := &readings[i]
		if l := find(local, r.ID); l != nil {
			r.Minor, r.Aliases, r.Model, r.Partitioned = l.Minor, l.Aliases, l.Model, l.Partitioned
			r.Processes, r.ProcessesLate = l.Processes, l.Late
			if !r.Late {
				r.Values.Set(gpu.PowerLimit, l.Values.Get(gpu.PowerLimit))
			}
		}
	}
	return readings
}

// Close implements device.Source.
func (p *Processes) Close(ctx context.Context) {
	p.Figures.Close(ctx)
	p.Driver.Close(ctx)
}

// Profiling is the driver, with other sources' profiling counters on the cards for which it has none.
type Profiling struct {
	Driver device.Source
	// Selected says which GPUs matter.
	Selected gpu.Selection
	// Start starts the other sources for these boards, the preferred one first.
	// It is called only once a board needs them.
	Start func(boards gpu.Selection) []device.Source

	boards gpu.Selection
	others []device.Source
}

// Read implements device.Source.
func (p *Profiling) Read(ctx context.Context, round device.Round) []device.Reading {
	readings := p.Driver.Read(ctx, round)
	before := len(p.boards)
	for i := range readings {
		if r := &readings[i]; r.NoProfiling && p.Selected.Has(&r.Device) && !p.boards.Names(&r.Device) {
			p.boards = append(p.boards, r.BoardID())
		}
	}
	if len(p.boards) > before {
		p.closeOthers(ctx)
		p.others = p.Start(slices.Clone(p.boards))
	}
	for _, other := range p.others {
		// An exporter that has yet to answer must not hold up the driver's figures.
		now, cancel := context.WithCancel(ctx)
		cancel()
		extra := other.Read(now, round)
		for i := range readings {
			if r, e := &readings[i], find(extra, readings[i].ID); r.NoProfiling && e != nil {
				r.NoProfiling = !take(r, e)
			}
		}
	}
	return readings
}

// take copies e's profiling counters, and reports whether it had any.
func take(r, e *device.Reading) (took bool) {
	for _, f := range dcgm.Profiling {
		if v := e.Values.Get(f); v.OK {
			r.Values.Set(f, v)
			took = true
		}
	}
	if e.Values.Get(gpu.PCIeReceive).OK {
		r.PCIeBytes, r.PCIeSpot = e.PCIeBytes, e.PCIeSpot
	}
	return took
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
