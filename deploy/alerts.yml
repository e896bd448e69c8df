# Example Prometheus rules, for a scrape job named twokey. See docs/monitoring.md.
# Every process reports the whole deployment, so the rules take the maximum and never the sum.
groups:
  - name: twokey
    rules:
      - alert: TwokeyDown
        expr: up{job="twokey"} == 0 or absent(up{job="twokey"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A Twokey process does not answer.
          description: Start it, and read its log.

      - alert: TwokeyDatabaseUnreadable
        expr: twokey_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Twokey cannot read its database.
          description: Until it can, the alerts that depend on it are silent. Run twokey doctor.

      - alert: TwokeyRedisUnreachable
        expr: twokey_queue_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Twokey cannot put jobs in Redis.
          description: Until it can, work starts a few seconds late. Run twokey doctor for the cause.

      - alert: TwokeyNoWorker
        expr: max by (job) (twokey_workers) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No worker is running.
          description: Nothing is authorized or run. Start one.

      - alert: TwokeyQueueLag
        expr: max by (job) (twokey_queue_lag_seconds) > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: An action has waited more than a minute for a worker.
          description: Check Redis and the workers, or add a worker.

      - alert: TwokeySealLag
        expr: max by (job) (twokey_seal_lag_seconds) > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The audit log is not being sealed.
          description: If workers are running, run twokey audit verify.

      - alert: TwokeyUnknownOutcome
        expr: max by (job) (twokey_unknown_outcomes) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: It is not known whether an action took effect.
          description: Resolve it under Needs attention. Other actions on its targets wait until then.

      - alert: TwokeyReviewOverdue
        expr: max by (job) (twokey_oldest_pending_seconds) > 4 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A request has waited four hours for people.
          description: Remind its reviewers before it expires.
