# An alert about a GPU has the labels of the job or pod that holds it, so that Alertmanager can route it to its user.
# A shared GPU raises one alert for each holder. ../alertmanager/alertmanager.yml mails the owners.
groups:
  - name: gpuproc-alerts
    interval: 1m
    rules:
      # Who holds each GPU. The holder of a MIG instance is also a holder of its physical GPU.
      - record: hw_id:gpu_holder:group
        expr: |
          group without (hw_parent) (
            gpu_allocation > 0
            or label_replace(group without (hw_id) (gpu_allocation{hw_parent!=""} > 0), "hw_id", "$1", "hw_parent", "(.+)")
          )
      # The physical GPUs that each host has. MIG instances come and go with the configuration.
      - record: hw_id:gpu_present:group
        expr: group by (instance, hw_id, gpu_index) ({__name__=~"gpu_health|hw_status", hw_id!="", hw_parent=""})
      - record: instance:gpu_present:count
        expr: count by (instance) (group by (instance, hw_id) (hw_id:gpu_present:group))
      # These two read themselves, so they remember until the host has been silent for a day.
      - record: instance:gpu_present:most
        expr: |
          max by (instance) (
            max_over_time(instance:gpu_present:count[1d])
            or label_replace(last_over_time(instance:gpu_present:most[1d]), "kept", "1", "", "")
          ) and on (instance) (instance:gpu_present:count or system_memory_usage_bytes{job="gpuproc", system_memory_state="used"})
      - record: hw_id:gpu_missing:group
        expr: |
          group by (instance, hw_id, gpu_index) (
            last_over_time(hw_id:gpu_present:group[1d]) or last_over_time(hw_id:gpu_missing:group[1d])
          )
            and on (instance) instance:gpu_present:most
            unless on (instance, hw_id) hw_id:gpu_present:group
            unless on (instance) instance:gpu_present:count >= instance:gpu_present:most

      # These two count the GPUs of each job or pod, on all of its hosts. Use outside both keeps its host.
      # Idle in 57 of the last 60 minutes. Missing data is never idle.
      - alert: GPUAllocatedButIdle
        expr: |
          count by (
            cluster, instance, hpc_job_id, hpc_job_array_id, hpc_job_array_task, hpc_job_account, process_owner, k8s_namespace_name, k8s_pod_name
          ) (label_replace(
            gpu_allocation > 0 and count_over_time(
              (gpu_allocation > 0 and on (instance, hw_id) gpu_workload_state{gpu_workload_class="idle"})[1h:1m]
            ) >= 57,
            "instance", "", "hpc_job_id", ".+"
          ))
        for: 4m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value }} {{ if gt $value 1.0 }}GPUs have{{ else }}GPU has{{ end }} been held and idle for an hour.
            {{- with $labels.instance }} Host: {{ . }}.{{ end }}
            {{- with $labels.hpc_job_id }} Job: {{ or $labels.hpc_job_array_id . }}{{ with $labels.hpc_job_array_task }}_{{ . }}{{ end }}.{{ end }}
            {{- with $labels.process_owner }} User: {{ . }}.{{ end }}
            {{- with $labels.k8s_pod_name }} Pod: {{ $labels.k8s_namespace_name }}/{{ . }}.{{ end }}
          description: If the job is stuck or forgotten, end it to free its GPUs.

      - alert: GPUBusyButEmpty
        expr: |
          count by (
            cluster, instance, hpc_job_id, hpc_job_array_id, hpc_job_array_task, hpc_job_account, process_owner, k8s_namespace_name, k8s_pod_name
          ) (label_replace(
            (
              hw_id:gpu_holder:group * on (instance, hw_id) group_left ()
                max by (instance, hw_id) (avg_over_time(gpu_real_utilization_ratio[10m]))
              or on (instance, hw_id) avg_over_time(gpu_real_utilization_ratio[10m])
            ) < 0.2
              and on (instance, hw_id) avg_over_time(hw_gpu_utilization_ratio{hw_gpu_task="general"}[10m]) > 0.9,
            "instance", "", "hpc_job_id", ".+"
          ))
        for: 30m
        labels: {severity: info}
        annotations:
          summary: >-
            {{ $value }} {{ if gt $value 1.0 }}GPUs are{{ else }}GPU is{{ end }} over 90% utilized with Real Utilization under 20%.
            {{- with $labels.instance }} Host: {{ . }}.{{ end }}
            {{- with $labels.hpc_job_id }} Job: {{ or $labels.hpc_job_array_id . }}{{ with $labels.hpc_job_array_task }}_{{ . }}{{ end }}.{{ end }}
            {{- with $labels.process_owner }} User: {{ . }}.{{ end }}
            {{- with $labels.k8s_pod_name }} Pod: {{ $labels.k8s_namespace_name }}/{{ . }}.{{ end }}
          description: >-
            Its kernels are very small, or it waits for another rank. Look for a hung rank, or try larger batches.

      # topk keeps the join valid while an old and a new reason overlap. The minute is in the expression,
      # so that it does not start again with each job that the GPU crashes.
      - alert: GPUUnhealthy
        expr: |
          (
            hw_id:gpu_holder:group * on (instance, hw_id) group_left (gpu_health_level, gpu_health_reason)
              topk by (instance, hw_id) (1, gpu_health{gpu_health_level="crit"})
            or on (instance, hw_id) gpu_health{gpu_health_level="crit"}
          ) and on (instance, hw_id) gpu_health{gpu_health_level="crit"} offset 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            GPU {{ $labels.gpu_index }} of {{ $labels.instance }} is critical: {{ $labels.gpu_health_reason }}.
            {{- with $labels.hpc_job_id }} Job: {{ or $labels.hpc_job_array_id . }}{{ with $labels.hpc_job_array_task }}_{{ . }}{{ end }}.{{ end }}
            {{- with $labels.process_owner }} User: {{ . }}.{{ end }}
            {{- with $labels.k8s_pod_name }} Pod: {{ $labels.k8s_namespace_name }}/{{ . }}.{{ end }}
          description: >-
            Drain the node, and read the Xid lines in dmesg. Then stop the collector, and reset the GPU or reboot.
            If the fault comes back, have the GPU replaced.

      # The ten minutes are in the expression, so that they do not start again with each short job.
      - alert: GPUDegraded
        expr: |
          (
            hw_id:gpu_holder:group * on (instance, hw_id) group_left (gpu_health_level, gpu_health_reason)
              topk by (instance, hw_id) (1, gpu_health{gpu_health_level=~"hot|warn"})
            or on (instance, hw_id) gpu_health{gpu_health_level=~"hot|warn"}
          ) and on (instance, hw_id)
            count_over_time(group by (instance, hw_id) (gpu_health{gpu_health_level=~"hot|warn"})[11m:1m]) >= 11
        labels: {severity: warning}
        annotations:
          summary: >-
            GPU {{ $labels.gpu_index }} of {{ $labels.instance }} is degraded: {{ $labels.gpu_health_reason }}.
            {{- with $labels.hpc_job_id }} Job: {{ or $labels.hpc_job_array_id . }}{{ with $labels.hpc_job_array_task }}_{{ . }}{{ end }}.{{ end }}
            {{- with $labels.process_owner }} User: {{ . }}.{{ end }}
            {{- with $labels.k8s_pod_name }} Pod: {{ $labels.k8s_namespace_name }}/{{ . }}.{{ end }}
          description: >-
            For heat, check the node's fans and inlet temperature. For a power brake, a slowdown or a low clock, check its
            power supplies and cables. For failing sensors, links or memory, drain the node when its jobs end,
            and reseat or test the GPU.

      # A GPU that was replaced is not missing, since the host has as many as before. Silence one that was taken out for good.
      # One that had failed before the collector started has no UUID, and is known only by its index.
      - alert: GPUMissing
        expr: |
          hw_id:gpu_missing:group and on (instance) instance:gpu_present:count
          or on (instance, gpu_index) max by (instance, gpu_index) (gpuproc_unreadable{gpuproc_source="driver"})
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: >-
            GPU {{ $labels.gpu_index }} of {{ $labels.instance }} is missing.
            {{- $holders := printf "last_over_time(hw_id:gpu_holder:group{instance=%q,hw_id=%q}[1h])" $labels.instance $labels.hw_id }}
            {{- $by := "hpc_job_id, hpc_job_array_id, hpc_job_array_task, process_owner, k8s_namespace_name, k8s_pod_name" }}
            {{- range query (printf "group by (%s) (%s)" $by $holders) }}
            {{- $in := .Labels }} Held in the last hour by
            {{- with $in.hpc_job_id }} job {{ or $in.hpc_job_array_id . }}{{ with $in.hpc_job_array_task }}_{{ . }}{{ end }}{{ end }}
            {{- with $in.process_owner }} user {{ . }}{{ end }}
            {{- with $in.k8s_pod_name }} pod {{ $in.k8s_namespace_name }}/{{ . }}{{ end }}.{{ end }}
          description: >-
            Drain the node, and look for Xid 79 in dmesg and for the GPU in lspci. It usually needs a power cycle.

      # The collector reports, but has no GPU: it has had some, or it cannot open the driver.
      - alert: GPUDriverMissing
        expr: |
          group by (instance) (instance:gpu_present:most or gpuproc_errors_total{gpuproc_source="driver"} > 0)
            unless on (instance) instance:gpu_present:count
            and on (instance) system_memory_usage_bytes{job="gpuproc", system_memory_state="used"}
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.instance }} reports no GPU.
            {{- $holders := printf "last_over_time(hw_id:gpu_holder:group{instance=%q}[1h])" $labels.instance }}
            {{- $by := "hpc_job_id, hpc_job_array_id, hpc_job_array_task, process_owner, k8s_namespace_name, k8s_pod_name" }}
            {{- range query (printf "group by (%s) (%s)" $by $holders) }}
            {{- $in := .Labels }} Held in the last hour by
            {{- with $in.hpc_job_id }} job {{ or $in.hpc_job_array_id . }}{{ with $in.hpc_job_array_task }}_{{ . }}{{ end }}{{ end }}
            {{- with $in.process_owner }} user {{ . }}{{ end }}
            {{- with $in.k8s_pod_name }} pod {{ $in.k8s_namespace_name }}/{{ . }}{{ end }}.{{ end }}
          description: >-
            Drain the node. Run `gpuproc doctor` there, which names the cause. After a driver upgrade, reboot.

      # `up` says nothing of a host that pushes, or that is behind a gateway.
      - alert: GpuprocSilent
        expr: |
          group by (instance) (last_over_time(system_memory_usage_bytes{job="gpuproc", system_memory_state="used"}[6h]))
            unless group by (instance) (last_over_time(system_memory_usage_bytes{job="gpuproc", system_memory_state="used"}[2m]))
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: >-
            The collector of {{ $labels.instance }} has been silent for five minutes.
            {{- $holders := printf "last_over_time(hw_id:gpu_holder:group{instance=%q}[1h])" $labels.instance }}
            {{- $by := "hpc_job_id, hpc_job_array_id, hpc_job_array_task, process_owner, k8s_namespace_name, k8s_pod_name" }}
            {{- range query (printf "group by (%s) (%s)" $by $holders) }}
            {{- $in := .Labels }} Held in the last hour by
            {{- with $in.hpc_job_id }} job {{ or $in.hpc_job_array_id . }}{{ with $in.hpc_job_array_task }}_{{ . }}{{ end }}{{ end }}
            {{- with $in.process_owner }} user {{ . }}{{ end }}
            {{- with $in.k8s_pod_name }} pod {{ $in.k8s_namespace_name }}/{{ . }}{{ end }}.{{ end }}
          description: Check that the host is up, that its clock is right, and what the collector has logged.

      - alert: GpuprocLimitReached
        expr: sum by (instance, gpuproc_limit) (increase(gpuproc_overflow_total{gpuproc_limit!="label_length"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The collector of {{ $labels.instance }} leaves data out at its limit on {{ $labels.gpuproc_limit }}.
          description: Its log names the limit, and the setting that raises it where there is one.

      # The counter first appears with the first loss, which increase() would miss.
      - alert: GpuprocDroppingData
        expr: |
          sum by (instance) (gpuproc_dropped_total > 0)
            unless sum by (instance) (gpuproc_dropped_total) == sum by (instance) (gpuproc_dropped_total offset 15m)
          # While nothing arrives, only the collector's own metrics can tell. Their counters end in _total on some servers.
          or on (instance) (
            sum by (instance, exporter) (
              {__name__=~"otelcol_(exporter_(send|enqueue)_failed|gpudelivery_refused)_metric_points(_total)?"} > 0
            ) unless sum by (instance, exporter) (
              {__name__=~"otelcol_(exporter_(send|enqueue)_failed|gpudelivery_refused)_metric_points(_total)?"}
            ) == sum by (instance, exporter) (
              {__name__=~"otelcol_(exporter_(send|enqueue)_failed|gpudelivery_refused)_metric_points(_total)?"} offset 15m
            )
          )
        labels: {severity: warning}
        annotations:
          summary: The collector at {{ $labels.instance }} has dropped points{{ with $labels.exporter }} in {{ . }}{{ end }}.
          description: The backend refused them, or the queue or its disk is full. The collector's log has the cause.
      # This needs the collector's own metrics: see docs/fleet.md.
      - alert: GpuprocQueueFilling
        expr: |
          max by (instance, exporter) (
            otelcol_exporter_queue_size / otelcol_exporter_queue_capacity > 0.5
            or min_over_time(otelcol_exporter_queue_size[5m]) > max_over_time(otelcol_exporter_queue_size[5m] offset 6m)
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The queue of {{ $labels.exporter }} at {{ $labels.instance }} keeps growing, or is over half full.
          description: Check the backend, and the collector's log for the cause. New points are dropped once the queue is full.

  # Jobs of several GPUs, across hosts. A job is its id, or its workload. docs/job.md compares these rules with `gpuproc job`.
  - name: gpuproc-jobs
    interval: 1m
    rules:
      # The whole GPUs of each job. An engine's GPUs follow its requests, so they are left out.
      - record: hw_id:gpu_job:group
        expr: |
          group by (instance, hw_id, gpu_index, hpc_job_id, process_owner, k8s_namespace_name, k8s_workload_name) (
            (
              gpu_allocation{hw_parent="", hpc_job_id!=""}
              or gpu_allocation{hw_parent="", k8s_workload_name!=""}
              or label_replace(
                gpu_allocation{hw_parent="", k8s_workload_name="", k8s_pod_name!=""}, "k8s_workload_name", "$1", "k8s_pod_name", "(.+)"
              )
            ) >= 0.99
          ) unless on (instance, hw_id) process_gpu_memory_usage_bytes{inference_engine!=""}
      - record: hw_id:gpu_job_utilization:avg5m
        expr: |
          hw_id:gpu_job:group * on (instance, hw_id) group_left ()
            max by (instance, hw_id) (avg_over_time(hw_gpu_utilization_ratio{hw_gpu_task="general"}[5m]))
      # Real Utilization, or the share of the power limit without it. Both are under 0.25 on a GPU that waits in a collective.
      - record: hw_id:gpu_job_work:avg5m
        expr: |
          hw_id:gpu_job:group * on (instance, hw_id) group_left () (
            max by (instance, hw_id) (avg_over_time(gpu_real_utilization_ratio[5m]))
            or max by (instance, hw_id) (avg_over_time(hw_power_watts[5m])) / max by (instance, hw_id) (gpu_power_limit_watts > 0)
          )
      # Each GPU is held against its own usual work, so pipeline stages and other roles may differ.
      - record: hw_id:gpu_job_work:share_of_usual
        expr: hw_id:gpu_job_work:avg5m / (quantile_over_time(0.9, hw_id:gpu_job_work:avg5m[1d]) > 0.25)
      - record: hw_id:gpu_job_memory:bytes
        expr: hw_id:gpu_job:group * on (instance, hw_id) group_left () max by (instance, hw_id) (hw_gpu_memory_usage_bytes)
      # The jobs that have slowed down while their GPUs are as busy as ever, and still compute.
      # Ranks that wait keep their memory, and tasks that go on to other models do not.
      - record: gpu_job:gpu_job_work:slowed
        expr: |
          quantile by (hpc_job_id, k8s_namespace_name, k8s_workload_name) (0.25, hw_id:gpu_job_work:share_of_usual) < 0.85
            and quantile by (hpc_job_id, k8s_namespace_name, k8s_workload_name) (0.75, hw_id:gpu_job_utilization:avg5m) > 0.85
            and quantile by (hpc_job_id, k8s_namespace_name, k8s_workload_name) (0.25, hw_id:gpu_job_work:avg5m) > 0.25
            and min by (hpc_job_id, k8s_namespace_name, k8s_workload_name) (hw_id:gpu_job_work:avg5m) > 0.2
            unless quantile by (hpc_job_id, k8s_namespace_name, k8s_workload_name) (
              0.25, hw_id:gpu_job_memory:bytes / quantile_over_time(0.9, hw_id:gpu_job_memory:bytes[1d])
            ) < 0.9
      # The GPU that does not wait: it works as much as ever, or it has lost utilization while the others spin.
      - record: hw_id:gpu_job_straggler:delay
        expr: |
          (
            group without () (
              hw_id:gpu_job_work:share_of_usual > 0.95
              or hw_id:gpu_job_utilization:avg5m < 0.8 * quantile_over_time(0.9, hw_id:gpu_job_utilization:avg5m[1d])
            )
          ) * on (hpc_job_id, k8s_namespace_name, k8s_workload_name) group_left () (1 - gpu_job:gpu_job_work:slowed)

      # What several hosts of a job show is a role or a phase.
      - alert: GPUJobStraggler
        expr: |
          100 * hw_id:gpu_job_straggler:delay and on (hpc_job_id, k8s_namespace_name, k8s_workload_name)
            count by (hpc_job_id, k8s_namespace_name, k8s_workload_name) (
              group by (instance, hpc_job_id, k8s_namespace_name, k8s_workload_name) (hw_id:gpu_job_straggler:delay)
            ) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            GPU {{ $labels.gpu_index }} of {{ $labels.instance }}
            {{- $processes := printf "process_gpu_memory_usage_bytes{instance=%q,hw_id=%q}" $labels.instance $labels.hw_id }}
            {{- range query (printf "topk(1, %s)" $processes) }}{{ with .Labels.process_rank }} (rank {{ . }}){{ end }}{{ end }}
            has held its job back for 15 minutes, and the other GPUs do {{ printf "%.0f" $value }}% less work.
            {{- with $labels.hpc_job_id }} Job:
            {{- range query (printf "topk(1, gpu_allocation{hpc_job_id=%q,hpc_job_array_task!=''})" .) }}
            {{ .Labels.hpc_job_array_id }}_{{ .Labels.hpc_job_array_task }}{{ else }} {{ . }}{{ end }}.{{ end }}
            {{- with $labels.process_owner }} User: {{ . }}.{{ end }}
            {{- with $labels.k8s_workload_name }} Workload: {{ $labels.k8s_namespace_name }}/{{ . }}.{{ end }}
          description: Run `gpuproc job` with the job's id, which says why, since when, and what it has cost.

      # No GPU works, one or more wait in a kernel, the job has worked before, and it does not read, write or use NVLink.
      - alert: GPUJobHangs
        expr: |
          count by (hpc_job_id, process_owner, k8s_namespace_name, k8s_workload_name) (hw_id:gpu_job:group) > 1
            and max by (hpc_job_id, process_owner, k8s_namespace_name, k8s_workload_name) (hw_id:gpu_job_work:avg5m) < 0.22
            and max by (hpc_job_id, process_owner, k8s_namespace_name, k8s_workload_name) (hw_id:gpu_job_utilization:avg5m) > 0.95
            and max by (hpc_job_id, process_owner, k8s_namespace_name, k8s_workload_name) (
              max_over_time(hw_id:gpu_job_work:avg5m[1d])
            ) > 0.35
            unless on (hpc_job_id, k8s_namespace_name, k8s_workload_name)
              sum by (hpc_job_id, k8s_namespace_name, k8s_workload_name) (rate(process_tree_io_bytes_total[5m])) > 2 ^ 20
            unless on (hpc_job_id, k8s_namespace_name, k8s_workload_name)
              (hw_id:gpu_job:group and on (instance, hw_id) avg_over_time(gpu_nvlink_throughput_bytes_per_second[5m]) > 1e9)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: >-
            A job hangs: none of its {{ $value }} GPUs has worked for eight minutes.
            {{- with $labels.hpc_job_id }} Job:
            {{- range query (printf "topk(1, gpu_allocation{hpc_job_id=%q,hpc_job_array_task!=''})" .) }}
            {{ .Labels.hpc_job_array_id }}_{{ .Labels.hpc_job_array_task }}{{ else }} {{ . }}{{ end }}.{{ end }}
            {{- with $labels.process_owner }} User: {{ . }}.{{ end }}
            {{- with $labels.k8s_workload_name }} Workload: {{ $labels.k8s_namespace_name }}/{{ . }}.{{ end }}
            {{- $job := printf "hpc_job_id=%q,k8s_namespace_name=%q" $labels.hpc_job_id $labels.k8s_namespace_name }}
            {{- $idle := printf "hw_id:gpu_job_utilization:avg5m{%s,k8s_workload_name=%q} < 0.05" $job $labels.k8s_workload_name }}
            {{- range query (printf "topk(4, %s)" $idle) }} GPU {{ .Labels.gpu_index }} of {{ .Labels.instance }}
            {{- $processes := printf "process_gpu_memory_usage_bytes{instance=%q,hw_id=%q}" .Labels.instance .Labels.hw_id }}
            {{- range query (printf "topk(1, %s)" $processes) }}{{ with .Labels.process_rank }} (rank {{ . }}){{ end }}{{ end }}
            has not joined the others.{{ end }}
          description: >-
            Run `gpuproc job` with the job's id. See where the ranks stand with py-spy dump, then restart from the last checkpoint.

  # Inference engines. docs/engines.md says what a stall is.
  - name: gpuproc-engines
    interval: 15s
    rules:
      # It has had requests for all of a minute, and has counted nothing.
      - record: server:inference_standstill:requests
        expr: |
          sum by (instance, server_address, server_port, inference_server_pid, inference_engine) (
            min_over_time(inference_requests_running[1m]) + min_over_time(inference_requests_waiting[1m])
            or min_over_time(inference_requests_running[1m])
          ) > 0
            and on (instance, server_address, server_port) inference_status{inference_state="up"}
            and on (instance, server_address, server_port)
              sum by (instance, server_address, server_port) (increase(inference_tokens_total[1m])) == 0
            unless on (instance, server_address, server_port)
              (increase(inference_requests_total[1m]) > 0 or increase(inference_batches_total[1m]) > 0)
      - record: server:gpu_utilization:max1m
        expr: |
          max by (instance, inference_server_pid) (
            group by (instance, hw_id, inference_server_pid) (process_gpu_memory_usage_bytes{inference_server_pid!=""})
              * on (instance, hw_id) group_left () max by (instance, hw_id) (
                avg_over_time(hw_gpu_utilization_ratio{hw_gpu_task="general"}[1m]) or avg_over_time(gpu_activity_ratio{gpu_unit="graphics"}[1m])
              )
          )
      - record: server:gpu_computes:max1m
        expr: |
          max by (instance, inference_server_pid) (
            group by (instance, hw_id, inference_server_pid) (process_gpu_memory_usage_bytes{inference_server_pid!=""})
              * on (instance, hw_id) group_left () max by (instance, hw_id) (avg_over_time(gpu_activity_ratio{gpu_unit=~"dram|tensor"}[1m]))
          )
      # Gauges that have stayed up after an abort leave the GPUs idle, and the queue as it is. Where a long prompt or a long
      # request can keep the counters still, the standstill must last ten minutes.
      - alert: EngineStalls
        expr: |
          server:inference_standstill:requests
            and (
              (server:inference_standstill:requests and on (instance, inference_server_pid) server:gpu_utilization:max1m >= 0.5)
              or (server:inference_standstill:requests and on (instance, server_address, server_port)
                inference_requests_waiting >= (inference_requests_waiting offset 1m) + 1)
              or (server:inference_standstill:requests{server_address=~"localhost|127.0.0.1|::1"}
                and on (instance) min by (instance) (avg_over_time(hw_gpu_utilization_ratio{hw_gpu_task="general"}[1m])) >= 0.5)
            )
            and (
              (server:inference_standstill:requests and on (instance, inference_server_pid) server:gpu_computes:max1m < 0.02)
              or (server:inference_standstill:requests{inference_engine!~"llama_cpp|tgi|tensorrt_llm|vllm_omni|sglang"}
                unless on (instance, inference_server_pid) server:gpu_computes:max1m >= 0.05
                unless on (instance, server_address, server_port) abs(delta(inference_kv_cache_utilization_ratio[1m])) > 0.01)
              or (server:inference_standstill:requests and server:inference_standstill:requests offset 9m
                and on (instance, server_address, server_port)
                  sum by (instance, server_address, server_port) (increase(inference_tokens_total[10m])) == 0)
            )
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.inference_engine }} on port {{ $labels.server_port }} of {{ $labels.instance }} has requests, and makes no tokens.
          description: See where its workers wait with py-spy dump, and look for NCCL errors and Xids. Then restart it.
