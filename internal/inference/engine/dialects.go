package engine

import (
	"slices"

	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// prefixes turn each version's prefix into one of ours. A longer one stands before its beginning.
var prefixes = [][2]string{
	{"vllm_omni:", "omni/"}, {"vllm:omni_", "omni/"}, {"vllm_omni_", "omni/"},
	{"vllm:", "vllm/"}, {"vllm_", "vllm/"}, {"ray_vllm:", "vllm/"}, {"ray_vllm_", "vllm/"},
	{"sglang:", "sglang/"}, {"sglang_", "sglang/"},
	{"tgi_", "tgi/"}, {"llamacpp:", "llama/"}, {"llamacpp_", "llama/"}, {"dynamo_frontend_", "dynamo/"},
	{"trtllm_", "trt/"}, {"", "bare/"}, // TensorRT-LLM 1.1.0rc5 has no prefix
}

// rule says where a page has one of our metrics.
type rule struct {
	metric *schema.Metric
	// families are the names of different versions. The first that the page has counts, since some have several.
	families []string
	fixed    series.Labels
	// by keeps labels apart as attributes. Series that differ only in other labels are added up.
	by [][2]string
}

func from(metric *schema.Metric, families ...string) rule {
	return rule{metric: metric, families: families}
}

func (r rule) with(key, value string) rule {
	r.fixed = r.fixed.With(series.Str(key, value))
	return r
}

func (r rule) per(label, attribute string) rule {
	r.by = append(slices.Clone(r.by), [2]string{label, attribute})
	return r
}

func (r rule) input() rule              { return r.with(schema.AttrGenAITokenType, "input") }
func (r rule) output() rule             { return r.with(schema.AttrGenAITokenType, "output") }
func (r rule) reason(label string) rule { return r.per(label, schema.AttrInferenceFinishReason) }
func (r rule) staged() rule {
	return r.per("stage", schema.AttrInferenceStage).per("replica", schema.AttrInferenceReplica)
}

func (r rule) crossing(phase string) rule {
	return r.with(schema.AttrInferenceTransferPhase, phase).per("from_stage", schema.AttrInferenceStage).per("from_replica", schema.AttrInferenceReplica).
		per("to_stage", schema.AttrInferenceTransferStage).per("to_replica", schema.AttrInferenceTransferReplica)
}

var (
	latency, firstToken, perToken = schema.GenAIServerRequestDuration, schema.GenAIServerTimeToFirstToken, schema.GenAIServerTimePerOutputToken
	tokens, requests, preemptions = schema.InferenceTokens, schema.InferenceRequests, schema.InferencePreemptions
	running, waiting, kvCache     = schema.InferenceRequestsRunning, schema.InferenceRequestsWaiting, schema.InferenceKVCacheUtilization

	vllmKVCache  = []string{"vllm/kv_cache_usage_perc", "vllm/gpu_cache_usage_perc"}
	vllmPerToken = []string{"vllm/request_time_per_output_token_seconds", "vllm/inter_token_latency_seconds", "vllm/time_per_output_token_seconds"}
)

type dialect struct {
	engine string
	rules  []rule
}

// The first dialect of which a page has a family is the page's.
var dialects = []dialect{
	// vLLM's own families count a request once per stage, so only the pipeline's give the common metrics.
	{identity.VLLMOmni, []rule{
		from(running, "omni/num_requests_running"),
		from(waiting, "omni/num_requests_waiting"),
		from(requests, "omni/requests_success_total").reason("finished_reason"),
		from(latency, "omni/e2e_request_latency_s"),
		from(tokens, "omni/prompt_tokens_total").input(),
		from(tokens, "omni/generation_tokens_total").output(),
		from(kvCache, vllmKVCache...),
		from(preemptions, "vllm/num_preemptions_total"),
		from(schema.InferenceStageRequestsRunning, "vllm/num_requests_running").staged(),
		from(schema.InferenceStageRequestsWaiting, "vllm/num_requests_waiting", "omni/stage_waiting_requests").staged(),
		from(schema.InferenceStageKVCacheUtilization, vllmKVCache...).staged(),
		from(schema.InferenceStageTokens, "vllm/prompt_tokens_total").input().staged(),
		from(schema.InferenceStageTokens, "vllm/generation_tokens_total").output().staged(),
		from(schema.InferenceStageRequestDuration, "vllm/e2e_request_latency_seconds", "omni/stage_gen_time_s").staged(),
		from(schema.InferenceStageTimeToFirstToken, "vllm/time_to_first_token_seconds").staged(),
		from(schema.InferenceStageTimePerOutputToken, vllmPerToken...).staged(),
		from(schema.InferenceAudioDuration, "omni/audio_duration_s").staged(),
		from(schema.InferenceAudioRealTimeFactor, "omni/audio_rtf").staged(),
		from(schema.InferenceAudioTimeToFirstPacket, "omni/audio_ttfp_s").staged(),
		from(schema.InferenceTransferSize, "omni/transfer_size_bytes").crossing(""),
		from(schema.InferenceTransferDuration, "omni/transfer_tx_s").crossing("send"),
		from(schema.InferenceTransferDuration, "omni/transfer_in_flight_s").crossing("in_flight"),
		from(schema.InferenceTransferDuration, "omni/transfer_rx_s").crossing("receive"),
	}},
	{identity.VLLM, []rule{
		from(running, "vllm/num_requests_running"),
		from(waiting, "vllm/num_requests_waiting"),
		from(kvCache, vllmKVCache...),
		from(tokens, "vllm/prompt_tokens_total").input(),
		from(tokens, "vllm/generation_tokens_total").output(),
		from(requests, "vllm/request_success_total").reason("finished_reason"),
		from(preemptions, "vllm/num_preemptions_total"),
		from(latency, "vllm/e2e_request_latency_seconds"),
		from(firstToken, "vllm/time_to_first_token_seconds"),
		from(perToken, vllmPerToken...),
	}},
	{identity.SGLang, []rule{
		from(running, "sglang/num_running_reqs"),
		from(waiting, "sglang/num_queue_reqs"),
		from(kvCache, "sglang/token_usage"),
		from(tokens, "sglang/prompt_tokens_total").input(),
		from(tokens, "sglang/generation_tokens_total").output(),
		from(requests, "sglang/num_requests_total"),
		from(preemptions, "sglang/num_retracted_requests_total"),
		from(latency, "sglang/e2e_request_latency_seconds"),
		from(firstToken, "sglang/time_to_first_token_seconds"),
		from(perToken, "sglang/time_per_output_token_seconds", "sglang/inter_token_latency_seconds"),
	}},
	{identity.TGI, []rule{
		from(running, "tgi/batch_current_size"),
		from(waiting, "tgi/queue_size"),
		from(tokens, "tgi/request_input_length_sum").input(),
		from(tokens, "tgi/request_generated_tokens_sum").output(),
		from(requests, "tgi/request_success").with(schema.AttrInferenceFinishReason, "success"),
		from(requests, "tgi/request_failure").with(schema.AttrInferenceFinishReason, "error"),
		from(latency, "tgi/request_duration"),
		from(perToken, "tgi/request_mean_time_per_token_duration"),
	}},
	{identity.LlamaCpp, []rule{
		from(running, "llama/requests_processing"),
		from(waiting, "llama/requests_deferred"),
		from(kvCache, "llama/kv_cache_usage_ratio"),
		from(tokens, "llama/prompt_tokens_total").input(),
		from(tokens, "llama/tokens_predicted_total").output(),
	}},
	{identity.Dynamo, []rule{
		from(running, "dynamo/inflight_requests"),
		from(waiting, "dynamo/queued_requests"),
		from(tokens, "dynamo/input_sequence_tokens_sum").input(),
		from(tokens, "dynamo/output_tokens_total", "dynamo/output_sequence_tokens_sum").output(),
		from(requests, "dynamo/requests_total").reason("status"),
		from(latency, "dynamo/request_duration_seconds"),
		from(firstToken, "dynamo/time_to_first_token_seconds"),
		from(perToken, "dynamo/inter_token_latency_seconds"),
	}},
	{identity.TensorRTLLM, []rule{
		from(running, "trt/num_requests_running"),
		from(waiting, "trt/num_requests_waiting"),
		from(kvCache, "trt/kv_cache_utilization"),
		from(tokens, "trt/prompt_tokens_total").input(),
		from(tokens, "trt/generation_tokens_total").output(),
		from(requests, "trt/request_success_total", "bare/request_success_total").reason("finished_reason"),
		from(latency, "trt/e2e_request_latency_seconds", "bare/e2e_request_latency_seconds"),
		from(firstToken, "trt/time_to_first_token_seconds", "bare/time_to_first_token_seconds"),
		from(perToken, "trt/time_per_output_token_seconds", "bare/time_per_output_token_seconds"),
	}},
}
