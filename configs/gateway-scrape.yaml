# Takes many hosts' metrics, classifies them, and serves them to a Prometheus or VictoriaMetrics that scrapes.
#   GPUPROC_LISTEN               where they scrape
#   GPUPROC_GRPC, GPUPROC_HTTP   where agents send; 0.0.0.0:4317 and 0.0.0.0:4318 let other hosts in
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:GPUPROC_GRPC:-localhost:4317}
      http:
        endpoint: ${env:GPUPROC_HTTP:-localhost:4318}

processors:
  memory_limiter:
    check_interval: 1s
    limit_percentage: 80
    spike_limit_percentage: 15
  gpuclassify: # GPUs that their agent has classified pass through

exporters:
  prometheus:
    endpoint: ${env:GPUPROC_LISTEN:-localhost:9464}
    without_scope_info: true
    metric_expiration: 1m # a silent host must not go on looking idle

service:
  telemetry:
    logs:
      disable_caller: true
      disable_stacktrace: true
    metrics:
      level: none # the Collector's own metrics would take port 8888
  pipelines:
    metrics:
      receivers: [otlp]
      processors: [memory_limiter, gpuclassify]
      exporters: [prometheus]
