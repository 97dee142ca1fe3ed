package accounting

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/clustersim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func TestTheDemoClusterHasSomethingForEachCommand(t *testing.T) {
	address, dir := testkit.Address(t), t.TempDir()
	command := func() *testkit.Process {
		return testkit.Start(t, testkit.Command(nil, "env", "TMPDIR="+dir,
			testkit.Binary(t, "gpusim-cluster"), testkit.Program(t, "prometheus"), address))
	}
	demo := command()
	// Loading takes a busy machine longer than one wait allows.
	server := &testkit.Prometheus{URL: "http://" + address}
	for _, host := range []string{"gpu001", "gpu002", "gpu003", "gpu004", "gpu006"} {
		testkit.AwaitText(t, host, func() string { return testkit.Get(server.URL + "/api/v1/label/instance/values") })
	}
	demo.Await("GPUPROC_PROMETHEUS=" + server.URL)

	assert.Subset(t, states(ask(t, nil, "gpus", "--prometheus", server.URL)), []string{"free", "allocated", "broken", "degraded", "silent"})
	jobs := ask(t, nil, "jobs", "--prometheus", server.URL)
	assert.Equal(t, "running", jobs.by(keys["job"].ofRow)[clustersim.DemoJob].State)
	assert.NotEmpty(t, jobs.Rows[0].Reason)
	assert.True(t, jobs.Simulated)

	second := command()
	require.Error(t, second.Wait())
	assert.Contains(t, second.Output(), "choose another address")
	require.NoError(t, demo.Stop())
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}
