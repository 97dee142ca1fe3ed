rule_files: [../../../deploy/prometheus/rules.yml]
tests:
  - name: three hours, with a gap that is bridged, one that is not, and a label that the server adds on the way
    interval: 1m
    input_series:
      - {series: 'gpu_allocation_time_seconds_total{instance="a",process_owner="short"}', values: 0+60x60 _x20 4860+60x99}
      - {series: 'gpu_allocation_time_seconds_total{instance="a",process_owner="long"}', values: 0+60x20 _x130 9060+60x29}
      - {series: 'gpu_allocation_time_seconds_total{instance="b",process_owner="moved"}', values: 0+60x90}
      - {series: 'gpu_allocation_time_seconds_total{instance="b",process_owner="moved",rack="7"}', values: _x91 5460+60x89}
      - {series: 'gpu_allocation_time_seconds_total{instance="b",process_owner="small"}', values: 0 60+0x89}
      - {series: 'gpu_allocation_time_seconds_total{instance="b",process_owner="small",rack="7"}', values: _x91 60+0x89}
      - {series: 'system_memory_usage_bytes{instance="b",system_memory_state="used"}', values: 1x180}
    promql_expr_test:
      - expr: sum by (process_owner) (sum_over_time(owner_class:gpu_allocation_seconds:increase1m[7d])) / 60
        eval_time: 180m
        exp_samples:
          - {labels: '{process_owner="short"}', value: 180}
          - {labels: '{process_owner="long"}', value: 49}
          - {labels: '{process_owner="moved"}', value: 179}
          - {labels: '{process_owner="small"}', value: 1}

  - name: the fleet's summaries
    interval: 1m
    input_series:
      - {series: 'gpu_workload_state{instance="a",hw_id="0",gpu_workload_class="idle"}', values: 1x2}
      - {series: 'gpu_workload_state{instance="a",hw_id="1",gpu_workload_class="idle"}', values: 1x2}
      - {series: 'gpu_real_utilization_ratio{instance="a",hw_id="0"}', values: 0.125x2}
      - {series: 'gpu_real_utilization_ratio{instance="a",hw_id="1"}', values: 0.625x2}
    promql_expr_test:
      - {eval_time: 1m, expr: sum(class:gpu_workload_state:count), exp_samples: [{labels: '{}', value: 2}]}
      - {eval_time: 1m, expr: instance:gpu_real_utilization:avg + 0, exp_samples: [{labels: '{instance="a"}', value: 0.375}]}
