package identity

import (
	"cmp"
	"slices"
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
	NIM         = "nim"
	LMDeploy    = "lmdeploy"
	Triton      = "triton"
	Ollama      = "ollama"
)

// ServerPattern is a regular expression for the command lines that Server may know.
const ServerPattern = `^(\S*python[\d.]*\s+(-\w+\s+|-[WX]\s+\S+\s+)*)?(\S*/)?` +
	`((vllm|vllm-omni|sglang|llama|lmdeploy|ollama) serve|(vllm|vllm_omni|vllm_nvext|nim_llm_sdk)\.entrypoints\.|` +
	`sglang(_router)?\.launch_server|tritonserver|` +
	`text-generation-launcher|trtllm-serve|tensorrt_llm\.commands\.serve|llama-server|dynamo\.(frontend|vllm|sglang|trtllm))`

// Server returns the engine whose server this command starts, or "".
func (c Command) Server() string {
	serves := len(c.Args) > 0 && c.Args[0] == "serve"
	switch p := c.Program; {
	case p == "vllm" && serves, strings.HasPrefix(p, "vllm.entrypoints.") && !slices.Contains(c.Args, "bench"):
		if slices.Contains(c.Args, "--omni") {
			return VLLMOmni
		}
		return VLLM
	case p == "vllm-omni" && serves, strings.HasPrefix(p, "vllm_omni.entrypoints."):
		return VLLMOmni
	case p == "sglang" && serves, p == "sglang.launch_server", p == "sglang_router.launch_server":
		return SGLang
	case p == "text-generation-launcher":
		return TGI
	case p == "trtllm-serve", p == "tensorrt_llm.commands.serve":
		return TensorRTLLM
	case p == "llama-server", p == "llama" && serves:
		return LlamaCpp
	case strings.HasPrefix(p, "nim_llm_sdk.entrypoints."), strings.HasPrefix(p, "vllm_nvext.entrypoints."):
		return NIM
	case p == "lmdeploy" && serves && slices.Contains(c.Args, "api_server"):
		return LMDeploy
	case p == "tritonserver":
		return Triton
	case p == "ollama" && serves:
		return Ollama
	case p == "dynamo.frontend", p == "dynamo.vllm", p == "dynamo.sglang", p == "dynamo.trtllm":
		return Dynamo
	default:
		return ""
	}
}

// vllmRayActors are the titles of vLLM's workers on Ray, which are the raylet's children and not the server's.
var vllmRayActors = []string{
	"ray::RayWorkerWrapper", "ray::RayWorkerProc", "ray::EngineCoreActor", "ray::DPEngineCoreActor", "ray::DPMoEEngineCoreActor",
}

// IsWorker reports whether the command is one that Python's multiprocessing, Ray or an engine starts to work for it.
func (c Command) IsWorker() bool {
	return c.Helper || c.worker() != "" || strings.HasPrefix(c.Program, rayPrefix)
}

// worker returns the engine that gives its workers this title, or "".
func (c Command) worker() string {
	switch p := c.Program; {
	case strings.HasPrefix(p, "vLLM-Omni::"), strings.HasPrefix(p, "VLLM::Stage"):
		return VLLMOmni
	case strings.HasPrefix(p, "VLLM::"), slices.Contains(vllmRayActors, p):
		return VLLM
	case p == "ollama_llama_server", p == "ollama" && slices.Contains(c.Args, "runner"):
		return Ollama
	case strings.HasPrefix(p, "sglang::"):
		return SGLang
	default:
		return ""
	}
}

// Model returns the model that a server's command names. The served name comes
// first, since the engine's own metrics carry that one.
func (c Command) Model() string {
	served := c.Option("--served-model-name", "--alias", "--model-name")
	if c.Server() == LlamaCpp {
		served = cmp.Or(c.Option("-a"), served)
	}
	return cmp.Or(ModelName(served), c.Weights())
}

// Weights returns the path or the repository that a server's command loads its model from.
func (c Command) Weights() string {
	model := c.Option("--model", "--model-path", "--model-id")
	if c.Server() == LlamaCpp {
		return ModelName(cmp.Or(model, c.Option("-m", "-hf", "--hf-repo", "--model-url")))
	}
	args := c.Args
	for _, subcommand := range []string{"serve", "api_server"} {
		if len(args) > 0 && args[0] == subcommand {
			args = args[1:]
		}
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

// Launcher returns the pytest test, or else the nearest shell script, that started a process.
func (d *Describer) Launcher(pid int) string {
	family, _ := d.family(pid)
	var test, script string
	for _, ancestor := range family[min(1, len(family)):] {
		c := ancestor.command
		if strings.HasSuffix(c.Program, ".sh") {
			script = cmp.Or(script, c.Program)
		}
		if c.Program != "pytest" && c.Program != "py.test" {
			continue
		}
		for _, word := range c.Args {
			if strings.Contains(word, ".py::") {
				test = cmp.Or(test, word[strings.LastIndex(word, "::")+2:])
			}
		}
	}
	label, _ := text.Label(text.MaskSecrets(cmp.Or(test, script)))
	return label
}
