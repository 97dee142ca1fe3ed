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
      labels: {{- include "gpuproc.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/configmap.yaml") . | sha256sum }}
    spec:
      serviceAccountName: {{ include "gpuproc.name" . }}
      hostPID: true # the driver names processes by the host's PIDs
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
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
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- with .Values.otlp.headersSecret }}
            - {name: GPUPROC_OTLP_HEADERS, valueFrom: {secretKeyRef: {name: {{ . | quote }}, key: headers}}}
            {{- end }}
          {{- if .Values.prometheus.enabled }}
          ports:
            - {name: metrics, containerPort: {{ .Values.prometheus.port }}}
          {{- end }}
          readinessProbe:
            httpGet: {port: 13133}
          resources: {{ toJson .Values.resources }}
          securityContext:
            runAsUser: 0 # Kubernetes gives added capabilities to no other user
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [SYS_PTRACE, DAC_READ_SEARCH]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/gpuproc, readOnly: true}
            - {name: proc, mountPath: /host/proc, readOnly: true}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            - {name: passwd, mountPath: /host/etc/passwd, readOnly: true}
            - {name: devices, mountPath: /host/var/lib/kubelet/device-plugins, readOnly: true}
            {{- if .Values.otlp.endpoint }}
            - {name: queue, mountPath: /var/lib/gpuproc}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ include "gpuproc.name" . }}}}
        - {name: proc, hostPath: {path: /proc}}
        - {name: sys, hostPath: {path: /sys}}
        - {name: passwd, hostPath: {path: /etc/passwd}}
        - {name: devices, hostPath: {path: /var/lib/kubelet/device-plugins}}
        {{- if .Values.otlp.endpoint }}
        - {name: queue, hostPath: {path: {{ .Values.otlp.queuePath | quote }}, type: DirectoryOrCreate}}
        {{- end }}
