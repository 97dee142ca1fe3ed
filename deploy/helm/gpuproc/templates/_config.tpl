{{- define "gpuproc.config" -}}
{{- if not (or .Values.prometheus.enabled .Values.otlp.endpoint) }}
{{- fail "the metrics would go nowhere; set prometheus.enabled or otlp.endpoint" }}
{{- end }}
{{- /* A pod's workload is the first of these that it has. A CronJob's pods also have a Job. */}}
{{- $owners := list "k8s.cronjob.name" "k8s.job.name" "k8s.deployment.name" "k8s.statefulset.name" "k8s.daemonset.name" }}
{{- $metadata := concat (list "k8s.pod.name" "k8s.namespace.name") $owners }}
{{- $attributes := $metadata }}
receivers:
  gpuproc:
    collection_interval: {{ .Values.collectionInterval }}
    host_name: ${env:NODE_NAME}
    root_path: ${env:HOST_ROOT}
    state_directory: ${env:STATE_DIRECTORY}
    metrics: # for the analysis of a job
      process.cpu.limit: {enabled: true}
      process.io.wait.time: {enabled: true}
      process.wait.time: {enabled: true}
    {{- if .Values.dcgmExporter.enabled }}
    dcgm_exporter:
      endpoint: {{ .Values.dcgmExporter.endpoint | quote }}
    {{- end }}
  {{- if .Values.discoverEngines }}
  inference:
    collection_interval: {{ .Values.collectionInterval }}
    host_name: ${env:NODE_NAME}
    root_path: ${env:HOST_ROOT}
    discover: true
  {{- end }}
processors:
  memory_limiter: {check_interval: 1s, limit_percentage: 80, spike_limit_percentage: 15}
  k8s_attributes:
    filter: {node_from_env_var: NODE_NAME}
    wait_for_metadata: true
    extract:
      metadata: {{ toJson $metadata }}
      {{- with .Values.extractPodLabels }}
      labels:
        {{- range . }}
        {{- $attributes = append $attributes (print "k8s.pod.label." .) }}
        - {from: pod, key: {{ quote . }}, tag_name: {{ print "k8s.pod.label." . | quote }}}
        {{- end }}
      {{- end }}
    pod_association:
      - sources: [{from: resource_attribute, name: k8s.pod.uid}]
  # Prometheus drops a resource's attributes, and gpuclassify takes a holder's from its points.
  transform/labels:
    metric_statements:
      - context: datapoint
        conditions: ['resource.attributes["k8s.pod.name"] != nil']
        statements:
          {{- range $attributes }}
          - set(datapoint.attributes["{{ . }}"], resource.attributes["{{ . }}"]) where resource.attributes["{{ . }}"] != nil
          {{- end }}
          {{- range append $owners "k8s.pod.name" }}
          - >-
            set(datapoint.attributes["k8s.workload.name"], resource.attributes["{{ . }}"])
            where resource.attributes["{{ . }}"] != nil and datapoint.attributes["k8s.workload.name"] == nil
          {{- end }}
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
    middlewares: [{id: gpudelivery}]
    sending_queue: {storage: file_storage, sizer: bytes, queue_size: 1073741824, num_consumers: 1}
    retry_on_failure: {max_interval: 15s, max_elapsed_time: 0s}
  {{- end }}
extensions:
  health_check:
    endpoint: "[${env:POD_IP}]:13133"
  {{- if .Values.otlp.endpoint }}
  file_storage:
    directory: ${env:STATE_DIRECTORY}
    compaction:
      directory: ${env:STATE_DIRECTORY}
      on_rebound: true
      rebound_needed_threshold_mib: 16
      rebound_trigger_threshold_mib: 4
      cleanup_on_start: true
  gpudelivery: {}
  {{- end }}
service:
  extensions: [health_check{{ if .Values.otlp.endpoint }}, file_storage, gpudelivery{{ end }}]
  telemetry:
    logs: {disable_caller: true, disable_stacktrace: true}
    {{- if and .Values.otlp.endpoint .Values.prometheus.enabled }}
    metrics:
      level: normal
      readers:
        - pull:
            exporter:
              prometheus: {host: "${env:POD_IP}", port: 8888, without_scope_info: true, without_units: true, without_type_suffix: true}
    {{- else }}
    metrics: {level: none}
    {{- end }}
  pipelines:
    metrics:
      receivers: [gpuproc{{ if .Values.discoverEngines }}, inference{{ end }}]
      processors: [memory_limiter, k8s_attributes, transform/labels, gpuclassify]
      exporters:
        {{- if .Values.prometheus.enabled }}
        - prometheus
        {{- end }}
        {{- if .Values.otlp.endpoint }}
        - otlp_http
        {{- end }}
{{- end }}
