package smi

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

func rowOf(t *testing.T, header, line string) (*Row, error) {
	t.Helper()
	layout := ParseHeader(header)
	require.NotNil(t, layout, header)
	return layout.Row(line)
}

func TestValuesAreInTheUnitsOfTheirMetrics(t *testing.T) {
	for _, c := range []struct {
		header, line string
		want         map[gpu.Field]float64
	}{
		{
			"power.draw.instant [W], power.draw [W], clocks.current.sm [MHz], memory.used [MiB], utilization.gpu [%]",
			"410.00 W, 400.50 W, 1980 MHz, 2 MiB, [N/A]",
			map[gpu.Field]float64{gpu.Power: 400.5, gpu.SMClock: 1.98e9, gpu.MemoryUsed: 2 * mib},
		},
		{"power.draw, power.draw.average", "[N/A], 70", map[gpu.Field]float64{gpu.Power: 70}},
		{
			"clocks_throttle_reasons.active, clocks_event_reasons.hw_slowdown, gpu_recovery_action, remapped_rows.failure",
			"0x0000000000000004, Not Active, None, Yes",
			map[gpu.Field]float64{dcgm.ThrottleMask: 4, gpu.ThrottleHWSlowdown: 0, gpu.ResetRequired: 0, gpu.RowRemapFailure: 1},
		},
		{"GPU Util (%);mem_used_gb;mem_used_pct", "50;1,500;9", map[gpu.Field]float64{gpu.Utilization: 0.5, gpu.MemoryUsed: 1.5 * (1 << 30)}},
		{
			"# gpu  sm  mem  rxpci  smutil  mmaact  dram  pcirx  nvltx", "  0  100  50  9  75  25  -  2  3",
			map[gpu.Field]float64{
				gpu.Utilization: 1, gpu.MemoryController: 0.5, gpu.SM: 0.75, gpu.Tensor: 0.25,
				gpu.PCIeReceive: 2 * mib, gpu.NVLinkTransmit: 3 * mib,
			},
		},
		{"#Date, Time, gpu, fb", "20260131, 10:00:00, 2, 16", map[gpu.Field]float64{gpu.MemoryUsed: 16 * mib}},
	} {
		row, err := rowOf(t, c.header, c.line)
		require.NoError(t, err, c.line)
		got := map[gpu.Field]float64{}
		for f, v := range row.Fields {
			if v.OK {
				got[gpu.Field(f)] = v.Value
			}
		}
		assert.Equal(t, c.want, got, c.header)
	}
}

func TestValuesInTheWrongColumnAreRefused(t *testing.T) {
	for _, line := range []string{"0, 1000 MiB", "0, 11409", "45 %, 10"} {
		_, err := rowOf(t, "index, utilization.gpu", line)
		assert.ErrorIs(t, err, errColumns, line)
	}
}

func TestAProcessNameMayHoldTheSeparator(t *testing.T) {
	row, err := rowOf(t, "pid, name, used_memory", "7, chrome --handle=1,2, 30 MiB")
	require.NoError(t, err)
	assert.Equal(t, "chrome --handle=1,2", row.Command)
	assert.Equal(t, 30.0*mib, row.Fields[gpu.MemoryUsed].Value)
}

func TestTitlesAreNoHeaders(t *testing.T) {
	for _, line := range []string{"GPU utilization", "Power,,,", "$ nvidia-smi --query-gpu=index,power.draw,memory.used", "# gpu log"} {
		assert.Nil(t, ParseHeader(line), line)
	}
}

func TestColumnLists(t *testing.T) {
	_, err := ParseColumns("index,utilisation.gpu", "0, 1")
	require.ErrorContains(t, err, `no column "utilisation.gpu"`)
	layout, err := ParseColumns("--query-gpu=-,fan.speed,clocks.sm", "x, 1, 2")
	require.NoError(t, err)
	assert.Equal(t, 1, layout.Values())

	guess, ambiguous := GuessColumns("2026/01/31 10:00:00.000, 0, NVIDIA L4, 5 %, 10 MiB, 30.00 W")
	assert.Equal(t, "timestamp,index,name,utilization.gpu,memory.used,power.draw", guess)
	assert.False(t, ambiguous)
	guess, _ = GuessColumns("4711, /usr/bin/python3, 2566 MiB")
	assert.Equal(t, "pid,process_name,used_memory", guess)
	for _, line := range []string{"5 %, 3 %", "5 %, 41", "0, 11409"} {
		_, ambiguous := GuessColumns(line)
		assert.True(t, ambiguous, line)
	}
}
