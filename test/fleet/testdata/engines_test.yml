rule_files: [../../../deploy/prometheus/alerts.yml]
tests:
  - name: engines that stop counting at minute 5
    interval: 15s
    input_series:
      # It spins in a kernel.
      - series: 'inference_status{instance="spins",server_address="127.0.0.1",server_port="8000",inference_server_pid="7",inference_engine="vllm",inference_state="up"}'
        values: 1x99
      - series: 'inference_tokens_total{instance="spins",server_address="127.0.0.1",server_port="8000",inference_server_pid="7",inference_engine="vllm"}'
        values: 0+100x20 2000x79
      - series: 'inference_requests_running{instance="spins",server_address="127.0.0.1",server_port="8000",inference_server_pid="7",inference_engine="vllm"}'
        values: 20x99
      - series: 'inference_requests_waiting{instance="spins",server_address="127.0.0.1",server_port="8000",inference_server_pid="7",inference_engine="vllm"}'
        values: 0x99
      - series: 'process_gpu_memory_usage_bytes{instance="spins",hw_id="0",inference_server_pid="7"}'
        values: 1x99
      - series: 'hw_gpu_utilization_ratio{instance="spins",hw_id="0",hw_gpu_task="general"}'
        values: 1x99
      - series: 'gpu_activity_ratio{instance="spins",hw_id="0",gpu_unit="dram"}'
        values: 0.6x20 0x79
      # Its GPU is idle, and requests pile up.
      - series: 'inference_status{instance="deadlocked",server_address="127.0.0.1",server_port="8000",inference_server_pid="7",inference_engine="vllm",inference_state="up"}'
        values: 1x99
      - series: 'inference_tokens_total{instance="deadlocked",server_address="127.0.0.1",server_port="8000",inference_server_pid="7",inference_engine="vllm"}'
        values: 0+100x20 2000x79
      - series: 'inference_requests_running{instance="deadlocked",server_address="127.0.0.1",server_port="8000",inference_server_pid="7",inference_engine="vllm"}'
        values: 20x99
      - series: 'inference_requests_waiting{instance="deadlocked",server_address="127.0.0.1",server_port="8000",inference_server_pid="7",inference_engine="vllm"}'
        values: 0x20 1+1x79
      - series: 'process_gpu_memory_usage_bytes{instance="deadlocked",hw_id="0",inference_server_pid="7"}'
        values: 1x99
      - series: 'hw_gpu_utilization_ratio{instance="deadlocked",hw_id="0",hw_gpu_task="general"}'
        values: 1x20 0x79
      - series: 'gpu_activity_ratio{instance="deadlocked",hw_id="0",gpu_unit="dram"}'
        values: 0.6x20 0x79
      # Its gauges have stayed up after an abort.
      - series: 'inference_status{instance="aborted",server_address="127.0.0.1",server_port="8000",inference_server_pid="7",inference_engine="vllm",inference_state="up"}'
        values: 1x99
      - series: 'inference_tokens_total{instance="aborted",server_address="127.0.0.1",server_port="8000",inference_server_pid="7",inference_engine="vllm"}'
        values: 0+100x20 2000x79
      - series: 'inference_requests_running{instance="aborted",server_address="127.0.0.1",server_port="8000",inference_server_pid="7",inference_engine="vllm"}'
        values: 20x99
      - series: 'inference_requests_waiting{instance="aborted",server_address="127.0.0.1",server_port="8000",inference_server_pid="7",inference_engine="vllm"}'
        values: 3x99
      - series: 'process_gpu_memory_usage_bytes{instance="aborted",hw_id="0",inference_server_pid="7"}'
        values: 1x99
      - series: 'hw_gpu_utilization_ratio{instance="aborted",hw_id="0",hw_gpu_task="general"}'
        values: 1x20 0x79
      - series: 'gpu_activity_ratio{instance="aborted",hw_id="0",gpu_unit="dram"}'
        values: 0.6x20 0x79
      # It decodes one long request, whose tokens it counts at the end.
      - series: 'inference_status{instance="long",server_address="127.0.0.1",server_port="8000",inference_server_pid="7",inference_engine="tgi",inference_state="up"}'
        values: 1x99
      - series: 'inference_tokens_total{instance="long",server_address="127.0.0.1",server_port="8000",inference_server_pid="7",inference_engine="tgi"}'
        values: 0+100x20 2000x79
      - series: 'inference_requests_running{instance="long",server_address="127.0.0.1",server_port="8000",inference_server_pid="7",inference_engine="tgi"}'
        values: 1x99
      - series: 'inference_requests_waiting{instance="long",server_address="127.0.0.1",server_port="8000",inference_server_pid="7",inference_engine="tgi"}'
        values: 0x99
      - series: 'process_gpu_memory_usage_bytes{instance="long",hw_id="0",inference_server_pid="7"}'
        values: 1x99
      - series: 'hw_gpu_utilization_ratio{instance="long",hw_id="0",hw_gpu_task="general"}'
        values: 1x99
      - series: 'gpu_activity_ratio{instance="long",hw_id="0",gpu_unit="dram"}'
        values: 0.6x99
      # It goes on.
      - series: 'inference_status{instance="healthy",server_address="127.0.0.1",server_port="8000",inference_server_pid="7",inference_engine="vllm",inference_state="up"}'
        values: 1x99
      - series: 'inference_tokens_total{instance="healthy",server_address="127.0.0.1",server_port="8000",inference_server_pid="7",inference_engine="vllm"}'
        values: 0+100x99
      - series: 'inference_requests_running{instance="healthy",server_address="127.0.0.1",server_port="8000",inference_server_pid="7",inference_engine="vllm"}'
        values: 20x99
      - series: 'inference_requests_waiting{instance="healthy",server_address="127.0.0.1",server_port="8000",inference_server_pid="7",inference_engine="vllm"}'
        values: 0+1x99
      - series: 'process_gpu_memory_usage_bytes{instance="healthy",hw_id="0",inference_server_pid="7"}'
        values: 1x99
      - series: 'hw_gpu_utilization_ratio{instance="healthy",hw_id="0",hw_gpu_task="general"}'
        values: 1x99
      - series: 'gpu_activity_ratio{instance="healthy",hw_id="0",gpu_unit="dram"}'
        values: 0.6x99
    alert_rule_test:
      - {eval_time: 5m, alertname: EngineStalls, exp_alerts: []}
      - eval_time: 8m
        alertname: EngineStalls
        exp_alerts:
          - exp_labels: {severity: critical, instance: spins, server_address: 127.0.0.1, server_port: "8000", inference_server_pid: "7", inference_engine: vllm}
            exp_annotations:
              summary: The vllm on port 8000 of spins has requests, and makes no tokens.
              description: See where its workers wait with py-spy dump, and look for NCCL errors and Xids. Then restart it.
          - exp_labels: {severity: critical, instance: deadlocked, server_address: 127.0.0.1, server_port: "8000", inference_server_pid: "7", inference_engine: vllm}
            exp_annotations:
              summary: The vllm on port 8000 of deadlocked has requests, and makes no tokens.
              description: See where its workers wait with py-spy dump, and look for NCCL errors and Xids. Then restart it.
      - eval_time: 18m
        alertname: EngineStalls
        exp_alerts:
          - exp_labels: {severity: critical, instance: spins, server_address: 127.0.0.1, server_port: "8000", inference_server_pid: "7", inference_engine: vllm}
            exp_annotations:
              summary: The vllm on port 8000 of spins has requests, and makes no tokens.
              description: See where its workers wait with py-spy dump, and look for NCCL errors and Xids. Then restart it.
          - exp_labels: {severity: critical, instance: deadlocked, server_address: 127.0.0.1, server_port: "8000", inference_server_pid: "7", inference_engine: vllm}
            exp_annotations:
              summary: The vllm on port 8000 of deadlocked has requests, and makes no tokens.
              description: See where its workers wait with py-spy dump, and look for NCCL errors and Xids. Then restart it.
          - exp_labels: {severity: critical, instance: long, server_address: 127.0.0.1, server_port: "8000", inference_server_pid: "7", inference_engine: tgi}
            exp_annotations:
              summary: The tgi on port 8000 of long has requests, and makes no tokens.
              description: See where its workers wait with py-spy dump, and look for NCCL errors and Xids. Then restart it.
