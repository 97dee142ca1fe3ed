rule_files: [../../../deploy/prometheus/alerts.yml]
tests:
  - name: held and nearly always idle, which a gap, an unknown class or a new job is not
    interval: 1m
    input_series:
      - {series: 'gpu_allocation{instance="a",hw_id="idle",gpu_index="0",hpc_job_id="7",process_owner="ada"}', values: 1x70}
      - {series: 'gpu_workload_state{instance="a",hw_id="idle",gpu_workload_class="idle"}', values: 1x70}
      - {series: 'gpu_allocation{instance="b",hw_id="peer",gpu_index="0",hpc_job_id="7",process_owner="ada"}', values: 1x70}
      - {series: 'gpu_workload_state{instance="b",hw_id="peer",gpu_workload_class="idle"}', values: 1x70}
      - {series: 'gpu_allocation{instance="a",hw_id="blip",gpu_index="1",k8s_pod_name="chat-0",k8s_namespace_name="ml"}', values: 1x70}
      - {series: 'gpu_workload_state{instance="a",hw_id="blip",gpu_workload_class="idle"}', values: 1x48 stale 1x20}
      - {series: 'gpu_allocation{instance="a",hw_id="gap"}', values: 1x70}
      - {series: 'gpu_workload_state{instance="a",hw_id="gap",gpu_workload_class="idle"}', values: 1x29 stale _x9 1x30}
      - {series: 'gpu_allocation{instance="a",hw_id="blind"}', values: 1x70}
      - {series: 'gpu_workload_state{instance="a",hw_id="blind",gpu_workload_class="unknown"}', values: 1x70}
      - {series: 'gpu_workload_state{instance="a",hw_id="free",gpu_workload_class="idle"}', values: 1x70}
      - {series: 'gpu_allocation{instance="a",hw_id="new"}', values: _x40 1x30}
      - {series: 'gpu_workload_state{instance="a",hw_id="new",gpu_workload_class="idle"}', values: 1x70}
    alert_rule_test:
      - {eval_time: 59m, alertname: GPUAllocatedButIdle}
      - eval_time: 62m
        alertname: GPUAllocatedButIdle
        exp_alerts:
          - exp_labels: {severity: warning, hpc_job_id: "7", process_owner: ada}
            exp_annotations:
              summary: "2 GPUs have been held and idle for an hour. Job: 7. User: ada."
              description: &GPUAllocatedButIdle >-
                If the job is stuck or forgotten, end it to free its GPUs.
          - exp_labels: {severity: warning, instance: a, k8s_pod_name: chat-0, k8s_namespace_name: ml}
            exp_annotations:
              summary: "1 GPU has been held and idle for an hour. Host: a. Pod: ml/chat-0."
              description: *GPUAllocatedButIdle

  - name: an array's last task is not named by the number that cancels the whole array
    interval: 1m
    input_series:
      - {series: 'gpu_allocation{instance="a",hw_id="g",hpc_job_id="600",hpc_job_array_id="600",hpc_job_array_task="0"}', values: 1x70}
      - {series: 'gpu_workload_state{instance="a",hw_id="g",gpu_workload_class="idle"}', values: 1x70}
    alert_rule_test:
      - eval_time: 62m
        alertname: GPUAllocatedButIdle
        exp_alerts:
          - exp_labels: {severity: warning, hpc_job_id: "600", hpc_job_array_id: "600", hpc_job_array_task: "0"}
            exp_annotations:
              summary: "1 GPU has been held and idle for an hour. Job: 600_0."
              description: *GPUAllocatedButIdle

  - name: busy but empty
    interval: 1m
    input_series:
      - {series: 'hw_gpu_utilization_ratio{instance="a",hw_id="thin",hw_gpu_task="general"}', values: 0.99x40}
      - {series: 'gpu_real_utilization_ratio{instance="a",hw_id="thin",gpu_index="1"}', values: 0.125x40}
      - {series: 'gpu_allocation{instance="a",hw_id="thin",gpu_index="1",hpc_job_id="7",process_owner="ada"}', values: 1x40}
      - {series: 'hw_gpu_utilization_ratio{instance="a",hw_id="free",hw_gpu_task="general"}', values: 0.99x40}
      - {series: 'gpu_real_utilization_ratio{instance="a",hw_id="free",gpu_index="2"}', values: 0.125x40}
      - {series: 'hw_gpu_utilization_ratio{instance="a",hw_id="full",hw_gpu_task="general"}', values: 0.99x40}
      - {series: 'gpu_real_utilization_ratio{instance="a",hw_id="full",gpu_index="3"}', values: 0.625x40}
      - {series: 'hw_gpu_utilization_ratio{instance="a",hw_id="blind",hw_gpu_task="general"}', values: 0.99x40}
    alert_rule_test:
      - {eval_time: 29m, alertname: GPUBusyButEmpty}
      - eval_time: 31m
        alertname: GPUBusyButEmpty
        exp_alerts:
          - exp_labels: {severity: info, hpc_job_id: "7", process_owner: ada}
            exp_annotations:
              summary: "1 GPU is over 90% utilized with Real Utilization under 20%. Job: 7. User: ada."
              description: &GPUBusyButEmpty >-
                Its kernels are very small, or it waits for another rank. Look for a hung rank, or try larger batches.
          - exp_labels: {severity: info, instance: a}
            exp_annotations:
              summary: "1 GPU is over 90% utilized with Real Utilization under 20%. Host: a."
              description: *GPUBusyButEmpty

  - name: health, with two MIG instances in one job, and with one short job after another
    interval: 1m
    input_series:
      - {series: 'gpu_health{instance="a",hw_id="g0",gpu_index="0",gpu_health_level="ok",gpu_health_reason="none"}', values: 1x15}
      - {series: 'gpu_health{instance="a",hw_id="g1",gpu_index="1",gpu_health_level="crit",gpu_health_reason="xid"}', values: 1x15}
      - {series: 'gpu_allocation{instance="a",hw_id="g1/1",hw_parent="g1",gpu_index="1",hpc_job_id="7",process_owner="ada"}', values: 1x15}
      - {series: 'gpu_allocation{instance="a",hw_id="g1/2",hw_parent="g1",gpu_index="1",hpc_job_id="7",process_owner="ada"}', values: 1x15}
      - {series: 'gpu_health{instance="a",hw_id="g2",gpu_index="2",gpu_health_level="hot",gpu_health_reason="gpu_temperature"}', values: 1x15}
      - {series: 'gpu_allocation{instance="a",hw_id="g2",gpu_index="2",hpc_job_id="8"}', values: 1x6 stale}
      - {series: 'gpu_allocation{instance="a",hw_id="g2",gpu_index="2",hpc_job_id="9"}', values: _x7 1x8}
    alert_rule_test:
      - eval_time: 2m
        alertname: GPUUnhealthy
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, hw_id: g1, gpu_index: "1", hpc_job_id: "7", process_owner: ada,
              gpu_health_level: crit, gpu_health_reason: xid}
            exp_annotations:
              summary: "GPU 1 of a is critical: xid. Job: 7. User: ada."
              description: &GPUUnhealthy >-
                Drain the node, and read the Xid lines in dmesg. Then stop the collector, and reset the GPU or reboot.
                If the fault comes back, have the GPU replaced.
      - {eval_time: 9m, alertname: GPUDegraded}
      - eval_time: 11m
        alertname: GPUDegraded
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, hw_id: g2, gpu_index: "2", hpc_job_id: "9",
              gpu_health_level: hot, gpu_health_reason: gpu_temperature}
            exp_annotations:
              summary: "GPU 2 of a is degraded: gpu_temperature. Job: 9."
              description: &GPUDegraded >-
                For heat, check the node's fans and inlet temperature. For a power brake, a slowdown or a low clock, check its
                power supplies and cables. For failing sensors, links or memory, drain the node when
                its jobs end, and reseat or test the GPU.

  - name: a critical GPU crashes one job after another, and a gateway drops one host's points
    interval: 1m
    input_series:
      - {series: 'gpu_health{instance="a",hw_id="g1",gpu_index="1",gpu_health_level="crit",gpu_health_reason="xid"}', values: 1x3}
      - {series: 'gpu_allocation{instance="a",hw_id="g1",gpu_index="1",hpc_job_id="1"}', values: 1 stale}
      - {series: 'gpu_allocation{instance="a",hw_id="g1",gpu_index="1",hpc_job_id="2"}', values: _ 1 stale}
      - {series: 'gpu_allocation{instance="a",hw_id="g1",gpu_index="1",hpc_job_id="3"}', values: _ _ 1 stale}
      - {series: 'otelcol_gpudelivery_refused_metric_points_total{instance="gateway"}', values: _ 700 1400}
    alert_rule_test:
      - {eval_time: 0m, alertname: GPUUnhealthy}
      - eval_time: 2m
        alertname: GPUUnhealthy
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, hw_id: g1, gpu_index: "1", hpc_job_id: "3",
              gpu_health_level: crit, gpu_health_reason: xid}
            exp_annotations: {summary: "GPU 1 of a is critical: xid. Job: 3.", description: *GPUUnhealthy}
      - eval_time: 2m
        alertname: GpuprocDroppingData
        exp_alerts:
          - exp_labels: {severity: warning, instance: gateway}
            exp_annotations:
              summary: "The collector at gateway has dropped points."
              description: The backend refused them, or the queue or its disk is full. The collector's log has the cause.

  - name: a node loses its driver while a GPU is critical, one never had it, and one only restarts
    interval: 1m
    input_series:
      - {series: 'system_memory_usage_bytes{job="gpuproc",instance="a",system_memory_state="used"}', values: 1x30}
      - {series: 'gpu_health{instance="a",hw_id="g0",gpu_index="0",gpu_health_level="crit",gpu_health_reason="gpu_lost"}', values: 1x9 stale}
      - {series: 'gpu_allocation{instance="a",hw_id="g0",hpc_job_id="7",process_owner="ada"}', values: 1x9 stale}
      - {series: 'system_memory_usage_bytes{job="gpuproc",instance="never",system_memory_state="used"}', values: 1x30}
      - {series: 'gpuproc_errors_total{instance="never",gpuproc_source="driver"}', values: 1+1x30}
      - {series: 'system_memory_usage_bytes{job="gpuproc",instance="restart",system_memory_state="used"}', values: 1x30}
      - {series: 'gpu_health{instance="restart",hw_id="g1",gpu_index="0",gpu_health_level="ok",gpu_health_reason="none"}', values: 1x17 stale _ 1x10}
    alert_rule_test:
      - {eval_time: 20m, alertname: GPUUnhealthy}
      - {eval_time: 20m, alertname: GPUMissing}
      - eval_time: 20m
        alertname: GPUDriverMissing
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "a reports no GPU. Held in the last hour by job 7 user ada."
              description: &GPUDriverMissing >-
                Drain the node. Run `gpuproc doctor` there, which names the cause. After a driver upgrade, reboot.
          - exp_labels: {severity: critical, instance: never}
            exp_annotations:
              summary: "never reports no GPU."
              description: *GPUDriverMissing

  - name: a GPU had failed before the collector started
    interval: 1m
    input_series:
      - {series: 'gpuproc_unreadable{instance="a",gpuproc_source="driver",gpu_index="3"}', values: 1x9 stale}
      - {series: 'gpuproc_unreadable{instance="b",gpuproc_source="scheduler"}', values: 1x9}
    alert_rule_test:
      - eval_time: 5m
        alertname: GPUMissing
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, gpu_index: "3"}
            exp_annotations:
              summary: "GPU 3 of a is missing."
              description: Drain the node, and look for Xid 79 in dmesg and for the GPU in lspci. It usually needs a power cycle.
      - {eval_time: 12m, alertname: GPUMissing}

  - name: one GPU goes missing, and one is replaced
    interval: 1m
    input_series:
      - {series: 'system_memory_usage_bytes{job="gpuproc",instance="a",system_memory_state="used"}', values: 1x30}
      - {series: 'gpu_health{instance="a",hw_id="g0",gpu_index="0",gpu_health_level="ok",gpu_health_reason="none"}', values: 1x30}
      - {series: 'gpu_health{instance="a",hw_id="g1",gpu_index="1",gpu_health_level="ok",gpu_health_reason="none"}', values: 1x9 stale}
      - series: 'gpu_allocation{instance="a",hw_id="g1",hpc_job_id="613",hpc_job_array_id="600",hpc_job_array_task="12",process_owner="ada"}'
        values: 1x9 stale
      - {series: 'system_memory_usage_bytes{job="gpuproc",instance="b",system_memory_state="used"}', values: 1x30}
      - {series: 'gpu_health{instance="b",hw_id="old",gpu_index="0",gpu_health_level="ok",gpu_health_reason="none"}', values: 1x9 stale}
      - {series: 'gpu_health{instance="b",hw_id="new",gpu_index="0",gpu_health_level="ok",gpu_health_reason="none"}', values: _x11 1x19}
    alert_rule_test:
      - {eval_time: 20m, alertname: GPUDriverMissing}
      - eval_time: 20m
        alertname: GPUMissing
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, hw_id: g1, gpu_index: "1"}
            exp_annotations:
              summary: "GPU 1 of a is missing. Held in the last hour by job 600_12 user ada."
              description: &GPUMissing >-
                Drain the node, and look for Xid 79 in dmesg and for the GPU in lspci. It usually needs a power cycle.

  - name: a GPU and a driver are missing until they are back, however long that takes
    interval: 4m
    input_series:
      - {series: 'system_memory_usage_bytes{job="gpuproc",instance="a",system_memory_state="used"}', values: 1x380}
      - {series: 'hw_status{instance="a",hw_id="g0",gpu_index="0"}', values: 1x380}
      - {series: 'hw_status{instance="a",hw_id="g1",gpu_index="1"}', values: 1x2 stale _x370 1x6}
      - {series: 'system_memory_usage_bytes{job="gpuproc",instance="b",system_memory_state="used"}', values: 1x380}
      - {series: 'hw_status{instance="b",hw_id="g2",gpu_index="0"}', values: 1x2 stale _x370 1x6}
    alert_rule_test:
      - eval_time: 24h40m
        alertname: GPUMissing
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, hw_id: g1, gpu_index: "1"}
            exp_annotations: {summary: "GPU 1 of a is missing.", description: *GPUMissing}
      - eval_time: 24h40m
        alertname: GPUDriverMissing
        exp_alerts:
          - exp_labels: {severity: critical, instance: b}
            exp_annotations: {summary: "b reports no GPU.", description: *GPUDriverMissing}
      - {eval_time: 25h, alertname: GPUMissing}
      - {eval_time: 25h, alertname: GPUDriverMissing}

  - name: a silent collector is not a missing driver
    interval: 1m
    input_series:
      - {series: 'system_memory_usage_bytes{job="gpuproc",instance="gone",system_memory_state="used"}', values: 5x10}
      - {series: 'gpu_health{instance="gone",hw_id="g0",gpu_index="0",gpu_health_level="ok",gpu_health_reason="none"}', values: 1x10}
      - {series: 'system_memory_usage_bytes{job="gpuproc",instance="there",system_memory_state="used"}', values: 5x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: GpuprocSilent}
      - {eval_time: 25m, alertname: GPUDriverMissing}
      - {eval_time: 25m, alertname: GPUMissing}
      - eval_time: 25m
        alertname: GpuprocSilent
        exp_alerts:
          - exp_labels: {severity: warning, instance: gone}
            exp_annotations:
              summary: "The collector of gone has been silent for five minutes."
              description: &GpuprocSilent >-
                Check that the host is up, that its clock is right, and what the collector has logged.

  - name: the collector's own limits, drops and queue
    interval: 1m
    input_series:
      - {series: 'gpuproc_overflow_total{instance="a",gpuproc_limit="processes"}', values: 0x4 9x35}
      - {series: 'otelcol_exporter_send_failed_metric_points{instance="a",exporter="otlp_http"}', values: _x5 700x35}
      - {series: 'otelcol_exporter_enqueue_failed_metric_points_total{instance="b",exporter="otlp_http"}', values: 0x40}
      - {series: 'otelcol_exporter_queue_size{instance="a",exporter="otlp_http"}', values: 0+10x40}
      - {series: 'otelcol_exporter_queue_capacity{instance="a",exporter="otlp_http"}', values: 10000x40}
      - {series: 'otelcol_exporter_queue_size{instance="b",exporter="otlp_http"}', values: 10x40}
      - {series: 'otelcol_exporter_queue_capacity{instance="b",exporter="otlp_http"}', values: 10000x40}
    alert_rule_test:
      - eval_time: 10m
        alertname: GpuprocLimitReached
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, gpuproc_limit: processes}
            exp_annotations:
              summary: "The collector of a leaves data out at its limit on processes."
              description: &GpuprocLimitReached >-
                Its log names the limit, and the setting that raises it where there is one.
      - {eval_time: 30m, alertname: GpuprocLimitReached}
      - eval_time: 10m
        alertname: GpuprocDroppingData
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, exporter: otlp_http}
            exp_annotations:
              summary: "The collector at a has dropped points in otlp_http."
              description: &GpuprocDroppingData >-
                The backend refused them, or the queue or its disk is full. The collector's log has the cause.
      - {eval_time: 30m, alertname: GpuprocDroppingData}
      - eval_time: 30m
        alertname: GpuprocQueueFilling
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, exporter: otlp_http}
            exp_annotations:
              summary: "The queue of otlp_http at a keeps growing, or is over half full."
              description: &GpuprocQueueFilling >-
                Check the backend, and the collector's log for the cause. New points are dropped once the queue is full.

  - name: a collector without its own metrics drops points once
    interval: 1m
    input_series:
      - {series: 'gpuproc_dropped_total{instance="a",gpuproc_drop_cause="queue"}', values: _x4 900x30}
    alert_rule_test:
      - {eval_time: 2m, alertname: GpuprocDroppingData}
      - eval_time: 6m
        alertname: GpuprocDroppingData
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The collector at a has dropped points.", description: *GpuprocDroppingData}
      - {eval_time: 25m, alertname: GpuprocDroppingData}
