package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func loadReport(t *testing.T, path string) *report.Report {
	t.Helper()
	r, err := report.Load(path)
	require.NoError(t, err)
	return r
}

// reportOf runs `gpuproc report`, and returns its JSON and its full text.
func reportOf(t *testing.T, host *testkit.Host, args ...string) (*report.Report, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "report.json")
	text, stderr, err := outcome(t, gpuproc(t, host, append([]string{"report", "--full", "--json", path}, args...)...))
	require.NoError(t, err)
	if slices.Contains(args, "--") { // The text of a watched command's report follows the command's own output, on standard error.
		text += stderr
	}
	return loadReport(t, path), text
}

// watching starts a report whose command says its PID and then waits until end is called.
func watching(t *testing.T, host *testkit.Host, script string, flags ...string) (p *testkit.Process, end func() error) {
	t.Helper()
	cmd := gpuproc(t, host,
		append(append([]string{"report"}, flags...), "--", "sh", "-c", script+"\n"+`echo "running $$"; read -r line || true`)...)
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	p = testkit.Start(t, cmd)
	p.Await("running ")
	return p, func() error { _ = input.Close(); return p.Wait() }
}

func figureOf(r *report.Report, key string) float64 {
	return append(r.Summary, r.Cost...).Get(key).Value
}

// At 400 W and 1000 tokens a second, 1000 tokens cost 400 J and one GPU-second.
func TestThreeSourcesAgreeWithPaperAndWithPrometheus(t *testing.T) {
	host, listen, dir := testkit.NewHost(t, "h100", "h100"), testkit.Address(t), t.TempDir()
	engine, worker := host.Engine("org/model")
	neighbour, other := host.Engine("org/model")
	worker.On(0, 4096, training)
	other.On(1, 1000, training)
	host.Change(func(w *sim.World) { w.GPUs[0].Watts, w.GPUs[1].Watts = 400, 700 })
	engine.Serve(sim.Serving{})
	neighbour.Serve(sim.Serving{Tokens: 9000})
	collector := testkit.Shipped(t, host, "inference.yaml", []string{"GPUPROC_LISTEN=" + listen},
		"exporters::file::path: "+dir+"/run.jsonl", "service::pipelines::metrics::exporters: [prometheus, file]")
	prometheus := testkit.StartPrometheus(t, dir, listen)
	ours := fmt.Sprintf(`{server_port="%d"}`, engine.Port)
	prometheus.Await("count_over_time(inference_requests_total" + ours + "[1m]) > 3")

	choice := fmt.Sprint("--endpoint=localhost:", engine.Port)
	from := time.Now()
	_, end := watching(t, host, "", choice, "--json", dir+"/live.json")
	engine.Serve(sim.Serving{Tokens: 1000, Waiting: 2, KVCache: 40})
	time.Sleep(12 * time.Second)
	engine.Serve(sim.Serving{})
	require.NoError(t, end())
	to := time.Now()
	prometheus.Await(fmt.Sprintf("timestamp(inference_requests_total%s) > %d", ours, to.Unix()+2))
	require.NoError(t, collector.Stop())

	live := loadReport(t, dir+"/live.json")
	recorded, _ := reportOf(t, nil, choice, "--recording", dir+"/run.jsonl")
	stored, _ := reportOf(t, nil, choice, "--prometheus", prometheus.URL, "--from", from.Format(time.RFC3339Nano), "--to",
		to.Format(time.RFC3339Nano))
	for _, r := range []*report.Report{live, recorded, stored} {
		require.Len(t, r.Summary, len(report.SummaryKeys), r.Source)
		for key, want := range map[string]float64{
			"joules_per_1000_output_tokens": 400, "gpu_seconds_per_1000_output_tokens": 1, "output_tokens_per_second": 1000,
			"avg_real_utilization": 0.6225,
			"avg_prompt_tokens":    200, "avg_request_latency": 2.06, "avg_queue_length": 2, "avg_kv_cache_utilization": 0.4,
		} {
			assert.InEpsilon(t, want, figureOf(r, key), 0.07, "%s from %s", key, r.Source)
		}
		for _, key := range []string{"output_tokens", "total_requests", "p90_request_latency", "median_time_to_first_token"} {
			assert.InDelta(t, figureOf(live, key), figureOf(r, key), 1e-6, "%s from %s", key, r.Source)
		}
		require.Len(t, r.GPUs, 1)
		assert.Equal(t, testkit.UUID(0), r.GPUs[0].ID)
		assert.Equal(t, []report.Process{{PID: worker.ID, Title: "VLLM::EngineCore", GPU: "0", Peak: 4 * sim.GiB}}, r.Processes)
		assert.Equal(t, "tensor_heavy_compute", r.Classes[0].Key)
		assert.Empty(t, r.Startup, "it was not seen from its launch")
	}

	// Between two of its own scrapes, Prometheus has nothing to extrapolate.
	scrape := func(at time.Time) time.Time {
		return time.UnixMilli(int64(0.5 + 1000*prometheus.Query("timestamp(inference_requests_total"+ours+")", at)[0].Value))
	}
	a, b := scrape(from.Add(5*time.Second)), scrape(from.Add(11*time.Second))
	part, _ := reportOf(t, nil, choice, "--prometheus", prometheus.URL, "--from", a.Format(time.RFC3339Nano), "--to",
		b.Format(time.RFC3339Nano))
	window := fmt.Sprintf("[%dms]", b.Sub(a).Milliseconds())
	for key, query := range map[string]string{
		"output_tokens":       `sum(increase(inference_tokens_total{gen_ai_token_type="output",` + ours[1:] + window + "))",
		"requests_per_second": "sum(rate(gen_ai_server_request_duration_seconds_count" + ours + window + "))",
		"p99_request_latency": "histogram_quantile(0.99, sum by (le) (rate(gen_ai_server_request_duration_seconds_bucket" +
			ours + window + ")))",
		"p90_time_to_first_token": "histogram_quantile(0.9, sum by (le) (rate(gen_ai_server_time_to_first_token_seconds_bucket" +
			ours + window + ")))",
	} {
		assert.InEpsilon(t, prometheus.Query(query, b)[0].Value, figureOf(part, key), 1e-5, key)
	}
	// Prometheus takes a scraped value to be as new as its scrape. The report knows when it was collected.
	assert.InEpsilon(t, 400*b.Sub(a).Seconds(), figureOf(part, "joules"), 0.01)
}

