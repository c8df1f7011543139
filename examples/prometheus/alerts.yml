# Alerts on the metrics of `memtrace watch`. Name this file under `rule_files` in prometheus.yml.
groups:
  - name: memtrace
    rules:
      # Five minutes outlast the growth of a model that is being loaded, or of one evaluation.
      - alert: TensorMemoryRunsOut
        expr: memtrace_time_left_seconds < 2 * 3600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.process }} on {{ $labels.host }} runs out of memory on {{ $labels.device }}
            in {{ $value | humanizeDuration }}
          description: "`memtrace holders` on the run {{ $labels.run }} says who holds its tensors."

      - alert: TensorAllocationFailed
        expr: increase(memtrace_ooms_total[10m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.process }} on {{ $labels.host }} ran out of memory on {{ $labels.device }}"

      # A watcher that was killed leaves its last file behind, and node_exporter goes on serving it.
      - alert: MemtraceMetricsAreStale
        expr: time() - memtrace_refresh_timestamp_seconds > 600 and memtrace_running == 1
        labels:
          severity: warning
        annotations:
          summary: "Nothing has watched the run {{ $labels.run }} for {{ $value | humanizeDuration }}"
