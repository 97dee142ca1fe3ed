package sim

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Serving is an engine's steady state. Each request has 200 prompt and 100
// output tokens, takes 2.06 s, and has its first token after 60 ms.
type Serving struct {
	// Tokens is output tokens per second, and KVCache is in percent.
	Tokens  float64 `yaml:"tokens"`
	Waiting float64 `yaml:"waiting"`
	KVCache float64 `yaml:"kv_cache"`
	// Stuck is requests that run and get no token.
	Stuck float64 `yaml:"stuck"`
}

// Engine serves a metrics endpoint like vLLM's from a socket that its job holds too.
// It answers 503 until it is told to serve.
type Engine struct {
	*Job
	Port int

	server *http.Server
	model  string

	mu      sync.Mutex
	serving Serving
	// tokens is the total at since, which is zero while loading.
	tokens float64
	since  time.Time
}

// SpawnEngine starts an engine's server. PORT in its command stands for a free port.
func (h *Host) SpawnEngine(spec Spec, model string) (*Engine, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}
	e := &Engine{Port: listener.Addr().(*net.TCPAddr).Port, model: model}
	spec.Command = slices.Clone(spec.Command)
	for i, word := range spec.Command {
		spec.Command[i] = strings.ReplaceAll(word, "PORT", strconv.Itoa(e.Port))
	}
	e.Job, err = h.SpawnHolding(spec, listener)
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	e.server = &http.Server{Handler: e, ReadHeaderTimeout: time.Minute}
	go func() { _ = e.server.Serve(listener) }() // until Exit
	return e, nil
}

// SpawnHolding starts a job that has a listening socket open.
func (h *Host) SpawnHolding(spec Spec, listener *net.TCPListener) (*Job, error) {
	file, err := listener.File()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	spec.Files = []*os.File{file}
	job, err := h.Spawn(spec)
	// Handing a file to a child makes it blocking, and the listener shares that flag.
	return job, errors.Join(err, syscall.SetNonblock(int(file.Fd()), true))
}

// Serve changes the load.
func (e *Engine) Serve(s Serving) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.tokens, e.since, e.serving = e.total(), time.Now(), s
}

func (e *Engine) total() float64 { return e.tokens + e.serving.Tokens*time.Since(e.since).Seconds() }

// Exit ends the server and its job.
func (e *Engine) Exit() {
	_ = e.server.Close()
	e.Job.Exit()
}

func (e *Engine) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.since.IsZero() {
		http.Error(w, "loading", http.StatusServiceUnavailable)
		return
	}
	tokens := math.Floor(e.total())
	requests, labels := math.Floor(tokens/100), fmt.Sprintf(`engine="0",model_name=%q`, e.model)
	for name, v := range map[string]float64{
		"num_requests_running": math.Round(e.serving.Tokens/50) + e.serving.Stuck, "num_requests_waiting": e.serving.Waiting,
		"kv_cache_usage_perc": e.serving.KVCache / 100,
		"prompt_tokens_total": 200 * requests, "generation_tokens_total": tokens, "num_preemptions_total": 0,
	} {
		fmt.Fprintf(w, "vllm:%s{%s} %g\n", name, labels, v)
	}
	fmt.Fprintf(w, "vllm:request_success_total{%s,finished_reason=\"length\"} %g\n", labels, requests)
	writeHistogram(w, "vllm:e2e_request_latency_seconds", labels, requests, 2.06, 0.3, 1, 2, 2.5, 5)
	writeHistogram(w, "vllm:time_to_first_token_seconds", labels, requests, 0.06, 0.01, 0.04, 0.08, 0.25)
	writeHistogram(w, "vllm:request_time_per_output_token_seconds", labels, requests, 0.02, 0.01, 0.025, 0.05)
}

// writeHistogram writes n observations of one value.
func writeHistogram(w io.Writer, name, labels string, n, value float64, bounds ...float64) {
	for _, bound := range append(bounds, math.Inf(1)) {
		below := n
		if bound < value {
			below = 0
		}
		fmt.Fprintf(w, "%s_bucket{%s,le=\"%g\"} %g\n", name, labels, bound, below)
	}
	fmt.Fprintf(w, "%s_sum{%s} %g\n%[1]s_count{%[2]s} %[4]g\n", name, labels, n*value, n)
}
