package live

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// gpuBuilder gathers the GPUs of a snapshot.
type gpuBuilder struct {
	clock func(at float64) time.Time
	byID  map[string]*gpuDraft
}

type gpuDraft struct {
	GPU
	// newest is the latest reading of a gauge. class and health are the latest of their kind,
	// since a source without staleness markers leaves an earlier state's series standing.
	newest, class, health *cell
}

func later(a, b *cell) *cell {
	if a != nil && a.at > b.at {
		return a
	}
	return b
}

func (b *gpuBuilder) add(c *cell) {
	g := b.byID[c.gpuID]
	if g == nil {
		if b.byID == nil {
			b.byID = map[string]*gpuDraft{}
		}
		g = &gpuDraft{}
		b.byID[c.gpuID] = g
	}
	switch {
	case c.Metric == schema.GPURealUtilization:
		g.Score = c.value
	case c.Metric == schema.GPUFLOPUtilization:
		g.FLOPUtilization = c.value
	case c.Metric == schema.GPUWorkloadState:
		g.class = later(g.class, c)
	case c.Metric == schema.GPUHealth:
		g.health = later(g.health, c)
	case c.Metric == schema.GPUAllocation:
		g.Holders = append(g.Holders, gpu.HolderOf(c.Get))
	case c.isField:
		g.Set(c.field, c.value)
		switch c.field {
		case gpu.PCIeReplays:
			g.ReplayRate = c.rate.Float
		case gpu.Energy:
			g.EnergyEstimated = c.Get(schema.AttrGPUAttribution) == "estimated"
		}
		// Counters linger after their GPU has gone.
		if !c.IsCounter() {
			g.newest, g.Fresh = later(g.newest, c), g.Fresh || c.fresh
		}
	}
}

func (b *gpuBuilder) list() []GPU {
	list := make([]GPU, 0, len(b.byID))
	for id, g := range b.byID {
		if id == "" || g.newest == nil {
			continue
		}
		g.Device, g.At = g.newest.Device(), b.clock(g.newest.at)
		if g.class != nil {
			g.Class = classify.ClassNamed(g.class.Get(schema.AttrGPUWorkloadClass))
			g.Bottleneck = g.class.Get(schema.AttrGPUWorkloadBottleneck)
		}
		if g.health != nil {
			g.Health = classify.Health{Level: g.health.Get(schema.AttrGPUHealthLevel), Reason: g.health.Get(schema.AttrGPUHealthReason)}
		}
		slices.SortFunc(g.Holders, func(a, b gpu.Holder) int { return cmp.Compare(a.String(), b.String()) })
		list = append(list, g.GPU)
	}
	slices.SortFunc(list, func(a, b GPU) int { return gpu.Compare(&a.Device, &b.Device) })
	for i := 1; i < len(list); i++ {
		list[i-1].Partitioned = list[i].Parent == list[i-1].ID
	}
	return list
}
