package launch

import (
	"cmp"
	"net"
	"strings"

	"github.com/gpuproc/gpuproc/internal/host/identity"
)

// The values of inference.role.
const (
	Prefill = "prefill"
	Decode  = "decode"
	// PrefillOrDecode is a vLLM that can be either. Its proxy decides.
	PrefillOrDecode = "prefill_or_decode"
	Frontend        = "frontend"
	// Worker runs the model for a server that counts its tokens.
	Worker = "worker"
)

// The values of inference.deployment.scope.
const (
	ScopeServer  = "server"
	ScopeJob     = "job"
	ScopeAddress = "address"
	// ScopeNamespace is a Dynamo namespace that somebody has chosen.
	ScopeNamespace = "namespace"
	ScopeName      = "name"
)

// Ray is the value of inference.executor.
const Ray = "ray"

// The options that engines spell in several ways.
var (
	tensorParallel   = []string{"--tensor-parallel-size", "-tp", "--tp-size", "--tp", "--num-shard"}
	pipelineParallel = []string{"--pipeline-parallel-size", "-pp", "--pp-size", "--pp"}
	contextParallel  = []string{"--prefill-context-parallel-size", "-pcp"}
	dataParallel     = []string{"--data-parallel-size", "-dp", "--dp-size", "--dp"}
	localRanks       = []string{"--data-parallel-size-local", "-dpl"}
	ownRank          = []string{"--data-parallel-rank", "-dpn"}
	nodeRank         = []string{"--node-rank", "-r"}
	rendezvous       = []string{"--master-addr", "--dist-init-addr", "--nccl-init-addr", "--data-parallel-address", "-dpa"}
)

const portPerRank = "--data-parallel-multi-port-external-lb"

func (l *Launch) isDynamoWorker() bool {
	return l.Server() == identity.Dynamo && l.Program != "dynamo.frontend"
}

// isFollower reports whether the server is a further node of another one, which takes the requests.
func (l *Launch) isFollower() bool {
	return l.has("--headless") || (l.Server() != identity.LlamaCpp && l.number(nodeRank...) > 0 && !l.servesOwnRanks())
}

// servesOwnRanks reports whether other servers take the requests of the other data-parallel ranks.
func (l *Launch) servesOwnRanks() bool {
	return l.has(portPerRank, "--data-parallel-external-lb", "--data-parallel-hybrid-lb") ||
		l.Option(ownRank...) != "" || l.Option("--data-parallel-start-rank", "-dpr") != ""
}

// SeveralNodes reports whether the command line names other nodes.
func (l *Launch) SeveralNodes() bool {
	local := l.number(localRanks...)
	return l.number("--nnodes") > 1 || l.isFollower() || (l.Option(localRanks...) != "" && local < l.number(dataParallel...))
}

// Role returns the value of inference.role.
func (l *Launch) Role() string {
	switch {
	case l.isFollower(), l.isDynamoWorker():
		return Worker
	case l.Server() == identity.Dynamo:
		return Frontend
	default:
		return l.phase()
	}
}

// phase returns the part of each request that a disaggregated server does, or "".
func (l *Launch) phase() string {
	mode, transfer := strings.ToLower(l.Option("--disaggregation-mode", "--role")), l.Option("--kv-transfer-config")
	switch {
	case mode == Prefill, strings.Contains(transfer, "kv_producer"):
		return Prefill
	case mode == Decode, strings.Contains(transfer, "kv_consumer"):
		return Decode
	case strings.Contains(transfer, "NixlConnector"):
		return PrefillOrDecode
	default:
		return ""
	}
}

// Executor returns the value of inference.executor.
func (l *Launch) Executor() string {
	if l.Option("--distributed-executor-backend") == Ray || l.Option("--data-parallel-backend", "-dpb") == Ray || l.has("--worker-use-ray") {
		return Ray
	}
	return ""
}

// GPUs returns how many GPUs make the tokens of one of the server's endpoints, or 0 if the command line does not say.
// A further node's GPUs are counted by the first node.
func (l *Launch) GPUs() int {
	tensor, pipeline := l.number(tensorParallel...), l.number(pipelineParallel...)
	context, data, nodes := l.number(contextParallel...), l.number(dataParallel...), l.number("--nnodes")
	if l.isFollower() || l.Server() == identity.LlamaCpp || tensor+pipeline+context+data+nodes+l.number(localRanks...) == 0 {
		return 0
	}
	switch {
	case l.has(portPerRank), l.Option(ownRank...) != "":
		data, nodes = 1, 1
	case l.servesOwnRanks():
		data, nodes = l.number(localRanks...), 1
	case l.has("--enable-dp-attention"), l.Server() == identity.LMDeploy:
		data = 1 // the data-parallel groups lie within the tensor ranks
	}
	return max(max(tensor, 1)*max(pipeline, 1)*max(context, 1)*max(data, 1), nodes)
}

// Deployment returns a name that every server of one deployment works out alike on its own host, and what it rests on.
// job is the scheduler's job of the server, or "", and own is a name that no other server has.
func (l *Launch) Deployment(job, own string) (name, scope string) {
	var address string
	switch {
	case l.Server() == identity.Dynamo:
		endpoint, _, _ := strings.Cut(strings.TrimPrefix(l.Option("--endpoint"), "dyn://"), ".")
		name = "dynamo/" + cmp.Or(l.Option("--namespace"), endpoint, l.Env["DYN_NAMESPACE"], "dynamo")
	case l.phase() != "":
		name = "disaggregated/" + l.Weights()
	case l.SeveralNodes(), l.servesOwnRanks() && l.number(dataParallel...) > 1 && !l.has(portPerRank):
		name, address = l.Weights(), l.rendezvous()
	default:
		return own, ScopeServer
	}
	switch {
	case job != "":
		return "job " + job + " " + name, ScopeJob
	case address != "":
		return address + " " + name, ScopeAddress
	case l.Server() == identity.Dynamo && name != "dynamo/dynamo":
		return name, ScopeNamespace
	default:
		return name, ScopeName
	}
}

// rendezvous returns the address at which the nodes meet, unless it means another host on every host.
func (l *Launch) rendezvous() string {
	address := identity.ModelName(l.Option(rendezvous...))
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		host = address
	}
	if ip := net.ParseIP(host); host == "localhost" || ip.IsLoopback() || ip.IsUnspecified() {
		return ""
	}
	return address
}