func TestARunBetweenTwoEnginesIsKept(t *testing.T) {
	host := testkit.NewHost(t, "h100")
	first, _ := host.Engine("a")
	second, _ := host.Engine("b")
	first.Serve(sim.Serving{Tokens: 500})
	second.Serve(sim.Serving{Tokens: 900})
	cmd := gpuproc(t, host, "report", "--", "sleep", "3")
	cmd.Env = append(cmd.Env, "TMPDIR="+t.TempDir())
	complaint := refuse(t, cmd)
	assert.Contains(t, complaint, fmt.Sprint("--endpoint 127.0.0.1:", second.Port))
	r, _ := reportOf(t, nil, "--recording", regexp.MustCompile(`--recording (\S+)`).FindStringSubmatch(complaint)[1],
		"--endpoint", fmt.Sprint("localhost:", first.Port))
	assert.Equal(t, "a", r.Engine.Model)
	assert.Contains(t, r.Absent["joules_per_1000_output_tokens"], "--gpus")
}

func TestTheReportOfACommandThatLaunchesARealEngine(t *testing.T) {
	host, address, path := testkit.NewHost(t, "h100"), testkit.Address(t), t.TempDir()+"/report.json"
	bystander, _ := host.Engine("another")
	bystander.Serve(sim.Serving{Tokens: 100})
	server := strings.Join(llamaServer(t, "--port", strings.TrimPrefix(address, "127.0.0.1:")), " ")
	_, end := watching(t, host, server+" >/dev/null 2>&1 & trap 'kill $!' EXIT", "--json", path)
	testkit.Eventually(t, "the engine", func() bool { return strings.Contains(testkit.Get("http://"+address+"/health"), "ok") })
	complete(t, address, 40)
	time.Sleep(4 * time.Second)
	require.NoError(t, end())
	r := loadReport(t, path)
	assert.Equal(t, "llama_cpp", r.Engine.Name)
	assert.Equal(t, 40.0, figureOf(r, "output_tokens"), "tokens from before the first scrape count too")
	assert.Equal(t, "the engine does not report it", r.Absent["avg_request_latency"])
}

