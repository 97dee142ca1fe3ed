# default.yaml, and the payload lines of NeMo-RL jobs that run with grpo.debug_payload_metrics=true.
#   GPUPROC_LOGS  a pattern of the jobs' logs, such as '/scratch/runs/*/ray-driver.log'
receivers:
  gpuproc:
    collection_interval: ${env:GPUPROC_INTERVAL:-10s}
    state_directory: ${env:STATE_DIRECTORY:-.gpuproc}
    metrics: # for the analysis of a job
      process.cpu.limit: {enabled: true}
      process.io.wait.time: {enabled: true}
      process.wait.time: {enabled: true}
  file_log:
    include: ["${env:GPUPROC_LOGS:-*.log}"]
    include_file_path: true
    start_at: beginning

processors:
  gpuclassify:

connectors:
  nemopayload:
    collection_interval: ${env:GPUPROC_INTERVAL:-10s}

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
    logs:
      receivers: [file_log]
      exporters: [nemopayload]
    metrics:
      receivers: [gpuproc, nemopayload]
      processors: [gpuclassify]
      exporters: [prometheus]
