# For VictoriaMetrics' -promscrape.config. If collectors push to it instead, see
# victoriametrics-relabel.yml. vmalert evaluates rules.yml and alerts.yml.
scrape_configs:
  - job_name: gpuproc
    scrape_interval: 15s
    honor_labels: true # instance is the GPU host's name, also behind a gateway
    static_configs:
      - targets: [localhost:9464]
