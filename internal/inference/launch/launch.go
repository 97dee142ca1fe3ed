// Package launch reads how an engine's server was started: where its metrics are,
// whether reading them is harmless, and which deployment it is a part of.
package launch

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gpuproc/gpuproc/internal/host/identity"
)

// Launch is a server's command line and environment. Both may hold secrets, and are never emitted.
type Launch struct {
	identity.Command
	// Env holds those of Variables that are set.
	Env map[string]string
}

// Variables are the environment variables that a Launch needs.
var Variables = []string{
	"PORT", "LLAMA_ARG_PORT", "LLAMA_ARG_SLEEP_IDLE_SECONDS", "DYN_HTTP_PORT", "DYN_NAMESPACE", "NIM_SERVER_PORT", "NIM_HTTP_API_PORT",
}

// ConfigFile returns the path of a YAML file that holds more options, or "".
func (l *Launch) ConfigFile() string {
	if !slices.Contains([]string{identity.VLLM, identity.VLLMOmni, identity.SGLang}, l.Server()) {
		return ""
	}
	return l.Option("--config")
}

// AddConfig adds the options of that file. Those of the command line come first.
func (l *Launch) AddConfig(content []byte) error {
	var options map[string]yaml.Node
	err := yaml.Unmarshal(content, &options)
	if err != nil {
		return err
	}
	l.Args = slices.Clone(l.Args)
	for _, key := range slices.Sorted(maps.Keys(options)) {
		name, value := "--"+strings.ReplaceAll(key, "_", "-"), options[key].Value
		switch {
		case l.Option(name) != "", value == "", strings.EqualFold(value, "false"):
		case strings.EqualFold(value, "true"):
			l.Args = append(l.Args, name)
		default:
			l.Args = append(l.Args, name+"="+value)
		}
	}
	return nil
}

// has reports whether a switch is given. Python's parsers take _ for -.
func (l *Launch) has(names ...string) bool {
	return slices.ContainsFunc(l.spelledOut(), func(word string) bool { return slices.Contains(names, strings.ReplaceAll(word, "_", "-")) })
}

// Option returns the value of an option, also if its name is abbreviated.
func (l *Launch) Option(names ...string) string {
	command := l.Command
	command.Args = l.spelledOut()
	return command.Option(names...)
}

// abbreviable are the options that are recognised by their beginnings. No other option of an engine is the beginning of one.
var abbreviable = slices.Concat(tensorParallel, pipelineParallel, contextParallel, dataParallel, localRanks, ownRank, nodeRank, rendezvous,
	[]string{
		"--port", "--nnodes", "--headless", "--data-parallel-start-rank", "--data-parallel-external-lb", "--data-parallel-hybrid-lb",
		portPerRank, "--data-parallel-backend", "--distributed-executor-backend", "--disaggregation-mode", "--kv-transfer-config",
		"--enable-dp-attention",
	})

func isOnlyVLLMs(name string) bool {
	return strings.HasPrefix(name, "--data-parallel-") && name != dataParallel[0]
}

// spelledOut returns the arguments with whole names. Python's argparse takes any beginning of a name that fits only one.
func (l *Launch) spelledOut() []string {
	if !slices.Contains([]string{identity.VLLM, identity.VLLMOmni, identity.SGLang, identity.Dynamo, identity.NIM}, l.Server()) {
		return l.Args
	}
	args := slices.Clone(l.Args)
	for i, word := range args {
		given, _, _ := strings.Cut(word, "=")
		if !strings.HasPrefix(given, "--") {
			continue
		}
		beginning := strings.ReplaceAll(given, "_", "-")
		fitting := slices.DeleteFunc(slices.Clone(abbreviable), func(name string) bool { return !strings.HasPrefix(name, beginning) })
		if l.Server() == identity.SGLang {
			fitting = slices.DeleteFunc(fitting, isOnlyVLLMs)
		}
		// Where one name begins another, the shorter is meant, since not every version has the longer.
		slices.Sort(fitting)
		if len(fitting) > 0 && strings.HasPrefix(fitting[len(fitting)-1], fitting[0]) {
			args[i] = fitting[0] + word[len(given):]
		}
	}
	return args
}

// number returns the value of an option, or 0 if it is no positive integer.
func (l *Launch) number(names ...string) int {
	n, err := strconv.ParseUint(l.Option(names...), 10, 16)
	if err != nil {
		return 0
	}
	return int(n)
}

