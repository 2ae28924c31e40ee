# For justwatchcom/sql_exporter, which Debian packages as prometheus-sql-exporter.
#
# Connect as a member of pg_monitor. The URL below takes the server, role and database from PGHOST, PGUSER and
# PGDATABASE; the views describe one database, so list a URL for each database that has policies. Scrape the primary:
# that is where rows are deleted.
#
# The exporter puts "sql_" before each name and declares every metric a gauge. rate() works on the totals all the same.
jobs:
  - name: pg_ttl
    interval: 30s
    connections:
      # With this search_path the label "table" always names the schema.
      - postgres://?sslmode=disable&search_path=pg_catalog
    queries:
      - name: ttl_oldest_overdue_seconds
        help: How long ago the oldest row that is still stored became due. The figure to alert on.
        labels: [table]
        values: [value]
        allow_zero_rows: true
        query: >
          SELECT table_name::text AS table, coalesce(extract(epoch FROM oldest_overdue), 0)::float8 AS value
          FROM ttl.stats

      - name: ttl_deleted_rows_total
        help: Expired rows deleted.
        labels: [table]
        values: [value]
        allow_zero_rows: true
        query: SELECT table_name::text AS table, deleted_rows::float8 AS value FROM ttl.stats

      - name: ttl_blocked_rows
        help: Expired rows that could not be deleted.
        labels: [table]
        values: [value]
        allow_zero_rows: true
        query: SELECT table_name::text AS table, blocked_rows::float8 AS value FROM ttl.stats

      - name: ttl_wal_bytes_total
        help: WAL written to delete expired rows.
        labels: [table]
        values: [value]
        allow_zero_rows: true
        query: SELECT table_name::text AS table, wal_bytes::float8 AS value FROM ttl.stats

      - name: ttl_busy_seconds_total
        help: Time spent deleting expired rows.
        labels: [table]
        values: [value]
        allow_zero_rows: true
        query: SELECT table_name::text AS table, extract(epoch FROM busy_time)::float8 AS value FROM ttl.stats

      - name: ttl_deletion_delay_seconds_bucket
        help: Rows deleted within "le" seconds of their expiry, for histogram_quantile().
        labels: [table, le]
        values: [value]
        allow_zero_rows: true
        query: >
          SELECT table_name::text AS table, extract(epoch FROM le)::float8::text AS le, rows::float8 AS value
          FROM ttl.deletion_delays WHERE le IS NOT NULL
          UNION ALL
          SELECT table_name::text, '+Inf', max(rows) FROM ttl.deletion_delays GROUP BY table_name

      - name: ttl_policy_state
        help: 1 for the state that a policy is in.
        labels: [table, state]
        values: [value]
        allow_zero_rows: true
        query: SELECT table_name::text AS table, state::text, 1::float8 AS value FROM ttl.policies

      - name: ttl_problems
        help: What ttl.check() reports. The label "table" is empty for a problem of the whole server.
        labels: [table, problem]
        values: [value]
        allow_zero_rows: true
        query: >
          SELECT coalesce(table_name::text, '') AS table, problem, count(*)::float8 AS value
          FROM ttl.check() GROUP BY 1, 2
