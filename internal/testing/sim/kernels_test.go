package sim

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// realCards returns a host of H100s that behave like real ones, with a process on each that has a load.
func realCards(t *testing.T, loads ...*Load) (*Host, nvml.Interface, []nvml.Device) {
	t.Helper()
	world := &World{Real: true}
	for i, load := range loads {
		g, err := NewGPU("h100", i)
		require.NoError(t, err)
		if load != nil {
			g.Place(Process{PID: 7, Load: *load})
		}
		world.GPUs = append(world.GPUs, g)
	}
	host, err := Start(world)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, host.Close()) })
	t.Setenv(StateVariable, host.StateFile())
	driver := nvml.New(nvml.WithLibraryPath(host.Library))
	require.Equal(t, nvml.SUCCESS, driver.Init())
	t.Cleanup(func() { assert.Equal(t, nvml.SUCCESS, driver.Shutdown()) })
	devices := make([]nvml.Device, len(loads))
	for i := range devices {
		devices[i], _ = driver.DeviceGetHandleByIndex(i)
	}
	return host, driver, devices
}

// The values are means of jobs on real H100s.
func TestPowerAndClocksAreARealCards(t *testing.T) {
	for name, card := range map[string]struct {
		load       *Load
		watts, mhz float64
		reasons    uint64
	}{
		"empty":               {nil, 72, 345, 0x1},
		"at rest":             {&Load{}, 122, 1980, 0},
		"in a collective":     {&Load{SM: 18}, 125, 1980, 0},
		"generating":          {&Load{SM: 5.4, Tensor: 0.2, DRAM: 5.2}, 147, 1980, 0},
		"a starved ResNet":    {&Load{SM: 18, Tensor: 2.3, DRAM: 11, FP32: 0.6}, 209, 1980, 0},
		"vLLM":                {&Load{SM: 64, Tensor: 3, DRAM: 65}, 434, 1980, 0},
		"a ResNet":            {&Load{SM: 86, Tensor: 11, DRAM: 52, FP32: 3}, 530, 1980, 0},
		"a GPT in fp32":       {&Load{SM: 94, Tensor: 3.4, DRAM: 12, FP32: 62}, 672, 1980, 0},
		"a GPT in bf16":       {&Load{SM: 94, Tensor: 51, DRAM: 42, FP32: 4}, 691, 1688, 0x4},
		"large matmuls alone": {&Load{SM: 94, Tensor: 83, DRAM: 36, FP32: 2}, 695, 1400, 0x4},
	} {
		t.Run(name, func(t *testing.T) {
			_, _, devices := realCards(t, card.load)
			milliwatts, _ := devices[0].GetPowerUsage()
			mhz, _ := devices[0].GetClockInfo(nvml.CLOCK_SM)
			reasons, _ := devices[0].GetCurrentClocksEventReasons()
			assert.InEpsilon(t, card.watts, float64(milliwatts)/1000, 0.08)
			assert.InEpsilon(t, card.mhz, mhz, 0.02)
			assert.Equal(t, card.reasons, reasons)
		})
	}
}

func TestCountersAreMeansOverKernels(t *testing.T) {
	host, driver, devices := realCards(t, &Load{})
	ctx, cancel := context.WithCancel(t.Context())
	var looping sync.WaitGroup
	defer looping.Wait()
	defer cancel()
	// In each 10 ms, a kernel runs for the first 3 and a copy from the second to the fifth.
	const ms = time.Millisecond
	looping.Go(func() {
		host.Loop(ctx, 0, 7, time.Now(), 10*ms, []Kernel{
			{Length: 3 * ms, Load: Load{Utilization: 100, SM: 80, FP32: 60}},
			{Start: ms, Length: 4 * ms, Load: Load{Utilization: 100, Copying: 100, PCIeRx: 1000}},
		})
	})
	require.Eventually(t, func() bool { u, _ := devices[0].GetUtilizationRates(); return u.Gpu == 50 }, time.Minute, 10*ms)

	began := time.Now()
	request := nvml.GpmMetricsGetType{NumMetrics: 4}
	for _, sample := range []*nvml.GpmSample{&request.Sample1, &request.Sample2} {
		*sample, _ = driver.GpmSampleAlloc()
		require.Equal(t, nvml.SUCCESS, (*sample).Get(devices[0]))
		time.Sleep(500 * ms)
	}
	ids := []nvml.GpmMetricId{
		nvml.GPM_METRIC_GRAPHICS_UTIL, nvml.GPM_METRIC_SM_UTIL, nvml.GPM_METRIC_FP32_UTIL, nvml.GPM_METRIC_PCIE_RX_PER_SEC,
	}
	for i, id := range ids {
		request.Metrics[i].MetricId = uint32(id)
	}
	require.Equal(t, nvml.SUCCESS, driver.GpmMetricsGet(&request))
	for i, want := range []float64{30, 24, 18, 400} {
		assert.InEpsilon(t, want, request.Metrics[i].Value, 0.02, "metric %d", ids[i])
	}
	samples, _ := devices[0].GetProcessUtilization(uint64(began.UnixMicro()))
	require.NotEmpty(t, samples)
	assert.Equal(t, []uint32{7, 50}, []uint32{samples[0].Pid, samples[0].SmUtil})

	cancel()
	looping.Wait()
	require.NoError(t, host.Update(func(w *World) { w.GPUs[0].Remove(7) }))
	time.Sleep(450 * ms) // two of the driver's samples
	utilization, _ := devices[0].GetUtilizationRates()
	assert.Zero(t, utilization.Gpu, "the queued kernels end with their process")
}

func TestEnergyMovesInSteps(t *testing.T) {
	_, _, devices := realCards(t, nil)
	var millijoules [2]uint64
	for i := range millijoules {
		time.Sleep(150 * time.Millisecond)
		millijoules[i], _ = devices[0].GetTotalEnergyConsumption()
	}
	assert.Greater(t, millijoules[1], millijoules[0])
	assert.LessOrEqual(t, (millijoules[1]-millijoules[0]+1)%7200, uint64(2), "72 W for a multiple of 100 ms")
}
