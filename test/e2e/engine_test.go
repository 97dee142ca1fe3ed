package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/flat"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// scrapeEngines starts a collector with the inference receiver alone.
func scrapeEngines(t *testing.T, settings string) *testkit.Collector {
	t.Helper()
	return testkit.NewHost(t).Collect("receivers::inference: {collection_interval: 200ms, linger: 1s, "+settings+"}",
		"service::pipelines::metrics::receivers: [inference]")
}

const vllmPage = `vllm:num_requests_running{engine="0",model_name="m"} 2
vllm:num_requests_running{engine="1",model_name="m"} 3
vllm:generation_tokens_total{engine="0",model_name="m"} %d
vllm:generation_tokens_total{engine="1",model_name="m"} %d
process_start_time_seconds %d
`

func TestARestartResetsCleanly(t *testing.T) {
	t.Parallel()
	url, content := servePage(t, fmt.Sprintf(vllmPage, 1000, 5000, 1700000000))
	c := scrapeEngines(t, "endpoints: ['"+url+"']")
	next := func(page string, want float64) flat.Point {
		t.Helper()
		content.Store(&page)
		reached := func(b flat.Points) bool { return b.Named("inference.tokens").Sum() == want }
		return c.Until(fmt.Sprint(want, " tokens"), reached).Named("inference.tokens")[0]
	}
	first := next(*content.Load(), 6000)
	assert.Equal(t, []float64{5}, c.After(0).Named("inference.requests.running").Values(), "every rank counts")

	oneRank := next(fmt.Sprintf(vllmPage, 10, 5020, 1700000000), 30)
	assert.True(t, oneRank.Start.After(first.At) || oneRank.Start.Equal(first.At), "the other rank's past is not counted again")
	whole := next(fmt.Sprintf(vllmPage, 7000, 7000, 1700000900), 14000)
	assert.NotEqual(t, oneRank.Start, whole.Start, "a restart shows although the totals have risen")

	c.After(2) // a family is new only after some scrapes without it
	late := *content.Load() + `vllm:num_preemptions_total{model_name="m"} 4` + "\n"
	content.Store(&late)
	c.Until("a late family", func(b flat.Points) bool { return b.Named("inference.preemptions").Sum() == 4 })
	assert.Zero(t, c.All().Named("inference.preemptions")[0].Value, "it opens with 0")
}

func TestAnEnginesTroubleIsAStatusAndOneLine(t *testing.T) {
	t.Parallel()
	var elsewhere atomic.Int32
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { elsewhere.Add(1) }))
	t.Cleanup(other.Close)
	page := fmt.Sprintf(vllmPage, 1, 1, 1)
	status := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
	}
	text := func(s string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, s) }
	}
	old := http.NewServeMux()
	old.Handle("/metrics/", text(page))
	old.Handle("/metrics", http.RedirectHandler("/metrics/", http.StatusTemporaryRedirect))
	for name, row := range map[string]struct {
		handler       http.Handler
		state, logged string
	}{
		"a redirect to /metrics/": {old, "up", "is up"},
		"a redirect elsewhere":    {http.RedirectHandler(other.URL, http.StatusFound), "no_metrics", "302"},
		"loading":                 {status(http.StatusServiceUnavailable), "loading", "is loading"},
		"an API key":              {status(http.StatusUnauthorized), "no_metrics", "client.headers"},
		"JSON":                    {text(`[{"iter": 1}]`), "no_metrics", "/prometheus/metrics"},
		"too long":                {text(page + strings.Repeat("#\n", 9<<20)), "no_metrics", "limit of 16 MiB"},
		"too slow":                {http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }), "down", "is down"},
		"nobody there":            {nil, "down", "refused"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			address := testkit.Address(t)
			if row.handler != nil {
				server := httptest.NewServer(row.handler)
				t.Cleanup(server.Close)
				address = server.Listener.Addr().String()
			}
			c := scrapeEngines(t, "client: {timeout: 3s}, endpoints: ['http://"+address+"/metrics?key=abc123']")
			for range 3 {
				c.With("inference.status", "inference.state", row.state)
			}
			assert.Equal(t, 1, strings.Count(c.Output(), "The engine "))
			assert.Contains(t, c.Output(), row.logged)
			assert.NotContains(t, fmt.Sprint(c.Output(), c.All()), "abc123")
			assert.Zero(t, elsewhere.Load())
		})
	}
}

