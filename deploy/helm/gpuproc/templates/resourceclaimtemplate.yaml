{{- if .Values.dra.enabled }}
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: {{ include "gpuproc.name" . }}
  labels: {{- include "gpuproc.labels" . | nindent 4 }}
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly: {deviceClassName: gpu.nvidia.com, allocationMode: All, adminAccess: true}
{{- end }}
