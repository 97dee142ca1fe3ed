{{- $files := list }}
{{- if .Values.prometheus.rules }}{{ $files = list "rules.yml" "alerts.yml" }}{{ end }}
{{- if .Values.prometheus.dcgmRules }}{{ $files = append $files "dcgm-rules.yml" }}{{ end }}
{{- if $files }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "gpuproc.name" . }}
  labels: {{- include "gpuproc.operatorLabels" . | nindent 4 }}
spec:
  groups:
    {{- /* The files are copies of those in deploy/prometheus, since a chart cannot read outside its directory. */}}
    {{- range $files }}
    {{- ($.Files.Get (print "files/" .) | fromYaml).groups | toYaml | nindent 4 }}
    {{- end }}
{{- end }}
