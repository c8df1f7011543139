# Run with: promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a leak alerts after five minutes, and a slow leak or a short rise does not
    interval: 1m
    input_series:
      - series: memtrace_time_left_seconds{device="cuda:0",host="node1",process="rank 1",run="job-41"}
        values: 3600-60x10
      - series: memtrace_time_left_seconds{device="cuda:1",host="node1",process="rank 2",run="job-41"}
        values: 90000-60x10
      - series: memtrace_time_left_seconds{device="cuda:2",host="node1",process="rank 3",run="job-41"}
        values: 200 140 80 stale
    alert_rule_test:
      - {eval_time: 4m, alertname: TensorMemoryRunsOut, exp_alerts: []}
      - eval_time: 6m
        alertname: TensorMemoryRunsOut
        exp_alerts:
          - exp_labels: {severity: warning, device: "cuda:0", host: node1, process: rank 1, run: job-41}
            exp_annotations:
              summary: rank 1 on node1 runs out of memory on cuda:0 in 54m 0s
              description: "`memtrace holders` on the run job-41 says who holds its tensors."

  - name: a new OOM alerts, and an old one no longer does
    interval: 1m
    input_series:
      - series: memtrace_ooms_total{device="cpu",host="node1",process="main",run="job-41"}
        values: 0 0 0 1+0x20
    alert_rule_test:
      - {eval_time: 2m, alertname: TensorAllocationFailed, exp_alerts: []}
      - eval_time: 4m
        alertname: TensorAllocationFailed
        exp_alerts:
          - exp_labels: {severity: critical, device: cpu, host: node1, process: main, run: job-41}
            exp_annotations:
              summary: main on node1 ran out of memory on cpu
      - {eval_time: 20m, alertname: TensorAllocationFailed, exp_alerts: []}

  - name: a file that is no longer refreshed alerts, unless its job has ended
    interval: 1m
    input_series:
      - {series: 'memtrace_refresh_timestamp_seconds{run="job-41"}', values: 0+0x20}
      - {series: 'memtrace_running{run="job-41"}', values: 1+0x20}
      - {series: 'memtrace_refresh_timestamp_seconds{run="job-40"}', values: 0+0x20}
      - {series: 'memtrace_running{run="job-40"}', values: 0+0x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: MemtraceMetricsAreStale, exp_alerts: []}
      - eval_time: 15m
        alertname: MemtraceMetricsAreStale
        exp_alerts:
          - exp_labels: {severity: warning, run: job-41}
            exp_annotations:
              summary: Nothing has watched the run job-41 for 15m 0s
