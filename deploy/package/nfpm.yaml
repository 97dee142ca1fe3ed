# scripts/package sets the variables and lays the files out.
name: gpuproc
version: ${VERSION}
arch: ${ARCH}
maintainer: The gpuproc project
license: Apache-2.0
section: admin
description: |-
  OpenTelemetry Collector for NVIDIA GPU hosts
  Says who holds each GPU, whether it does real work, and what a token costs.
contents:
  - {src: build/release/usr/bin/*, dst: /usr/bin/}
  - {src: build/release/usr/lib/systemd/system/gpuproc.service, dst: /usr/lib/systemd/system/}
  - {src: build/release/usr/share/gpuproc, dst: /usr/share/gpuproc, type: tree}
  - {src: build/release/usr/share/doc/gpuproc, dst: /usr/share/doc/gpuproc, type: tree}
  - {src: build/release/usr/share/bash-completion/completions/*, dst: /usr/share/bash-completion/completions/}
  - {src: build/release/usr/share/fish/vendor_completions.d/*, dst: /usr/share/fish/vendor_completions.d/}
  - {src: build/release/usr/share/zsh/site-functions/*, dst: /usr/share/zsh/site-functions/, packager: rpm}
  - {src: build/release/usr/share/zsh/site-functions/*, dst: /usr/share/zsh/vendor-completions/, packager: deb}
  # It may hold a backend's key, and only systemd reads it.
  - {src: deploy/systemd/gpuproc.env, dst: /etc/gpuproc/gpuproc.env, type: config|noreplace, file_info: {mode: 0600}}
overrides:
  deb:
    depends: ["libc6 (>= ${GLIBC})"]
  rpm:
    depends: ["glibc >= ${GLIBC}"]
