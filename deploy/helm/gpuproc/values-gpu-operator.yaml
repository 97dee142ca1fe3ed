# For the NVIDIA GPU Operator 26.7 or later. Older ones do not set this label: use the chart's defaults there.
# The Operator takes the label off a node before a driver upgrade or a MIG change, so the pod leaves and frees the driver.
nodeSelector:
  nvidia.com/gpu.deploy.client: "true"
