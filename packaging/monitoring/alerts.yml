groups:
  # For the metrics of gpu-sampler-metrics.timer.
  - name: gpu-sampler
    rules:
      # Time in which the use of a GPU was unknown does not count as idle.
      - alert: GpuHeldAndIdle
        expr: |
          gpu_sampler_job_gpu_sm_used_seconds_total - gpu_sampler_job_gpu_sm_used_seconds_total offset 2h < 1
          and increase(gpu_sampler_job_gpu_sm_measured_seconds_total[2h]) > 0.95 * 7200
        labels: { severity: warning }
        annotations:
          summary: "Job {{ $labels.job_id }} of {{ $labels.user }} has held {{ $labels.uuid }} idle for two hours."
      - alert: GpuDriverWedged
        expr: gpu_sampler_node_stuck_samplers > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "A sampler on {{ $labels.instance }} is stuck in the kernel driver. Drain the node."
      - alert: GpuQuarantined
        expr: max by (instance) (gpu_sampler_client_quarantined_gpus) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "A GPU of {{ $labels.instance }} crashes or hangs the driver. Run gpu-sampler doctor there."
      - alert: GpuSamplingDisabled
        expr: max by (instance) (gpu_sampler_client_disabled) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The driver of {{ $labels.instance }} keeps failing, so its jobs are not measured."
      - alert: GpuSamplingLeftOff
        expr: gpu_sampler_node_off == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Sampling on {{ $labels.instance }} has been off for an hour. Run gpu-sampler on there."
      - alert: GpuRecordsWaiting
        expr: gpu_sampler_node_waiting_records > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Job records wait on {{ $labels.instance }}, because the report folder is full or hung."
      - alert: GpuJobsUnattended
        expr: gpu_sampler_node_unattended_jobs > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "No agent accounts for the jobs on {{ $labels.instance }}. Run gpu-sampler doctor there."
      - alert: GpuMetricsStale
        expr: time() - gpu_sampler_node_timestamp_seconds > 300
        labels: { severity: warning }
        annotations:
          summary: "The metrics of {{ $labels.instance }} are stale. Check gpu-sampler-metrics.timer there."
  # For the metrics of gpu-sampler-gpus.service.
  - name: gpu-sampler-gpus
    rules:
      - alert: GpuLost
        expr: gpu_sampler_gpu_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} does not answer. Run gpu-sampler doctor there."
      # While sampling is off, no GPU is listed and none is missing.
      - alert: GpuMissing
        expr: |
          (count by (instance) (gpu_sampler_gpu_up) or 0 * count by (instance) (gpu_sampler_info{state!="off"}))
          < max_over_time(count by (instance) (gpu_sampler_gpu_up)[7d:10m])
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} lists fewer GPUs than it did. Drain the node, and check lspci."
      - alert: GpuOverheating
        expr: max by (instance, gpu, uuid) (gpu_sampler_gpu_throttled{reason=~".*_thermal"}) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} is slowed by heat. Check its cooling."
      - alert: GpuFailing
        expr: |
          gpu_sampler_gpu_ecc_uncorrected_errors_total > 0
          or gpu_sampler_gpu_remap_pending == 1 or gpu_sampler_gpu_remap_failed == 1
          or gpu_sampler_gpu_needs_reset == 1
        labels: { severity: critical }
        annotations:
          summary: "The memory of GPU {{ $labels.gpu }} of {{ $labels.instance }} is failing. Run gpu-sampler doctor there."
