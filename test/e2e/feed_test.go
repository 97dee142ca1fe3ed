package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// The views' other tests run on this host and on files.
func TestEveryViewRunsOnACollectorAndOnAPrometheus(t *testing.T) {
	t.Parallel()
	addresses := map[string]string{}
	for _, name := range []string{"alpha", "beta"} {
		host := testkit.NewHost(t, "h100")
		host.Run("python3", name+".py").On(0, 2048, training)
		addresses[name] = testkit.Address(t)
		testkit.Shipped(t, host, "default.yaml", []string{"GPUPROC_LISTEN=" + addresses[name], "GPUPROC_INTERVAL=1s"},
			"receivers::gpuproc::host_name: "+name)
	}
	prometheus := testkit.StartPrometheus(t, t.TempDir(), addresses["alpha"], addresses["beta"])
	prometheus.Await(`count(count_over_time(gpu_real_utilization_ratio[1m]) > 6) == 2`)

	const alpha = `(?s)alpha.*62%.*tensor-heavy compute.*alpha\.py`
	assert.Regexp(t, alpha, succeed(t, gpuproc(t, nil, "top", "--once", "--connect", addresses["alpha"])))
	assert.Regexp(t, alpha+`.*beta.*beta\.py`, succeed(t, gpuproc(t, nil, "top", "--once", "--prometheus", prometheus.URL)))
	assert.NotContains(t, succeed(t, gpuproc(t, nil, "top", "--once", "--prometheus", prometheus.URL, "--host", "beta")), "alpha")

	terminal := testkit.NewTerminal(t, 120, 30, gpuproc(t, nil, "top", "--prometheus", prometheus.URL))
	terminal.Await(`2 hosts(?s:.*)\nalpha .*\nbeta `)
	terminal.Press("]")
	terminal.Await(`\[ \] 2 hosts(?s:.*)beta\.py`)

	for flag, address := range map[string]string{"--connect": addresses["alpha"], "--prometheus": prometheus.URL} {
		page := testkit.Address(t)
		testkit.Start(t, gpuproc(t, nil, "monitor", flag, address, "--port", strings.TrimPrefix(page, "127.0.0.1:")))
		testkit.AwaitText(t, `dynamo_gpu_memory_used_gib\{.*\} 2\n`, func() string { return testkit.Get("http://" + page + "/metrics") })
	}

	// The collector is scraped twice per collection, which must not make its counters seem to rest and leap.
	from := time.Now()
	watched, _ := reportOf(t, nil, "--connect", addresses["alpha"], "--duration", "4s")
	stored, _ := reportOf(t, nil, "--prometheus", prometheus.URL, "--host", "alpha", "--from", from.Format(time.RFC3339Nano))
	for _, r := range []*report.Report{watched, stored} {
		watts := r.GPUs[0].Figures.Get("avg_watts").Value
		assert.Greater(t, watts, 100.0, r.Source)
		assert.InEpsilon(t, watts, figureOf(r, "joules")/figureOf(r, "seconds"), 0.1, r.Source)
	}
}
