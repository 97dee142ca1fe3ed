# default.yaml, and the metrics of the inference engines that run on this host.
receivers:
  gpuproc:
    collection_interval: ${env:GPUPROC_INTERVAL:-10s}
    state_directory: ${env:STATE_DIRECTORY:-.gpuproc}
    metrics: # for the analysis of a job
      process.cpu.limit: {enabled: true}
      process.io.wait.time: {enabled: true}
      process.wait.time: {enabled: true}
  inference:
    collection_interval: ${env:GPUPROC_INTERVAL:-10s}
    discover: true

processors:
  gpuclassify:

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
      receivers: [gpuproc, inference]
      processors: [gpuclassify]
      exporters: [prometheus]
