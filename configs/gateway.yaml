# Takes many hosts' metrics, classifies them, and sends them on over OTLP HTTP.
#   OTEL_EXPORTER_OTLP_ENDPOINT  Prometheus:      http://prometheus:9090/api/v1/otlp
#                                VictoriaMetrics: http://victoriametrics:8428/opentelemetry
#   GPUPROC_OTLP_HEADERS         optional, as a YAML map: {Authorization: Bearer abc}
#   STATE_DIRECTORY              where the queue is kept; systemd sets it
#   GPUPROC_OWN_METRICS          normal serves the collector's own metrics on port 8888 of GPUPROC_OWN_METRICS_HOST
#   GPUPROC_GRPC, GPUPROC_HTTP   where agents send; 0.0.0.0:4317 and 0.0.0.0:4318 let other hosts in
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:GPUPROC_GRPC:-localhost:4317}
      http:
        endpoint: ${env:GPUPROC_HTTP:-localhost:4318}
  gpuloss: # says so once the gateway has dropped points

processors:
  memory_limiter:
    check_interval: 1s
    limit_percentage: 80
    spike_limit_percentage: 15
  gpuclassify: # GPUs that their agent has classified pass through

exporters:
  otlp_http:
    endpoint: ${env:OTEL_EXPORTER_OTLP_ENDPOINT:-http://localhost:9090/api/v1/otlp}
    headers: ${env:GPUPROC_OTLP_HEADERS:-[]}
    middlewares: [{id: gpudelivery}]
    sending_queue:
      storage: file_storage
      sizer: bytes
      queue_size: 17179869184 # 16 GiB
      num_consumers: 1 # Prometheus refuses points that arrive out of order
      batch: # one request per host would let the backend's latency limit the fleet
        sizer: items
        min_size: 20000
        max_size: 20000
    retry_on_failure:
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
  gpudelivery: # keeps the backlog through 401, 403 and 500, and one host's refusal from costing the others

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
      receivers: [otlp, gpuloss]
      processors: [memory_limiter, gpuclassify]
      exporters: [otlp_http]
