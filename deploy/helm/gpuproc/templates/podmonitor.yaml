{{- if and .Values.prometheus.enabled .Values.prometheus.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "gpuproc.name" . }}
  labels: {{- include "gpuproc.operatorLabels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "gpuproc.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      honorLabels: true # instance is the node's name
    {{- if .Values.otlp.endpoint }}
    - port: own-metrics
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
    {{- end }}
{{- end }}
