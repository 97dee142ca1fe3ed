# For GKE Standard with Google's driver installer and device plugin. Autopilot allows no such pod.
# No NVIDIA runtime is installed there, so the pod mounts the driver's library, and is privileged to get the devices.
runtimeClassName: ""
nodeSelector:
  nvidia.com/gpu.present: null
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: cloud.google.com/gke-accelerator, operator: Exists}]
securityContext:
  privileged: true
extraEnv:
  - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
extraVolumes:
  - {name: driver, hostPath: {path: /home/kubernetes/bin/nvidia}}
extraVolumeMounts:
  - {name: driver, mountPath: /usr/local/nvidia, readOnly: true}
