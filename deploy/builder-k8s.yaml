  # The Makefile adds these lines to the processors of builder-config.yaml, for bin/otelcol-gpu-k8s.
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/processor/k8sattributesprocessor v1.4.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/processor/transformprocessor v0.165.0
