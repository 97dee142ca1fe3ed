package accounting

import (
	"cmp"
	"os"
	"regexp"
	"strconv"
	"strings"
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
	demo.Await("Ctrl-C")

	gpus := ask(t, nil, "gpus", "--prometheus", server.URL)
	assert.Subset(t, states(gpus), []string{"free", "allocated", "broken", "degraded", "silent", "partitioned"})
	assert.Equal(t, 48, gpus.by(func(r row) string { return r.State })["broken"].Xid)
	top := testkit.Start(t, testkit.Command(nil, testkit.Binary(t, "gpuproc"), "top", "--once", "--prometheus", server.URL))
	require.NoError(t, top.Wait())
	assert.Contains(t, top.Output(), "No data comes from gpu008 any more.")
	assert.Contains(t, testkit.Get(server.URL+"/api/v1/rules"), "GPUAllocatedButIdle")
	bill := strings.Fields(regexp.MustCompile(`usage --by account .*`).FindString(demo.Output()))
	rows := ask(t, nil, append(bill, "--prometheus", server.URL)...).Rows
	require.Len(t, rows, 5)
	for _, r := range rows {
		printed := regexp.MustCompile(regexp.QuoteMeta(cmp.Or(r.Account, "(none)")) + ` +([\d.]+)\n`).FindStringSubmatch(demo.Output())
		require.NotNil(t, printed, r.Account)
		truth, _ := strconv.ParseFloat(printed[1], 64)
		assert.InEpsilon(t, truth, r.Hours, 0.02, r.Account)
	}
	jobs := ask(t, nil, "jobs", "--prometheus", server.URL)
	assert.Equal(t, "running", jobs.by(keys["job"].ofRow)[clustersim.DemoJob].State)
	assert.InEpsilon(t, 6, jobs.by(keys["job"].ofRow)[clustersim.DemoRequeued].Hours, 0.01)
	assert.NotEmpty(t, jobs.Rows[0].Reason)
	assert.True(t, jobs.Simulated)
	assert.Contains(t, jobs.kinds(), "straggler")
	assert.NotContains(t, ask(t, nil, "jobs", "--idle-for", "1h", "--prometheus", server.URL).kinds(), "straggler", "its job is not listed")

	second := command()
	require.Error(t, second.Wait())
	assert.Contains(t, second.Output(), "choose another address")
	require.NoError(t, demo.Stop())
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}
