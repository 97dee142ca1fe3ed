package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

const joulesPerTokens = "joules_per_1000_output_tokens"

func documentedCostQuery(t *testing.T) string {
	t.Helper()
	query, err := os.ReadFile(testkit.Path("docs/examples/joules-per-token.promql"))
	require.NoError(t, err)
	return strings.ReplaceAll(string(query), "[5m]", "[5s]")
}

// dashboardCostQuery returns the engine dashboard's cost per token, for an engine on the host a.
func dashboardCostQuery(t *testing.T, port int) (query string) {
	t.Helper()
	dashboard, err := os.ReadFile(testkit.Path("deploy/grafana/engine.json"))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(regexp.MustCompile(`"expr": (".*whole deployment.*")`).FindSubmatch(dashboard)[1], &query))
	variables := strings.NewReplacer("$__rate_interval", "5s", "$instance", "a", "$address", "localhost", "$port", strconv.Itoa(port))
	return variables.Replace(query)
}

// serveVLLM starts a simulated vLLM that makes 1,000 tokens a second.
func serveVLLM(t *testing.T, host *testkit.Host, env []string, flags ...string) *sim.Engine {
	t.Helper()
	engine, err := host.SpawnEngine(sim.Spec{Command: append([]string{"vllm", "serve", "m", "--port", "PORT"}, flags...), Env: env}, "m")
	require.NoError(t, err)
	t.Cleanup(engine.Exit)
	engine.Serve(sim.Serving{Tokens: 1000})
	return engine
}

func placeOn(host *testkit.Host, gpu, pid int) {
	host.Change(func(w *sim.World) { w.GPUs[gpu].Place(sim.Process{PID: pid, Memory: sim.GiB, Load: training}) })
}

// assertCostOfTwoGPUs compares the cost with the power of two GPUs, over 1,000 tokens a second.
func assertCostOfTwoGPUs(t *testing.T, r *report.Report) (watts float64) {
	t.Helper()
	require.Len(t, r.GPUs, 2)
	watts = r.GPUs[0].Figures.Get("avg_watts").Value + r.GPUs[1].Figures.Get("avg_watts").Value
	assert.InEpsilon(t, watts, r.Cost.Get(joulesPerTokens).Value, 0.2)
	assert.NotContains(t, fmt.Sprint(r.Notes), "cost is partial")
	return watts
}

func TestTwoHostsAreOneDeploymentInARealPrometheus(t *testing.T) {
	a, b, job := testkit.NewHost(t, "h100"), testkit.NewHost(t, "h100"), []string{"SLURM_JOB_ID=77"}
	head := serveVLLM(t, a, job, "--nnodes", "2")
	placeOn(a, 0, head.PID)
	follower := b.RunSpec(sim.Spec{Command: strings.Fields("vllm serve m --nnodes 2 --node-rank 1 --headless"), Env: job})
	follower.On(0, 1024, training)
	listenA, listenB := testkit.Address(t), testkit.Address(t)
	testkit.Shipped(t, a, "inference.yaml", []string{"GPUPROC_LISTEN=" + listenA}, "receivers::gpuproc::host_name: a",
		fmt.Sprintf("receivers::inference: {host_name: a, discover: false, endpoints: ['http://localhost:%d']}", head.Port))
	prometheus, query := testkit.StartPrometheus(t, t.TempDir(), listenA, listenB), documentedCostQuery(t)
	cost, _, _ := strings.Cut(query, "\nunless on")
	prometheus.Await(cost)
	assert.Empty(t, prometheus.Query(query, time.Now()), "the head's GPU alone is no cost")
	panel := dashboardCostQuery(t, head.Port)
	assert.Contains(t, prometheus.Await(panel)[0].Labels["cost"], "PARTIAL")

	// Both hosts are this machine, so the second one's discovery gets a /proc with its own server alone.
	root := testkit.HostRoot(t, map[*testkit.Job]string{follower: "0::/"}, nil)
	testkit.Shipped(t, b, "inference.yaml", []string{"GPUPROC_LISTEN=" + listenB}, "receivers::gpuproc::host_name: b",
		"receivers::inference::host_name: b", "receivers::inference::root_path: "+root)
	prometheus.Await(`count_over_time(process_gpu_energy_joules_total{instance="b"}[1m]) > 14`)
	joules := prometheus.Await(query)
	require.Len(t, joules, 1)
	shown := prometheus.Await(panel)[0]
	assert.Equal(t, "whole deployment", shown.Labels["cost"])
	assert.InEpsilon(t, joules[0].Value, shown.Value, 0.2)
	for _, choice := range [][]string{{"--job", "77"}, {"--endpoint", fmt.Sprint("localhost:", head.Port)}} {
		r, _ := reportOf(t, nil, append([]string{"--prometheus", prometheus.URL, "--from", "-6s"}, choice...)...)
		assert.InEpsilon(t, assertCostOfTwoGPUs(t, r), joules[0].Value, 0.25)
	}
}

