# Records this host's metrics, and those of its inference engines, as compressed OTLP JSON, one line per collection.
#   GPUPROC_RECORDING      the file, which is added to if it exists
#   GPUPROC_RECORDING_MIB  the most that it and its three predecessors take together
receivers:
  gpuproc:
    collection_interval: ${env:GPUPROC_INTERVAL:-1s}
    state_directory: ${env:STATE_DIRECTORY:-.gpuproc}
    metrics: # for the report of a training run
      process.cpu.limit: {enabled: true}
      process.io.wait.time: {enabled: true}
      process.wait.time: {enabled: true}
  inference:
    collection_interval: ${env:GPUPROC_INTERVAL:-1s}
    discover: true

processors:
  gpuclassify:

exporters:
  gpurecording:
    path: ${env:GPUPROC_RECORDING:-gpuproc-recording.jsonl.zst}
    max_mib: ${env:GPUPROC_RECORDING_MIB:-1024}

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
      exporters: [gpurecording]
