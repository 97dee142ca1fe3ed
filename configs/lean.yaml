# default.yaml for large fleets: only the series that the dashboards, alerts and bills read, sampled less often.
# A rank's loader workers have no series of their own, and count in its process.tree.* counters.
# docs/fleet.md says what is left out.
receivers:
  gpuproc:
    collection_interval: ${env:GPUPROC_INTERVAL:-15s}
    state_directory: ${env:STATE_DIRECTORY:-.gpuproc}
    sample_interval: 5s
    metrics:
      gpu.power.limit: {enabled: false}
      gpu.sm.occupancy: {enabled: false}
      hw.fan.speed_ratio: {enabled: false}
      hw.gpu.io: {enabled: false}
      process.cpu.time: {enabled: false}
      process.disk.io: {enabled: false}
      process.gpu.memory.peak: {enabled: false}
      process.gpu.pcie.throughput: {enabled: false}
      process.gpu.utilization: {enabled: false}
      process.io: {enabled: false}
      process.memory.usage: {enabled: false}
      system.cpu.utilization: {enabled: false}
      system.disk.io: {enabled: false}
      system.network.io: {enabled: false}

processors:
  gpuclassify:
    metrics:
      gpu.workload.time: {enabled: false}
    # The class and health are judged from these, so they are dropped here and not in the receiver.
    drop:
      - gpu.activity
      - gpu.c2c.throughput
      - gpu.clock.frequency
      - gpu.clock.limit
      - gpu.nvlink.links
      - gpu.nvlink.throughput
      - gpu.pcie.generation
      - gpu.pcie.generation.limit
      - gpu.pcie.width
      - gpu.pcie.width.limit
      - gpu.reset_required
      - gpu.temperature.limit
      - gpu.throttled
      - hw.errors
      - hw.temperature

exporters:
  prometheus:
    endpoint: ${env:GPUPROC_LISTEN:-localhost:9464}
    without_scope_info: true

service:
  telemetry:
    logs:
      disable_caller: true
      disable_stacktrace: true
    metrics:
      level: none # the Collector's own metrics would take port 8888
  pipelines:
    metrics:
      receivers: [gpuproc]
      processors: [gpuclassify]
      exporters: [prometheus]
