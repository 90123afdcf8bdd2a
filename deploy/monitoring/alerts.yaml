# Prometheus alert rules. For the Prometheus operator, this is the spec of a PrometheusRule.
groups:
  - name: gpujob
    rules:
      - alert: GpuJobNoLeader
        expr: absent(gpujob_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No gpujob controller is serving jobs.
          description: Running pods go on, but no job starts, restarts or ends. Read its log.
      - alert: GpuJobWatchStalled
        expr: gpujob_watch_stalled == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The controller hears nothing about {{ $labels.resource }}.
          description: Check the API server, and any proxy that buffers its replies.
      - alert: GpuJobReconcileErrors
        expr: >-
          sum(rate(gpujob_reconciles_total{result="error"}[10m]))
          / sum(rate(gpujob_reconciles_total[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the controller's passes fail.
          description: Its log names the jobs and the errors.
      - alert: GpuJobQueueSlow
        expr: histogram_quantile(0.9, sum by (le) (rate(gpujob_queue_wait_seconds_bucket[10m]))) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Jobs wait over 10 s for the controller's attention.
          description: Compare its CPU use with the API server's latency.
      - alert: GpuJobApiErrors
        expr: >-
          sum(rate(gpujob_api_requests_total{code=~"401|429|5..|none"}[10m]))
          / sum(rate(gpujob_api_requests_total[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the controller's API calls fail.
          description: Check the API server's health and its priority and fairness settings.
      - alert: GpuJobNodesFailing
        expr: sum(increase(gpujob_job_restarts_total{source="cluster", cause=~"NodeLost|Rejected"}[1h])) > 5
        labels: {severity: warning}
        annotations:
          summary: Nodes have restarted jobs more than five times in an hour.
          description: The status.failures of the jobs name the nodes.
      - alert: GpuJobGpuTimeLost
        expr: >-
          sum(increase(gpujob_gpu_seconds_total{outcome="lost"}[1d])) > 100 * 3600
          and sum(increase(gpujob_gpu_seconds_total{outcome="lost"}[1d]))
          / sum(increase(gpujob_gpu_seconds_total[1d])) > 0.5
        labels: {severity: info}
        annotations:
          summary: Most of a day's GPU time, and over 100 GPU-hours, went to unfinished attempts.
          description: Run `gpujob usage -A` to see whose.