// rayActors starts a Ray and two actors of the class that vLLM's workers have.
const rayActors = `
import os, sys, ray
ray.init(num_cpus=2, include_dashboard=False, object_store_memory=80 << 20, _node_ip_address="127.0.0.1", _temp_dir=sys.argv[1])
@ray.remote
class RayWorkerWrapper:
    def pid(self):
        return os.getpid()
actors = [RayWorkerWrapper.remote() for _ in range(2)]
print("actors", *ray.get([actor.pid.remote() for actor in actors]), "ready", flush=True)
sys.stdin.read()
`

func TestWorkersOnARealRayAreTheEngines(t *testing.T) {
	python := testkit.Path(".tools/ray/bin/python")
	_, err := os.Stat(testkit.Path(".tools/ray/bin/ray"))
	testkit.Need(t, err == nil, "ray")
	testkit.NeedRoot(t)
	// Ray's sockets need a short path, and it gets a network of its own, since it listens on every address.
	dir, err := os.MkdirTemp("", "ray")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	cmd := testkit.Command(nil, "unshare", "--net", "sh", "-c", `"$0" link set lo up && exec "$@"`,
		testkit.Program(t, "ip"), python, "-c", rayActors, dir)
	cmd.Env = append(cmd.Env, "RAY_USAGE_STATS_ENABLED=0")
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	ray := testkit.Start(t, cmd)
	t.Cleanup(func() { _ = input.Close(); _ = ray.Wait() })
	ray.Await(" ready")

	host := testkit.NewHost(t, "h100", "h100", "h100")
	for gpu, pid := range regexp.MustCompile(`actors (\d+) (\d+)`).FindStringSubmatch(ray.Output())[1:] {
		number, _ := strconv.Atoi(pid)
		placeOn(host, gpu, number)
	}
	host.Run("python3", "train.py").On(2, 1024, training)
	engine := serveVLLM(t, host, nil, "--distributed-executor-backend", "ray", "--tensor-parallel-size", "2")
	r, _ := reportOf(t, host, "--duration", "4s", "--endpoint", fmt.Sprint("localhost:", engine.Port))
	watts, listen := assertCostOfTwoGPUs(t, r), testkit.Address(t)

	testkit.Shipped(t, host, "inference.yaml", []string{"GPUPROC_LISTEN=" + listen},
		fmt.Sprintf("receivers::inference: {discover: false, endpoints: ['http://localhost:%d']}", engine.Port))
	prometheus := testkit.StartPrometheus(t, t.TempDir(), listen)
	prometheus.Await(fmt.Sprintf("abs((%s) / %g - 1) < 0.1", documentedCostQuery(t), watts))
}

func TestDiscoveryLeavesASleepingEngineAsleep(t *testing.T) {
	address := testkit.Address(t)
	command := llamaServer(t, "--port", strings.TrimPrefix(address, "127.0.0.1:"), "--sleep-idle-seconds", "2")
	server := testkit.Start(t, testkit.Command(nil, command[0], command[1:]...))
	c := scrapeEngines(t, "discover: true")
	c.With("inference.status", "inference.server.pid", strconv.Itoa(server.PID()), "inference.state", "no_metrics")
	sleeps := func() bool { return strings.Contains(testkit.Get("http://"+address+"/props"), `"is_sleeping":true`) }
	testkit.Eventually(t, "its sleep", sleeps)
	c.After(10)
	assert.True(t, sleeps())
	assert.Equal(t, 1, strings.Count(c.Output(), "It is left alone."))
}

func TestAPortInAFileIsFound(t *testing.T) {
	engine, config := noteRequests(t, "vllm:num_requests_running 1\n"), t.TempDir()+"/c.yaml"
	require.NoError(t, os.WriteFile(config, []byte("port: "+engine.port+"\n"), 0o600))
	_, err := testkit.NewHost(t).SpawnHolding(sim.Spec{Command: []string{"vllm", "serve", "m", "--config", config}}, engine.listener)
	require.NoError(t, err)
	scrapeEngines(t, "discover: true").With("inference.requests.running", "server.port", engine.port)
}

