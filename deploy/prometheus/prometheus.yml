# For Prometheus. Start it with --web.enable-otlp-receiver if collectors push to it.
# Add dcgm-rules.yml for dcgm-exporter's names.
rule_files: [rules.yml, alerts.yml]

storage:
  tsdb:
    # A collector sends its backlog late, and may send a batch twice.
    out_of_order_time_window: 2h

# Collectors that are scraped: agents with default.yaml, or a gateway with gateway-scrape.yaml.
scrape_configs:
  - job_name: gpuproc
    scrape_interval: 15s
    honor_labels: true # instance is the GPU host's name, also behind a gateway
    static_configs:
      - targets: [localhost:9464]
