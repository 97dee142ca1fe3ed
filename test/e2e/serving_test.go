package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/testing/batch"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func TestAStallShowsInTopJobAndAGate(t *testing.T) {
	host, listen, dir := testkit.NewHost(t, "h100"), testkit.Address(t), t.TempDir()
	require.NoError(t, host.SetSlurmJobs(sim.SlurmJob{ID: 7, User: "ada", GPUs: []int{0}}))
	engine, worker := host.Engine("org/model", "SLURM_JOB_ID=7")
	place := func(load sim.Load) { worker.On(0, 70000, load) }
	place(sim.Load{Utilization: 96, SM: 66, Tensor: 11, DRAM: 68})
	engine.Serve(sim.Serving{Tokens: 1000, KVCache: 50})
	endpoint := fmt.Sprint("--endpoint=localhost:", engine.Port)
	testkit.Shipped(t, host, "inference.yaml", []string{"GPUPROC_LISTEN=" + listen, "GPUPROC_INTERVAL=1s"},
		fmt.Sprintf("receivers::inference: {discover: false, collection_interval: 1s, endpoints: ['http://localhost:%d']}", engine.Port))
	prometheus := testkit.StartPrometheus(t, dir, listen)
	top := testkit.NewTerminal(t, 160, 40, gpuproc(t, host, "top", "--discover=false", endpoint))
	top.Await("bound by memory bandwidth")
	prometheus.Await(`count_over_time(gpu_allocation[5m]) > 20`)

	var job report.Report
	askJob := func() string {
		job = report.Report{}
		answer := succeed(t, gpuproc(t, nil, "job", "7", "--prometheus", prometheus.URL, "--price", "3.6", "--json"))
		require.NoError(t, json.Unmarshal([]byte(answer), &job))
		return job.Limit.Cause
	}
	require.Equal(t, "memory_bandwidth", askJob())
	assert.InEpsilon(t, 1, job.Cost.Get("cost_per_million_output_tokens").Value, 0.25, "%v", job.Marks)
	assert.Positive(t, job.Cost.Get("joules_per_1000_output_tokens").Value)

	_, end := watching(t, host, "", "--discover=false", endpoint, "--json", dir+"/r.json", "--fail-if", "output_tokens_per_second<900")
	time.Sleep(2 * time.Second)
	engine.Serve(sim.Serving{Stuck: 20, KVCache: 50})
	place(sim.Load{Utilization: 100, SM: 3})
	top.Await(": no token for (2|[3-9])[0-9]s")
	testkit.Eventually(t, "the job's stall", func() bool { return askJob() == "engine_stall" })
	var exit *exec.ExitError
	require.ErrorAs(t, end(), &exit)
	assert.Equal(t, 3, exit.ExitCode())
	assert.Equal(t, "engine_stall", loadReport(t, dir+"/r.json").Limit.Cause)
}

func TestARealEnginesValuesAreItsClientsOrMarked(t *testing.T) {
	host, address, dir := testkit.NewHost(t, "h100"), testkit.Address(t), t.TempDir()
	command := llamaServer(t, "--port", strings.TrimPrefix(address, "127.0.0.1:"))
	server := testkit.Start(t, testkit.Command(nil, command[0], command[1:]...))
	placeOn(host, 0, server.PID())
	testkit.Eventually(t, "the engine", func() bool { return strings.Contains(testkit.Get("http://"+address+"/health"), "ok") })
	_, end := watching(t, host, "", "--discover=false", "--endpoint", address,
		"--price", "2", "--json", dir+"/r.json", "--requests", dir+"/client.json")

	// Every prompt is the same, so the cache has nearly all of it.
	const prompt, answer = 100, 100
	ask := func() {
		body := fmt.Sprintf(`{"prompt": [1%s], "n_predict": %d, "ignore_eos": true, "grammar": "root ::= [a-z]*"}`,
			strings.Repeat(", 70", prompt-1), answer)
		response, err := http.Post("http://"+address+"/completion", "application/json", strings.NewReader(body))
		require.NoError(t, err)
		defer response.Body.Close()
		content, _ := io.ReadAll(response.Body)
		require.Contains(t, string(content), fmt.Sprintf(`"tokens_predicted":%d,`, answer))
	}
	time.Sleep(time.Second)
	ask()
	time.Sleep(4 * time.Second)
	began, requests := time.Now(), 0.0
	for ; time.Since(began) < 8*time.Second || requests < 20; requests++ {
		ask()
	}
	seconds := time.Since(began).Seconds()
	require.NoError(t, os.WriteFile(dir+"/client.json", fmt.Appendf(nil,
		`{"duration": %g, "completed": %g, "total_input_tokens": %g, "total_output_tokens": %g, "output_throughput": %g}`,
		seconds, requests, prompt*requests, answer*requests, answer*requests/seconds), 0o600))
	require.NoError(t, end())

	r := loadReport(t, dir+"/r.json")
	for key, want := range map[string]float64{
		"output_tokens": answer * requests, "output_tokens_per_second": answer * requests / seconds,
		"prompt_tokens_per_second":       prompt * requests / seconds,
		"cost_per_million_output_tokens": 2e6 / 3600 * seconds / (answer * requests),
		"cost_per_million_input_tokens":  2e6 / 3600 * seconds / (prompt * requests),
	} {
		t.Logf("%s is %g %v, and the client's %g", key, figureOf(r, key), r.Of(key), want)
		if len(r.Of(key)) == 0 {
			assert.InEpsilon(t, want, figureOf(r, key), 0.02, key)
		}
	}
	assert.InEpsilon(t, answer*requests/seconds, figureOf(r, "output_tokens_per_second"), 0.2, "the rest would make it a third lower")
	assert.InEpsilon(t, figureOf(r, "cost_per_million_output_tokens")*answer/prompt, figureOf(r, "cost_per_million_input_tokens"), 0.02)
}

func TestAnEngineThatRestartsIsOneOnThePage(t *testing.T) {
	var lines []string
	for second := range 30 {
		model, state := "served", "up"
		if second%10 < 4 {
			model, state = fmt.Sprint("on-its-command-line-", second/10), "loading"
		}
		at, status := 1.7e9+float64(second)/4, fmt.Sprintf("inference.status inference.engine=vllm server.address=127.0.0.1 server.port=8000 "+
			"inference.server.pid=%d gen_ai.request.model=%s inference.state=%s", 10+second/10, model, state)
		line, err := new(pmetric.JSONMarshaler).MarshalMetrics(batch.Of("node",
			batch.Point{Series: "hw.gpu.utilization hw.gpu.task=general hw.id=GPU-0 gpu.index=0", At: at, Value: 0.5},
			batch.Point{Series: status, At: at, Value: 1}))
		require.NoError(t, err)
		lines = append(lines, string(line)+"\n")
	}
	address := testkit.Address(t)
	monitor(t, nil, address, "--replay", recordingOf(t, lines))
	page := testkit.NewBrowser(t, 1280, 1400, "http://"+address)
	page.Await("#engines", "served")
	testkit.AwaitText(t, "^1$", func() string {
		return page.Eval(`document.querySelector("#engines").textContent.match(/vllm/g).length`)
	})
}
