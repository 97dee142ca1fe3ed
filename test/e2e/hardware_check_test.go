package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// checkHardware runs some steps of the hardware check. It returns the report and the driver's raw answers.
func checkHardware(t *testing.T, host *testkit.Host, steps string, env ...string) (report, answers string, err error) {
	t.Helper()
	dir := t.TempDir()
	cmd := testkit.Command(host, testkit.Binary(t, "gpucheck"), "--out", dir, "--length", "3s", "--pairs", "1", "--only", steps)
	cmd.Env = append(cmd.Env, env...)
	out, err := cmd.CombinedOutput()
	t.Logf("%s", out)
	saved, readErr := os.ReadFile(filepath.Join(dir, "report.txt"))
	require.NoError(t, readErr)
	raw, readErr := os.ReadFile(filepath.Join(dir, "answers.jsonl"))
	require.NoError(t, readErr)
	return string(saved), string(raw), err
}

func cudaHost(t *testing.T, models ...string) *testkit.Host {
	t.Helper()
	host := testkit.NewHost(t, models...)
	stop, err := host.ServeCUDA()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, stop()) })
	return host
}

func assertMatches(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		assert.Regexp(t, pattern, text)
	}
}

// Lines that depend on this machine's pace, such as the rate of the copies, are not held to "ok".
func TestHardwareCheck(t *testing.T) {
	t.Parallel()
	const tensorClass = `ok +gpu.workload.class +tensor_heavy_compute`
	for steps, want := range map[string][]string{
		"memory": {`ok +rise of the process's memory, MiB +2048.0`, `ok +gpu.workload.class +idle`, `series ends +\S+ after its exit`},
		"copy-in,copy-out": {
			`receive, MiB/s +9000.0`, `transmit, MiB/s +9000.0`, `ok +bytes in GetPcieThroughput's KB +1000.0`,
			`ok +gpu.workload.class +io_or_data_loading`, `field 197 +[\d.]+ times the payload; value type 1`,
		},
		"matmul,stream": {
			tensorClass, `ok +memory, MiB +2560.0`, `nvmlGpmSampleGet +\d+ calls, median .* return codes 0`,
			`the energy counter +change`, `ok +gpu.workload.bottleneck +memory`, `class +compute_heavy`,
		},
		"shared":         {`compute \[\d+ \d+\]`, `both processes' utilization, % +\d`},
		"100ms":          {`profiling counters +[1-9]\d* of`, tensorClass},
		"default":        {tensorClass, `ok +energy per second`},
		"calls,slowdown": {`nvmlGpmMetricsGet +\d+ calls`, `the matmul +median`, `allocating and freeing +median`},
	} {
		t.Run(steps, func(t *testing.T) {
			t.Parallel()
			report, _, _ := checkHardware(t, cudaHost(t, "h100"), steps)
			assertMatches(t, report, want...)
			assert.NotContains(t, report, "did not finish")
		})
	}
}

func TestHardwareCheckKeepsTheDriversAnswers(t *testing.T) {
	t.Parallel()
	host := cudaHost(t, "h100", "h100")
	host.Change(func(w *sim.World) { w.GPUs[1].AddInstance(7) })
	report, answers, err := checkHardware(t, host, "survey")
	require.NoError(t, err)
	assertMatches(t, report, "is simulated", `ok +GPM samples +8 of 8`, `a MIG instance refuses .*GetPowerUsage \(3\)`)
	assertMatches(t, answers, `"nvmlDeviceGetFieldValues","argument":"82","return":0,.*"number":41,"type":1,"bytes":"29000000`,
		`"nvmlDeviceGetFieldValues","argument":"200","return":3`, `"nvmlDeviceGetTotalEccErrors",.*"return":13`)
}

func TestHardwareCheckAsAnotherUser(t *testing.T) {
	t.Parallel()
	testkit.Need(t, os.Geteuid() == 0, "root")
	report, _, _ := checkHardware(t, cudaHost(t, "h100"), "unprivileged")
	assertMatches(t, report, `GPM samples without root +return codes 0`, `ok +gpu.workload.class +tensor_heavy_compute`)
}

func TestHardwareCheckBesideDCGM(t *testing.T) {
	t.Parallel()
	host := withDCGM(t, "h100")
	stop, err := host.ServeCUDA()
	require.NoError(t, err)
	defer func() { assert.NoError(t, stop()) }()
	report, _, _ := checkHardware(t, host, "dcgm")
	assertMatches(t, report, `ok +gpu.workload.class +tensor_heavy_compute`, `DCGM's own values`)
}

func TestHardwareCheckFails(t *testing.T) {
	t.Parallel()
	t.Run("when every GPM sample is refused", func(t *testing.T) {
		t.Parallel()
		host := cudaHost(t, "h100")
		host.Change(func(w *sim.World) { w.GPUs[0].Returns["GpmSampleGet"] = sim.NoPermission })
		report, answers, err := checkHardware(t, host, "matmul")
		assert.Error(t, err)
		assertMatches(t, report, `FAIL +GPM samples +0 of 8 succeeded; return codes 4`, `FAIL +gpu.workload.class +unknown`)
		assert.Contains(t, answers, `"symbol":"nvmlGpmSampleGet","return":4`)
	})
	t.Run("on one load and goes on", func(t *testing.T) {
		t.Parallel()
		report, _, err := checkHardware(t, cudaHost(t, "h100"), "matmul,stream", "GPUSIM_CUDA_FAILS=matmul")
		assert.Error(t, err)
		assertMatches(t, report, `FAIL .*the matmul load stopped.*cuLaunchKernel gives CUDA error 700`, `ok +gpu.workload.bottleneck +memory`)
	})
	t.Run("when nvidia-smi disagrees", func(t *testing.T) {
		t.Parallel()
		host := cudaHost(t, "a100")
		require.NoError(t, host.Install("nvidia-smi", "echo 9999, 0, 70, 33"))
		report, _, err := checkHardware(t, host, "stream")
		assert.Error(t, err)
		assertMatches(t, report, `FAIL +memory, MiB +2560.0, against 9999.0`, "not checked: no profiling counters")
	})
}
