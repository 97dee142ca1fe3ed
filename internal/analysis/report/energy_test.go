package report

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/batch"
)

func TestPowerStandsInForAnEnergyCounterThatLags(t *testing.T) {
	for name, counter := range map[string]func(float64) float64{
		"stuck":              steady(7e6),
		"updated every 30 s": func(t float64) float64 { return 300 * 30 * math.Floor(t/30) },
	} {
		r := story{"hw.power hw.id=a": steady(300), "hw.energy hw.id=a": counter}.report(t, Options{}, 99, 1)
		assert.InDelta(t, 29700, r.Cost.Get("joules").Value, 1, name)
		assert.Contains(t, r.Estimated, "joules", name)
	}
}

func TestAClockStepShorterThanAGapMarksTheSeconds(t *testing.T) {
	for step, partial := range map[float64]bool{12: true, -8: true, 0: false} {
		o := &Options{}
		data := o.NewData()
		for second := 0.0; second <= 110; second += 10 {
			at := origin + second
			if second > 50 {
				at += step
			}
			data.Read(batch.Of("node",
				batch.Point{Series: "hw.power hw.id=a", At: at, Value: 400}, batch.Point{Series: "hw.energy hw.id=a", At: at, Value: 400 * second}))
		}
		r, err := Build(data, o, Source{})
		require.NoError(t, err)
		assert.Equal(t, partial, slices.Contains(r.Partial, "gpu_seconds"), "a step of %g s", step)
		assert.InDelta(t, 44000, r.Cost.Get("joules").Value, 1)
	}
}

func TestPowerStandsInForAnEnergyCounterThatLeaps(t *testing.T) {
	for _, leap := range []float64{1e6, 3000} {
		counter := func(t float64) float64 { return 300*t + leap*math.Floor(t/50) }
		r := story{"hw.power hw.id=a": steady(300), "gpu.power.limit hw.id=a": steady(700), "hw.energy hw.id=a": counter}.
			report(t, Options{}, 99, 1)
		assert.InDelta(t, 29700, r.Cost.Get("joules").Value, 1)
		assert.Contains(t, r.Estimated, "joules")
		assert.NotEmpty(t, noteOfKind(r, NoteEnergyLeap))
	}
}
