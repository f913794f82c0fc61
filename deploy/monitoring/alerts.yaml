# Prometheus alert rules. With the Prometheus operator, this is the `spec` of a PrometheusRule.
groups:
  - name: fissile
    rules:
      - alert: FissileFunctionFailing
        expr: |
          sum by (function_namespace, function_name) (rate(fission_function_calls_total{code=~"5.."}[5m]))
            / sum by (function_namespace, function_name) (rate(fission_function_calls_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.function_namespace }}/{{ $labels.function_name }} answers {{ $value | humanizePercentage }} of requests with 5xx"
          description: See `fissile function logs`.
      - alert: FissileFunctionNotStarting
        expr: sum by (function_namespace, function_name) (rate(fission_function_cold_start_errors_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.function_namespace }}/{{ $labels.function_name }} keeps failing to start"
          description: The function's Ready condition gives the cause.
      - alert: FissileRequestsWaiting
        expr: |
          histogram_quantile(0.9,
            sum by (function_namespace, function_name, le) (rate(fissile_function_hold_seconds_bucket[5m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Held requests wait {{ $value | humanizeDuration }} for {{ $labels.function_namespace }}/{{ $labels.function_name }}"
          description: Raise its concurrency or its environment's pool size, or add capacity.
      - alert: FissileRequestsRefused
        expr: sum(rate(fission_invocation_failures_total{reason="capacity_exceeded"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Routers are refusing requests with 429
          description: A queue is full. `fissile top -A` shows whose.
      - alert: FissileDeadLetters
        expr: max by (function_namespace, function_name) (fissile_async_dead{kind="function"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.function_namespace }}/{{ $labels.function_name }} has {{ $value }} dead letters"
          description: "`fissile function dlq list` shows their causes. Redrive or purge them."
      - alert: FissileDurableStoreFailing
        expr: sum(rate(fissile_durable_commit_failures_total[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The durable store fails its writes
          description: Asynchronous calls, topics and state get 503. The daemon's log has the cause.
      - alert: FissileNoRouterFed
        expr: absent(fissile_feed_routers > 0)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No daemon is feeding a router
          description: Warm instances keep serving, but none can start and no change takes effect.
