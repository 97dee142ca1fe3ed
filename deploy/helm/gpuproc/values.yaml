# The image that you have built from the Dockerfile and pushed.
image:
  repository: gpuproc
  tag: "" # empty: the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The runtime class brings the driver into the pod. No GPU is claimed. Empty means the default runtime.
runtimeClassName: nvidia
dra:
  # Gets the driver through a claim with admin access to all of the node's GPUs, which takes none from other pods.
  enabled: false
# Helm merges your keys with this one. Set a key to null to remove it.
nodeSelector:
  nvidia.com/gpu.present: "true"
affinity: {}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
priorityClassName: ""
resources:
  requests: {cpu: 20m, memory: 128Mi}
  limits: {memory: 512Mi}

podAnnotations: {}
podLabels: {}
podSecurityContext: {}
securityContext:
  runAsUser: 0 # Kubernetes gives added capabilities to no other user
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL], add: [SYS_PTRACE, DAC_READ_SEARCH]}
  seccompProfile: {type: RuntimeDefault}
# The runtime's default profile denies reading the IO and sockets of processes under any other profile.
# To use your own: {type: Localhost, localhostProfile: NAME}.
appArmorProfile: {type: Unconfined}
# Lists, as in a pod's spec.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# The kubelet's root directory on the node.
kubeletPath: /var/lib/kubelet

# Reading MIG instances takes the MIG monitor device, which the runtime gives only to a container with SYS_ADMIN.
mig:
  enabled: false

# Take profiling counters from this node's dcgm-exporter, on GPUs before Hopper. NODE_IP needs the exporter's hostPort.
dcgmExporter:
  enabled: false
  endpoint: http://${env:NODE_IP}:9400/metrics

# Labels of the GPUs' pods to put on their series. `team` becomes k8s_pod_label_team.
extractPodLabels: []

collectionInterval: 10s
# Scrape the inference engines in this node's pods.
discoverEngines: true

# Serve Prometheus text on each pod's address.
prometheus:
  enabled: true
  port: 9464
  # For the Prometheus Operator: a PodMonitor, a PrometheusRule with the rules and alerts, and dcgm-exporter's names in it.
  podMonitor: false
  rules: false
  dcgmRules: false
  # Labels of those objects. kube-prometheus-stack selects them by {release: NAME OF ITS RELEASE}.
  labels: {}

# Send over OTLP HTTP, through a queue on the node's disk.
otlp:
  endpoint: ""
  # A Secret whose key `headers` is a YAML map, such as {Authorization: Bearer abc}.
  headersSecret: ""
  # The state directory on the node. It also keeps the GPUs' faults, with or without an endpoint.
  queuePath: /var/lib/gpuproc

# Merged over the collector's configuration.
config: {}