func TestStartUpPhasesAndThePage(t *testing.T) {
	t.Parallel()
	html := filepath.Join(t.TempDir(), "report.html")
	r, text := reportOf(t, nil, "--recording", sample, "--html", html, "--stage", "<i>late=38s..44s")
	require.Len(t, r.Startup, 5)
	for i, want := range []struct {
		seconds  float64
		resource string
	}{{7, "CPU"}, {7, "disk"}, {4, "PCIe"}, {12, "CPU"}} { // as engine-startup.yaml has them
		assert.InDelta(t, want.seconds, *r.Startup[i].Seconds, 1.6, r.Startup[i].Name)
		assert.Equal(t, want.resource, r.Startup[i].Resource, r.Startup[i].Name)
	}
	assert.InEpsilon(t, 2400, figureOf(r, "output_tokens_per_second"), 0.01, "start-up does not count")
	assert.InEpsilon(t, 2400, r.Stages[0].Summary.Get("output_tokens_per_second").Value, 0.01)
	testkit.Golden(t, "report.txt", text)
	starved, _ := reportOf(t, nil, "--recording", sample, "--job", "4242")
	assert.Equal(t, "data_loading", starved.Limit.Cause)

	page := testkit.NewBrowser(t, 1200, 1700, "file://"+html)
	page.Await("body", `(?s)SIMULATED.*joules per 1,000 output tokens.*Tokens per second.*<i>late.*reading weights`)
	assert.Equal(t, "11 0",
		page.Eval(`document.querySelectorAll("svg").length + " " + document.querySelectorAll("i, script, [src], [href]").length`))
	page.Picture("report")
}

func TestWatchingAJob(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100", "h100")
	host.RunSpec(sim.Spec{Command: []string{"python3", "a.py"}, Env: []string{"SLURM_JOB_ID=7"}}).On(1, 100, training)
	host.Run("python3", "b.py").On(0, 100, training)
	host.Change(func(w *sim.World) { w.GPUs[1].ClockReasons = 0x40 })
	r, _ := reportOf(t, host, "--job", "7", "--duration", "2s", "--discover=false")
	assert.Equal(t, "throttling", r.Limit.Cause)
	assert.Equal(t, "1", r.GPUs[0].Name)
}

func TestTheCommandsStatusSignalsAndPayloadsPassThrough(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100")
	for script, want := range map[string]int{"exit 3": 3, "kill -KILL $$": -1} {
		cmd := gpuproc(t, host, "report", "--discover=false", "--", "sh", "-c", script)
		_, stderr, _ := outcome(t, cmd)
		assert.Equal(t, want, cmd.ProcessState.ExitCode())
		assert.Contains(t, stderr, "Cannot tell")
	}
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGUSR1} {
		p, _ := watching(t, host, "trap 'exit 9' TERM USR1", "--discover=false")
		require.NoError(t, p.Cmd.Process.Signal(signal))
		require.Error(t, p.Wait())
		assert.Equal(t, 9, p.Cmd.ProcessState.ExitCode())
	}
	r, text := reportOf(t, host, "--discover=false", "--payloads", "--", "cat", file(t, rayLog))
	assert.True(t, strings.HasPrefix(text, rayLog))
	require.Len(t, r.Payloads, 2)
	assert.Equal(t, 0.25, r.Payloads[1].Figures.Get("physical_to_logical").Value)
	assert.Contains(t, text, "6 payload lines were malformed or dropped")
}

