apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "gpuproc.name" . }}
  labels: {{- include "gpuproc.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "gpuproc.name" . }}
  labels: {{- include "gpuproc.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods, namespaces]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "gpuproc.name" . }}
  labels: {{- include "gpuproc.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "gpuproc.name" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "gpuproc.name" . }}, namespace: {{ .Release.Namespace }}}