func TestTheZerosOfAnEngineWithoutStatisticsAreLeftOut(t *testing.T) {
	engine := noteRequests(t, "vllm_omni:num_requests_running 0\nvllm_omni:generation_tokens_total 0\n")
	command := []string{"vllm", "serve", "m", "--omni", "--port", engine.port}
	_, err := testkit.NewHost(t).SpawnHolding(sim.Spec{Command: command}, engine.listener)
	require.NoError(t, err)
	c := scrapeEngines(t, "discover: true")
	c.With("inference.status", "server.port", engine.port, "inference.state", "no_metrics")
	c.After(2)
	assert.Empty(t, c.All().Named("inference.tokens", "server.port", engine.port))
	assert.Contains(t, c.Output(), "--log-stats")
}

// generate keeps some clients busy for a time, and returns the tokens that they were given and how long that took.
func generate(t *testing.T, address string, clients int, length time.Duration) (tokens, seconds float64) {
	body := fmt.Sprintf(completionRequest, 200)
	var all sync.WaitGroup
	var mu sync.Mutex
	began := time.Now()
	for range clients {
		all.Go(func() {
			for time.Since(began) < length {
				response, err := http.Post("http://"+address+"/completion", "application/json", strings.NewReader(body))
				if !assert.NoError(t, err) {
					return
				}
				var answer struct {
					Tokens float64 `json:"tokens_predicted"`
				}
				content, _ := io.ReadAll(response.Body)
				assert.NoError(t, response.Body.Close())
				assert.NoError(t, json.Unmarshal(content, &answer))
				mu.Lock()
				tokens += answer.Tokens
				mu.Unlock()
			}
		})
	}
	all.Wait()
	return tokens, time.Since(began).Seconds()
}

func TestASweepOfARealEngineAgreesWithItsClient(t *testing.T) {
	host, address, dir := testkit.NewHost(t, "h100"), testkit.Address(t), t.TempDir()
	command := llamaServer(t, "--port", strings.TrimPrefix(address, "127.0.0.1:"), "--parallel", "4", "--ctx-size", "1024")
	server := testkit.Start(t, testkit.Command(nil, command[0], command[1:]...))
	placeOn(host, 0, server.PID())
	testkit.Eventually(t, "the engine", func() bool { return strings.Contains(testkit.Get("http://"+address+"/health"), "ok") })
	p, end := watching(t, host, `echo "marks $GPUPROC_MARKS ."`,
		"--endpoint", address, "--price", "2", "--json", dir+"/r.json", "--html", dir+"/r.html")
	marks, err := os.OpenFile(regexp.MustCompile(`marks (\S+) `).FindStringSubmatch(p.Output())[1], os.O_APPEND|os.O_WRONLY, 0)
	require.NoError(t, err)
	defer marks.Close()
	var counts, rates []float64
	for _, clients := range []int{1, 2, 4} {
		_, err = fmt.Fprintf(marks, "stage c%d\n", clients)
		require.NoError(t, err)
		time.Sleep(time.Duration(clients) * 300 * time.Millisecond) // a load generator takes a while to start
		tokens, seconds := generate(t, address, clients, 12*time.Second)
		counts, rates = append(counts, tokens), append(rates, tokens/seconds)
	}
	require.NoError(t, end())

	r := loadReport(t, dir+"/r.json")
	require.Len(t, r.Sweep, 3)
	for i, stage := range r.Stages {
		tokens, rate := stage.Cost.Get("output_tokens").Value, stage.Summary.Get("output_tokens_per_second").Value
		t.Logf("%s: %.0f tokens at %.1f/s; the client has %.0f at %.1f/s", stage.Name, tokens, rate, counts[i], rates[i])
		assert.InEpsilon(t, counts[i], tokens, 0.01)
		assert.InEpsilon(t, rates[i], rate, 0.05)
		assert.InEpsilon(t, 2e6/3600/rate, stage.Cost.Get("cost_per_million_output_tokens").Value, 1e-3)
	}
	page, err := os.ReadFile(dir + "/r.html")
	require.NoError(t, err)
	assert.Equal(t, 6, strings.Count(string(page), "<circle"), "three stages, in energy and in money")
}
