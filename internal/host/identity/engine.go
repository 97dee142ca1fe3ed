package identity

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuproc/gpuproc/internal/format/text"
)

// The values of inference.engine.
const (
	VLLM        = "vllm"
	VLLMOmni    = "vllm_omni"
	SGLang      = "sglang"
	TGI         = "tgi"
	TensorRTLLM = "tensorrt_llm"
	LlamaCpp    = "llama_cpp"
	Dynamo      = "dynamo"
)

// ServerPattern is a regular expression for the command lines that Server may know.
const ServerPattern = `^(\S*python[\d.]*\s+(-\w+\s+|-[WX]\s+\S+\s+)*)?(\S*/)?` +
	`((vllm|vllm-omni|sglang) serve|vllm(_omni)?\.entrypoints\.|sglang\.launch_server|` +
	`text-generation-launcher|trtllm-serve|tensorrt_llm\.commands\.serve|llama-server|dynamo\.(frontend|vllm|sglang|trtllm))`

// Server returns the engine whose server this command starts, or "".
func (c Command) Server() string {
	serves := len(c.Args) > 0 && c.Args[0] == "serve"
	switch p := c.Program; {
	case p == "vllm" && serves, strings.HasPrefix(p, "vllm.entrypoints."):
		if slices.Contains(c.Args, "--omni") {
			return VLLMOmni
		}
		return VLLM
	case p == "vllm-omni" && serves, strings.HasPrefix(p, "vllm_omni.entrypoints."):
		return VLLMOmni
	case p == "sglang" && serves, p == "sglang.launch_server":
		return SGLang
	case p == "text-generation-launcher":
		return TGI
	case p == "trtllm-serve", p == "tensorrt_llm.commands.serve":
		return TensorRTLLM
	case p == "llama-server":
		return LlamaCpp
	case p == "dynamo.frontend", p == "dynamo.vllm", p == "dynamo.sglang", p == "dynamo.trtllm":
		return Dynamo
	default:
		return ""
	}
}

// MetricsEndpoint returns the port that a server's command names, or else the
// engine's defaults, and the path of its metrics endpoint. A command that serves none has no port.
func (c Command) MetricsEndpoint() (ports []int, path string) {
	named, path := c.Option("--port"), "/metrics"
	switch c.Server() {
	case VLLM, VLLMOmni:
		if !slices.Contains(c.Args, "--headless") {
			ports = []int{8000}
		}
	case SGLang:
		ports = []int{30000}
	case TGI:
		ports, named = []int{3000, 80}, cmp.Or(named, c.Option("-p")) // its image sets 80
	case TensorRTLLM:
		ports, path = []int{8000}, "/prometheus/metrics" // reading its /metrics drains a queue
	case LlamaCpp:
		ports = []int{8080}
	case Dynamo:
		named = c.Option("--http-port")
		if c.Program == "dynamo.frontend" {
			ports = []int{8000}
		}
	}
	if named == "" || ports == nil {
		return ports, path
	}
	if port, err := strconv.ParseUint(named, 10, 16); err == nil {
		return []int{int(port)}, path
	}
	return nil, path
}

// worker returns the engine that gives its workers this title, or "".
func (c Command) worker() string {
	switch p := c.Program; {
	case strings.HasPrefix(p, "vLLM-Omni::"), strings.HasPrefix(p, "VLLM::Stage"):
		return VLLMOmni
	case strings.HasPrefix(p, "VLLM::"):
		return VLLM
	case strings.HasPrefix(p, "sglang::"):
		return SGLang
	default:
		return ""
	}
}

// Model returns the model that a server's command names. The served name comes
// first, since the engine's own metrics carry that one.
func (c Command) Model() string {
	model := c.Option("--served-model-name", "--alias", "--model", "--model-path", "--model-id", "--model-name")
	args := c.Args
	switch {
	case c.Server() == LlamaCpp:
		model = cmp.Or(c.Option("-a"), model, c.Option("-m", "-hf", "--hf-repo", "--model-url"))
		args = nil
	case len(args) > 0 && args[0] == "serve":
		args = args[1:]
	}
	// Further on, a word without a dash could be one of several API keys.
	if model == "" && len(args) > 0 && !strings.HasPrefix(args[0], "-") {
		model = args[0]
	}
	return ModelName(model)
}

// ModelName removes the credentials, the query and the fragment from a model's name, which can be a URL.
// A command line and the engine's own metrics thus give the same name.
func ModelName(given string) string {
	name := withoutQuery(text.MaskSecrets(given))
	return strings.TrimSuffix(strings.Replace(name, text.Mask+"@", "", 1), "#"+text.Mask)
}
