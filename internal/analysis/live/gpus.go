package live

import (
	"cmp"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// maxHolders bounds the jobs and pods shown per GPU.
const maxHolders = 256

type gpuState struct {
	device gpu.Device
	fields [gpu.NumFields]cell
	// at is the time of the newest current reading, and shown what it was at the last snapshot.
	at, shown            pcommon.Timestamp
	score, class, health cell
	verdict              struct {
		class  classify.Class
		health classify.Health
	}
	replays rate
	holders map[gpu.Holder]*cell
}

func (m *Model) takeField(fields []gpu.Field, p *point) {
	f, ok := series.SelectField(fields, p.Map)
	total := gpu.Specs[f].Metric.Kind == schema.Counter
	g := entry(m.gpus, p.raw(schema.AttrHWID), p, gpu.MaxDevices)
	if !ok || g == nil || !g.fields[f].take(p) {
		return
	}
	if f == gpu.PCIeReplays {
		g.replays.take(p, 0)
	}
	// Totals linger after their GPU has gone.
	if !total && p.value.OK && p.at > g.at {
		g.at, g.device = p.at, series.DeviceOf(p.Map)
		for _, name := range []*string{&g.device.ID, &g.device.Model, &g.device.Parent} {
			*name, _ = text.Label(*name)
		}
	}
}

func (m *Model) takeVerdict(metric *schema.Metric, p *point) {
	g := entry(m.gpus, p.raw(schema.AttrHWID), p, gpu.MaxDevices)
	switch {
	case g == nil:
	case metric == schema.GPURealUtilization:
		g.score.take(p)
	case metric == schema.GPUWorkloadState && g.class.take(p):
		g.verdict.class = classify.ClassNamed(p.raw(schema.AttrGPUWorkloadClass))
	case metric == schema.GPUHealth && g.health.take(p):
		g.verdict.health = classify.Health{Level: p.text(schema.AttrGPUHealthLevel), Reason: p.text(schema.AttrGPUHealthReason)}
	case metric == schema.GPUAllocation:
		if g.holders == nil {
			g.holders = map[gpu.Holder]*cell{}
		}
		if share := entry(g.holders, gpu.HolderOf(p.text), p, maxHolders); share != nil {
			share.take(p)
		}
	}
}

func (m *Model) gpuList() []GPU {
	list := make([]GPU, 0, len(m.gpus))
	for id, state := range m.gpus {
		g := GPU{Device: state.device, At: state.at.AsTime(), Fresh: state.at != state.shown, Score: state.score.Float, ReplayRate: state.replays.Float}
		state.shown = state.at
		present := false
		for f := range gpu.NumFields {
			if c := state.fields[f]; !m.forgotten(c.at) {
				g.Set(f, c.Float)
				present = present || (c.OK && gpu.Specs[f].Metric.Kind != schema.Counter)
			}
		}
		if !present {
			delete(m.gpus, id)
			continue
		}
		if state.class.OK {
			g.Class = state.verdict.class
		}
		if state.health.OK {
			g.Health = state.verdict.health
		}
		for holder, share := range state.holders {
			if share.OK && !m.forgotten(share.at) {
				g.Holders = append(g.Holders, holder)
			} else {
				delete(state.holders, holder)
			}
		}
		slices.SortFunc(g.Holders, func(a, b gpu.Holder) int { return cmp.Compare(a.String(), b.String()) })
		list = append(list, g)
	}
	slices.SortFunc(list, func(a, b GPU) int { return gpu.Compare(&a.Device, &b.Device) })
	for i := 1; i < len(list); i++ {
		list[i-1].Partitioned = list[i].Parent == list[i-1].ID
	}
	return list
}
