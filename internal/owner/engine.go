package owner

import (
	"cmp"
	"net/url"
	"slices"
	"strings"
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
	if !strings.Contains(model, "://") {
		return model
	}
	u, err := url.Parse(model)
	if err != nil {
		return ""
	}
	return u.Scheme + "://" + u.Host + u.Path // without a password or a signature
}
