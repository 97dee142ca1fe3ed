# Mails the alerts about a job to its owner, and all others to the administrators.
# Replace example.org with your domain, and give your mail server.
global:
  smtp_smarthost: localhost:25
  smtp_from: gpuproc@example.org
  smtp_require_tls: false # set it for a server on another host

route:
  receiver: administrators
  group_by: [alertname, instance]
  routes:
    # A pod has no owner, and a name that is no mailbox's makes no address.
    - receiver: owner
      matchers:
        - alertname =~ "GPUAllocatedButIdle|GPUBusyButEmpty|GPUJobStraggler|GPUJobHangs"
        - process_owner =~ "[A-Za-z_][A-Za-z0-9._-]*"
      group_by: [alertname, cluster, process_owner, hpc_job_id]
      group_wait: 30s
      repeat_interval: 12h

receivers:
  - name: administrators
    email_configs:
      - to: gpu-admins@example.org
  - name: owner
    email_configs:
      - to: "{{ .GroupLabels.process_owner }}@example.org"
        headers:
          Subject: "{{ (index .Alerts 0).Annotations.summary }}"
        html: ""
        text: |-
          {{ range .Alerts.Firing }}{{ .Annotations.summary }}
          {{ .Annotations.description }}
          {{ end }}{{ with .GroupLabels.hpc_job_id }}
          For details, run: gpuproc job {{ . }}{{ end }}
