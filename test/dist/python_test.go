//go:build dist

package dist

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// withWheel runs a script of testdata in a directory, with a Python whose environment has the wheel and is not on the PATH.
func withWheel(t *testing.T, venv, dir string, args ...string) (stdout, stderr string) {
	t.Helper()
	cmd := testkit.Command(testkit.NewHost(t, "h100", "h100").WithCUDA(), venv+"/bin/python", args...)
	cmd.Dir, cmd.Env = dir, append(cmd.Env, "HOME="+dir, "OMP_NUM_THREADS=1", "GLOO_SOCKET_IFNAME=lo", "HF_HUB_OFFLINE=1",
		"WANDB_MODE=offline", "WANDB_ERROR_REPORTING=false", "WANDB_CONSOLE=off")
	var errors strings.Builder
	cmd.Stderr = &errors
	out, err := cmd.Output()
	require.NoError(t, err, errors.String())
	return string(out), errors.String()
}

func TestThePythonPackage(t *testing.T) {
	venv := filepath.Join(t.TempDir(), "venv")
	shell(t, `"$1" -m venv --system-site-packages "$2"; "$2/bin/pip" install --no-index gpuproc-*.whl`,
		testkit.Path(".tools/trackers/bin/python"), venv)
	script := testkit.Path("test/dist/testdata/trainers.py")
	for name, c := range map[string]struct {
		args   []string
		ranks  int
		prefix string
	}{
		"Lightning on two ranks": {[]string{script, "lightning", "2"}, 2, "gpuproc/"},
		"transformers":           {[]string{script, "transformers", "1"}, 1, "train/gpuproc/"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			_, stderr := withWheel(t, venv, dir, c.args...)
			assertTrained(t, dir+"/result.json", stderr, c.ranks, c.prefix)
		})
	}
	t.Run("a notebook", func(t *testing.T) {
		t.Parallel()
		stdout, _ := withWheel(t, venv, t.TempDir(), testkit.Path("test/dist/testdata/notebook.py"),
			"import gpuproc, simgpu\nsimgpu.hold(1000)",
			"%%gpuproc run\nfor i in range(20):\n    simgpu.launch('transformer', 0.1)\n    simgpu.synchronize()\n    run.step()\ni + 1",
			"run.report['cost']['steps']", "run", "%%gpuproc\n1 / 0")
		type output struct {
			Data  map[string]string
			Ename string
		}
		var cells []map[string]output
		require.NoError(t, json.Unmarshal([]byte(stdout), &cells))
		shown := cells[1]["display_data"].Data
		assert.Contains(t, shown["text/html"], "<iframe")
		assert.Contains(t, shown["text/plain"], "compute")
		assert.Equal(t, "20", cells[1]["execute_result"].Data["text/plain"], "the cell's own value")
		assert.Equal(t, "20", cells[2]["execute_result"].Data["text/plain"])
		assert.Equal(t, shown, cells[3]["execute_result"].Data)
		assert.Equal(t, "ZeroDivisionError", cells[4]["error"].Ename)
	})
}

func assertTrained(t *testing.T, path, stderr string, ranks int, prefix string) {
	t.Helper()
	var result struct {
		Text   string
		Report struct {
			Cost, Budget map[string]float64
			GPUs         []any
			Stages       []struct{ Name string }
		}
		Loggers []map[string][]float64
	}
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &result))
	r := result.Report
	require.Len(t, r.GPUs, ranks, stderr)
	assert.Equal(t, 1, strings.Count(stderr, result.Text), "the verdict is printed once")
	assert.EqualValues(t, 12, r.Cost["steps"])
	assert.EqualValues(t, 12*2*32*ranks, r.Cost["tokens"])
	assert.Equal(t, []struct{ Name string }{{"train"}, {"eval"}}, r.Stages)
	require.Len(t, result.Loggers, 2)
	for _, logged := range result.Loggers {
		for name, whole := range map[string]float64{
			"budget/compute": r.Budget["compute"] / r.Cost["gpu_seconds"], "flop_utilization": r.Cost["avg_flop_utilization"],
			"watts": r.Cost["joules"] / r.Cost["seconds"], "joules_per_step": r.Cost["joules_per_step"],
		} {
			values := logged[prefix+name]
			require.GreaterOrEqual(t, len(values), 2, "%s is logged during the run and at its end: %v", name, logged)
			assert.InEpsilon(t, whole, values[len(values)-1], 0.001, name)
		}
	}
}
