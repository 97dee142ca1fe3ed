{{- define "gpuproc.name" -}}
{{ ternary .Release.Name (printf "%s-gpuproc" .Release.Name) (contains "gpuproc" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "gpuproc.labels" -}}
app.kubernetes.io/name: gpuproc
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "gpuproc.config" -}}
{{- if not (or .Values.prometheus.enabled .Values.otlp.endpoint) }}
{{- fail "the metrics would go nowhere; set prometheus.enabled or otlp.endpoint" }}
{{- end }}
receivers:
  gpuproc: &node
    collection_interval: {{ .Values.collectionInterval }}
    host_name: ${env:NODE_NAME}
    root_path: ${env:HOST_ROOT}
  {{- if .Values.discoverEngines }}
  inference:
    <<: *node
    discover: true
  {{- end }}
processors:
  memory_limiter: {check_interval: 1s, limit_percentage: 80, spike_limit_percentage: 15}
  k8s_attributes:
    filter: {node_from_env_var: NODE_NAME}
    wait_for_metadata: true
    extract:
      metadata: [k8s.pod.name, k8s.namespace.name]
    pod_association:
      - sources: [{from: resource_attribute, name: k8s.pod.uid}]
  # Prometheus drops a resource's attributes, and gpuclassify takes a holder's from its points.
  transform/labels:
    metric_statements:
      - set(datapoint.attributes["k8s.pod.name"], resource.attributes["k8s.pod.name"]) where resource.attributes["k8s.pod.name"] != nil
      - set(datapoint.attributes["k8s.namespace.name"], resource.attributes["k8s.namespace.name"]) where resource.attributes["k8s.pod.name"] != nil
  gpuclassify: {}
exporters:
  {{- if .Values.prometheus.enabled }}
  prometheus:
    endpoint: "[${env:POD_IP}]:{{ .Values.prometheus.port }}"
    without_scope_info: true
  {{- end }}
  {{- if .Values.otlp.endpoint }}
  otlp_http:
    endpoint: {{ .Values.otlp.endpoint | quote }}
    headers: ${env:GPUPROC_OTLP_HEADERS:-[]}
    sending_queue: {storage: file_storage, sizer: bytes, queue_size: 1073741824, num_consumers: 1}
    retry_on_failure: {max_interval: 15s, max_elapsed_time: 0s}
  {{- end }}
extensions:
  health_check:
    endpoint: "[${env:POD_IP}]:13133"
  {{- if .Values.otlp.endpoint }}
  file_storage:
    directory: ${env:STATE_DIRECTORY}
  {{- end }}
service:
  extensions: [health_check{{ if .Values.otlp.endpoint }}, file_storage{{ end }}]
  telemetry:
    logs: {disable_caller: true, disable_stacktrace: true}
    metrics: {level: none}
  pipelines:
    metrics:
      receivers: [gpuproc{{ if .Values.discoverEngines }}, inference{{ end }}]
      processors: [memory_limiter, k8s_attributes, transform/labels, gpuclassify]
      exporters: {{ compact (list (ternary "prometheus" "" .Values.prometheus.enabled) (ternary "" "otlp_http" (empty .Values.otlp.endpoint))) | toJson }}
{{- end }}
