rule_files: [../../../deploy/prometheus/dcgm-rules.yml]
evaluation_interval: 30s
tests:
  - name: units, labels, a shared GPU, a MIG instance and Xid codes
    interval: 1m
    input_series:
      - {series: 'hw_power_watts{instance="a",hw_id="GPU-0",gpu_index="0",hw_model="H100",hw_type="gpu"}', values: 300x2}
      - {series: 'hw_power_watts{instance="a",hw_id="GPU-1",gpu_index="1",hw_model="H100",hw_type="gpu"}', values: 100x2}
      - {series: 'gpu_allocation{instance="a",hw_id="GPU-0",k8s_pod_name="chat-0",k8s_namespace_name="ml"}', values: 1x2}
      - {series: 'gpu_allocation{instance="a",hw_id="GPU-1",hpc_job_id="7"}', values: 0.5x2}
      - {series: 'gpu_allocation{instance="a",hw_id="GPU-1",hpc_job_id="8"}', values: 0.5x2}
      - {series: 'hw_gpu_memory_usage_bytes{instance="a",hw_id="GPU-2/5",hw_parent="GPU-2",gpu_index="2"}', values: 3145728x2}
      - {series: 'gpu_allocation{instance="a",hw_id="GPU-2/5",hpc_job_id="9"}', values: 1x2}
      - {series: 'hw_energy_joules_total{instance="a",hw_id="GPU-0"}', values: 2x2}
      - {series: 'gpu_clock_frequency_hertz{instance="a",hw_id="GPU-0",gpu_clock="sm"}', values: 1980000000x2}
      - {series: 'gpu_throttled{instance="a",hw_id="GPU-0",gpu_throttle_reason="sw_power_cap"}', values: 1x2}
      - {series: 'gpu_throttled{instance="a",hw_id="GPU-0",gpu_throttle_reason="hw_slowdown"}', values: 0x2}
      - {series: 'gpu_throttled{instance="a",hw_id="GPU-0",gpu_throttle_reason="hw_thermal"}', values: 1x2}
      - {series: 'gpu_xid_total{instance="a",hw_id="GPU-0",gpu_xid_code="8"}', values: 1x2}
      - {series: 'gpu_xid_total{instance="a",hw_id="GPU-0",gpu_xid_code="79"}', values: 3x2}
      - {series: 'gpu_xid_total{instance="a",hw_id="GPU-0",gpu_xid_code="111"}', values: 1x2}
      - {series: 'gpu_xid_total{instance="a",hw_id="GPU-0",gpu_xid_code="13"}', values: 0x2}
    promql_expr_test:
      - expr: sum by (gpu, UUID, device, modelName, Hostname, pod, namespace, hpc_job) (DCGM_FI_DEV_POWER_USAGE)
        eval_time: 1m
        exp_samples:
          - {labels: '{gpu="0",UUID="GPU-0",device="nvidia0",modelName="H100",Hostname="a",pod="chat-0",namespace="ml"}', value: 300}
          - {labels: '{gpu="1",UUID="GPU-1",device="nvidia1",modelName="H100",Hostname="a"}', value: 100}
      - expr: sum by (UUID, GPU_I_ID, hpc_job) (DCGM_FI_DEV_FB_USED)
        eval_time: 1m
        exp_samples: [{labels: '{UUID="GPU-2",GPU_I_ID="5",hpc_job="9"}', value: 3}]
      - {expr: sum(DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION), eval_time: 1m, exp_samples: [{labels: '{}', value: 2000}]}
      - {expr: sum(DCGM_FI_DEV_SM_CLOCK), eval_time: 1m, exp_samples: [{labels: '{}', value: 1980}]}
      - {expr: sum(DCGM_FI_DEV_CLOCK_THROTTLE_REASONS), eval_time: 1m, exp_samples: [{labels: '{}', value: 68}]}
      - {expr: DCGM_FI_DEV_GPU_TEMP, eval_time: 1m, exp_samples: []}
      - expr: sum by (gpu, err_code) (DCGM_FI_DEV_XID_ERRORS)
        eval_time: 1m
        exp_samples:
          - {labels: '{gpu="0",err_code="8"}', value: 8}
          - {labels: '{gpu="0",err_code="79"}', value: 79}
          - {labels: '{gpu="0",err_code="111"}', value: 111}