const clientSummary = `{"load_summary": {"count": 9}, "successes": {"count": 8, "prompt_len": {"mean": 201.5}, "output_len": {"mean": 99},
	"latency": {"request_latency": {"mean": 2.25, "median": 2.2, "p90": 2.5, "p99": 3}, "time_to_first_token": null},
	"throughput": {"output_tokens_per_sec": 2345}}}`

func TestAnUnreachablePrometheusIsOneMessageAndAFallback(t *testing.T) {
	t.Parallel()
	client := file(t, "\ufeff"+clientSummary)
	base := []string{"report", "--prometheus", "http://user:abc123@" + testkit.Address(t), "--from", "2026-01-01T00:00:00Z",
		"--to", "2026-01-02T00:00:00Z"}
	stdout, stderr, err := outcome(t, gpuproc(t, nil, append(base, "--requests", client)...))
	require.NoError(t, err)
	assert.Regexp(t, `^gpuproc: the Prometheus at .* cannot be read: .*client's values alone\n$`, stderr)
	assert.Regexp(t, `Output tokens per second +2345\n`, stdout)
	assert.NotContains(t, stdout+stderr+refuse(t, gpuproc(t, nil, base...)), "abc123")

	recorded, _ := reportOf(t, nil, "--recording", sample)
	base[4], base[6] = recorded.From.Format(time.RFC3339Nano), recorded.To.Format(time.RFC3339Nano)
	stdout, stderr, err = outcome(t, gpuproc(t, nil, append(base, "--requests", client, "--recording", sample)...))
	require.NoError(t, err)
	assert.Equal(t, 1, strings.Count(stderr, "\n"))
	assert.Regexp(t, `Mean request latency +2\.06 s +2\.25 s\n`, stdout)
}

// Reports that users have stored must stay readable, so this file never changes.
func TestComparingWithAStoredReport(t *testing.T) {
	t.Parallel()
	_, text := reportOf(t, nil, "--recording", sample, "--compare", "testdata/report-v1.json")
	assert.Regexp(t, `(?s)Changes.* avg_request_latency +4\.12 s +2\.06 s +-50\.0%`, text)
	assert.NotRegexp(t, `(?s)Changes.*avg_time_to_first_token.*\nCost\n`, text)
}

func TestReportsMistakesComeBeforeTheRun(t *testing.T) {
	t.Parallel()
	witness := filepath.Join(t.TempDir(), "ran")
	for flags, want := range map[string]string{
		"":                                      "give a source",
		"--json /nowhere/r.json RUN":            "give a file that you can write",
		"--compare " + sample + " RUN":          "give a file that `gpuproc report --json` wrote",
		"--stage warm RUN":                      "not NAME=START..END",
		"--stage a=9s..3s RUN":                  "does not end after it starts",
		"--record " + sample + " RUN":           "record to a new file",
		"--recording " + sample + " RUN":        "leave them out",
		"--prometheus localhost:1":              "needs a time range",
		"--from yesterday --recording x":        "is no time; use such as",
		"--from -1s --recording " + sample:      "the data runs from",
		"--job 1 --recording " + sample:         "no engine and no GPU fits",
		"--endpoint x:1 --recording " + sample:  "no engine on port 1.*--endpoint 127.0.0.1",
		"--stage a=0s..1s --stage a=1s..2s RUN": "two stages are named",
		"--fail-if jouls>1 RUN":                 "no key of the cost",
		"--fail-if joules>+5% RUN":              "add --compare",
		"--fail-if cost>5 RUN":                  "add --price",
		"--price -1 RUN":                        "no price",
		"--json both --html ./both RUN":         "would overwrite",
		"-- no-such-program":                    "not found",
	} {
		assert.Regexp(t, "(?s)"+want,
			refuse(t, gpuproc(t, nil, strings.Fields("report "+strings.Replace(flags, "RUN", "-- touch "+witness, 1))...)))
	}
	_, err := os.Stat(witness)
	assert.ErrorIs(t, err, os.ErrNotExist)
}
