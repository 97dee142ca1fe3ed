# Serves this host's metrics as Prometheus text at http://localhost:9464/metrics.
# GPUPROC_LISTEN=0.0.0.0:9464 lets a Prometheus on another host scrape it.
# STATE_DIRECTORY is where the GPUs' faults are kept through restarts; systemd sets it.
receivers:
  gpuproc:
    collection_interval: ${env:GPUPROC_INTERVAL:-10s}
    state_directory: ${env:STATE_DIRECTORY:-.gpuproc}
    metrics: # for the analysis of a job
      process.cpu.limit: {enabled: true}
      process.io.wait.time: {enabled: true}
      process.wait.time: {enabled: true}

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
      receivers: [gpuproc]
      processors: [gpuclassify]
      exporters: [prometheus]
