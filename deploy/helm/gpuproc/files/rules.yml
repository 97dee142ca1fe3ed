groups:
  - name: gpuproc-accounting
    interval: 1m
    rules:
      # GPU-seconds in each minute. increase() would extrapolate past each job's end, which adds several percent to a
      # short job. This subtracts a baseline from each counter's last value instead. Where the baseline is in doubt,
      # it takes the one that counts less, so no second is counted twice. docs/fleet.md lists what that misses.
      - record: owner_class:gpu_allocation_seconds:increase1m
        expr: |
          sum by (process_owner, hpc_job_account, k8s_namespace_name, gpu_workload_class) (
            # A counter above 120 for two minutes has not restarted. Its maximum also holds if a clock step has shuffled its points.
            clamp_min(
              max_over_time(gpu_allocation_time_seconds_total[1m]) - max_over_time(gpu_allocation_time_seconds_total[1m] offset 1m), 0
            ) and min_over_time(gpu_allocation_time_seconds_total[2m]) > 120
            or
              last_over_time(gpu_allocation_time_seconds_total[1m])
            - (
                (
                  # The baseline is the counter's last value before this minute.
                  last_over_time(gpu_allocation_time_seconds_total[2h] offset 1m)
                  or
                  # Without one, it is the first value in this minute, unless the counter is known to be new:
                  # its host was seen without it, it holds no more than the time since then, and it is not an old one relabelled.
                  min_over_time(gpu_allocation_time_seconds_total[1m]) unless (
                    min_over_time(gpu_allocation_time_seconds_total[1m]) <= on (instance) group_left () (
                      time() - max by (instance) (max_over_time(
                        timestamp(system_memory_usage_bytes{system_memory_state="used"})[110m:1m] offset 1m
                      ))
                      or 120 * group by (instance) (last_over_time(gpu_allocation_time_seconds_total[2m] offset 1m))
                    )
                    unless on (instance, hw_id, hpc_job_id, k8s_pod_uid, k8s_pod_name, k8s_container_name, process_owner, gpu_workload_class)
                      last_over_time(gpu_allocation_time_seconds_total[2h] offset 1m)
                  )
                ) <= min_over_time(gpu_allocation_time_seconds_total[1m]) + 1e-6 # VictoriaMetrics can change a value's last digits.
                # It is 0 for a new counter, and for one that fell because its collector restarted.
                or 0 * last_over_time(gpu_allocation_time_seconds_total[1m])
              )
            + (
                # After a restart in this minute, add what the counter had gained before it.
                (
                    (max_over_time(gpu_allocation_time_seconds_total[1m]) > last_over_time(gpu_allocation_time_seconds_total[1m]))
                  - last_over_time(gpu_allocation_time_seconds_total[2m] offset 1m)
                ) > 0
                or 0 * last_over_time(gpu_allocation_time_seconds_total[1m])
              )
            # Add what has arrived for earlier minutes since the last evaluation. The label keeps it apart until the sum.
            or label_replace(
                max_over_time(gpu_allocation_time_seconds_total[10m] offset 1m)
              - last_over_time(series:gpu_allocation_seconds:max10m[1m] offset 30s) > 0,
              "late", "true", "", ""
            )
          )
      # How far each counter had arrived when it was billed.
      - record: series:gpu_allocation_seconds:max10m
        expr: max_over_time(gpu_allocation_time_seconds_total[10m])
  - name: gpuproc-fleet
    interval: 1m
    rules:
      - record: class:gpu_workload_state:count
        expr: count by (gpu_workload_class) (gpu_workload_state)
      - record: instance:gpu_real_utilization:avg
        expr: avg by (instance) (gpu_real_utilization_ratio)
      - record: instance:hw_power_watts:sum
        expr: sum by (instance) (hw_power_watts{hw_type="gpu"})
