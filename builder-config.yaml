# The manifest from which ocb builds bin/otelcol-gpu. Run `make build`.
dist:
  module: github.com/gpuproc/gpuproc/build/otelcol-gpu
  name: otelcol-gpu
  description: OpenTelemetry Collector for NVIDIA GPU hosts
  version: 0.1.0
  output_path: ./build/otelcol-gpu
  cgo_enabled: true # go-nvml loads the driver's library through cgo

receivers:
  - gomod: github.com/gpuproc/gpuproc v0.0.0
    import: github.com/gpuproc/gpuproc/receiver/gpuprocreceiver
    path: .
  - gomod: github.com/gpuproc/gpuproc v0.0.0
    import: github.com/gpuproc/gpuproc/receiver/inferencereceiver
    path: .
  - gomod: github.com/gpuproc/gpuproc v0.0.0
    import: github.com/gpuproc/gpuproc/receiver/gpulossreceiver
    path: .
  - gomod: go.opentelemetry.io/collector/receiver/otlpreceiver v0.165.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/receiver/filelogreceiver v0.165.0

processors:
  - gomod: github.com/gpuproc/gpuproc v0.0.0
    import: github.com/gpuproc/gpuproc/processor/gpuclassifyprocessor
    path: .
  - gomod: go.opentelemetry.io/collector/processor/batchprocessor v0.165.0
  - gomod: go.opentelemetry.io/collector/processor/memorylimiterprocessor v0.165.0

connectors:
  - gomod: github.com/gpuproc/gpuproc v0.0.0
    import: github.com/gpuproc/gpuproc/connector/nemopayloadconnector
    path: .

exporters:
  - gomod: github.com/gpuproc/gpuproc v0.0.0
    import: github.com/gpuproc/gpuproc/exporter/gpudashboardexporter
    path: .
  - gomod: github.com/gpuproc/gpuproc v0.0.0
    import: github.com/gpuproc/gpuproc/exporter/gpurecordingexporter
    path: .
  - gomod: github.com/gpuproc/gpuproc v0.0.0
    import: github.com/gpuproc/gpuproc/exporter/queuedremotewriteexporter # the stock prometheus_remote_write, with a sending_queue
    path: .
  - gomod: github.com/gpuproc/gpuproc v0.0.0
    import: github.com/gpuproc/gpuproc/exporter/scrapedprometheusexporter # the stock prometheus, which notes its scrapes
    path: .
  - gomod: go.opentelemetry.io/collector/exporter/debugexporter v0.165.0
  - gomod: go.opentelemetry.io/collector/exporter/nopexporter v0.165.0
  - gomod: go.opentelemetry.io/collector/exporter/otlpexporter v0.165.0
  - gomod: go.opentelemetry.io/collector/exporter/otlphttpexporter v0.165.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/exporter/fileexporter v0.165.0

extensions:
  - gomod: github.com/gpuproc/gpuproc v0.0.0
    import: github.com/gpuproc/gpuproc/extension/checkedstorageextension # the stock file_storage, with a check
    path: .
  - gomod: github.com/gpuproc/gpuproc v0.0.0
    import: github.com/gpuproc/gpuproc/extension/gpudeliveryextension
    path: .
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/extension/healthcheckextension v0.165.0
  - gomod: github.com/gpuproc/gpuproc v0.0.0
    import: github.com/gpuproc/gpuproc/extension/revocablebasicauthextension # the stock basicauth, which follows its file
    path: .
  - gomod: github.com/gpuproc/gpuproc v0.0.0
    import: github.com/gpuproc/gpuproc/extension/revocablebearerauthextension # and bearertokenauth
    path: .

telemetry: # the stock one, which masks credentials and counts dropped points
  gomod: github.com/gpuproc/gpuproc v0.0.0
  import: github.com/gpuproc/gpuproc/internal/service/telemetry
  name: ourtelemetry
  path: .

converters:
  - gomod: github.com/gpuproc/gpuproc v0.0.0
    import: github.com/gpuproc/gpuproc/internal/service/tuning
    path: .

providers:
  - gomod: go.opentelemetry.io/collector/confmap/provider/envprovider v1.71.0
  - gomod: go.opentelemetry.io/collector/confmap/provider/fileprovider v1.71.0
  - gomod: go.opentelemetry.io/collector/confmap/provider/yamlprovider v1.71.0
