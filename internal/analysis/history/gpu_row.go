package history

import (
	"slices"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// gpuRow is what a frame says of a GPU.
type gpuRow struct {
	live.GPU
	// age is that of the reading, which is above 0 when the GPU has missed this collection.
	age time.Duration
	// measured is false for a GPU that has failed, or is silent for as long as a gap.
	measured bool
	findings findings
	// jobs has a line of JSON for each job that holds it.
	jobs string
}

// newGPURow lets a reading stand in for those that the GPU misses, until that makes a gap.
func newGPURow(g *live.GPU, s *live.Snapshot) gpuRow {
	row := gpuRow{GPU: *g}
	if !g.Fresh {
		row.age = max(s.At.Sub(g.At), 0)
	}
	silent := row.age > Overdue(s.Step)
	row.measured = !silent && !g.Get(gpu.StatusFailed).AtLeast(1)
	if !row.measured {
		row.GPU = live.GPU{Device: g.Device, Holders: g.Holders}
		if g.Health.Level != classify.LevelOK {
			row.Health = g.Health
		}
	}
	return row
}

func (g *gpuRow) reason() string {
	if g.Health.Level == classify.LevelOK {
		return ""
	}
	return g.Health.Reason
}

// findings are those of one GPU: a line of labels per kind, and a line of advice per finding.
type findings struct {
	labels, advice string
	// written is when the advice was.
	written time.Time
}

type findingsByGPU map[string]findings

// adviceLasts keeps a sentence whose numbers move with every reading from filling the history with texts.
const adviceLasts = 10 * time.Second

func (old findingsByGPU) update(s *live.Snapshot) findingsByGPU {
	if len(s.Findings) == 0 {
		return nil
	}
	all := findingsByGPU{}
	for i := range s.GPUs {
		id := s.GPUs[i].ID
		var labels, advice []string
		for _, f := range s.FindingsOn(id) {
			labels, advice = append(labels, f.Kind.Label()), append(advice, f.Text+" "+f.Advice)
		}
		slices.Sort(labels)
		now := findings{labels: strings.Join(slices.Compact(labels), "\n"), advice: strings.Join(advice, "\n"), written: s.At}
		if before := old[id]; before.labels == now.labels && s.At.Sub(before.written).Abs() < adviceLasts {
			now = before
		}
		all[id] = now
	}
	return all
}
