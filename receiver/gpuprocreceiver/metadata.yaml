type: gpuproc
display_name: GPU Process Receiver

status:
  class: receiver
  stability:
    alpha: [metrics]
  unsupported_platforms: [darwin, windows]

attributes:
  container.id:
    description: Id of the container.
    type: string
    requirement_level: conditionally_required
  cpu.mode:
    description: CPU mode.
    type: string
    enum: [user, system, nice, idle, iowait, interrupt, steal]
    requirement_level: required
  cpu.pool:
    description: What sets the limit, and so which processes share it. It is `cpus` and their list, or `quota` and its cgroup.
    type: string
    requirement_level: required
  disk.io.direction:
    description: Direction.
    type: string
    enum: [read, write]
    requirement_level: required
  error.type:
    description: Kind of error. Corrected and uncorrected are ECC errors.
    type: string
    enum: [corrected, uncorrected, pcie_replay, row_remap_corrected, row_remap_uncorrected, row_remap_failure, nvlink]
    requirement_level: required
  gen_ai.request.model:
    description: Model that the engine serves.
    type: string
    requirement_level: conditionally_required
  gpu.attribution:
    description: Exclusive when the process was alone on the GPU, estimated when the value is a share, is integrated from power, or comes from spot readings.
    type: string
    enum: [exclusive, estimated]
    requirement_level: conditionally_required
  gpu.clock:
    description: Clock domain.
    type: string
    enum: [sm, memory]
    requirement_level: required
  gpu.fault.kind:
    description: What has happened to the GPU.
    type: string
    enum: [xid, ecc_uncorrected, nvlink_down, nvlink_errors, sensors]
    requirement_level: required
  gpu.index:
    description: Index of the physical GPU as nvidia-smi shows it. It can change at a reboot.
    type: int
    requirement_level: conditionally_required
  gpu.nvlink.state:
    description: State of the links. A link is down if it has been up since the collector started and is not up now.
    type: string
    enum: [up, down]
    requirement_level: required
  gpu.reset.reason:
    description: Why the GPU needs a reset. `driver` means that the driver asks for a reset or a reboot.
    type: string
    enum: [driver, row_remap_pending]
    requirement_level: required
  gpu.throttle.reason:
    description: Why the clocks are held down.
    type: string
    enum: [sw_power_cap, hw_slowdown, sw_thermal, hw_thermal, hw_power_brake, application_clocks, sync_boost, display_clock, board_limit, reliability]
    requirement_level: required
  gpu.unit:
    description: Unit of the GPU.
    type: string
    enum: [graphics, sm, tensor, dram, memory_controller, fp16, fp32, fp64, hmma, imma, dfma, dmma]
    requirement_level: required
  gpu.xid.code:
    description: The driver's Xid number.
    type: int
    requirement_level: required
  gpuproc.drop.cause:
    description: Where points were dropped. `export` is a backend's refusal or a failed write, and `queue` a full queue or disk. A damaged queue counts 1.
    type: string
    enum: [export, queue, memory, damaged_queue]
    requirement_level: required
  gpuproc.limit:
    description: The limit that was reached.
    type: string
    enum: [processes, process_groups, label_length, host_devices, xid_codes, allocations]
    requirement_level: required
  gpuproc.source:
    description: What could not be read.
    type: string
    enum: [driver, process, host, scheduler]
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
  hpc.job.step:
    description: Step of the SLURM job.
    type: string
    requirement_level: conditionally_required
  hpc.scheduler:
    description: Batch scheduler that runs the job. On an allocation, `none` stands for use outside any job or pod.
    type: string
    enum: [slurm, pbs, lsf, none]
    requirement_level: conditionally_required
  hw.gpu.task:
    description: Part of the GPU.
    type: string
    enum: [general, encoder, decoder]
    requirement_level: required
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
  hw.sensor_location:
    description: Where the sensor sits.
    type: string
    enum: [gpu, memory]
    requirement_level: required
  hw.state:
    description: State of the GPU.
    type: string
    enum: [ok, degraded, failed]
    requirement_level: required
  hw.type:
    description: Always gpu.
    type: string
    enum: [gpu]
    requirement_level: required
  inference.engine:
    description: Inference engine that the process belongs to.
    type: string
    enum: [vllm, vllm_omni, sglang, tgi, tensorrt_llm, llama_cpp, dynamo, nim, lmdeploy, triton, ollama]
    requirement_level: conditionally_required
  inference.server.pid:
    description: Process id of the engine's server.
    type: int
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
  network.interface.name:
    description: Network interface, or an InfiniBand port as `<device>:<port>`.
    type: string
    requirement_level: required
  network.io.direction:
    description: Direction as the GPU, the process or the host sees it. For a GPU, receive is host to GPU.
    type: string
    enum: [receive, transmit]
    requirement_level: conditionally_required
  process.executable.name:
    description: File name of the executable.
    type: string
    requirement_level: conditionally_required
  process.owner:
    description: User name, or the numeric user id where it has no name.
    type: string
    requirement_level: conditionally_required
  process.pid:
    description: Process id. On a process tree, that of its root.
    type: int
    requirement_level: required
  process.rank:
    description: Global rank in a distributed job, where the launcher gives it. A rank's workers have it too.
    type: int
    requirement_level: conditionally_required
  process.title:
    description: Readable name, such as train.py for `python3 train.py`.
    type: string
    requirement_level: conditionally_required
  process.wait.reason:
    description: What the main thread waited for. `cpu` is time in the run queue, `network` a blocking call on a TCP socket or a FUSE mount, and `timer` a call of sleep.
    type: string
    enum: [cpu, network, timer]
    requirement_level: required
  system.device:
    description: Block device.
    type: string
    requirement_level: required
  system.memory.state:
    description: Use of the memory.
    type: string
    enum: [used, free, buffers, cached]
    requirement_level: required

