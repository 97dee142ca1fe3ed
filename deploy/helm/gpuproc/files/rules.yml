groups:
  - name: gpuproc-fleet
    interval: 1m
    rules:
      - record: class:gpu_workload_state:count
        expr: count by (gpu_workload_class) (gpu_workload_state)
      - record: instance:gpu_real_utilization:avg
        expr: avg by (instance) (gpu_real_utilization_ratio)
      - record: instance:hw_power_watts:sum
        expr: sum by (instance) (hw_power_watts{hw_type="gpu"})