// Endpoint is where a server's metrics are.
type Endpoint struct {
	// Ports are the port that the server names, or else the engine's defaults. A server without metrics has none.
	Ports []int
	Path  string
	// Rank is the data-parallel rank behind it where the server has a port for each, and else -1.
	Rank int
}

// maxRanks bounds the ports of one server.
const maxRanks = 64

// Endpoints returns at least one endpoint.
func (l *Launch) Endpoints() []Endpoint {
	first := Endpoint{Ports: l.ports(), Path: "/metrics", Rank: -1}
	switch l.Server() {
	case identity.TensorRTLLM:
		first.Path = "/prometheus/metrics" // reading its /metrics drains a queue
	case identity.NIM:
		first.Path = NIMPath
	}
	if !l.has(portPerRank) || len(first.Ports) == 0 {
		return []Endpoint{first}
	}
	local := min(max(cmp.Or(l.number(localRanks...), l.number(dataParallel...)), 1), maxRanks)
	start := cmp.Or(l.number("--data-parallel-start-rank", "-dpr"), local*l.number(nodeRank...))
	all := make([]Endpoint, local)
	for i := range all {
		all[i] = Endpoint{Ports: []int{first.Ports[0] + i}, Path: first.Path, Rank: start + i}
	}
	return all
}

// NIMPath is the path of NIM's metrics endpoint.
const NIMPath = "/v1/metrics"

func (l *Launch) ports() []int {
	named, defaults := l.Option("--port"), []int{8000}
	switch l.Server() {
	case identity.SGLang:
		defaults = []int{30000}
	case identity.TGI:
		named, defaults = cmp.Or(named, l.Option("-p"), l.Env["PORT"]), []int{3000, 80} // its image sets 80
	case identity.LlamaCpp:
		named, defaults = cmp.Or(named, l.Env["LLAMA_ARG_PORT"]), []int{8080}
	case identity.Dynamo:
		named = cmp.Or(l.Option("--http-port"), l.Env["DYN_HTTP_PORT"])
	case identity.NIM:
		named = cmp.Or(named, l.Env["NIM_SERVER_PORT"], l.Env["NIM_HTTP_API_PORT"])
	case identity.LMDeploy:
		named, defaults = l.Option("--server-port"), []int{23333}
	case identity.Triton:
		named, defaults = l.Option("--metrics-port"), []int{8002}
	case identity.Ollama, "":
		return nil
	}
	if l.isFollower() || l.isDynamoWorker() {
		return nil
	}
	if named == "" {
		return defaults
	}
	if port, err := strconv.ParseUint(named, 10, 16); err == nil {
		return []int{int(port)}
	}
	return nil
}

// Sleeps reports whether the server unloads its model when it is idle. In llama.cpp, reading
// the metrics counts as work: it loads the model again, and keeps it from being unloaded.
func (l *Launch) Sleeps() bool {
	seconds, _ := strconv.Atoi(cmp.Or(l.Option("--sleep-idle-seconds"), l.Env["LLAMA_ARG_SLEEP_IDLE_SECONDS"]))
	return l.Server() == identity.LlamaCpp && seconds > 0
}

// MayLackStatistics reports whether the server was started without the switch that vLLM-Omni needs to count anything.
func (l *Launch) MayLackStatistics() bool {
	return l.Server() == identity.VLLMOmni && (!l.has("--log-stats") || l.has("--disable-log-stats"))
}

// MetricsRemedy says how to make an engine serve its metrics.
func MetricsRemedy(engine string) string {
	switch engine {
	case identity.VLLM:
		return "Start it without --disable-log-stats."
	case identity.VLLMOmni:
		return "Start it with --log-stats."
	case identity.SGLang:
		return "Start it with --enable-metrics. Behind a router, name each worker's own address."
	case identity.LMDeploy:
		return "Start it with --enable-metrics, or in later versions without --disable-metrics."
	case identity.LlamaCpp:
		return "Start it with --metrics. In router mode, each model's own server has the metrics."
	case identity.TensorRTLLM:
		return "Set return_perf_metrics in its options, and enable_iter_perf_stats for its queue and KV cache. " +
			"Read the path /prometheus/metrics."
	case identity.Triton:
		return "Its metrics are on --metrics-port, 8002 by default, unless --allow-metrics is false."
	case identity.Ollama:
		return "Ollama has no metrics endpoint."
	case "":
		return "SGLang needs --enable-metrics, llama.cpp --metrics, " +
			"and TensorRT-LLM return_perf_metrics, enable_iter_perf_stats and the path /prometheus/metrics."
	default:
		return "Check that this is the port of its HTTP server."
	}
}
