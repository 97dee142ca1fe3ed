# For a VictoriaMetrics that collectors push to. Start it with
#   -opentelemetry.usePrometheusNaming -relabelConfig=victoriametrics-relabel.yml
# This gives our series the job and instance that Prometheus gives them.
- if: '{service_name="gpuproc"}'
  target_label: job
  replacement: gpuproc
- if: '{service_name="gpuproc"}'
  source_labels: [service_instance_id]
  target_label: instance
# An upgrade would open every series anew.
- if: '{service_name="gpuproc"}'
  action: labeldrop
  regex: 'scope[._].*|service_.*|host_name'
# The one name that the two spell differently.
- if: 'hw_status_ratio{job="gpuproc"}'
  target_label: __name__
  replacement: hw_status
