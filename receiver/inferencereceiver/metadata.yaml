type: inference
display_name: Inference Engine Receiver

status:
  class: receiver
  stability:
    alpha: [metrics]
  unsupported_platforms: [darwin, windows]

tests:
  config:
    discover: false

attributes:
  container.id:
    description: Id of the container.
    type: string
    requirement_level: conditionally_required
  gen_ai.operation.name:
    description: Always inference, since engines do not tell their operations apart.
    type: string
    requirement_level: conditionally_required
  gen_ai.provider.name:
    description: The engine again, since the conventions require it.
    type: string
    requirement_level: conditionally_required
  gen_ai.request.model:
    description: The model, from the engine's metrics or else from the command line.
    type: string
    requirement_level: conditionally_required
  gen_ai.token.type:
    description: Tokens of the prompt or of the answer.
    type: string
    enum: [input, output]
    requirement_level: conditionally_required
  hpc.job.id:
    description: Id of the batch job.
    type: string
    requirement_level: conditionally_required
  inference.audio.threshold:
    description: The longest underrun that counts as continuous, in milliseconds.
    type: string
    requirement_level: conditionally_required
  inference.deployment:
    description: Equal for the servers that make tokens together, on any host.
    type: string
    requirement_level: conditionally_required
  inference.deployment.scope:
    description: What ties the servers of a deployment together. With name, it is only a model or the default namespace, which others may use too.
    type: string
    enum: [server, job, address, namespace, name]
    requirement_level: conditionally_required
  inference.diffusion.phase:
    description: Part of a diffusion request.
    type: string
    enum: [preprocess, execute, step, forward, denoise_step, kv_load, vae_decode, postprocess]
    requirement_level: conditionally_required
  inference.engine:
    description: The engine.
    type: string
    enum: [vllm, vllm_omni, sglang, tgi, tensorrt_llm, llama_cpp, dynamo, nim, lmdeploy, triton, ollama]
    requirement_level: conditionally_required
  inference.executor:
    description: Set if the server's workers are actors on Ray.
    type: string
    enum: [ray]
    requirement_level: conditionally_required
  inference.finish_reason:
    description: Why a request ended, in the engine's words, where it says.
    type: string
    requirement_level: conditionally_required
  inference.launcher:
    description: The pytest test, or else the shell script, that started the server.
    type: string
    requirement_level: conditionally_required
  inference.rank:
    description: The data-parallel rank behind the port, where one server has a port for each.
    type: int
    requirement_level: conditionally_required
  inference.replica:
    description: Replica of that stage.
    type: string
    requirement_level: conditionally_required
  inference.role:
    description: The server's part in its deployment. It is absent for one that serves whole requests.
    type: string
    enum: [prefill, decode, prefill_or_decode, frontend, worker]
    requirement_level: conditionally_required
  inference.server.pid:
    description: PID of the engine's server, if it runs on this host. The GPU process series have the same.
    type: int
    requirement_level: conditionally_required
  inference.stage:
    description: Stage of a vLLM-Omni pipeline. On a transfer, the sender.
    type: string
    requirement_level: conditionally_required
  inference.state:
    description: Whether the metrics endpoint can be read.
    type: string
    enum: [up, loading, down, no_metrics]
    requirement_level: conditionally_required
  inference.transfer.phase:
    description: Part of a transfer.
    type: string
    enum: [send, in_flight, receive]
    requirement_level: conditionally_required
  inference.transfer.replica:
    description: Replica that receives a transfer.
    type: string
    requirement_level: conditionally_required
  inference.transfer.stage:
    description: Stage that receives a transfer.
    type: string
    requirement_level: conditionally_required
  k8s.pod.uid:
    description: UID of the Kubernetes pod.
    type: string
    requirement_level: conditionally_required
  server.address:
    description: Where the engine was reached.
    type: string
    requirement_level: conditionally_required
  server.port:
    description: The engine's HTTP port.
    type: int
    requirement_level: conditionally_required

