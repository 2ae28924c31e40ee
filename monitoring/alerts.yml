# Prometheus rules for the metrics of sql_exporter.yml. `SELECT * FROM ttl.check()` gives the fix for each alert.
groups:
  - name: pg_ttl
    rules:
      # Fires whatever the cause, a dead reaper included. The threshold is the default max_delay; lower it to suit.
      - alert: TtlRowsOverdue
        expr: sql_ttl_oldest_overdue_seconds > 24 * 3600
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.table }} still stores a row that was due {{ $value | humanizeDuration }} ago"

      - alert: TtlReaperStopped
        expr: sql_ttl_problems{problem=~"reaper_off|no_worker_slot|reaper_failing|reaper_stalled"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "No expired rows are being deleted: {{ $labels.problem }}"

      - alert: TtlPolicyNeedsRepair
        expr: sql_ttl_policy_state{state="needs_repair"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The policy on {{ $labels.table }} needs repair"

      - alert: TtlRestoredPolicyPaused
        expr: sql_ttl_problems{problem="restored"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} came from a dump and waits for ttl.resume"

      # It has no "for": the hold may be over in ten minutes, and the rows with it.
      - alert: TtlUnexpectedHold
        expr: sql_ttl_problems{problem="unexpected_hold"} > 0
        labels: {severity: critical}
        annotations:
          summary: "Rows of {{ $labels.table }} may have expired by mistake, and will be deleted"

      - alert: TtlRowsBlocked
        expr: sql_ttl_blocked_rows > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} expired rows of {{ $labels.table }} cannot be deleted"

      # The exporter goes on serving a query's last result when the query fails.
      - alert: TtlMetricsStale
        expr: >
          max without (query) (sql_exporter_last_scrape_failed{sql_job="pg_ttl"}) > 0
          or absent(sql_exporter_last_scrape_failed{sql_job="pg_ttl"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The exporter cannot read pg_ttl's views, so the other alerts are blind"
