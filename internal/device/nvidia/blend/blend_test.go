package blend

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

type fixed []device.Reading

func (f fixed) Read(context.Context, device.Round) []device.Reading { return slices.Clone(f) }
func (fixed) Close(context.Context)                                 {}

func reading(id string, f gpu.Field, v float64) device.Reading {
	r := device.Reading{Device: gpu.Device{ID: id}}
	r.Values.Set(f, opt.Some(v))
	return r
}

func TestOtherSourcesStartOnlyForGPUsThatNeedThem(t *testing.T) {
	driver := fixed{reading("GPU-a", gpu.SM, 0.1), reading("GPU-b", gpu.Power, 300)}
	var started []gpu.Selection
	p := Profiling{Driver: driver, Start: func(gpus gpu.Selection) []device.Source {
		started = append(started, gpus)
		return []device.Source{fixed{reading("GPU-b", gpu.SM, 0.7), reading("GPU-a", gpu.SM, 0.9)}}
	}}
	p.Read(t.Context(), device.Round{})
	assert.Empty(t, started)

	driver[1].NoProfiling = true
	p.Read(t.Context(), device.Round{})
	got := p.Read(t.Context(), device.Round{})
	assert.Equal(t, []gpu.Selection{{"GPU-b"}}, started)
	assert.Equal(t, opt.Some(0.1), got[0].Values.Get(gpu.SM))
	assert.Equal(t, opt.Some(0.7), got[1].Values.Get(gpu.SM))
}

func TestTheDriversDemandOfAResetReachesDCGMsReading(t *testing.T) {
	p := Processes{Metrics: fixed{reading("GPU-a", gpu.StatusOK, 1)}, Driver: fixed{reading("GPU-a", gpu.ResetRequired, 1)}}
	got := p.Read(t.Context(), device.Round{})[0]
	assert.Equal(t, opt.Some(1), got.Values.Get(gpu.ResetRequired))
	assert.Equal(t, opt.Some(0), got.Values.Get(gpu.StatusOK))
}
