package gpuprocreceiver

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/scheduler/alloc"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/testing/flat"
)

// allocationRounds returns a function that samples and collects once, with these joules on GPU "a".
func allocationRounds() func(joules float64, holders map[string]alloc.Shares, readings ...device.Reading) flat.Points {
	registry, now := series.NewRegistry(&series.Scope{}, time.Minute), time.Unix(1e9, 0)
	a := newAllocationSeries(registry, series.Labels{}, notice.NewBoard(zap.NewNop()))
	return func(joules float64, holders map[string]alloc.Shares, readings ...device.Reading) flat.Points {
		now = now.Add(time.Second)
		a.sample(readings, map[string]energy{"a": {joules: opt.Some(joules)}, "a/1": {}, "a/2": {}}, holders)
		a.collect(readings, now, asNamed)
		return flat.Of(registry.Flush(now))
	}
}

func TestAMIGInstancesHolderGetsAnEstimateByMemory(t *testing.T) {
	round := allocationRounds()
	readings := []device.Reading{
		{Device: gpu.Device{ID: "a"}}, {Device: gpu.Device{ID: "a/1", Parent: "a"}}, {Device: gpu.Device{ID: "a/2", Parent: "a"}},
	}
	readings[1].Values.Set(gpu.MemoryLimit, opt.Some(10))
	readings[2].Values.Set(gpu.MemoryLimit, opt.Some(30))
	holders := map[string]alloc.Shares{"a/1": {{Job: "1"}: 1}}
	round(400, holders, readings...)
	assert.Equal(t, []float64{200}, round(400, holders, readings...).Named("gpu.allocation.energy", "gpu.attribution", "estimated").Values())
}

func TestTheEnergyOfAGapGoesOnlyToAHolderOnBothSidesOfIt(t *testing.T) {
	answered := device.Reading{Device: gpu.Device{ID: "a"}}
	late := device.Reading{Device: answered.Device, Late: true}
	first := map[string]alloc.Shares{"a": {{Job: "1"}: 1}}
	for job, want := range map[string]float64{"1": 5200, "2": 100} {
		round, after := allocationRounds(), map[string]alloc.Shares{"a": {{Job: job}: 1}}
		round(100, first, answered)
		assert.Empty(t, round(0, first, late).Ended())
		round(5000, after, answered)
		round(100, after, answered)
		assert.Equal(t, []float64{want}, round(0, after, answered).Named("gpu.allocation.energy", "hpc.job.id", job).Values())
	}
}
