  # The Makefile adds these lines to the receivers of builder-config.yaml.
  - gomod: github.com/gpuproc/gpuproc v0.0.0
    import: github.com/gpuproc/gpuproc/test/bench/floorreceiver
    path: .
