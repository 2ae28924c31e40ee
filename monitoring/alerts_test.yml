# promtool test rules monitoring/alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a backlog alerts once it has been over a day old for 15 minutes
    interval: 1m
    input_series:
      - {series: 'sql_ttl_oldest_overdue_seconds{table="public.carts"}', values: 86400+60x60}
      - {series: 'sql_ttl_oldest_overdue_seconds{table="public.logs"}', values: 3600x60}
    alert_rule_test:
      - {alertname: TtlRowsOverdue, eval_time: 10m, exp_alerts: []}
      - alertname: TtlRowsOverdue
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: critical, table: public.carts}
            exp_annotations: {summary: public.carts still stores a row that was due 1d 1h 0m 0s ago}

  - name: problems alert when they last, and a pause on purpose does not
    interval: 1m
    input_series:
      - {series: 'sql_ttl_problems{problem="reaper_off"}', values: 1x90}
      - {series: 'sql_ttl_problems{problem="restored", table="public.carts"}', values: 1x90}
      - {series: 'sql_ttl_problems{problem="paused", table="public.logs"}', values: 1x90}
      - {series: 'sql_ttl_policy_state{state="paused", table="public.logs"}', values: 1x90}
      - {series: 'sql_ttl_policy_state{state="needs_repair", table="public.invites"}', values: 1x90}
    alert_rule_test:
      - {alertname: TtlReaperStopped, eval_time: 10m, exp_alerts: []}
      - alertname: TtlReaperStopped
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, problem: reaper_off}
            exp_annotations: {summary: "No expired rows are being deleted: reaper_off"}
      - alertname: TtlPolicyNeedsRepair
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, state: needs_repair, table: public.invites}
            exp_annotations: {summary: The policy on public.invites needs repair}
      - {alertname: TtlRestoredPolicyPaused, eval_time: 30m, exp_alerts: []}
      - alertname: TtlRestoredPolicyPaused
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, problem: restored, table: public.carts}
            exp_annotations: {summary: public.carts came from a dump and waits for ttl.resume}

  - name: blocked rows alert unless a retry clears them
    interval: 1m
    input_series:
      - {series: 'sql_ttl_blocked_rows{table="public.carts"}', values: 3x90}
      - {series: 'sql_ttl_blocked_rows{table="public.logs"}', values: 3x30 0x60}
    alert_rule_test:
      - alertname: TtlRowsBlocked
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, table: public.carts}
            exp_annotations: {summary: 3 expired rows of public.carts cannot be deleted}

  - name: an exporter that fails or disappears alerts
    interval: 1m
    input_series:
      - {series: 'sql_exporter_last_scrape_failed{sql_job="pg_ttl", query="ttl_problems"}', values: 0x30 1x30}
    alert_rule_test:
      - {alertname: TtlMetricsStale, eval_time: 30m, exp_alerts: []}
      - alertname: TtlMetricsStale
        eval_time: 55m
        exp_alerts: &stale
          - exp_labels: {severity: warning, sql_job: pg_ttl}
            exp_annotations: {summary: "The exporter cannot read pg_ttl's views, so the other alerts are blind"}
      - {alertname: TtlMetricsStale, eval_time: 2h, exp_alerts: *stale}

  - name: a hold that nobody asked for alerts at once, and that of a new policy does not
    interval: 1m
    input_series:
      - {series: 'sql_ttl_problems{problem="unexpected_hold", table="public.carts"}', values: 1x9}
      - {series: 'sql_ttl_problems{problem="hold", table="public.logs"}', values: 1x9}
    alert_rule_test:
      - alertname: TtlUnexpectedHold
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: critical, problem: unexpected_hold, table: public.carts}
            exp_annotations: {summary: "Rows of public.carts may have expired by mistake, and will be deleted"}
