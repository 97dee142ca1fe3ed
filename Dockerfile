# The image of the Helm chart. The NVIDIA container runtime brings the driver's library.
FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY . .
RUN make bin/otelcol-gpu-k8s bin/gpuproc

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/bin/otelcol-gpu-k8s /usr/bin/otelcol-gpu
COPY --from=build /src/bin/gpuproc /usr/bin/gpuproc
COPY configs /usr/share/gpuproc/configs
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=utility
ENTRYPOINT ["/usr/bin/otelcol-gpu"]
CMD ["--config", "/usr/share/gpuproc/configs/default.yaml"]
