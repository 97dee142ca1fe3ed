# Turns builder-config.yaml into the manifest of bin/otelcol-gpu-k8s.
/^processors:/a\
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/processor/k8sattributesprocessor v1.4.0\
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/processor/transformprocessor v0.165.0

# Only k8sattributes' own tests import this module. `go mod tidy` fetches it all the same, and not every proxy has v0.165.
$a\
replaces:\
  - github.com/open-telemetry/opentelemetry-collector-contrib/pkg/semconvtest => github.com/open-telemetry/opentelemetry-collector-contrib/pkg/semconvtest v0.164.1
