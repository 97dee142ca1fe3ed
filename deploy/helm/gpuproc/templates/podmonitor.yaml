{{- if and .Values.prometheus.enabled .Values.prometheus.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "gpuproc.name" . }}
  labels: {{- include "gpuproc.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "gpuproc.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      honorLabels: true # instance is the node's name
{{- end }}
