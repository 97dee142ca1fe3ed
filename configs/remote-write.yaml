# Sends this host's metrics with Prometheus remote write, through a queue on disk.
#   GPUPROC_REMOTE_WRITE_URL      Prometheus, VictoriaMetrics: http://HOST:PORT/api/v1/write
#                                 Mimir:                       http://HOST:PORT/api/v1/push
#   GPUPROC_REMOTE_WRITE_HEADERS  optional, as a YAML map: {X-Scope-OrgID: gpus, Authorization: Bearer abc}
#   STATE_DIRECTORY               where the queue and the GPUs' faults are kept; systemd sets it
#   GPUPROC_OWN_METRICS           normal serves the collector's own metrics on port 8888 of GPUPROC_OWN_METRICS_HOST
receivers:
  gpuproc:
    collection_interval: ${env:GPUPROC_INTERVAL:-10s}
    state_directory: ${env:STATE_DIRECTORY:-.gpuproc}
    metrics: # for the analysis of a job
      process.cpu.limit: {enabled: true}
      process.io.wait.time: {enabled: true}
      process.wait.time: {enabled: true}

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 512
  gpuclassify:

exporters:
  prometheus_remote_write:
    http:
      endpoint: ${env:GPUPROC_REMOTE_WRITE_URL:-http://localhost:9090/api/v1/write}
      headers: ${env:GPUPROC_REMOTE_WRITE_HEADERS:-[]}
      middlewares: [{id: gpudelivery}]
    timeout: 30s
    disable_scope_info: true
    sending_queue:
      storage: file_storage
      sizer: bytes
      queue_size: 1073741824 # 1 GiB
      num_consumers: 1 # Prometheus refuses points that arrive out of order
    retry_on_failure:
      initial_interval: 1s
      max_interval: 15s
      max_elapsed_time: 0s # the default drops a batch after five minutes

extensions:
  file_storage:
    directory: ${env:STATE_DIRECTORY:-.gpuproc}/queue
    create_directory: true
    compaction: # gives the disk back once a backlog has been sent
      directory: ${env:STATE_DIRECTORY:-.gpuproc}/queue
      on_rebound: true
      rebound_needed_threshold_mib: 16
      rebound_trigger_threshold_mib: 4
      cleanup_on_start: true
  gpudelivery: # keeps the backlog through 401, 403 and 429

service:
  extensions: [file_storage, gpudelivery]
  telemetry:
    logs:
      disable_caller: true
      disable_stacktrace: true
    metrics:
      level: ${env:GPUPROC_OWN_METRICS:-none}
      readers:
        - pull:
            exporter:
              prometheus:
                host: ${env:GPUPROC_OWN_METRICS_HOST:-localhost}
                port: 8888
                without_scope_info: true
                without_units: true
                without_type_suffix: true
  pipelines:
    metrics:
      receivers: [gpuproc]
      processors: [memory_limiter, gpuclassify]
      exporters: [prometheus_remote_write]
