# The image that you have built from the Dockerfile and pushed.
image:
  repository: gpuproc
  tag: "" # empty: the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# It brings the driver into the pod. No GPU is claimed.
runtimeClassName: nvidia
nodeSelector:
  nvidia.com/gpu.present: "true"
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
priorityClassName: ""
resources:
  requests: {cpu: 20m, memory: 128Mi}
  limits: {memory: 512Mi}

collectionInterval: 10s
# Scrape the inference engines in this node's pods.
discoverEngines: true

# Serve Prometheus text on each pod's address.
prometheus:
  enabled: true
  port: 9464
  # For the Prometheus Operator.
  podMonitor: false

# Send over OTLP HTTP, through a queue on the node's disk.
otlp:
  endpoint: ""
  # A Secret whose key `headers` is a YAML map, such as {Authorization: Bearer abc}.
  headersSecret: ""
  queuePath: /var/lib/gpuproc

# Merged over the collector's configuration.
config: {}