metrics:
  gpu.activity:
    enabled: true
    description: Share of time in which a unit of the GPU was active.
    stability: development
    unit: "1"
    gauge: {value_type: double}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, gpu.unit]
  gpu.allocation:
    enabled: true
    description: Share of the GPU that a job, pod or user held since the last point. A job or pod needs no process there.
    stability: development
    unit: "{gpu}"
    gauge: {value_type: double}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, hpc.scheduler, hpc.job.id, process.owner, hpc.job.account, hpc.job.partition, hpc.job.qos, hpc.job.name, hpc.job.array.id, hpc.job.array.task, k8s.pod.uid, k8s.pod.name, k8s.namespace.name]
  gpu.allocation.energy:
    enabled: true
    description: Energy that the GPU used while a job, pod or user held it, times its share. Add the two attributions for its total.
    stability: development
    unit: "J"
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, hpc.scheduler, hpc.job.id, process.owner, hpc.job.account, hpc.job.partition, hpc.job.qos, hpc.job.name, hpc.job.array.id, hpc.job.array.task, k8s.pod.uid, k8s.pod.name, k8s.namespace.name, gpu.attribution]
  gpu.c2c.throughput:
    enabled: true
    description: Traffic between host and GPU over NVLink-C2C, which replaces PCIe on GH200 and GB200.
    stability: development
    unit: "By/s"
    gauge: {value_type: double}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, network.io.direction]
  gpu.clock.frequency:
    enabled: true
    description: Clock frequency.
    stability: development
    unit: "Hz"
    gauge: {value_type: int}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, gpu.clock]
  gpu.clock.limit:
    enabled: true
    description: Maximum clock frequency.
    stability: development
    unit: "Hz"
    gauge: {value_type: int}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, gpu.clock]
  gpu.fault:
    enabled: true
    description: 1 while the GPU has a fault that its other readings do not show, such as an Xid since its last reset, and otherwise absent.
    stability: development
    unit: "{fault}"
    gauge: {value_type: int}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, gpu.fault.kind]
  gpu.fault.time:
    enabled: true
    description: When the Xid in gpu.fault.xid came, in seconds since 1970.
    stability: development
    unit: s
    gauge: {value_type: int}
    attributes: [hw.id, gpu.index, hw.model, hw.parent]
  gpu.fault.xid:
    enabled: true
    description: The number of the last Xid that calls for a reset, until that reset, and otherwise absent.
    stability: development
    unit: "{xid}"
    gauge: {value_type: int}
    attributes: [hw.id, gpu.index, hw.model, hw.parent]
  gpu.nvlink.links:
    enabled: true
    description: Number of NVLink links by state.
    stability: development
    unit: "{link}"
    gauge: {value_type: int}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, gpu.nvlink.state]
  gpu.nvlink.throughput:
    enabled: true
    description: NVLink traffic of the GPU. It has no direction where the source has only a total.
    stability: development
    unit: "By/s"
    gauge: {value_type: double}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, network.io.direction]
  gpu.pcie.generation:
    enabled: true
    description: Current generation of the PCIe link. An idle GPU lowers it to save power.
    stability: development
    unit: "{generation}"
    gauge: {value_type: int}
    attributes: [hw.id, gpu.index, hw.model, hw.parent]
  gpu.pcie.generation.limit:
    enabled: true
    description: Maximum generation of the PCIe link in this system.
    stability: development
    unit: "{generation}"
    gauge: {value_type: int}
    attributes: [hw.id, gpu.index, hw.model, hw.parent]
  gpu.pcie.throughput:
    enabled: true
    description: PCIe traffic of the GPU.
    stability: development
    unit: "By/s"
    gauge: {value_type: double}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, network.io.direction]
  gpu.pcie.width:
    enabled: true
    description: Current width of the PCIe link.
    stability: development
    unit: "{lane}"
    gauge: {value_type: int}
    attributes: [hw.id, gpu.index, hw.model, hw.parent]
  gpu.pcie.width.limit:
    enabled: true
    description: Maximum width of the PCIe link in this system.
    stability: development
    unit: "{lane}"
    gauge: {value_type: int}
    attributes: [hw.id, gpu.index, hw.model, hw.parent]
  gpu.power.limit:
    enabled: true
    description: Power limit in force on the physical GPU.
    stability: development
    unit: "W"
    gauge: {value_type: double}
    attributes: [hw.id, gpu.index, hw.model, hw.parent]
  gpu.reset_required:
    enabled: true
    description: 1 while the GPU needs a reset, else 0.
    stability: development
    unit: "{gpu}"
    gauge: {value_type: int}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, gpu.reset.reason]
  gpu.sm.occupancy:
    enabled: true
    description: Resident warps as a share of the most that the SMs can hold.
    stability: development
    unit: "1"
    gauge: {value_type: double}
    attributes: [hw.id, gpu.index, hw.model, hw.parent]
  gpu.temperature.limit:
    enabled: true
    description: Maximum operating temperature.
    stability: development
    unit: "Cel"
    gauge: {value_type: double}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, hw.sensor_location]
  gpu.throttled:
    enabled: true
    description: 1 while the reason holds the clocks down. The first five reasons read 0 otherwise, and the rest are absent.
    stability: development
    unit: "{gpu}"
    gauge: {value_type: int}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, gpu.throttle.reason]
  gpu.xid:
    enabled: true
    description: Xid errors since the collector first saw the GPU.
    stability: development
    unit: "{error}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, gpu.xid.code]
  gpuproc.dropped:
    enabled: true
    description: Points that the collector has dropped since its start. Absent until the first.
    stability: development
    unit: "{datapoint}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [gpuproc.drop.cause]
  gpuproc.errors:
    enabled: true
    description: Failed reads. The log names the cause of each kind once.
    stability: development
    unit: "{error}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [gpuproc.source]
  gpuproc.overflow:
    enabled: true
    description: Things left out or cut short because a limit was reached.
    stability: development
    unit: "{item}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [gpuproc.limit]
  gpuproc.scheduler.lag:
    enabled: true
    description: Time by which the starts and ends of SLURM's jobs were seen late, at most. It appears with the first such job.
    stability: development
    unit: s
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
  gpuproc.unreadable:
    enabled: true
    description: 1 while the other metrics leave something out, and otherwise absent. For the driver it is a GPU that has failed before it gave its UUID. For processes it is those of the GPU with that index. For the scheduler it is allocations, so a GPU without a holder may have one.
    stability: development
    unit: "{source}"
    gauge: {value_type: int}
    attributes: [gpuproc.source, gpu.index]
  hw.energy:
    enabled: true
    description: Energy used by the GPU since the driver was loaded. Without an energy counter it is integrated from power since the collector first saw the GPU, and marked as estimated.
    stability: development
    unit: "J"
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, hw.type, gpu.attribution]
  hw.errors:
    enabled: true
    description: Hardware errors that the driver has counted.
    stability: development
    unit: "{error}"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, hw.type, error.type]
  hw.fan.speed_ratio:
    enabled: true
    description: The speed that the card asks of its fan, as a share of the most that it is rated for. A card that the chassis cools has none.
    stability: development
    unit: "1"
    gauge: {value_type: double}
    attributes: [hw.id, gpu.index, hw.model, hw.parent]
  hw.gpu.io:
    enabled: true
    description: PCIe bytes since the collector first saw the GPU. Marked as estimated where it is built from spot readings.
    stability: development
    unit: "By"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, network.io.direction, gpu.attribution]
  hw.gpu.memory.limit:
    enabled: true
    description: Size of the GPU's memory.
    stability: development
    unit: "By"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [hw.id, gpu.index, hw.model, hw.parent]
  hw.gpu.memory.usage:
    enabled: true
    description: GPU memory in use, without what the driver reserves.
    stability: development
    unit: "By"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [hw.id, gpu.index, hw.model, hw.parent]
  hw.gpu.utilization:
    enabled: true
    description: Share of time in which any kernel ran, as nvidia-smi shows it.
    stability: development
    unit: "1"
    gauge: {value_type: double}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, hw.gpu.task]
  hw.power:
    enabled: true
    description: Power drawn by the physical GPU.
    stability: development
    unit: "W"
    gauge: {value_type: double}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, hw.type]
  hw.status:
    enabled: true
    description: 1 for the GPU's current state and 0 for the others.
    stability: development
    unit: "1"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, hw.type, hw.state]
  hw.temperature:
    enabled: true
    description: Temperature.
    stability: development
    unit: "Cel"
    gauge: {value_type: double}
    attributes: [hw.id, gpu.index, hw.model, hw.parent, hw.sensor_location]
  process.cpu.limit:
    enabled: false
    description: CPUs that the process may use, by its affinity and its cgroups' quotas. Reports need it to find a job that is short of CPUs.
    stability: development
    unit: "{cpu}"
    gauge: {value_type: double}
    attributes: [process.pid, process.executable.name, process.title, process.rank, process.owner, hpc.scheduler, hpc.job.id, hpc.job.step, container.id, k8s.pod.uid, inference.engine, inference.server.pid, gen_ai.request.model, cpu.pool]
  process.cpu.time:
    enabled: true
    description: CPU time of the process.
    stability: development
    unit: "s"
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
    attributes: [process.pid, process.executable.name, process.title, process.rank, process.owner, hpc.scheduler, hpc.job.id, hpc.job.step, container.id, k8s.pod.uid, inference.engine, inference.server.pid, gen_ai.request.model, cpu.mode]
  process.disk.io:
    enabled: true
    description: Bytes that the process moved to and from block storage.
    stability: development
    unit: "By"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [process.pid, process.executable.name, process.title, process.rank, process.owner, hpc.scheduler, hpc.job.id, hpc.job.step, container.id, k8s.pod.uid, inference.engine, inference.server.pid, gen_ai.request.model, disk.io.direction]
  process.gpu.energy:
    enabled: true
    description: The process's part of the GPU's energy. Add the two attributions for its total.
    stability: development
    unit: "J"
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
    attributes: [process.pid, process.executable.name, process.title, process.rank, process.owner, hpc.scheduler, hpc.job.id, hpc.job.step, container.id, k8s.pod.uid, inference.engine, inference.server.pid, gen_ai.request.model, hw.id, gpu.index, gpu.attribution]
  process.gpu.memory.peak:
    enabled: true
    description: Most GPU memory that the process held since the last point.
    stability: development
    unit: "By"
    gauge: {value_type: int}
    attributes: [process.pid, process.executable.name, process.title, process.rank, process.owner, hpc.scheduler, hpc.job.id, hpc.job.step, container.id, k8s.pod.uid, inference.engine, inference.server.pid, gen_ai.request.model, hw.id, gpu.index]
  process.gpu.memory.usage:
    enabled: true
    description: GPU memory that the process holds.
    stability: development
    unit: "By"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [process.pid, process.executable.name, process.title, process.rank, process.owner, hpc.scheduler, hpc.job.id, hpc.job.step, container.id, k8s.pod.uid, inference.engine, inference.server.pid, gen_ai.request.model, hw.id, gpu.index]
  process.gpu.pcie.throughput:
    enabled: true
    description: The process's part of the GPU's PCIe traffic.
    stability: development
    unit: "By/s"
    gauge: {value_type: double}
    attributes: [process.pid, process.executable.name, process.title, process.rank, process.owner, hpc.scheduler, hpc.job.id, hpc.job.step, container.id, k8s.pod.uid, inference.engine, inference.server.pid, gen_ai.request.model, hw.id, gpu.index, network.io.direction, gpu.attribution]
  process.gpu.utilization:
    enabled: true
    description: Share of time in which the GPU ran the process's kernels.
    stability: development
    unit: "1"
    gauge: {value_type: double}
    attributes: [process.pid, process.executable.name, process.title, process.rank, process.owner, hpc.scheduler, hpc.job.id, hpc.job.step, container.id, k8s.pod.uid, inference.engine, inference.server.pid, gen_ai.request.model, hw.id, gpu.index]
  process.group.cpu.utilization:
    enabled: true
    description: Share of the whole machine's CPU used by the processes of one name. It needs processes.cpu_by_name.
    stability: development
    unit: "1"
    gauge: {value_type: double}
    attributes: [process.executable.name]
  process.io:
    enabled: true
    description: Bytes in all of the process's read and write calls, so NFS, Lustre, pipes and the page cache count too.
    stability: development
    unit: "By"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [process.pid, process.executable.name, process.title, process.rank, process.owner, hpc.scheduler, hpc.job.id, hpc.job.step, container.id, k8s.pod.uid, inference.engine, inference.server.pid, gen_ai.request.model, disk.io.direction]
  process.io.wait.time:
    enabled: false
    description: Time that the main thread was blocked on IO, estimated from samples of its state. Reports need it to find a job that waits for storage.
    stability: development
    unit: "s"
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
    attributes: [process.pid, process.executable.name, process.title, process.rank, process.owner, hpc.scheduler, hpc.job.id, hpc.job.step, container.id, k8s.pod.uid, inference.engine, inference.server.pid, gen_ai.request.model]
  process.memory.usage:
    enabled: true
    description: Resident host memory of the process.
    stability: development
    unit: "By"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [process.pid, process.executable.name, process.title, process.rank, process.owner, hpc.scheduler, hpc.job.id, hpc.job.step, container.id, k8s.pod.uid, inference.engine, inference.server.pid, gen_ai.request.model]
  process.network.io:
    enabled: true
    description: TCP bytes of a process that has had a connection. A shared socket counts for its oldest holder. RDMA, UDP and very short connections are missed.
    stability: development
    unit: "By"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [process.pid, process.executable.name, process.title, process.rank, process.owner, hpc.scheduler, hpc.job.id, hpc.job.step, container.id, k8s.pod.uid, inference.engine, inference.server.pid, gen_ai.request.model, network.io.direction]
  process.tree.cpu.time:
    enabled: true
    description: CPU time of a process and all its descendants, ended ones included.
    stability: development
    unit: "s"
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
    attributes: [process.pid, process.owner, hpc.scheduler, hpc.job.id, hpc.job.step, container.id, k8s.pod.uid]
  process.tree.disk.io:
    enabled: true
    description: Bytes that a process and all its descendants, ended ones included, moved to and from block storage.
    stability: development
    unit: "By"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [process.pid, process.owner, hpc.scheduler, hpc.job.id, hpc.job.step, container.id, k8s.pod.uid, disk.io.direction]
  process.tree.io:
    enabled: true
    description: Bytes in the read and write calls of a process and all its descendants, ended ones included.
    stability: development
    unit: "By"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [process.pid, process.owner, hpc.scheduler, hpc.job.id, hpc.job.step, container.id, k8s.pod.uid, disk.io.direction]
  process.wait.time:
    enabled: false
    description: Time that the main thread waited. The kernel counts the wait for a CPU; the others are estimated from samples of its state. Reports need it to tell a starved or blocked process from an idle one.
    stability: development
    unit: "s"
    sum: {value_type: double, monotonic: true, aggregation_temporality: cumulative}
    attributes: [process.pid, process.executable.name, process.title, process.rank, process.owner, hpc.scheduler, hpc.job.id, hpc.job.step, container.id, k8s.pod.uid, inference.engine, inference.server.pid, gen_ai.request.model, process.wait.reason]
  system.cpu.utilization:
    enabled: true
    description: Share of the whole machine's CPU time spent in a mode.
    stability: development
    unit: "1"
    gauge: {value_type: double}
    attributes: [cpu.mode]
  system.disk.io:
    enabled: true
    description: Bytes to and from a whole physical disk.
    stability: development
    unit: "By"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [system.device, disk.io.direction]
  system.memory.usage:
    enabled: true
    description: Host memory.
    stability: development
    unit: "By"
    sum: {value_type: int, monotonic: false, aggregation_temporality: cumulative}
    attributes: [system.memory.state]
  system.network.io:
    enabled: true
    description: Bytes through a physical network interface or InfiniBand port.
    stability: development
    unit: "By"
    sum: {value_type: int, monotonic: true, aggregation_temporality: cumulative}
    attributes: [network.interface.name, network.io.direction]