func TestAListedEngineGetsItsKeyAndItsPID(t *testing.T) {
	t.Parallel()
	engine, _ := testkit.NewHost(t).Engine("org/model")
	engine.Serve(sim.Serving{Tokens: 1000})
	guarded := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer k" {
			_, _ = io.WriteString(w, "llamacpp:tokens_predicted_total 5\n")
		}
	}))
	t.Cleanup(guarded.Close)
	c := scrapeEngines(t, fmt.Sprintf("client: {headers: {Authorization: Bearer k}}, endpoints: ['http://localhost:%d', '%s']",
		engine.Port, guarded.URL))
	c.With("inference.tokens", "inference.engine", "llama_cpp")
	batch := c.With("gen_ai.server.time_to_first_token", "inference.server.pid", strconv.Itoa(engine.PID),
		"gen_ai.request.model", "org/model", "gen_ai.provider.name", "vllm")
	assert.Equal(t, []float64{0.01, 0.04, 0.08, 0.25}, batch.Named("gen_ai.server.time_to_first_token")[0].Histogram.Bounds)
}

// requests is a server on localhost that notes what it is asked.
type requests struct {
	listener *net.TCPListener
	port     string
	mu       sync.Mutex
	paths    map[string]bool
}

func noteRequests(t *testing.T, page string) *requests {
	t.Helper()
	r := &requests{paths: map[string]bool{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.paths[request.URL.Path+request.Header.Get("Authorization")] = true
		_, _ = io.WriteString(w, page)
	}))
	t.Cleanup(server.Close)
	r.listener = server.Listener.(*net.TCPListener)
	_, r.port, _ = net.SplitHostPort(r.listener.Addr().String())
	return r
}

func (r *requests) asked() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return fmt.Sprint(r.paths)
}

// Tests that discover engines would find each other's, so they do not run in parallel.
func TestDiscoveryContactsOnlyAnEnginesOwnPort(t *testing.T) {
	host := testkit.NewHost(t)
	holding := func(r *requests, command ...string) string {
		job, err := host.SpawnHolding(sim.Spec{Command: command}, r.listener)
		require.NoError(t, err)
		return strconv.Itoa(job.PID)
	}
	trt := noteRequests(t, "trtllm_num_requests_running 1\n")
	rendezvous, foreign, trainer := noteRequests(t, ""), noteRequests(t, ""), noteRequests(t, "")
	trtPID := holding(trt, "trtllm-serve", "org/model", "--port="+trt.port)
	// It listens, but not on the port that it names, where another process does.
	loading := holding(rendezvous, "vllm", "serve", "org/model", "--port", foreign.port)
	holding(trainer, "torchrun", "--port", trainer.port, "vllm serve")
	both, _ := host.Engine("org/listed")
	both.Serve(sim.Serving{Tokens: 100})

	c := scrapeEngines(t, fmt.Sprintf("discover: true, client: {headers: {Authorization: secret}}, endpoints: ['http://localhost:%d']",
		both.Port))
	c.With("inference.requests.running", "inference.server.pid", trtPID,
		"inference.engine", "tensorrt_llm", "gen_ai.request.model", "org/model")
	c.With("inference.status", "inference.server.pid", loading, "inference.state", "loading")
	c.After(10)
	output := []string{"gen_ai.request.model", "org/listed", "gen_ai.token.type", "output"}
	listed := c.With("inference.tokens", output...).Named("inference.tokens", output...) // A batch lacks an engine that answers late.
	assert.Len(t, listed.Live(), 1, "listed and found is one engine")
	assert.Equal(t, "map[/prometheus/metrics:true]", trt.asked())
	for _, r := range []*requests{rendezvous, foreign, trainer} {
		assert.Equal(t, "map[]", r.asked())
	}
}

func TestTopShowsAnEngineBesideItsGPU(t *testing.T) {
	host := testkit.NewHost(t, "h100", "h100")
	engine, worker := host.Engine("org/model")
	worker.On(1, 1000, training)
	engine.Serve(sim.Serving{Tokens: 1500, Waiting: 7, KVCache: 41})
	term := testkit.NewTerminal(t, 80, 24, gpuproc(t, host, "top"))
	term.Await(`\n1 .*\n.* 1[45]\d\d tok/s  queue 7  KV 41%  TTFT 60ms`)
	assert.Equal(t, 1, strings.Count(term.Screen(), "tok/s"))
}

// llamaServer returns the command of a real llama.cpp with a tiny model of random weights.
func llamaServer(t *testing.T, flags ...string) []string {
	t.Helper()
	model := t.TempDir() + "/tiny.gguf"
	require.NoError(t, os.WriteFile(model, tinyModel(), 0o600))
	command := []string{testkit.Program(t, "llama-server"), "-m", model, "--alias", "tiny", "--metrics", "--threads", "1"}
	return append(append(command, "--ctx-size", "256"), flags...)
}

