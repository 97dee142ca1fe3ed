# For the NVIDIA GPU Operator 26.7 or later with cdi.nriPluginEnabled, which has no runtime class.
# Install into the Operator's namespace, or add yours to the toolkit's NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES.
runtimeClassName: ""
podAnnotations:
  nvidia.cdi.k8s.io/container.gpuproc: management.nvidia.com/gpu=all
nodeSelector:
  nvidia.com/gpu.deploy.client: "true"
