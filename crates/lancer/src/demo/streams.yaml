stream: playback
owner: video-team
priority: P1
schema: {user_id: int, latency_ms: float}
window: 5s
rules:
  - count() > 0
  - name: user-id-present
    check: missing_percent(user_id) < 10%
    by: [platform]
  - name: known-platforms
    check: invalid_count(platform in ('android', 'ios', 'web', 'tv')) = 0
  - name: quick-starts
    check: avg(latency_ms) < 400
    warn: "< 250"
    where: event = 'play'
---
stream: orders
owner: payments-team
priority: P0
schema: {amount: float}
window: 1s # so that the learned checks have their history in a minute
rules:
  - name: positive-amounts
    check: min(amount) > 0
    window: 10s
    quarantine: true
  - name: currency-codes
    check: invalid_count(currency ~ '^[A-Z]{3}$') = 0
    window: 10s
  - name: declined
    check: percent_if(status = 'declined') < 25%
    window: 10s
    min_rows: 20
---
stream: api
owner: platform-team
window: 10s
sinks:
  warehouse: {type: files}
  errors: {type: files, format: ndjson, where: "status >= 500"}
rules:
  - name: server-errors
    check: percent_if(status >= 500) < 10%
    by: [service]
  - max(duration_ms) < 10000
