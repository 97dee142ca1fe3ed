package nvidia

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

func valuesWith(fields map[gpu.Field]float64) *gpu.Values {
	v := &gpu.Values{}
	for f, value := range fields {
		v.Set(f, opt.Some(value))
	}
	return v
}

func TestModelsByName(t *testing.T) {
	for name, want := range map[string]struct{ celsius, mhz float64 }{
		"NVIDIA A100-SXM4-80GB": {85, 1410}, "NVIDIA A100 80GB PCIe MIG 1g.10gb": {85, 1410}, "NVIDIA RTX A1000": {87, 0},
		"Simulated NVIDIA H100 80GB HBM3": {87, 1830}, "NVIDIA H100 PCIe": {87, 1620}, "NVIDIA H100 NVL": {87, 0},
		"NVIDIA H200": {85, 1830}, "NVIDIA GH200 480GB": {87, 0}, "NVIDIA B200": {88, 1965}, "NVIDIA GB200": {87, 2062},
		"NVIDIA L40S": {88, 0}, "": {87, 0},
	} {
		model := ModelNamed(name)
		assert.Equal(t, want.celsius, model.Limits(&gpu.Values{}).Temperature, name)
		assert.Equal(t, opt.Float{Value: want.mhz * 1e6, OK: want.mhz > 0}, model.RatedClock(), name)
	}
}

func TestTheDriversTemperatureLimitComesFirst(t *testing.T) {
	v := valuesWith(map[gpu.Field]float64{gpu.Temperature: 92})
	assert.Equal(t, classify.Health{Level: "hot", Reason: "gpu_temperature"}, Health("NVIDIA H100 80GB HBM3", v, classify.Peers{}))
	v.Set(gpu.TemperatureLimit, opt.Some(93))
	assert.Equal(t, "ok", Health("NVIDIA H100 80GB HBM3", v, classify.Peers{}).Level)
}

func TestReplayLimit(t *testing.T) {
	for want, link := range map[float64]map[gpu.Field]float64{
		31: {gpu.PCIeGenerationLimit: 5, gpu.PCIeGeneration: 1, gpu.PCIeWidthLimit: 16},
		16: {gpu.PCIeGeneration: 0},
		4:  {gpu.PCIeGeneration: 3, gpu.PCIeWidth: 8},
		62: {gpu.PCIeGenerationLimit: 9},
	} {
		assert.Equal(t, want, ModelNamed("NVIDIA A100").Limits(valuesWith(link)).ReplaysPerMinute, link)
	}
}

func TestApplicationXidsNeedNoReset(t *testing.T) {
	for code, want := range map[int]bool{0: false, 13: false, 31: false, 43: false, 63: false, 94: false, 48: true, 79: true, 140: true} {
		assert.Equal(t, want, XidNeedsReset(code), code)
	}
}
