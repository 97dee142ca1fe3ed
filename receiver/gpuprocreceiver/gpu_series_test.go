package gpuprocreceiver

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/testing/flat"
)

func atSecond(s float64) time.Time {
	return time.Unix(1e9, 0).Add(time.Duration(s * float64(time.Second)))
}

func TestPowerIsIntegratedBetweenReadingsAndNotAcrossGaps(t *testing.T) {
	for name, c := range map[string]struct {
		cadence time.Duration
		times   []float64
		covered float64
	}{
		"two readings":           {times: []float64{0, 5}, covered: 5},
		"jitter":                 {times: []float64{0, 0.1, 0.2, 1, 1.1}, covered: 1.1},
		"a gap":                  {times: []float64{0, 1, 2, 30, 31}, covered: 3},
		"a gap first":            {times: []float64{0, 600, 601, 602}, covered: 2},
		"a slow log":             {times: []float64{0, 300, 600, 901}, covered: 901},
		"a change of cadence":    {times: []float64{0, 1, 2, 62, 122}, covered: 122},
		"a reading a day":        {times: []float64{0, 1, 86401, 172801}, covered: 1},
		"time steps back":        {times: []float64{10, 11, 5, 6}, covered: 2},
		"two pauses of the loop": {cadence: time.Second, times: []float64{0, 1, 21, 41, 42}, covered: 2},
	} {
		integral := powerIntegral{cadence: c.cadence}
		for _, at := range c.times {
			integral.add(100, atSecond(at))
		}
		assert.InDelta(t, 100*c.covered, integral.joules, 1e-6, name)
	}
}

// energyOf returns the points of hw.energy for readings that are a second apart. A negative counter is absent.
func energyOf(log *zap.Logger, watts, counter []float64) (points flat.Points) {
	registry := series.NewRegistry(&series.Scope{}, time.Minute)
	gpus := newGPUSeries(registry, series.Labels{}, atSecond(0), notice.NewBoard(log))
	for i := range watts {
		readings := []device.Reading{{Device: gpu.Device{ID: "gpu0"}}}
		readings[0].Values.Set(gpu.Power, opt.Some(watts[i]))
		readings[0].Values.Set(gpu.Energy, opt.Some(counter[i]))
		gpus.sample(&readings[0], atSecond(float64(i)))
		gpus.collect(readings)
		points = append(points, flat.Of(registry.Flush(atSecond(float64(i)))).Named("hw.energy")...)
	}
	return points
}

func TestAGPUWithoutAnEnergyCounterGetsAnEstimate(t *testing.T) {
	core, logs := observer.New(zap.InfoLevel)
	points := energyOf(zap.New(core), []float64{100, 300, 200}, []float64{-1, -1, -1})
	require.Equal(t, []float64{0, 200, 450}, points.Named("hw.energy", "gpu.attribution", "estimated").Values())
	assert.True(t, points[0].At.Equal(atSecond(0)) && points[2].Start.Equal(atSecond(0)))
	assert.Equal(t, 1, logs.Len())
}

func TestAMissedReadingOfTheCounterStartsNoEstimate(t *testing.T) {
	points := energyOf(zap.NewNop(), []float64{100, 100, 100}, []float64{5000, -1, 5200})
	assert.Empty(t, points.Named("hw.energy", "gpu.attribution", "estimated"))
}

func TestEnergyThatIsHandedOutByThePowerAddsUpToTheCounter(t *testing.T) {
	for _, watts := range []float64{80, 100, 130} { // The GPU truly draws 100 W, and 400 W in the last stretch.
		g := newGPUSeries(series.NewRegistry(&series.Scope{}, 0), series.Labels{}, atSecond(0), notice.NewBoard(zap.NewNop()))
		counter, sum := map[int]float64{0: 5000, 10: 6000, 20: 7000, 30: 11000}, 0.0
		for second := range 31 {
			joules, read := counter[second]
			r := device.Reading{Device: gpu.Device{ID: "GPU-a"}, EnergyLater: !read}
			r.Values.Set(gpu.Power, opt.Some(watts))
			r.Values.Set(gpu.Energy, opt.Float{Value: joules, OK: read})
			used := g.sample(&r, atSecond(float64(second)))
			assert.Equal(t, second > 0, used.joules.AtLeast(0) && !used.fromPower && !used.restarted)
			sum += used.joules.Value
		}
		assert.InDelta(t, 6000, sum, 1e-6)
	}
}
