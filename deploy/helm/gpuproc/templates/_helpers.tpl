{{- define "gpuproc.name" -}}
{{ ternary .Release.Name (printf "%s-gpuproc" .Release.Name) (contains "gpuproc" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "gpuproc.labels" -}}
app.kubernetes.io/name: gpuproc
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "gpuproc.operatorLabels" -}}
{{ merge (include "gpuproc.labels" . | fromYaml) (.Values.prometheus.labels | default dict) | toYaml }}
{{- end }}

{{- /* A key that is set to null is left out. Some versions of Helm keep it. */}}
{{- define "gpuproc.nodeSelector" -}}
{{- $selector := dict }}
{{- range $key, $value := .Values.nodeSelector }}
{{- if not (kindIs "invalid" $value) }}{{ $_ := set $selector $key (toString $value) }}{{ end }}
{{- end }}
{{- toJson $selector }}
{{- end }}

{{- define "gpuproc.securityContext" -}}
{{- $context := deepCopy (.Values.securityContext | default dict) }}
{{- if .Values.mig.enabled }}
{{- $capabilities := $context.capabilities | default dict }}
{{- $_ := set $capabilities "add" (append ($capabilities.add | default list) "SYS_ADMIN" | uniq) }}
{{- $_ := set $context "capabilities" $capabilities }}
{{- end }}
{{- /* Kubernetes refuses to forbid escalation for such a container. */}}
{{- if or .Values.mig.enabled $context.privileged }}
{{- $_ := unset $context "allowPrivilegeEscalation" }}
{{- end }}
{{- if and .Values.appArmorProfile (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) }}
{{- $_ := set $context "appArmorProfile" ($context.appArmorProfile | default .Values.appArmorProfile) }}
{{- end }}
{{- toJson $context }}
{{- end }}

{{- define "gpuproc.podAnnotations" -}}
{{- $annotations := dict "checksum/config" (include (print .Template.BasePath "/configmap.yaml") . | sha256sum) }}
{{- /* Before Kubernetes 1.30 the AppArmor profile is an annotation. */}}
{{- if and .Values.appArmorProfile (semverCompare "<1.30-0" .Capabilities.KubeVersion.Version) }}
{{- $profile := .Values.appArmorProfile }}
{{- $names := dict "Unconfined" "unconfined" "RuntimeDefault" "runtime/default" "Localhost" (print "localhost/" $profile.localhostProfile) }}
{{- $_ := set $annotations "container.apparmor.security.beta.kubernetes.io/gpuproc" (get $names $profile.type) }}
{{- end }}
{{- mergeOverwrite $annotations (.Values.podAnnotations | default dict) | toYaml }}
{{- end }}
