apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gpuproc.name" . }}
  labels: {{- include "gpuproc.labels" . | nindent 4 }}
data:
  config.yaml: |{{- include "gpuproc.config" . | trim | nindent 4 }}
  extra.yaml: |{{- toYaml .Values.config | nindent 4 }}
