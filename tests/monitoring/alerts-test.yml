rule_files: [../../packaging/monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - name: only a GPU that was measured, and idle, for two hours
    interval: 1m
    input_series:
      - { series: 'gpu_sampler_job_gpu_sm_used_seconds_total{job_id="1",user="u",uuid="idle"}', values: 5+0x130 }
      - { series: 'gpu_sampler_job_gpu_sm_measured_seconds_total{job_id="1",user="u",uuid="idle"}', values: 60+60x130 }
      - { series: 'gpu_sampler_job_gpu_sm_used_seconds_total{job_id="1",user="u",uuid="one-burst"}', values: 0+0x60 9+0x69 }
      - { series: 'gpu_sampler_job_gpu_sm_measured_seconds_total{job_id="1",user="u",uuid="one-burst"}', values: 60+60x130 }
      - { series: 'gpu_sampler_job_gpu_sm_used_seconds_total{job_id="1",user="u",uuid="unmeasured"}', values: 0+0x130 }
      - { series: 'gpu_sampler_job_gpu_sm_measured_seconds_total{job_id="1",user="u",uuid="unmeasured"}', values: 60+0x130 }
    alert_rule_test:
      - { eval_time: 119m, alertname: GpuHeldAndIdle }
      - eval_time: 121m
        alertname: GpuHeldAndIdle
        exp_alerts:
          - exp_labels: { severity: warning, job_id: "1", user: u, uuid: idle }
            exp_annotations: { summary: Job 1 of u has held idle idle for two hours. }
  - name: each of the others fires for a sick node, and none for a healthy one
    interval: 1m
    input_series:
      - { series: 'gpu_sampler_node_stuck_samplers{instance="sick"}', values: 1+0x70 }
      - { series: 'gpu_sampler_client_quarantined_gpus{instance="sick"}', values: 1+0x70 }
      - { series: 'gpu_sampler_client_disabled{instance="sick"}', values: 1+0x70 }
      - { series: 'gpu_sampler_node_off{instance="sick"}', values: 1+0x70 }
      - { series: 'gpu_sampler_node_waiting_records{instance="sick"}', values: 1+0x70 }
      - { series: 'gpu_sampler_node_unattended_jobs{instance="sick"}', values: 1+0x70 }
      - { series: 'gpu_sampler_node_timestamp_seconds{instance="sick"}', values: 0+0x70 }
      - { series: 'gpu_sampler_node_stuck_samplers{instance="well"}', values: 0+0x70 }
      - { series: 'gpu_sampler_client_quarantined_gpus{instance="well"}', values: 0+0x70 }
      - { series: 'gpu_sampler_client_disabled{instance="well"}', values: 0+0x70 }
      - { series: 'gpu_sampler_node_off{instance="well"}', values: 0+0x70 }
      - { series: 'gpu_sampler_node_waiting_records{instance="well"}', values: 0+0x70 }
      - { series: 'gpu_sampler_node_unattended_jobs{instance="well"}', values: 0+0x70 }
      - { series: 'gpu_sampler_node_timestamp_seconds{instance="well"}', values: 0+60x70 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples: [{ labels: '{instance="sick"}', value: 7 }]
  - name: each sickness of a GPU fires its own rule, and a GPU at its power limit none
    interval: 1m
    input_series:
      - { series: 'gpu_sampler_gpu_up{instance="lost",gpu="0"}', values: 1+0x20 0+0x20 }
      - { series: 'gpu_sampler_gpu_up{instance="missing",gpu="0"}', values: 1+0x40 }
      - { series: 'gpu_sampler_gpu_up{instance="missing",gpu="1"}', values: 1+0x20 stale }
      - { series: 'gpu_sampler_gpu_up{instance="none",gpu="0"}', values: 1+0x20 stale }
      - { series: 'gpu_sampler_info{instance="none",state="waiting"}', values: 1+0x40 }
      - { series: 'gpu_sampler_gpu_up{instance="off",gpu="0"}', values: 1+0x20 stale }
      - { series: 'gpu_sampler_info{instance="off",state="off"}', values: 1+0x40 }
      - { series: 'gpu_sampler_gpu_throttled{instance="hot",gpu="0",reason="hw_thermal"}', values: 1+0x40 }
      - { series: 'gpu_sampler_gpu_ecc_uncorrected_errors_total{instance="ecc",gpu="0"}', values: 2+0x40 }
      - { series: 'gpu_sampler_gpu_remap_failed{instance="remap",gpu="0"}', values: 1+0x40 }
      - { series: 'gpu_sampler_gpu_up{instance="well",gpu="0"}', values: 1+0x40 }
      - { series: 'gpu_sampler_gpu_throttled{instance="well",gpu="0",reason="sw_power_cap"}', values: 1+0x40 }
      - { series: 'gpu_sampler_gpu_ecc_uncorrected_errors_total{instance="well",gpu="0"}', values: 0+0x40 }
    promql_expr_test:
      - expr: count by (instance, alertname) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - { labels: '{instance="lost",alertname="GpuLost"}', value: 1 }
          - { labels: '{instance="missing",alertname="GpuMissing"}', value: 1 }
          - { labels: '{instance="none",alertname="GpuMissing"}', value: 1 }
          - { labels: '{instance="hot",alertname="GpuOverheating"}', value: 1 }
          - { labels: '{instance="ecc",alertname="GpuFailing"}', value: 1 }
          - { labels: '{instance="remap",alertname="GpuFailing"}', value: 1 }
