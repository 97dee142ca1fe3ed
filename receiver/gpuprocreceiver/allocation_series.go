package gpuprocreceiver

import (
	"cmp"
	"time"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/scheduler/alloc"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// allocationSeries turns the holders of each sample into gpu.allocation and gpu.allocation.energy.
type allocationSeries struct {
	registry *series.Registry
	resource series.Labels
	notices  *notice.Board
	gpus     map[string]*heldGPU
	// collected is the time of the last collection.
	collected time.Time
}

type heldGPU struct {
	ledger alloc.Ledger
	// holders are those of the last collection in which the GPU answered.
	holders map[gpu.Holder]*holderSeries
	// previous holds the shares of the last sample that the GPU answered, and missed says that it has been late since.
	previous alloc.Shares
	missed   bool
	// memory is the size of a MIG instance, which not every sample has.
	memory opt.Float
}

type holderSeries struct {
	resource, labels series.Labels
	// open says which of the energy counters have begun, by attribution.
	open [2]bool
}

func newAllocationSeries(registry *series.Registry, resource series.Labels, notices *notice.Board) *allocationSeries {
	return &allocationSeries{registry: registry, resource: resource, notices: notices, gpus: map[string]*heldGPU{}}
}

func (a *allocationSeries) gpu(id string) *heldGPU {
	if a.gpus[id] == nil {
		a.gpus[id] = &heldGPU{}
	}
	return a.gpus[id]
}

// sample adds one sample of the GPUs that are in used, which holds their energy since the one before.
func (a *allocationSeries) sample(readings []device.Reading, used map[string]energy, holders map[string]alloc.Shares) {
	for i := range readings {
		if r := &readings[i]; r.Parent != "" {
			g := a.gpu(r.ID)
			g.memory = r.Values.Get(gpu.MemoryLimit).Or(g.memory)
		}
	}
	for i := range readings {
		r := &readings[i]
		own, selected := used[r.ID]
		if !selected {
			continue
		}
		g, shares := a.gpu(r.ID), holders[r.ID]
		if r.Late {
			g.missed = true
			continue
		}
		spent := alloc.Energy{Joules: own.joules, Estimated: own.fromPower}
		if r.Parent != "" && !own.joules.OK && len(shares) > 0 {
			spent = alloc.Energy{Joules: used[r.Parent].joules.Times(a.partOfParent(r, readings)), Estimated: true}
		}
		if g.missed && !sameHolders(g.previous, shares) {
			spent.Joules = opt.Float{} // It is the energy of the whole gap, and nobody knows who held the GPU when.
		}
		g.ledger.Add(shares, spent)
		g.previous, g.missed = shares, false
	}
}

// partOfParent returns a MIG instance's part of its GPU's energy. The driver measures none per instance,
// so it goes by memory, or in equal parts where a size is not known.
func (a *allocationSeries) partOfParent(instance *device.Reading, readings []device.Reading) float64 {
	var memory, instances float64
	sized := true
	for i := range readings {
		if r := &readings[i]; r.Parent == instance.Parent {
			size := a.gpu(r.ID).memory
			memory, instances, sized = memory+size.Value, instances+1, sized && size.AtLeast(1)
		}
	}
	if !sized {
		return 1 / instances
	}
	return a.gpu(instance.ID).memory.Value / memory
}

func sameHolders(a, b alloc.Shares) bool {
	for key := range a {
		if b[key] == 0 {
			return false
		}
	}
	return len(a) == len(b)
}

// collect sets the series, and forgets the GPUs that are no longer listed. describe is as alloc.Schedulers.Describe.
func (a *allocationSeries) collect(readings []device.Reading, now time.Time, describe func(gpu.Holder) (gpu.Holder, bool)) {
	gpus := make(map[string]*heldGPU, len(readings))
	for i := range readings {
		r := &readings[i]
		g := a.gpu(r.ID)
		gpus[r.ID] = g
		if r.Late {
			for _, h := range g.holders {
				a.registry.Group(h.resource, h.labels).Hold()
			}
			continue
		}
		holders := map[gpu.Holder]*holderSeries{}
		for _, usage := range g.ledger.Close(describe, a.notices) {
			// The k8sattributes processor looks for the pod on the resource.
			h := &holderSeries{
				resource: a.resource.With(series.Str(schema.AttrK8sPodUID, usage.Holder.PodUID)),
				labels:   series.DeviceLabels(&r.Device).Join(series.HolderLabels(usage.Holder)),
			}
			if before := g.holders[usage.Holder]; before != nil && before.labels.Key() == h.labels.Key() {
				h.open = before.open
			}
			holders[usage.Holder] = h
			a.write(h, usage, cmp.Or(a.collected, now))
		}
		g.holders = holders
	}
	a.gpus, a.collected = gpus, now
}

func (a *allocationSeries) write(h *holderSeries, usage *alloc.Usage, since time.Time) {
	group := a.registry.Group(h.resource, h.labels)
	group.Set(schema.GPUAllocation, series.Labels{}, opt.Float{Value: usage.Share, OK: usage.Share > 0})
	for attribution, joules := range [...]opt.Float{exclusive: usage.Exclusive, estimated: usage.Estimated} {
		// A counter that has begun stays open for as long as the allocation lasts.
		h.open[attribution] = h.open[attribution] || joules.OK
		if h.open[attribution] {
			group.Add(schema.GPUAllocationEnergy, attributions[attribution], joules.Or(opt.Some(0)).Value, since)
		}
	}
}

// asNamed describes a holder that a log or a source names in full.
func asNamed(h gpu.Holder) (gpu.Holder, bool) { return h, true }
