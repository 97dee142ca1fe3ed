# For EKS with the accelerated Amazon Linux image, without the GPU Operator.
# NVIDIA's runtime is the default there, and no runtime class names it.
runtimeClassName: ""
nodeSelector:
  nvidia.com/gpu.present: null
# Any one of these marks a GPU node. If your node group has none of them, give it the first.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: nvidia.com/gpu.present, operator: In, values: ["true"]}]
        - matchExpressions: [{key: karpenter.k8s.aws/instance-gpu-manufacturer, operator: In, values: [nvidia]}]
        - matchExpressions: [{key: k8s.amazonaws.com/accelerator, operator: Exists}]
