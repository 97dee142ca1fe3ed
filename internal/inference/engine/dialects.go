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
	{"lmdeploy:", "lmdeploy/"}, {"lmdeploy_", "lmdeploy/"}, {"nv_inference_", "triton/"},
	{"trtllm_", "trt/"}, {"", "bare/"}, // NIM and TensorRT-LLM 1.1.0rc5 have no prefix
}

// rule says where a scrape has one of our metrics.
type rule struct {
	metric *schema.Metric
	// families are the names of different versions. The first that a scrape has counts, since some have several.
	families []string
	// addend, if set, is a family that some versions have, and that holds a further part of the value.
	addend string
	fixed  series.Labels
	// by keeps labels apart as attributes. Series that differ only in other labels are added up.
	by [][2]string
	// sum and count, if set, are the suffixes of two families that make a histogram without buckets. scale converts the sum.
	sum, count string
	scale      float64
}

func from(metric *schema.Metric, families ...string) rule {
	return rule{metric: metric, families: families}
}

func (r rule) with(key, value string) rule {
	r.fixed = r.fixed.With(series.Str(key, value))
	return r
}

func (r rule) plus(family string) rule {
	r.addend = family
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

// bucketless reads only the sum and the count of a histogram.
func (r rule) bucketless() rule {
	r.sum, r.count, r.scale = "_sum", "_count", 1
	return r
}

func perRequest(family string) rule { return from(schema.InferenceRequestTokens, family).bucketless() }

func diffusion(phase, family string) rule {
	return from(schema.InferenceDiffusionDuration, family).with(schema.AttrInferenceDiffusionPhase, phase).staged()
}

func (r rule) crossing(phase string) rule {
	return r.with(schema.AttrInferenceTransferPhase, phase).
		per("from_stage", schema.AttrInferenceStage).per("from_replica", schema.AttrInferenceReplica).
		per("to_stage", schema.AttrInferenceTransferStage).per("to_replica", schema.AttrInferenceTransferReplica)
}

var (
	latency, firstToken           = schema.GenAIServerRequestDuration, schema.GenAIServerTimeToFirstToken
	perToken                      = schema.GenAIServerTimePerOutputToken
	tokens, requests, preemptions = schema.InferenceTokens, schema.InferenceRequests, schema.InferencePreemptions
	running, waiting, kvCache     = schema.InferenceRequestsRunning, schema.InferenceRequestsWaiting, schema.InferenceKVCacheUtilization

	vllmKVCache  = []string{"vllm/kv_cache_usage_perc", "vllm/gpu_cache_usage_perc"}
	vllmPerToken = []string{
		"vllm/request_time_per_output_token_seconds", "vllm/inter_token_latency_seconds", "vllm/time_per_output_token_seconds",
	}
)

// CountsAtEnd reports whether an engine may count a request's output tokens only when the request ends.
// SGLang does so in versions without realtime_tokens_total.
func CountsAtEnd(engine string) bool {
	return slices.Contains([]string{identity.LlamaCpp, identity.TGI, identity.TensorRTLLM, identity.VLLMOmni, identity.SGLang}, engine)
}

// OmitsCached reports whether an engine's input tokens lack those from its prompt cache, unless it has a count of those.
func OmitsCached(engine string) bool { return engine == identity.LlamaCpp }

// vllmRules are for vLLM and for the engines that took over its names, under a prefix of ours.
func vllmRules(prefix string) []rule {
	return []rule{
		from(running, prefix+"num_requests_running"),
		from(waiting, prefix+"num_requests_waiting"),
		from(kvCache, prefix+"kv_cache_usage_perc", prefix+"gpu_cache_usage_perc"),
		from(tokens, prefix+"prompt_tokens_total").input(),
		from(tokens, prefix+"generation_tokens_total").output(),
		perRequest(prefix + "request_prompt_tokens").input(),
		perRequest(prefix + "request_generation_tokens").output(),
		from(requests, prefix+"request_success_total", prefix+"request_finish_total").reason("finished_reason"),
		from(preemptions, prefix+"num_preemptions_total"),
		from(latency, prefix+"e2e_request_latency_seconds"),
		from(firstToken, prefix+"time_to_first_token_seconds"),
		from(perToken,
			prefix+"request_time_per_output_token_seconds", prefix+"inter_token_latency_seconds", prefix+"time_per_output_token_seconds"),
	}
}

type dialect struct {
	engine string
	// signs are beginnings of family names, of which a scrape must have one. A dialect needs them if a later one shares its families.
	signs []string
	// eager says that the token counters exist from the engine's start, and not only from their first count.
	eager bool
	rules []rule
}

// The first dialect of which a scrape has a family is the scrape's.
var dialects = []dialect{
	// Triton counts no tokens, but its vLLM backend adds vLLM's families.
	{engine: identity.Triton, signs: []string{"triton/"}, eager: true, rules: []rule{
		from(waiting, "triton/pending_request_count"),
		from(requests, "triton/request_success").with(schema.AttrInferenceFinishReason, "success"),
		from(requests, "triton/request_failure").with(schema.AttrInferenceFinishReason, "error"),
		{metric: latency, families: []string{"triton/request"}, sum: "_duration_us", count: "_success", scale: 1e-6},
		from(tokens, "vllm/prompt_tokens_total").input(),
		from(tokens, "vllm/generation_tokens_total").output(),
		from(firstToken, "vllm/time_to_first_token_seconds"),
		from(perToken, vllmPerToken...),
	}},
	// vLLM's own families count a request once per stage, so only the pipeline's give the common metrics.
	{engine: identity.VLLMOmni, signs: []string{"omni/"}, rules: []rule{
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
		from(schema.InferenceAudioFrames, "omni/audio_frames_total").staged(),
		from(schema.InferenceAudioUnderrun, "omni/audio_underrun_s").staged(),
		from(schema.InferenceAudioContinuousRequests, "omni/audio_continuity_ok_total").staged().
			per("threshold_ms", schema.AttrInferenceAudioThreshold),
		from(schema.InferenceAudioSkippedRequests, "omni/audio_skipped_requests_total").staged().reason("reason"),
		diffusion("preprocess", "omni/diffusion_preprocess_s"),
		diffusion("execute", "omni/diffusion_exec_s"),
		diffusion("step", "omni/diffusion_exec_per_step_s"),
		diffusion("forward", "omni/diffusion_forward_s"),
		diffusion("denoise_step", "omni/denoise_step_latency_s"),
		diffusion("kv_load", "omni/diffusion_kv_load_s"),
		diffusion("vae_decode", "omni/vae_decode_s"),
		diffusion("postprocess", "omni/diffusion_postprocess_s"),
		from(schema.InferenceDiffusionSteps, "omni/num_inference_steps"),
		from(schema.InferenceStageBatchSize, "omni/diffusion_batch_size").staged(),
		from(schema.InferenceImages, "omni/image_count_total"),
		from(schema.InferenceImagePixels, "omni/image_pixels"),
		from(schema.InferenceImageTimeToFirstPacket, "omni/image_ttfp_s").staged(),
		from(schema.InferenceTransferSize, "omni/transfer_size_bytes").crossing(""),
		from(schema.InferenceTransferDuration, "omni/transfer_tx_s").crossing("send"),
		from(schema.InferenceTransferDuration, "omni/transfer_in_flight_s").crossing("in_flight"),
		from(schema.InferenceTransferDuration, "omni/transfer_rx_s").crossing("receive"),
	}},
	{engine: identity.VLLM, eager: true, rules: vllmRules("vllm/")},
	{engine: identity.LMDeploy, eager: true, rules: vllmRules("lmdeploy/")},
	{engine: identity.SGLang, rules: []rule{
		from(running, "sglang/num_running_reqs"),
		from(waiting, "sglang/num_queue_reqs"),
		from(kvCache, "sglang/token_usage"),
		from(tokens, "sglang/prompt_tokens_total").input(),
		from(tokens, sglangRealtime, sglangGenerated).output(),
		from(requests, "sglang/num_requests_total"),
		from(preemptions, "sglang/num_retracted_requests_total"),
		from(latency, "sglang/e2e_request_latency_seconds"),
		from(firstToken, "sglang/time_to_first_token_seconds"),
		from(perToken, "sglang/time_per_output_token_seconds", "sglang/inter_token_latency_seconds"),
	}},
	{engine: identity.TGI, rules: []rule{
		from(running, "tgi/batch_current_size"),
		from(waiting, "tgi/queue_size"),
		from(tokens, "tgi/request_input_length_sum").input(),
		from(tokens, "tgi/request_generated_tokens_sum").output(),
		perRequest("tgi/request_input_length").input(),
		perRequest("tgi/request_generated_tokens").output(),
		from(requests, "tgi/request_success").with(schema.AttrInferenceFinishReason, "success"),
		from(requests, "tgi/request_failure").with(schema.AttrInferenceFinishReason, "error"),
		from(latency, "tgi/request_duration"),
		from(perToken, "tgi/request_mean_time_per_token_duration"),
	}},
	{engine: identity.LlamaCpp, eager: true, rules: []rule{
		from(running, "llama/requests_processing"),
		from(waiting, "llama/requests_deferred"),
		from(kvCache, "llama/kv_cache_usage_ratio"),
		from(tokens, "llama/prompt_tokens_total").plus("llama/prompt_tokens_cached_total").input(),
		from(schema.InferencePromptCacheTokens, "llama/prompt_tokens_cached_total"),
		from(schema.InferenceBatches, "llama/n_decode_total"),
		from(tokens, "llama/tokens_predicted_total").output(),
	}},
	{engine: identity.Dynamo, rules: []rule{
		from(running, "dynamo/inflight_requests", "dynamo/active_requests"),
		from(waiting, "dynamo/queued_requests", dynamoStages),
		perRequest("dynamo/input_sequence_tokens").input(),
		perRequest("dynamo/output_sequence_tokens").output(),
		from(tokens, "dynamo/input_sequence_tokens_sum").input(),
		from(tokens, "dynamo/output_tokens_total", "dynamo/output_sequence_tokens_sum").output(),
		from(requests, "dynamo/requests_total").reason("status"),
		from(latency, "dynamo/request_duration_seconds"),
		from(firstToken, "dynamo/time_to_first_token_seconds"),
		from(perToken, "dynamo/inter_token_latency_seconds"),
	}},
	{engine: identity.NIM, signs: []string{"bare/num_requests_", "bare/gpu_cache_", "bare/prompt_tokens", "bare/generation_tokens"},
		eager: true, rules: vllmRules("bare/")},
	{engine: identity.TensorRTLLM, rules: []rule{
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
