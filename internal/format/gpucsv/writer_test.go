package gpucsv

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

func written(t *testing.T, list string, row *Row) string {
	t.Helper()
	columns, err := Select(list)
	require.NoError(t, err)
	var out strings.Builder
	require.NoError(t, NewWriter(&out, columns).Write(row))
	return strings.TrimSpace(strings.TrimPrefix(out.String(), list))
}

func TestNVLinkIsInKempnerPulsesUnit(t *testing.T) {
	var total, directions Row
	field449, _ := dcgm.ByName("DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL")
	total.Set(gpu.NVLinkTotal, field449.Convert(opt.Some(25000)))
	directions.Set(gpu.NVLinkReceive, opt.Some(12.8e9))
	directions.Set(gpu.NVLinkTransmit, opt.Some(12.8e9))
	assert.Equal(t, "25.0000", written(t, "nvlink_gbps", &total))
	assert.Equal(t, "25.0000", written(t, "nvlink_gbps", &directions))
}

func TestCellsStayTextAndBelowTheirThresholds(t *testing.T) {
	row := Row{Device: gpu.Device{Model: "=1+1"}}
	row.Set(gpu.SM, opt.Some(0.599999))
	assert.Equal(t, "'=1+1,59.99,", written(t, "model,sm_active_pct,power_w", &row))
}
