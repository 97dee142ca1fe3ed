apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "gpuproc.name" . }}
  labels: {{- include "gpuproc.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "gpuproc.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "gpuproc.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations: {{- include "gpuproc.podAnnotations" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "gpuproc.name" . }}
      hostPID: true # the driver names processes by the host's PIDs
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- if .Values.dra.enabled }}
      resourceClaims: # the collector knows by this name that the claim allocates nothing
        - {name: admin-gpus, resourceClaimTemplateName: {{ include "gpuproc.name" . }}}
      {{- end }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ include "gpuproc.nodeSelector" . }}
      affinity: {{ toJson .Values.affinity }}
      securityContext: {{ toJson .Values.podSecurityContext }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: gpuproc
          image: {{ printf "%s:%s" .Values.image.repository (toString (default .Chart.AppVersion .Values.image.tag)) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [--config, /etc/gpuproc/config.yaml, --config, /etc/gpuproc/extra.yaml]
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            - {name: HOST_ROOT, value: /host}
            - {name: STATE_DIRECTORY, value: /var/lib/gpuproc}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- with .Values.otlp.headersSecret }}
            - {name: GPUPROC_OTLP_HEADERS, valueFrom: {secretKeyRef: {name: {{ . | quote }}, key: headers}}}
            {{- end }}
            {{- if .Values.mig.enabled }}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          {{- if .Values.prometheus.enabled }}
          ports:
            - {name: metrics, containerPort: {{ .Values.prometheus.port }}}
            {{- if .Values.otlp.endpoint }}
            - {name: own-metrics, containerPort: 8888}
            {{- end }}
          {{- end }}
          readinessProbe:
            httpGet: {port: 13133}
          {{- $claims := ternary (dict "claims" (list (dict "name" "admin-gpus"))) dict .Values.dra.enabled }}
          resources: {{ merge $claims (.Values.resources | default dict) | toJson }}
          securityContext: {{ include "gpuproc.securityContext" . }}
          volumeMounts:
            - {name: config, mountPath: /etc/gpuproc, readOnly: true}
            - {name: proc, mountPath: /host/proc, readOnly: true}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            - {name: passwd, mountPath: /host/etc/passwd, readOnly: true}
            - {name: devices, mountPath: /host/var/lib/kubelet/device-plugins, readOnly: true}
            - {name: pod-resources, mountPath: /host/var/lib/kubelet/pod-resources, readOnly: true}
            - {name: pod-logs, mountPath: /host/var/log/pods, readOnly: true}
            - {name: state, mountPath: /var/lib/gpuproc}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ include "gpuproc.name" . }}}}
        - {name: proc, hostPath: {path: /proc}}
        - {name: sys, hostPath: {path: /sys}}
        - {name: passwd, hostPath: {path: /etc/passwd}}
        - {name: devices, hostPath: {path: /var/lib/kubelet/device-plugins}} # the kubelet keeps it here whatever its root
        - {name: pod-resources, hostPath: {path: {{ print .Values.kubeletPath "/pod-resources" | quote }}}}
        - {name: pod-logs, hostPath: {path: /var/log/pods}} # only the directories' names are read, for the pods' UIDs
        - {name: state, hostPath: {path: {{ .Values.otlp.queuePath | quote }}, type: DirectoryOrCreate}}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
