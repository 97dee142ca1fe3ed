# Sends this host's metrics to an OTLP backend over HTTP.
#   OTEL_EXPORTER_OTLP_ENDPOINT  base URL, such as http://prometheus:9090/api/v1/otlp
#   GPUPROC_OTLP_HEADERS         optional, as a YAML map: {Authorization: Bearer abc}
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
      num_consumers: 1 # Prometheus refuses points that arrive out of order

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
      processors: [memory_limiter, gpuclassify]
      exporters: [otlp_http]
