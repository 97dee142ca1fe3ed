# For the NVIDIA GPU Operator 26.7 or later with its DRA driver, which has no runtime class. It needs Kubernetes 1.34.
# Install into the Operator's namespace, or label yours with resource.kubernetes.io/admin-access=true.
runtimeClassName: ""
dra:
  enabled: true
# The Operator takes this label off a node before a driver upgrade, so the pod leaves and frees the driver.
nodeSelector:
  nvidia.com/gpu.deploy.dra-validator: "true"
