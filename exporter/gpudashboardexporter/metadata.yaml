type: gpudashboard
display_name: GPU Dashboard Exporter

status:
  class: exporter
  stability:
    alpha: [metrics]
  unsupported_platforms: [darwin, windows]

tests:
  config:
    endpoint: localhost:0
    history_file: none
