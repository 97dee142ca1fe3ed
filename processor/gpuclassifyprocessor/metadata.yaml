type: gpuclassify
display_name: GPU Classify Processor

status:
  class: processor
  stability:
    alpha: [metrics]
  unsupported_platforms: [darwin, windows]

attributes:
  gpu.attribution:
    description: Marks a value that is an estimate.
    type: string
    enum: [estimated]
    requirement_level: required
  gpu.health.level:
    description: Health level.
    type: string
    enum: [ok, hot, warn, crit]
    requirement_level: required
  gpu.health.reason:
    description: Cause of the level.
    type: string
    enum: [none, gpu_lost, row_remap_failure, needs_reset, ecc_uncorrected, xid, sensors_failed, power_brake, link_degraded, pcie_replay, row_remap_uncorrected, row_remap_corrected, gpu_temperature, memory_temperature, thermal_slowdown, hw_slowdown, low_clock]
    requirement_level: required
  gpu.index:
    description: Index of the physical GPU as nvidia-smi shows it. It can change at a reboot.
    type: int
    requirement_level: conditionally_required
  gpu.workload.bottleneck:
    description: What limits the workload.
    type: string
    enum: [idle, compute, io, memory, mixed, unknown]
    requirement_level: required
  gpu.workload.class:
    description: Workload class.
    type: string
    enum: [idle, tensor_heavy_compute, tensor_compute, fp64_compute, io_or_data_loading, memory_bound, compute_heavy, compute_active, memory_active, busy_low_sm, low_utilization, mixed, video, unknown]
    requirement_level: required
  hpc.job.account:
    description: SLURM account that the job is charged to.
    type: string
    requirement_level: conditionally_required
  hpc.job.array.id:
    description: Id that all tasks of a SLURM job array share.
    type: string
    requirement_level: conditionally_required
  hpc.job.array.task:
    description: Index of the task in its job array.
    type: string
    requirement_level: conditionally_required
  hpc.job.id:
    description: Id of the batch job.
    type: string
    requirement_level: conditionally_required
  hpc.job.name:
    description: Name of the SLURM job, with secrets masked and cut to 256 bytes.
    type: string
    requirement_level: conditionally_required
  hpc.job.partition:
    description: SLURM partition that the job runs in.
    type: string
    requirement_level: conditionally_required
  hpc.job.qos:
    description: Quality of service of the SLURM job.
    type: string
    requirement_level: conditionally_required
  hpc.scheduler:
    description: Batch scheduler that runs the job. On an allocation, `none` stands for use outside any job or pod.
    type: string
    enum: [slurm, pbs, lsf, none]
    requirement_level: conditionally_required
  hw.id:
    description: UUID of the GPU. For a MIG instance, `<GPU UUID>/<GPU instance id>`.
    type: string
    requirement_level: required
  hw.model:
    description: Model name. It starts with Simulated on the simulated driver.
    type: string
    requirement_level: conditionally_required
  hw.parent:
    description: UUID of the physical GPU, on MIG instances only.
    type: string
    requirement_level: conditionally_required
  k8s.namespace.name:
    description: Namespace of the pod, where the kubelet or dcgm-exporter gives it.
    type: string
    requirement_level: conditionally_required
  k8s.pod.name:
    description: Name of the pod, where the kubelet or dcgm-exporter gives it.
    type: string
    requirement_level: conditionally_required
  k8s.pod.uid:
    description: UID of the Kubernetes pod.
    type: string
    requirement_level: conditionally_required
  process.owner:
    description: User name, or the numeric user id where it has no name.
    type: string
    requirement_level: conditionally_required

metrics:
  gpu.allocation.time:
    enabled: true
    description: Time that the GPU spent in a class while a job or pod held it, times its share.
    stability: development
    unit: "s"
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, hpc.scheduler, hpc.job.id, process.owner, hpc.job.account, hpc.job.partition, hpc.job.qos, hpc.job.name, hpc.job.array.id, hpc.job.array.task, k8s.pod.uid, k8s.pod.name, k8s.namespace.name, gpu.workload.class]
  gpu.flop_utilization:
    enabled: true
    description: Estimate of model FLOP utilization, from tensor activity and the SM clock.
    stability: development
    unit: "1"
    gauge: {value_type: double}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, gpu.attribution]
  gpu.health:
    enabled: true
    description: 1 for the GPU's current health level.
    stability: development
    unit: "{gpu}"
    gauge: {value_type: int}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, gpu.health.level, gpu.health.reason]
  gpu.real_utilization:
    enabled: true
    description: Weighted sum of SM, tensor, DRAM and graphics activity. Absent when one of the four is missing.
    stability: development
    unit: "1"
    gauge: {value_type: double}
    attributes: [hw.id, gpu.index, hw.model, hw.parent]
  gpu.workload.state:
    enabled: true
    description: 1 for the GPU's current workload class.
    stability: development
    unit: "{gpu}"
    gauge: {value_type: int}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, gpu.workload.class, gpu.workload.bottleneck]
  gpu.workload.time:
    enabled: true
    description: Time that the GPU spent in a class.
    stability: development
    unit: "s"
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, gpu.workload.class]

telemetry:
  metrics:
    processor_gpuclassify_overflow:
      enabled: true
      description: Points passed on unread because a limit on remembered GPUs, jobs or annotated series was reached.
      stability: development
      unit: "{datapoint}"
      sum: {value_type: int, monotonic: true}
