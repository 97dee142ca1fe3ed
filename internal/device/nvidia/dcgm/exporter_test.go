package dcgm

import (
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// scrapeOf writes one GPU per argument, each a list such as "DEV_GPU_UTIL=98 DEV_FB_USED=3".
func scrapeOf(model string, gpus ...string) []byte {
	var out []byte
	for i, values := range gpus {
		for pair := range strings.FieldsSeq(values) {
			name, value, _ := strings.Cut(pair, "=")
			out = fmt.Appendf(out, "DCGM_FI_%s{gpu=\"%d\",UUID=\"GPU-%d\",modelName=\"%s\"} %s\n", name, i, i, model, value)
		}
	}
	return out
}

func firstReading(t *testing.T, e *Exporter, scrape []byte) *device.Reading {
	t.Helper()
	samples, err := e.Parse(scrape)
	require.NoError(t, err)
	return &new(Converter).Readings(samples, time.Now())[0]
}

func TestAUtilizationRatioOfOne(t *testing.T) {
	const one = "DEV_GPU_UTIL_RATIO=1 "
	low, full := opt.Some(0.01), opt.Some(1)
	for name, c := range map[string]struct {
		earlier string
		gpus    []string
		want    opt.Float
	}{
		"another GPU is at 97":      {gpus: []string{one, "DEV_GPU_UTIL_RATIO=97"}, want: low},
		"another GPU is at 0.97":    {gpus: []string{one + "DEV_FB_USED=5", "DEV_GPU_UTIL_RATIO=0.97"}, want: full},
		"it was at 97":              {earlier: "DEV_GPU_UTIL_RATIO=97", gpus: []string{one}, want: low},
		"others have DCGM's units":  {gpus: []string{one + "DEV_MEM_COPY_UTIL=40"}, want: low},
		"others have base units":    {gpus: []string{one + "DEV_FB_USED_BYTES=5 DEV_SM_CLOCK=5"}, want: full},
		"the graphics engine works": {gpus: []string{one + "DEV_FB_USED=5 PROF_GR_ENGINE_ACTIVE=0.99"}, want: full},
		"the old name is there too": {gpus: []string{one + "DEV_GPU_UTIL=100 DEV_FB_USED=5"}, want: full},
		"nothing tells":             {gpus: []string{one + "DEV_GPU_TEMP=50"}},
	} {
		var e Exporter
		_, err := e.Parse(scrapeOf("H100", c.earlier))
		require.NoError(t, err)
		assert.Equal(t, c.want, firstReading(t, &e, scrapeOf("H100", c.gpus...)).Values.Get(gpu.Utilization), name)
	}
}

func TestLimitsLinksAndResetState(t *testing.T) {
	const values = "DEV_MAX_SM_CLOCK=1980 DEV_GPU_MAX_OP_TEMP=87 DEV_MEM_MAX_OP_TEMP=0 DEV_PCIE_LINK_WIDTH=8 " +
		"DEV_PCIE_MAX_LINK_WIDTH=16 DEV_NVLINK_ERROR_DL_CRC=2 DEV_NVLINK_ERROR_DL_REPLAY=3 " +
		"DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL=3 DEV_GET_GPU_RECOVERY_ACTION=5 DEV_UNCORRECTABLE_REMAPPED_ROWS=1"
	r := firstReading(t, new(Exporter), scrapeOf("H100", values))
	for f, want := range map[gpu.Field]float64{
		gpu.SMClockLimit: 1980e6, gpu.TemperatureLimit: 87, gpu.PCIeWidth: 8, gpu.PCIeWidthLimit: 16,
		gpu.NVLinkErrors: 5, gpu.ResetRequired: 0, gpu.StatusOK: 1,
	} {
		assert.Equal(t, opt.Some(want), r.Values.Get(f), gpu.Specs[f].Metric.Name)
	}
	assert.False(t, r.Values.Get(gpu.MemoryTemperatureLimit).OK)
	for _, fault := range []string{"DEV_GPU_RECOVERY_ACTION=2", "DEV_ROW_REMAP_PENDING=1", "DEV_ROW_REMAP_FAILURE=1"} {
		r := firstReading(t, new(Exporter), scrapeOf("H100", fault))
		assert.Equal(t, opt.Some(1), r.Values.Get(gpu.StatusDegraded), fault)
	}
}

func TestGraceSuperchipsHaveNoPCIeZeros(t *testing.T) {
	for model, hasPCIe := range map[string]bool{"NVIDIA GH200 480GB": false, "NVIDIA-GB200": false, "NVIDIA B200": true} {
		r := firstReading(t, new(Exporter), scrapeOf(model, "PROF_PCIE_RX_BYTES=0 PROF_C2C_RX_ALL_BYTES=9"))
		assert.Equal(t, hasPCIe, r.Values.Get(gpu.PCIeReceive).OK, model)
		assert.Equal(t, opt.Some(9), r.Values.Get(gpu.C2CReceive))
	}
}

func TestAModelNameThatIsNotUTF8CostsNoValue(t *testing.T) {
	r := firstReading(t, new(Exporter), scrapeOf("H100 \xf8\x95", "DEV_POWER_USAGE=300"))
	assert.True(t, utf8.ValidString(r.Model))
	assert.Equal(t, opt.Some(300), r.Values.Get(gpu.Power))
}
