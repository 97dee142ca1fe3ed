groups:
  - name: gpuproc-accounting
    interval: 1m
    rules:
      # GPU-seconds in each minute. increase() would extrapolate past each job's end, which
      # adds several percent to a short job. This takes the counter's value less its value a
      # minute before, and adds what it had reached if the collector has restarted in between.
      - record: owner_class:gpu_allocation_seconds:increase1m
        expr: |
          sum by (process_owner, k8s_namespace_name, gpu_workload_class) (
              last_over_time(gpu_allocation_time_seconds_total[1m])
            - (last_over_time(gpu_allocation_time_seconds_total[15m] offset 1m) or 0 * last_over_time(gpu_allocation_time_seconds_total[1m]))
            + (
                (
                    (last_over_time(gpu_allocation_time_seconds_total[15m] offset 1m) > max_over_time(gpu_allocation_time_seconds_total[1m]))
                  or max_over_time(gpu_allocation_time_seconds_total[1m])
                ) > last_over_time(gpu_allocation_time_seconds_total[1m])
              or 0 * last_over_time(gpu_allocation_time_seconds_total[1m])
              )
          )
  - name: gpuproc-fleet
    interval: 1m
    rules:
      - record: class:gpu_workload_state:count
        expr: count by (gpu_workload_class) (gpu_workload_state)
      - record: instance:gpu_real_utilization:avg
        expr: avg by (instance) (gpu_real_utilization_ratio)
      - record: instance:hw_power_watts:sum
        expr: sum by (instance) (hw_power_watts{hw_type="gpu"})
