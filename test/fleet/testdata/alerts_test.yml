rule_files: [../../../deploy/prometheus/alerts.yml, ../../../deploy/prometheus/rules.yml]
tests:
  - name: held and idle for an hour, which a gap or a missing counter is not
    interval: 1m
    input_series:
      - {series: 'gpu_allocation{instance="a",hw_id="idle",gpu_index="0"}', values: 1x70}
      - {series: 'gpu_workload_state{instance="a",hw_id="idle",gpu_workload_class="idle"}', values: 1x70}
      - {series: 'gpu_allocation{instance="a",hw_id="gap"}', values: 1x70}
      - {series: 'gpu_workload_state{instance="a",hw_id="gap",gpu_workload_class="idle"}', values: 1x29 stale _ 1x38}
      - {series: 'gpu_allocation{instance="a",hw_id="blind"}', values: 1x70}
      - {series: 'gpu_workload_state{instance="a",hw_id="blind",gpu_workload_class="unknown"}', values: 1x70}
      - {series: 'gpu_workload_state{instance="a",hw_id="free",gpu_workload_class="idle"}', values: 1x70}
    alert_rule_test:
      - {eval_time: 59m, alertname: GPUAllocatedButIdle}
      - eval_time: 61m
        alertname: GPUAllocatedButIdle
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, hw_id: idle, gpu_index: "0"}
            exp_annotations: {summary: GPU 0 of a has been held and idle for an hour.}
    promql_expr_test:
      - eval_time: 5m
        expr: class:gpu_workload_state:count{gpu_workload_class="idle"}
        exp_samples: [{labels: 'class:gpu_workload_state:count{gpu_workload_class="idle"}', value: 3}]

  - name: busy but empty
    interval: 1m
    input_series:
      - {series: 'hw_gpu_utilization_ratio{instance="a",hw_id="thin",hw_gpu_task="general"}', values: 0.99x40}
      - {series: 'gpu_real_utilization_ratio{instance="a",hw_id="thin",gpu_index="1"}', values: 0.125x40}
      - {series: 'hw_gpu_utilization_ratio{instance="a",hw_id="full",hw_gpu_task="general"}', values: 0.99x40}
      - {series: 'gpu_real_utilization_ratio{instance="a",hw_id="full"}', values: 0.625x40}
      - {series: 'hw_gpu_utilization_ratio{instance="a",hw_id="blind",hw_gpu_task="general"}', values: 0.99x40}
    alert_rule_test:
      - {eval_time: 29m, alertname: GPUBusyButEmpty}
      - eval_time: 31m
        alertname: GPUBusyButEmpty
        exp_alerts:
          - exp_labels: {severity: info, instance: a, hw_id: thin, gpu_index: "1"}
            exp_annotations: {summary: GPU 1 of a is over 90% utilized with Real Utilization under 20%.}
    promql_expr_test:
      - {eval_time: 5m, expr: instance:gpu_real_utilization:avg + 0, exp_samples: [{labels: '{instance="a"}', value: 0.375}]}

  - name: health
    interval: 1m
    input_series:
      - {series: 'gpu_health{instance="a",gpu_index="0",gpu_health_level="ok",gpu_health_reason="none"}', values: 1x15}
      - {series: 'gpu_health{instance="a",gpu_index="1",gpu_health_level="crit",gpu_health_reason="xid"}', values: 1x15}
      - {series: 'gpu_health{instance="a",gpu_index="2",gpu_health_level="hot",gpu_health_reason="gpu_temperature"}', values: 1x15}
    alert_rule_test:
      - eval_time: 2m
        alertname: GPUUnhealthy
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, gpu_index: "1", gpu_health_level: crit, gpu_health_reason: xid}
            exp_annotations: {summary: "GPU 1 of a is critical: xid."}
      - {eval_time: 9m, alertname: GPUDegraded}
      - eval_time: 11m
        alertname: GPUDegraded
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, gpu_index: "2", gpu_health_level: hot, gpu_health_reason: gpu_temperature}
            exp_annotations: {summary: "GPU 2 of a is degraded: gpu_temperature."}

  - name: a silent collector
    interval: 1m
    input_series:
      - {series: 'system_memory_usage_bytes{job="gpuproc",instance="gone",system_memory_state="used"}', values: 5x10}
      - {series: 'system_memory_usage_bytes{job="gpuproc",instance="there",system_memory_state="used"}', values: 5x60}
    alert_rule_test:
      - {eval_time: 14m, alertname: GpuprocSilent}
      - eval_time: 50m
        alertname: GpuprocSilent
        exp_alerts:
          - exp_labels: {severity: warning, instance: gone}
            exp_annotations: {summary: The collector of gone has been silent for five minutes.}
