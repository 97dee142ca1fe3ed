type: nemopayload
display_name: NeMo-RL Payload Connector

status:
  class: connector
  stability:
    alpha: [logs_to_metrics]
  unsupported_platforms: [darwin, windows]

attributes:
  hpc.job.id:
    description: Id of the batch job.
    type: string
    requirement_level: conditionally_required
  k8s.pod.uid:
    description: UID of the Kubernetes pod.
    type: string
    requirement_level: conditionally_required
  log.file.path:
    description: The log's path, or else its name.
    type: string
    requirement_level: conditionally_required
  nemo.payload.boundary:
    description: Where in the training loop the payload crossed.
    type: string
    requirement_level: conditionally_required
  nemo.payload.field:
    description: A packed tensor field.
    type: string
    requirement_level: conditionally_required
  nemo.payload.kind:
    description: What was measured, by NeMo-RL's name without _total.
    type: string
    requirement_level: conditionally_required
  nemo.payload.outcome:
    description: What became of a line.
    type: string
    enum: [counted, malformed, deduplicated, over_limit]
    requirement_level: conditionally_required

metrics:
  nemo.payload.field.items:
    enabled: true
    description: The segments of one field, which nemo.payload.items has too.
    stability: development
    unit: "{item}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [log.file.path, hpc.job.id, k8s.pod.uid, nemo.payload.boundary, nemo.payload.field, nemo.payload.kind]
  nemo.payload.items:
    enabled: true
    description: Counts of calls, physical_segments and logical_segments.
    stability: development
    unit: "{item}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [log.file.path, hpc.job.id, k8s.pod.uid, nemo.payload.boundary, nemo.payload.kind]
  nemo.payload.lines:
    enabled: true
    description: Payload lines. The values of all but the counted ones are missing from the other metrics.
    stability: development
    unit: "{line}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [log.file.path, hpc.job.id, k8s.pod.uid, nemo.payload.outcome]
  nemo.payload.max_shard_size:
    enabled: true
    description: The largest serialized shard so far.
    stability: development
    unit: "By"
    gauge: {value_type: int}
    attributes: [log.file.path, hpc.job.id, k8s.pod.uid, nemo.payload.boundary]
  nemo.payload.max_shards:
    enabled: true
    description: The most shards of one call so far.
    stability: development
    unit: "{shard}"
    gauge: {value_type: int}
    attributes: [log.file.path, hpc.job.id, k8s.pod.uid, nemo.payload.boundary]
  nemo.payload.mean_call_size:
    enabled: true
    description: Serialized bytes over calls, from the totals.
    stability: development
    unit: "By"
    gauge: {value_type: double}
    attributes: [log.file.path, hpc.job.id, k8s.pod.uid, nemo.payload.boundary]
  nemo.payload.physical_to_logical:
    enabled: true
    description: Physical over logical media bytes, from the totals, and 1 without any, as NeMo-RL has it.
    stability: development
    unit: "1"
    gauge: {value_type: double}
    attributes: [log.file.path, hpc.job.id, k8s.pod.uid, nemo.payload.boundary]
  nemo.payload.size:
    enabled: true
    description: Bytes that are serialized, physical_media, logical_media or estimated_saved.
    stability: development
    unit: "By"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [log.file.path, hpc.job.id, k8s.pod.uid, nemo.payload.boundary, nemo.payload.kind]
