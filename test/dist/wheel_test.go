//go:build dist

package dist

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func TestPipInstallsAndRemovesTheWheel(t *testing.T) {
	venv := filepath.Join(t.TempDir(), "venv")
	shell(t, `"$1" -m venv "$2"; "$2/bin/pip" install --no-index gpuproc-*-manylinux_2_17_*.whl`,
		testkit.Path(".tools/wheel/bin/python"), venv)

	host := testkit.NewHost(t, "h100")
	host.Run("python3", "train.py").On(0, 1, sim.Load{Utilization: 98, SM: 72, Tensor: 55, DRAM: 40})
	out, err := testkit.Command(host, venv+"/bin/gpuproc", "top", "--once").Output()
	require.NoError(t, err)
	assert.Contains(t, string(out), "tensor-heavy compute")
	shell(t, `"$1/bin/otelcol-gpu" validate --config "$1/share/gpuproc/configs/default.yaml"`, venv)

	shell(t, `"$1/bin/pip" uninstall --yes gpuproc`, venv)
	assert.NoFileExists(t, venv+"/bin/gpuproc")
	assert.NoFileExists(t, venv+"/share/gpuproc/configs/default.yaml")
}

func TestTheWheelIsFitForPyPI(t *testing.T) {
	shell(t, `"$1" check --strict gpuproc-*.whl`, testkit.Path(".tools/wheel/bin/twine"))
	assert.Empty(t, shell(t, `find . -name 'gpuproc-*.whl' -size +95M`), "PyPI takes files of 100 MB")
}

func TestAnOldPipInstallsAWheelThatWatches(t *testing.T) {
	python, target := testkit.Path(".tools/old-pip/bin/python"), t.TempDir()
	log := shell(t, `"$1" -m pip --version; "$1" -m pip install --no-index --target "$2" gpuproc-*.whl`, python, target)
	assert.Contains(t, log, "pip 20.0.")
	assert.FileExists(t, target+"/gpuproc/py.typed")
	cmd := testkit.Command(testkit.NewHost(t, "h100"), python, "-c", `
import gpuproc, time
with gpuproc.watch() as run:
    time.sleep(1)
print(run.report["format"])`)
	cmd.Dir = target
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Equal(t, "gpuproc-report\n", string(out))
}
