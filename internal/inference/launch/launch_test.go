package launch

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/host/identity"
)

func of(line string) *Launch {
	return &Launch{Command: identity.ParseCommand(strings.Fields(line), "")}
}

func TestServersAndTheirEndpoints(t *testing.T) {
	for line, want := range map[string]string{
		"llama serve -m m.gguf":                                    "llama_cpp m.gguf [{[8080] /metrics -1}]",
		"python -m sglang_router.launch_server --model-path m":     "sglang m [{[30000] /metrics -1}]",
		"lmdeploy serve api_server m --server-port 9":              "lmdeploy m [{[9] /metrics -1}]",
		"/opt/bin/tritonserver --http-port 9":                      "triton  [{[8002] /metrics -1}]",
		"ollama serve":                                             "ollama  [{[] /metrics -1}]",
		"python3 -m nim_llm_sdk.entrypoints.openai.api_server":     "nim  [{[8000] /v1/metrics -1}]",
		"vllm serve m --headless":                                  "vllm m [{[] /metrics -1}]",
		"python -m sglang.launch_server --model m --node-rank 1":   "sglang m [{[] /metrics -1}]",
		"vllm serve m --port 9 -dpl 2 -dp 4 -dpr 2 " + portPerRank: "vllm m [{[9] /metrics 2} {[10] /metrics 3}]",
	} {
		l := of(line)
		assert.Equal(t, want, fmt.Sprint(l.Server(), " ", l.Model(), " ", l.Endpoints()), line)
		assert.Regexp(t, regexp.MustCompile(identity.ServerPattern), line)
	}
}

func TestOptionsFromAFileOrTheEnvironment(t *testing.T) {
	l := of("vllm serve m --config c.yaml --tensor-parallel-size 2")
	require.NoError(t, l.AddConfig([]byte("port: 9000\r\ntensor_parallel_size: 8\nheadless: false\nlist: [a]\n")))
	assert.Equal(t, []int{9000}, l.Endpoints()[0].Ports)
	assert.Equal(t, 2, l.GPUs(), "the command line comes first")
	assert.Error(t, l.AddConfig([]byte("[")))

	l = of("llama-server -m m")
	l.Env = map[string]string{"LLAMA_ARG_PORT": "7"}
	assert.Equal(t, []int{7}, l.Endpoints()[0].Ports)
	assert.True(t, of("llama-server --sleep-idle-seconds 3").Sleeps())
	assert.False(t, of("llama-server --sleep-idle-seconds -1").Sleeps())
}

func TestTheGPUsThatACommandNames(t *testing.T) {
	for line, want := range map[string]int{
		"vllm serve m": 0,
		"vllm serve m -tp 4 --pipeline_parallel_size=2":            8,
		"vllm serve m --tensor-parallel 4 --pipeline_par=2":        8,
		"vllm serve m -tp 2 --prefill-context-parallel-size 2":     4,
		"vllm serve m -tp 2 --decode-context-parallel-size 2":      2,
		"sglang serve --tp-s 2 --data-parallel 2":                  4,
		"vllm serve m --nnodes 2":                                  2,
		"vllm serve m -tp 16 --nnodes 2 --node-rank 1":             0,
		"vllm serve m -tp 2 -dp 4":                                 8,
		"vllm serve m -tp 2 -dp 4 --data-parallel-rank 1":          2,
		"vllm serve m -dp 4 -dpl 2 --data-parallel-hybrid-lb":      2,
		"vllm serve m -dp 4 " + portPerRank:                        1,
		"sglang serve --tp 8 --dp 8 --enable-dp-attention":         8,
		"python -m dynamo.vllm --model m --tensor-parallel-size 2": 2,
	} {
		assert.Equal(t, want, of(line).GPUs(), line)
	}
}

func TestTheServersOfADeploymentAgreeOnItsName(t *testing.T) {
	const transfer = `vllm serve m --kv-transfer-config {"kv_role":"kv_%s"}`
	for _, row := range []struct{ job, first, second, want string }{
		{"77", "vllm serve m --nnodes 2 --served-model-name chat", "vllm serve m --nnodes 2 --headless", "job 77 m|job||worker"},
		{"", "sglang serve --model m --nnodes 2 --dist-init-addr a:5", "sglang serve --model m --node-rank 1 --dist-init-addr a:5",
			"a:5 m|address||worker"},
		{"", fmt.Sprintf(transfer, "producer"), fmt.Sprintf(transfer, "consumer"), "disaggregated/m|name|prefill|decode"},
		{"", "python -m dynamo.frontend", "python -m dynamo.vllm --model m", "dynamo/dynamo|name|frontend|worker"},
	} {
		name, scope := of(row.first).Deployment(row.job, "first")
		other, _ := of(row.second).Deployment(row.job, "second")
		assert.Equal(t, name, other)
		assert.Equal(t, row.want, strings.Join([]string{name, scope, of(row.first).Role(), of(row.second).Role()}, "|"))
	}
	name, _ := of("vllm serve m -tp 8").Deployment("77", "own")
	assert.Equal(t, "own", name, "two plain servers of one job are two deployments")
}
