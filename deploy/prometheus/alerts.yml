groups:
  - name: gpuproc-alerts
    rules:
      # Missing data is never idle, so a gap starts the hour anew.
      - alert: GPUAllocatedButIdle
        expr: gpu_allocation > 0 and on (instance, hw_id) gpu_workload_state{gpu_workload_class="idle"}
        for: 60m
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.gpu_index }} of {{ $labels.instance }} has been held and idle for an hour.
      - alert: GPUBusyButEmpty
        expr: |
          avg_over_time(gpu_real_utilization_ratio[10m]) < 0.2
            and on (instance, hw_id) avg_over_time(hw_gpu_utilization_ratio{hw_gpu_task="general"}[10m]) > 0.9
        for: 30m
        labels: {severity: info}
        annotations:
          summary: GPU {{ $labels.gpu_index }} of {{ $labels.instance }} is over 90% utilized with Real Utilization under 20%.
      - alert: GPUUnhealthy
        expr: gpu_health{gpu_health_level="crit"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.gpu_index }} of {{ $labels.instance }} is critical: {{ $labels.gpu_health_reason }}."
      - alert: GPUDegraded
        expr: gpu_health{gpu_health_level=~"hot|warn"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.gpu_index }} of {{ $labels.instance }} is degraded: {{ $labels.gpu_health_reason }}."
      # `up` says nothing of a host that pushes, or that is behind a gateway.
      - alert: GpuprocSilent
        expr: |
          group by (instance) (last_over_time(system_memory_usage_bytes{job="gpuproc", system_memory_state="used"}[6h]))
            unless group by (instance) (last_over_time(system_memory_usage_bytes{job="gpuproc", system_memory_state="used"}[2m]))
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: The collector of {{ $labels.instance }} has been silent for five minutes.
