# dcgm-exporter's names, units and labels, from our series, for Grafana's dashboard 12239 and the alerts that you have.
# Load this file only once dcgm-exporter is no longer scraped, or sums will count each GPU twice.
# docs/migrating.md lists the differences.
groups:
  - name: gpuproc-dcgm
    interval: 30s
    rules:
      # One series for each GPU. It names a holder only where there is just one, so that no GPU is repeated.
      - record: hw_id:gpu_sole_holder:group
        expr: |
          group without (hw_type, hw_state, hw_sensor_location, hw_gpu_task) (
            {__name__=~"hw_(status|power_watts|temperature_celsius|gpu_utilization_ratio|gpu_memory_usage_bytes)", hw_id!=""}
          ) * on (instance, hw_id) group_left (hpc_job_id, k8s_namespace_name, k8s_pod_name) (
            gpu_allocation ^ 0 and on (instance, hw_id) count by (instance, hw_id) (gpu_allocation) == 1
          )
          or on (instance, hw_id) group without (hw_type, hw_state, hw_sensor_location, hw_gpu_task) (
            {__name__=~"hw_(status|power_watts|temperature_celsius|gpu_utilization_ratio|gpu_memory_usage_bytes)", hw_id!=""}
          )
      # The same, with the exporter's labels. The hw_id of a MIG instance is the UUID, a slash and the instance's id.
      # The Prometheus Operator's pod, namespace and container name the collector, so they are replaced or dropped.
      - record: hw_id:dcgm_labels:group
        expr: |
          group without (gpu_index, hw_model, hw_parent, hpc_job_id, k8s_namespace_name, k8s_pod_name, container) (
            label_replace(label_replace(label_replace(label_replace(label_replace(
            label_replace(label_replace(label_replace(label_replace(label_replace(hw_id:gpu_sole_holder:group,
              "gpu", "$1", "gpu_index", "(.+)"),
              "device", "nvidia$1", "gpu_index", "(.+)"),
              "UUID", "$1", "hw_id", "([^/]+).*"),
              "GPU_I_ID", "$1", "hw_id", ".+/(.+)"),
              "modelName", "$1", "hw_model", "(.+)"),
              "Hostname", "$1", "instance", "(.+)"),
              "hostname", "$1", "instance", "(.+)"),
              "hpc_job", "$1", "hpc_job_id", "(.+)"),
              "namespace", "$1", "k8s_namespace_name", "(.*)"),
              "pod", "$1", "k8s_pod_name", "(.*)")
          )

      - record: DCGM_FI_DEV_GPU_UTIL
        expr: |
          100 * max by (instance, hw_id) (hw_gpu_utilization_ratio{hw_gpu_task="general"})
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_DEV_ENC_UTIL
        expr: |
          100 * max by (instance, hw_id) (hw_gpu_utilization_ratio{hw_gpu_task="encoder"})
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_DEV_DEC_UTIL
        expr: |
          100 * max by (instance, hw_id) (hw_gpu_utilization_ratio{hw_gpu_task="decoder"})
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_DEV_MEM_COPY_UTIL
        expr: |
          100 * max by (instance, hw_id) (gpu_activity_ratio{gpu_unit="memory_controller"})
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_DEV_FB_USED
        expr: |
          max by (instance, hw_id) (hw_gpu_memory_usage_bytes) / 2^20
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_DEV_FB_TOTAL
        expr: |
          max by (instance, hw_id) (hw_gpu_memory_limit_bytes) / 2^20
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_DEV_FB_FREE
        expr: |
          max by (instance, hw_id) (hw_gpu_memory_limit_bytes - hw_gpu_memory_usage_bytes) / 2^20
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_DEV_POWER_USAGE
        expr: |
          max by (instance, hw_id) (hw_power_watts)
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_DEV_POWER_MGMT_LIMIT
        expr: |
          max by (instance, hw_id) (gpu_power_limit_watts)
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION
        expr: |
          1000 * max by (instance, hw_id) (hw_energy_joules_total{gpu_attribution!="estimated"})
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_DEV_GPU_TEMP
        expr: |
          max by (instance, hw_id) (hw_temperature_celsius{hw_sensor_location="gpu"})
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_DEV_MEMORY_TEMP
        expr: |
          max by (instance, hw_id) (hw_temperature_celsius{hw_sensor_location="memory"})
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_DEV_SM_CLOCK
        expr: |
          max by (instance, hw_id) (gpu_clock_frequency_hertz{gpu_clock="sm"}) / 1e6
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_DEV_MEM_CLOCK
        expr: |
          max by (instance, hw_id) (gpu_clock_frequency_hertz{gpu_clock="memory"}) / 1e6
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_DEV_PCIE_REPLAY_COUNTER
        expr: |
          max by (instance, hw_id) (hw_errors_total{error_type="pcie_replay"})
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_DEV_ECC_SBE_VOL_TOTAL
        expr: |
          max by (instance, hw_id) (hw_errors_total{error_type="corrected"})
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_DEV_ECC_DBE_VOL_TOTAL
        expr: |
          max by (instance, hw_id) (hw_errors_total{error_type="uncorrected"})
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS
        expr: |
          max by (instance, hw_id) (hw_errors_total{error_type="row_remap_corrected"})
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS
        expr: |
          max by (instance, hw_id) (hw_errors_total{error_type="row_remap_uncorrected"})
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_DEV_ROW_REMAP_FAILURE
        expr: |
          max by (instance, hw_id) (hw_errors_total{error_type="row_remap_failure"})
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL
        expr: |
          sum by (instance, hw_id) (gpu_nvlink_throughput_bytes_per_second) / 1024 / 1000
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_PROF_GR_ENGINE_ACTIVE
        expr: |
          max by (instance, hw_id) (gpu_activity_ratio{gpu_unit="graphics"})
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_PROF_SM_ACTIVE
        expr: |
          max by (instance, hw_id) (gpu_activity_ratio{gpu_unit="sm"})
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_PROF_DRAM_ACTIVE
        expr: |
          max by (instance, hw_id) (gpu_activity_ratio{gpu_unit="dram"})
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_PROF_PIPE_TENSOR_ACTIVE
        expr: |
          max by (instance, hw_id) (gpu_activity_ratio{gpu_unit="tensor"})
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_PROF_PIPE_FP16_ACTIVE
        expr: |
          max by (instance, hw_id) (gpu_activity_ratio{gpu_unit="fp16"})
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_PROF_PIPE_FP32_ACTIVE
        expr: |
          max by (instance, hw_id) (gpu_activity_ratio{gpu_unit="fp32"})
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_PROF_PIPE_FP64_ACTIVE
        expr: |
          max by (instance, hw_id) (gpu_activity_ratio{gpu_unit="fp64"})
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_PROF_SM_OCCUPANCY
        expr: |
          max by (instance, hw_id) (gpu_sm_occupancy_ratio)
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_PROF_PCIE_RX_BYTES
        expr: |
          max by (instance, hw_id) (gpu_pcie_throughput_bytes_per_second{network_io_direction="receive"})
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_PROF_PCIE_TX_BYTES
        expr: |
          max by (instance, hw_id) (gpu_pcie_throughput_bytes_per_second{network_io_direction="transmit"})
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_PROF_NVLINK_RX_BYTES
        expr: |
          max by (instance, hw_id) (gpu_nvlink_throughput_bytes_per_second{network_io_direction="receive"})
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_PROF_NVLINK_TX_BYTES
        expr: |
          max by (instance, hw_id) (gpu_nvlink_throughput_bytes_per_second{network_io_direction="transmit"})
            * on (instance, hw_id) group_right () hw_id:dcgm_labels:group
      - record: DCGM_FI_DEV_CLOCK_THROTTLE_REASONS
        expr: |
          sum by (instance, hw_id) (
            2 * gpu_throttled{gpu_throttle_reason="application_clocks"}
            or 4 * gpu_throttled{gpu_throttle_reason="sw_power_cap"}
            or 8 * gpu_throttled{gpu_throttle_reason="hw_slowdown"}
            or 16 * gpu_throttled{gpu_throttle_reason="sync_boost"}
            or 32 * gpu_throttled{gpu_throttle_reason="sw_thermal"}
            or 64 * gpu_throttled{gpu_throttle_reason="hw_thermal"}
            or 128 * gpu_throttled{gpu_throttle_reason="hw_power_brake"}
            or 256 * gpu_throttled{gpu_throttle_reason="display_clock"}
          ) * on (instance, hw_id) group_right () hw_id:dcgm_labels:group

      # The exporter's value is the Xid's code, and ours is a label. PromQL cannot read a label as a number,
      # so the code is added up from its digits.
      - record: digit:value
        expr: |
          label_replace(vector(0), "digit", "0", "", "") or label_replace(vector(1), "digit", "1", "", "")
          or label_replace(vector(2), "digit", "2", "", "") or label_replace(vector(3), "digit", "3", "", "")
          or label_replace(vector(4), "digit", "4", "", "") or label_replace(vector(5), "digit", "5", "", "")
          or label_replace(vector(6), "digit", "6", "", "") or label_replace(vector(7), "digit", "7", "", "")
          or label_replace(vector(8), "digit", "8", "", "") or label_replace(vector(9), "digit", "9", "", "")
      - record: hw_id_code:gpu_xid:group
        expr: |
          group by (instance, hw_id, err_code) (label_replace(gpu_xid_total > 0, "err_code", "$1", "gpu_xid_code", "(.+)"))
      - record: DCGM_FI_DEV_XID_ERRORS
        expr: |
          sum by (instance, hw_id, err_code) (
            (
              label_replace(label_replace(hw_id_code:gpu_xid:group, "digit", "$1", "err_code", ".*(.)"), "place", "1", "", "")
              or 10 * label_replace(label_replace(hw_id_code:gpu_xid:group, "digit", "$1", "err_code", ".*(.)."), "place", "2", "", "")
              or 100 * label_replace(hw_id_code:gpu_xid:group, "digit", "$1", "err_code", "(.)..")
            ) * on (digit) group_left () digit:value
          ) * on (instance, hw_id) group_left (job, gpu, device, UUID, modelName, Hostname, hostname, hpc_job, namespace, pod)
            topk by (instance, hw_id) (1, hw_id:dcgm_labels:group)