const completionRequest = `{"prompt": [1, 70, 71], "n_predict": %d, "ignore_eos": true, "cache_prompt": false,
	"grammar": "root ::= [a-z]*"}`

func complete(t *testing.T, address string, tokens int) {
	t.Helper()
	body := fmt.Sprintf(completionRequest, tokens)
	response, err := http.Post("http://"+address+"/completion", "application/json", strings.NewReader(body))
	require.NoError(t, err)
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	require.Equal(t, http.StatusOK, response.StatusCode, "%s", answer)
}

func TestARealEngineJoinsItsGPUInARealPrometheus(t *testing.T) {
	host, address, listen := testkit.NewHost(t, "h100", "h100"), testkit.Address(t), testkit.Address(t)
	testkit.Shipped(t, host, "inference.yaml", []string{"GPUPROC_LISTEN=" + listen})
	prometheus := testkit.StartPrometheus(t, t.TempDir(), listen)
	command := llamaServer(t, "--port", strings.TrimPrefix(address, "127.0.0.1:"))
	server := testkit.Start(t, testkit.Command(nil, command[0], command[1:]...))
	host.Change(func(w *sim.World) { w.GPUs[1].Place(sim.Process{PID: server.PID(), Memory: sim.GiB, Load: training}) })
	host.Run("python3", "train.py").On(0, 100, training)
	status := fmt.Sprintf(`inference_status{inference_server_pid="%d"`, server.PID()) // other tests' engines are discovered too
	prometheus.Await(status + `, inference_state="up"}`)
	complete(t, address, 20)
	complete(t, address, 12)

	joined := prometheus.Await(`process_gpu_memory_usage_bytes * 0 + on (instance, inference_server_pid) group_left (server_port)
		(inference_tokens_total{gen_ai_token_type="output"} == 32)`)
	require.Len(t, joined, 1)
	assert.Subset(t, joined[0].Labels, map[string]string{
		"hw_id": testkit.UUID(1), "inference_engine": "llama_cpp", "gen_ai_request_model": "tiny",
		"inference_server_pid": strconv.Itoa(server.PID()),
	})
	require.NoError(t, server.Stop())
	prometheus.Await("absent(" + status + "})")
}

// The collector gets a network of its own, so that the test leaves this machine's alone.
const podNetwork = `set -e
ip link set lo up
pod() {
	number=$1; shift
	unshare --net sh -c 'until ip link set eth0 up 2>/dev/null; do sleep 0.05; done
		ip link set lo up; ip address add 192.0.2.$0/30 dev eth0; exec "$@"' $((number + 1)) "$@" >/dev/null 2>&1 &
	pods="$pods $!"; echo "pod $number is $!"
	until [ "$(readlink /proc/$!/ns/net)" != "$(readlink /proc/$$/ns/net)" ]; do sleep 0.05; done
	ip link add pod$number type veth peer name eth0 netns $!
	ip address add 192.0.2.$number/30 dev pod$number; ip link set pod$number up
}
trap 'kill $pods $collector; wait' EXIT TERM
pod 1 $ENGINE --host 0.0.0.0
pod 5 $ENGINE --host 0.0.0.0
pod 9 $ENGINE --host 127.0.0.1
"$@" & collector=$!
wait $collector`

func TestEnginesInPodsAreReachedAtTheirOwnAddresses(t *testing.T) {
	testkit.NeedRoot(t)
	testkit.Program(t, "ip")
	host, recording := testkit.NewHost(t), t.TempDir()+"/recording"
	cmd := testkit.Command(host, "unshare", "--net", "sh", "-c", podNetwork, "sh", testkit.Binary(t, "otelcol-gpu"),
		"--config", testkit.Path("configs/record.yaml"),
		"--config", "yaml:receivers::inference::endpoints: ['http://192.0.2.6:8080']", "--config",
		"yaml:exporters::gpurecording::path: "+recording)
	cmd.Env = append(cmd.Env, "ENGINE="+strings.Join(llamaServer(t), " "))
	p := testkit.Start(t, cmd)
	p.Await("on no address that leads there")
	for number, address := range map[int]string{1: "192.0.2.2", 5: "192.0.2.6"} {
		_, pid, _ := strings.Cut(p.Output(), fmt.Sprintf("pod %d is ", number))
		pid, _, _ = strings.Cut(pid, "\n")
		testkit.Eventually(t, address, func() bool {
			tokens := recorded(t, recording).Named("inference.tokens", "server.address", address, "server.port", "8080")
			return len(tokens.Named("inference.tokens", "inference.server.pid", pid)) > 0
		})
	}
}
