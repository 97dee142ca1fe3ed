# Sends this host's metrics to an OTLP backend over gRPC.
#   OTEL_EXPORTER_OTLP_ENDPOINT  https://host:4317, or http://host:4317 for no TLS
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
  otlp_grpc:
    endpoint: ${env:OTEL_EXPORTER_OTLP_ENDPOINT:-http://localhost:4317}
    headers: ${env:GPUPROC_OTLP_HEADERS:-[]}
    tls:
      insecure: true # an https:// endpoint still gets TLS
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
      exporters: [otlp_grpc]