metrics:
  gen_ai.server.request.duration:
    enabled: true
    description: Time from a request to its last token.
    stability: development
    unit: "s"
    histogram: {value_type: double, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, gen_ai.provider.name, gen_ai.operation.name]
  gen_ai.server.time_per_output_token:
    enabled: true
    description: Time per token after the first. It is a mean per request where the engine has that, and else each gap between tokens.
    stability: development
    unit: "s"
    histogram: {value_type: double, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, gen_ai.provider.name, gen_ai.operation.name]
  gen_ai.server.time_to_first_token:
    enabled: true
    description: Time from a request to its first token.
    stability: development
    unit: "s"
    histogram: {value_type: double, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, gen_ai.provider.name, gen_ai.operation.name]
  inference.audio.continuous_requests:
    enabled: true
    description: Requests whose underruns stayed under a threshold.
    stability: development
    unit: "{request}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, inference.stage, inference.replica, inference.audio.threshold]
  inference.audio.duration:
    enabled: true
    description: Length of the audio of a request.
    stability: development
    unit: "s"
    histogram: {value_type: double, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, inference.stage, inference.replica]
  inference.audio.frames:
    enabled: true
    description: Audio frames that were made.
    stability: development
    unit: "{frame}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, inference.stage, inference.replica]
  inference.audio.real_time_factor:
    enabled: true
    description: Time to make the audio over its length.
    stability: development
    unit: "1"
    histogram: {value_type: double, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, inference.stage, inference.replica]
  inference.audio.skipped_requests:
    enabled: true
    description: Requests that ended without audio.
    stability: development
    unit: "{request}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, inference.stage, inference.replica, inference.finish_reason]
  inference.audio.time_to_first_packet:
    enabled: true
    description: Time from a request to its first audio.
    stability: development
    unit: "s"
    histogram: {value_type: double, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, inference.stage, inference.replica]
  inference.audio.underrun:
    enabled: true
    description: Longest time for which a request's listener ran out of audio.
    stability: development
    unit: "s"
    histogram: {value_type: double, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, inference.stage, inference.replica]
  inference.batches:
    enabled: true
    description: Batches that the model has run. Each makes at least one output token or reads a part of a prompt, so more batches than that show tokens which the engine has not counted. Only llama.cpp has it.
    stability: development
    unit: "{batch}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid]
  inference.diffusion.duration:
    enabled: true
    description: Time of a part of a diffusion request.
    stability: development
    unit: "s"
    histogram: {value_type: double, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, inference.stage, inference.replica, inference.diffusion.phase]
  inference.diffusion.steps:
    enabled: true
    description: Denoising steps of a request.
    stability: development
    unit: "{step}"
    histogram: {value_type: double, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid]
  inference.image.pixels:
    enabled: true
    description: Pixels of an image.
    stability: development
    unit: "{pixel}"
    histogram: {value_type: double, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid]
  inference.image.time_to_first_packet:
    enabled: true
    description: Time from a request to its first image.
    stability: development
    unit: "s"
    histogram: {value_type: double, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, inference.stage, inference.replica]
  inference.images:
    enabled: true
    description: Images that were made.
    stability: development
    unit: "{image}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid]
  inference.kv_cache.utilization:
    enabled: true
    description: Share of the KV cache in use, as a mean over the engine's ranks.
    stability: development
    unit: "1"
    gauge: {value_type: double}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid]
  inference.preemptions:
    enabled: true
    description: Times that a request had to give up its place.
    stability: development
    unit: "{preemption}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid]
  inference.prompt_cache.tokens:
    enabled: true
    description: Input tokens that came from the prompt cache. They are part of inference.tokens. Only newer versions of llama.cpp have it, and the others leave them out of both.
    stability: development
    unit: "{token}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid]
  inference.request.tokens:
    enabled: true
    description: Tokens per request, as a sum and a count without buckets.
    stability: development
    unit: "{token}"
    histogram: {value_type: double, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, gen_ai.token.type]
  inference.requests:
    enabled: true
    description: Requests that have ended.
    stability: development
    unit: "{request}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, inference.finish_reason]
  inference.requests.running:
    enabled: true
    description: Requests being worked on.
    stability: development
    unit: "{request}"
    gauge: {value_type: int}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid]
  inference.requests.waiting:
    enabled: true
    description: Requests in the queue.
    stability: development
    unit: "{request}"
    gauge: {value_type: int}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid]
  inference.server.gpus:
    enabled: true
    description: GPUs that the server's command line asks for, on all nodes. It is absent if the command line does not say.
    stability: development
    unit: "{gpu}"
    gauge: {value_type: int}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, inference.deployment]
  inference.server.info:
    enabled: true
    description: 1 for each server on this host, also one without a metrics endpoint. It names the server's deployment.
    stability: development
    unit: "{server}"
    gauge: {value_type: int}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, hpc.job.id, inference.deployment, inference.deployment.scope, inference.role, inference.executor, inference.rank, inference.launcher]
  inference.stage.batch_size:
    enabled: true
    description: Requests in one batch of a diffusion stage.
    stability: development
    unit: "{request}"
    histogram: {value_type: double, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, inference.stage, inference.replica]
  inference.stage.kv_cache.utilization:
    enabled: true
    description: Share of a stage's KV cache in use.
    stability: development
    unit: "1"
    gauge: {value_type: double}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, inference.stage, inference.replica]
  inference.stage.request.duration:
    enabled: true
    description: Time of a request in a stage.
    stability: development
    unit: "s"
    histogram: {value_type: double, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, inference.stage, inference.replica]
  inference.stage.requests.running:
    enabled: true
    description: Requests that a stage is working on.
    stability: development
    unit: "{request}"
    gauge: {value_type: int}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, inference.stage, inference.replica]
  inference.stage.requests.waiting:
    enabled: true
    description: Requests in a stage's queue.
    stability: development
    unit: "{request}"
    gauge: {value_type: int}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, inference.stage, inference.replica]
  inference.stage.time_per_output_token:
    enabled: true
    description: Time per token after a stage's first.
    stability: development
    unit: "s"
    histogram: {value_type: double, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, inference.stage, inference.replica]
  inference.stage.time_to_first_token:
    enabled: true
    description: Time to a stage's first token.
    stability: development
    unit: "s"
    histogram: {value_type: double, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, inference.stage, inference.replica]
  inference.stage.tokens:
    enabled: true
    description: Tokens read and written by a stage. A request passes several stages.
    stability: development
    unit: "{token}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, inference.stage, inference.replica, gen_ai.token.type]
  inference.status:
    enabled: true
    description: 1 for the engine's current state.
    stability: development
    unit: "{engine}"
    gauge: {value_type: int}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, inference.state]
  inference.tokens:
    enabled: true
    description: Tokens read and written.
    stability: development
    unit: "{token}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, gen_ai.token.type]
  inference.transfer.duration:
    enabled: true
    description: Time of a transfer between stages.
    stability: development
    unit: "s"
    histogram: {value_type: double, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, inference.stage, inference.replica, inference.transfer.stage, inference.transfer.replica, inference.transfer.phase]
  inference.transfer.size:
    enabled: true
    description: Size of a transfer between stages.
    stability: development
    unit: "By"
    histogram: {value_type: double, aggregation_temporality: cumulative}
    attributes: [inference.engine, inference.server.pid, gen_ai.request.model, server.address, server.port, container.id, k8s.pod.uid, inference.stage, inference.replica, inference.transfer.stage, inference.transfer.replica]
