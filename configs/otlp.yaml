# Sends this host's metrics over OTLP HTTP, through a queue on disk.
#   OTEL_EXPORTER_OTLP_ENDPOINT  Prometheus:      http://prometheus:9090/api/v1/otlp
#                                VictoriaMetrics: http://victoriametrics:8428/opentelemetry
#                                a gateway:       http://gateway:4318
#   GPUPROC_OTLP_HEADERS         optional, as a YAML map: {Authorization: Bearer abc}
#   STATE_DIRECTORY              where the queue is kept; systemd sets it
receivers:
  gpuproc:
    collection_interval: ${env:GPUPROC_INTERVAL:-10s}

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 512
  gpuclassify:

exporters:
  otlp_http:
    endpoint: ${env:OTEL_EXPORTER_OTLP_ENDPOINT:-http://localhost:4318}
    headers: ${env:GPUPROC_OTLP_HEADERS:-[]}
    sending_queue:
      storage: file_storage
      sizer: bytes
      queue_size: 1073741824 # 1 GiB
      num_consumers: 1 # Prometheus refuses points that arrive out of order
    retry_on_failure:
      max_interval: 15s
      max_elapsed_time: 0s # the default drops a batch after five minutes

extensions:
  file_storage:
    directory: ${env:STATE_DIRECTORY:-.gpuproc}/queue
    create_directory: true

service:
  extensions: [file_storage]
  telemetry:
    logs:
      disable_caller: true
      disable_stacktrace: true
    metrics:
      level: none # the Collector's own metrics would take port 8888
  pipelines:
    metrics:
      receivers: [gpuproc]
      processors: [memory_limiter, gpuclassify]
      exporters: [otlp_http]
