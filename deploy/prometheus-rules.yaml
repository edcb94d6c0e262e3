# Alerts on Lancer itself. Add this file to Prometheus's `rule_files`, and scrape /metrics as the job `lancer`.
# Every node reports every stream, so those rules take the maximum over nodes.
groups:
  - name: lancer
    rules:
      - alert: LancerDown
        expr: up{job="lancer"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer."}
      - alert: LancerEventsMissing
        expr: max by (stream) (delta(lancer_events_missing[10m])) > 0
        labels: {severity: critical}
        annotations: {summary: "Producers of {{ $labels.stream }} have lost events before the gateway."}
      - alert: LancerGatewayDropping
        expr: >-
          increase(lancer_datagrams_dropped_total[10m]) + increase(lancer_connections_turned_away_total[10m])
          + increase(lancer_messages_cut_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.listener }} listener of {{ $labels.instance }} drops, refuses or cuts input."}
      - alert: LancerAgentsUnwell
        expr: max by (stream, state) (lancer_agents{state!="ok"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} agents of {{ $labels.stream }} are {{ $labels.state }}."}
      - alert: LancerBufferFilling
        expr: max by (stream) ((lancer_buffer_bytes + lancer_dead_letter_bytes) / lancer_buffer_quota_bytes) > 0.85
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.stream }} is near its quota, where producers are pushed back."}
      - alert: LancerSinkFailing
        expr: max by (stream, sink) (lancer_sink_failing unless lancer_sink_paused == 1) == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Sink {{ $labels.sink }} of {{ $labels.stream }} is failing; `lancer audit` says why."}
      - alert: LancerSinkStalled
        expr: >-
          max by (stream, sink) (lancer_sink_pending and changes(lancer_sink_delivered_total[15m]) == 0
          and changes(lancer_sink_filtered_total[15m]) == 0) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Sink {{ $labels.sink }} of {{ $labels.stream }} has events pending, and commits none."}
      - alert: LancerSinkLosing
        expr: max by (stream, sink) (increase(lancer_sink_lost_total[10m])) > 0
        labels: {severity: critical}
        annotations: {summary: "Sink {{ $labels.sink }} of {{ $labels.stream }} has lost events."}
      - alert: LancerDeadLetters
        expr: max by (stream, sink) (increase(lancer_sink_dead_lettered_total[10m])) > 0
        labels: {severity: warning}
        annotations: {summary: "Sink {{ $labels.sink }} of {{ $labels.stream }} is setting events aside."}
      - alert: LancerRulesBehind
        expr: lancer_rules_lag_seconds > 60 or lancer_rules_degradation > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The rules of {{ $labels.instance }} are behind, sampled or paused."}
      - alert: LancerMessagesStuck
        expr: max by (receiver) (lancer_messages_waiting) > 0
        for: 15m
        labels: {severity: critical}
        annotations: {summary: "Receiver {{ $labels.receiver }} is not taking its alerts."}
