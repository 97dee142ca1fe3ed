package clustersim

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

func TestGenerateFillsTheClusterWithoutOverlap(t *testing.T) {
	options := Options{Seed: 1, Span: Span{1e9, 1e9 + 7*86400}, Hosts: 200, Jobs: 5000}
	history := Generate(options)
	assert.Equal(t, history, Generate(options))
	assert.InEpsilon(t, 5000, len(history.Jobs), 0.1)
	hours := history.Truth(history.Span, func(gpu.Holder) string { return "" })[""].Hours()
	assert.InDelta(t, 0.7, hours/(200*8*7*24), 0.1)

	freeAt := map[Slot]int64{}
	for _, j := range history.Jobs {
		for _, slot := range j.Slots {
			assert.GreaterOrEqual(t, j.From, freeAt[slot])
			freeAt[slot] = j.To + pause
		}
	}
}

func TestTruthLeavesOutStopsButNotGaps(t *testing.T) {
	history := History{
		Span:  Span{0, 1000},
		Hosts: []Host{{GPUs: 1, Stops: []Span{{300, 320}}, Gaps: []Span{{400, 500}}}},
		Jobs:  []Job{{Span: Span{100, 900}, Slots: []Slot{{}}, Share: 0.5, Phases: []Phase{{200, Training}}}},
	}
	truth := history.Truth(Span{150, 800}, func(gpu.Holder) string { return "" })[""]
	assert.Equal(t, 25.0, truth.Seconds[classify.Idle])
	assert.Equal(t, 290.0, truth.Seconds[classify.TensorHeavyCompute])
	assert.Equal(t, 25*70+290*640.0, truth.Joules)
}
