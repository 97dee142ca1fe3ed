rule_files: [../../../deploy/prometheus/alerts.yml]
tests:
  - name: stragglers
    interval: 1m
    input_series:
      # From minute 60 the GPU on b has slow kernels.
      - {series: 'gpu_allocation{instance="a",hw_id="1-0",gpu_index="0",hpc_job_id="1"}', values: 1x99}
      - {series: 'hw_gpu_utilization_ratio{instance="a",hw_id="1-0",hw_gpu_task="general"}', values: 1x99}
      - {series: 'gpu_real_utilization_ratio{instance="a",hw_id="1-0"}', values: 0.75x59 0.5x39}
      - {series: 'hw_gpu_memory_usage_bytes{instance="a",hw_id="1-0"}', values: 40x99}
      - {series: 'gpu_allocation{instance="a",hw_id="1-1",gpu_index="1",hpc_job_id="1"}', values: 1x99}
      - {series: 'hw_gpu_utilization_ratio{instance="a",hw_id="1-1",hw_gpu_task="general"}', values: 1x99}
      - {series: 'gpu_real_utilization_ratio{instance="a",hw_id="1-1"}', values: 0.75x59 0.5x39}
      - {series: 'gpu_allocation{instance="b",hw_id="1-2",gpu_index="2",hpc_job_id="1"}', values: 1x99}
      - {series: 'hw_gpu_utilization_ratio{instance="b",hw_id="1-2",hw_gpu_task="general"}', values: 1x99}
      - {series: 'gpu_real_utilization_ratio{instance="b",hw_id="1-2"}', values: 0.75x99}
      - {series: 'process_gpu_memory_usage_bytes{instance="b",hw_id="1-2",process_rank="10"}', values: 1x99}
      # The GPU on b waits for its loader.
      - {series: 'gpu_allocation{instance="a",hw_id="w-0",gpu_index="0",k8s_namespace_name="ml",k8s_workload_name="late"}', values: 1x99}
      - {series: 'hw_gpu_utilization_ratio{instance="a",hw_id="w-0",hw_gpu_task="general"}', values: 1x99}
      - {series: 'gpu_real_utilization_ratio{instance="a",hw_id="w-0"}', values: 0.75x59 0.5x39}
      - {series: 'gpu_allocation{instance="b",hw_id="w-1",gpu_index="1",k8s_namespace_name="ml",k8s_workload_name="late"}', values: 1x99}
      - {series: 'hw_gpu_utilization_ratio{instance="b",hw_id="w-1",hw_gpu_task="general"}', values: 1x59 0.625x39}
      - {series: 'gpu_real_utilization_ratio{instance="b",hw_id="w-1"}', values: 0.75x59 0.5x39}
      # Pipeline stages differ all along.
      - {series: 'gpu_allocation{instance="a",hw_id="2-0",gpu_index="0",hpc_job_id="2"}', values: 1x99}
      - {series: 'hw_gpu_utilization_ratio{instance="a",hw_id="2-0",hw_gpu_task="general"}', values: 1x99}
      - {series: 'gpu_real_utilization_ratio{instance="a",hw_id="2-0"}', values: 0.5x99}
      - {series: 'gpu_allocation{instance="b",hw_id="2-1",gpu_index="1",hpc_job_id="2"}', values: 1x99}
      - {series: 'hw_gpu_utilization_ratio{instance="b",hw_id="2-1",hw_gpu_task="general"}', values: 1x99}
      - {series: 'gpu_real_utilization_ratio{instance="b",hw_id="2-1"}', values: 0.75x99}
      # One rank evaluates.
      - {series: 'gpu_allocation{instance="a",hw_id="3-0",gpu_index="0",hpc_job_id="3"}', values: 1x99}
      - {series: 'hw_gpu_utilization_ratio{instance="a",hw_id="3-0",hw_gpu_task="general"}', values: 1x99}
      - {series: 'gpu_real_utilization_ratio{instance="a",hw_id="3-0"}', values: 0.75x99}
      - {series: 'gpu_allocation{instance="b",hw_id="3-1",gpu_index="1",hpc_job_id="3"}', values: 1x99}
      - {series: 'hw_gpu_utilization_ratio{instance="b",hw_id="3-1",hw_gpu_task="general"}', values: 1x99}
      - {series: 'gpu_real_utilization_ratio{instance="b",hw_id="3-1"}', values: 0.75x59 0.15x39}
      # One of two tasks goes on to a smaller model.
      - {series: 'gpu_allocation{instance="a",hw_id="5-0",gpu_index="0",hpc_job_id="5"}', values: 1x99}
      - {series: 'hw_gpu_utilization_ratio{instance="a",hw_id="5-0",hw_gpu_task="general"}', values: 1x99}
      - {series: 'gpu_real_utilization_ratio{instance="a",hw_id="5-0"}', values: 0.75x59 0.5x39}
      - {series: 'hw_gpu_memory_usage_bytes{instance="a",hw_id="5-0"}', values: 40x59 20x39}
      - {series: 'gpu_allocation{instance="a",hw_id="5-1",gpu_index="1",hpc_job_id="5"}', values: 1x99}
      - {series: 'hw_gpu_utilization_ratio{instance="a",hw_id="5-1",hw_gpu_task="general"}', values: 1x99}
      - {series: 'gpu_real_utilization_ratio{instance="a",hw_id="5-1"}', values: 0.75x99}
      - {series: 'hw_gpu_memory_usage_bytes{instance="a",hw_id="5-1"}', values: 40x99}
      # All ranks slow down.
      - {series: 'gpu_allocation{instance="a",hw_id="4-0",gpu_index="0",hpc_job_id="4"}', values: 1x99}
      - {series: 'hw_gpu_utilization_ratio{instance="a",hw_id="4-0",hw_gpu_task="general"}', values: 1x99}
      - {series: 'gpu_real_utilization_ratio{instance="a",hw_id="4-0"}', values: 0.75x59 0.5x39}
      - {series: 'gpu_allocation{instance="b",hw_id="4-1",gpu_index="1",hpc_job_id="4"}', values: 1x99}
      - {series: 'hw_gpu_utilization_ratio{instance="b",hw_id="4-1",hw_gpu_task="general"}', values: 1x99}
      - {series: 'gpu_real_utilization_ratio{instance="b",hw_id="4-1"}', values: 0.75x59 0.5x39}
    alert_rule_test:
      - {eval_time: 74m, alertname: GPUJobStraggler}
      - {eval_time: 90m, alertname: GPUJobHangs}
      - eval_time: 90m
        alertname: GPUJobStraggler
        exp_alerts:
          - exp_labels: {severity: warning, instance: b, hw_id: 1-2, gpu_index: "2", hpc_job_id: "1"}
            exp_annotations:
              summary: "GPU 2 of b (rank 10) has held its job back for 15 minutes, and the other GPUs do 33% less work. Job: 1."
              description: &straggler Run `gpuproc job` with the job's id, which says why, since when, and what it has cost.
          - exp_labels: {severity: warning, instance: b, hw_id: w-1, gpu_index: "1", k8s_namespace_name: ml, k8s_workload_name: late}
            exp_annotations:
              summary: "GPU 1 of b has held its job back for 15 minutes, and the other GPUs do 33% less work. Workload: ml/late."
              description: *straggler

  - name: hangs
    interval: 1m
    input_series:
      # From minute 60 the GPU on b is idle, and the other waits.
      - {series: 'gpu_allocation{instance="a",hw_id="1-0",gpu_index="0",hpc_job_id="1"}', values: 1x99}
      - {series: 'hw_gpu_utilization_ratio{instance="a",hw_id="1-0",hw_gpu_task="general"}', values: 1x99}
      - {series: 'gpu_real_utilization_ratio{instance="a",hw_id="1-0"}', values: 0.75x59 0.15x39}
      - {series: 'gpu_allocation{instance="b",hw_id="1-1",gpu_index="1",hpc_job_id="1"}', values: 1x99}
      - {series: 'hw_gpu_utilization_ratio{instance="b",hw_id="1-1",hw_gpu_task="general"}', values: 1x59 0x39}
      - {series: 'gpu_real_utilization_ratio{instance="b",hw_id="1-1"}', values: 0.75x59 0x39}
      - {series: 'process_gpu_memory_usage_bytes{instance="b",hw_id="1-1",process_rank="9"}', values: 1x99}
      # Both wait, on GPUs without profiling counters.
      - {series: 'gpu_allocation{instance="a",hw_id="2-0",gpu_index="0",hpc_job_id="2"}', values: 1x99}
      - {series: 'hw_gpu_utilization_ratio{instance="a",hw_id="2-0",hw_gpu_task="general"}', values: 1x99}
      - {series: 'hw_power_watts{instance="a",hw_id="2-0"}', values: 600x59 110x39}
      - {series: 'gpu_power_limit_watts{instance="a",hw_id="2-0"}', values: 700x99}
      - {series: 'gpu_allocation{instance="b",hw_id="2-1",gpu_index="1",hpc_job_id="2"}', values: 1x99}
      - {series: 'hw_gpu_utilization_ratio{instance="b",hw_id="2-1",hw_gpu_task="general"}', values: 1x99}
      - {series: 'hw_power_watts{instance="b",hw_id="2-1"}', values: 600x59 110x39}
      - {series: 'gpu_power_limit_watts{instance="b",hw_id="2-1"}', values: 700x99}
      # It writes a checkpoint.
      - {series: 'gpu_allocation{instance="a",hw_id="3-0",gpu_index="0",hpc_job_id="3"}', values: 1x99}
      - {series: 'hw_gpu_utilization_ratio{instance="a",hw_id="3-0",hw_gpu_task="general"}', values: 1x99}
      - {series: 'gpu_real_utilization_ratio{instance="a",hw_id="3-0"}', values: 0.75x59 0.15x39}
      - {series: 'gpu_allocation{instance="b",hw_id="3-1",gpu_index="1",hpc_job_id="3"}', values: 1x99}
      - {series: 'hw_gpu_utilization_ratio{instance="b",hw_id="3-1",hw_gpu_task="general"}', values: 1x59 0x39}
      - {series: 'gpu_real_utilization_ratio{instance="b",hw_id="3-1"}', values: 0.75x59 0x39}
      - {series: 'process_tree_io_bytes_total{instance="b",hpc_job_id="3"}', values: 0+1000000000x99}
      # It moves data over NVLink.
      - {series: 'gpu_allocation{instance="a",hw_id="6-0",gpu_index="0",hpc_job_id="6"}', values: 1x99}
      - {series: 'hw_gpu_utilization_ratio{instance="a",hw_id="6-0",hw_gpu_task="general"}', values: 1x99}
      - {series: 'gpu_real_utilization_ratio{instance="a",hw_id="6-0"}', values: 0.75x59 0.15x39}
      - {series: 'gpu_allocation{instance="a",hw_id="6-1",gpu_index="1",hpc_job_id="6"}', values: 1x99}
      - {series: 'hw_gpu_utilization_ratio{instance="a",hw_id="6-1",hw_gpu_task="general"}', values: 1x99}
      - {series: 'gpu_real_utilization_ratio{instance="a",hw_id="6-1"}', values: 0.75x59 0.15x39}
      - {series: 'gpu_nvlink_throughput_bytes_per_second{instance="a",hw_id="6-1"}', values: 50000000000x99}
      # Its kernels have always been small.
      - {series: 'gpu_allocation{instance="a",hw_id="4-0",gpu_index="0",hpc_job_id="4"}', values: 1x99}
      - {series: 'hw_gpu_utilization_ratio{instance="a",hw_id="4-0",hw_gpu_task="general"}', values: 1x99}
      - {series: 'gpu_real_utilization_ratio{instance="a",hw_id="4-0"}', values: 0.15x99}
      - {series: 'gpu_allocation{instance="b",hw_id="4-1",gpu_index="1",hpc_job_id="4"}', values: 1x99}
      - {series: 'hw_gpu_utilization_ratio{instance="b",hw_id="4-1",hw_gpu_task="general"}', values: 1x99}
      - {series: 'gpu_real_utilization_ratio{instance="b",hw_id="4-1"}', values: 0.15x99}
      # Its data ends.
      - {series: 'gpu_allocation{instance="a",hw_id="5-0",gpu_index="0",hpc_job_id="5"}', values: 1x99}
      - {series: 'hw_gpu_utilization_ratio{instance="a",hw_id="5-0",hw_gpu_task="general"}', values: 1x59 stale}
      - {series: 'gpu_real_utilization_ratio{instance="a",hw_id="5-0"}', values: 0.75x59 stale}
      - {series: 'gpu_allocation{instance="b",hw_id="5-1",gpu_index="1",hpc_job_id="5"}', values: 1x99}
      - {series: 'hw_gpu_utilization_ratio{instance="b",hw_id="5-1",hw_gpu_task="general"}', values: 1x59 stale}
      - {series: 'gpu_real_utilization_ratio{instance="b",hw_id="5-1"}', values: 0.75x59 stale}
    alert_rule_test:
      - {eval_time: 65m, alertname: GPUJobHangs}
      - {eval_time: 90m, alertname: GPUJobStraggler}
      - eval_time: 69m
        alertname: GPUJobHangs
        exp_alerts:
          - exp_labels: {severity: critical, hpc_job_id: "1"}
            exp_annotations:
              summary: >-
                A job hangs: none of its 2 GPUs has worked for eight minutes. Job: 1. GPU 1 of b (rank 9) has not joined the others.
              description: &hang >-
                Run `gpuproc job` with the job's id. See where the ranks stand with py-spy dump, then restart from the last checkpoint.
          - exp_labels: {severity: critical, hpc_job_id: "2"}
            exp_annotations:
              summary: "A job hangs: none of its 2 GPUs has worked for eight minutes. Job: 2."
              description: *hang
