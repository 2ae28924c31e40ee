-- Each view lists the tables first and then asks about each, so that a filter on table_name saves the work.

CREATE FUNCTION ttl._tables() RETURNS SETOF regclass LANGUAGE c STABLE ROWS 20 AS 'MODULE_PATHNAME', 'pg_ttl_tables';
COMMENT ON FUNCTION ttl._tables IS 'Internal: the tables with policies that the caller may see.';

CREATE FUNCTION ttl._policy_of(regclass) RETURNS TABLE (
    kind text, state text, state_reason text, default_ttl bigint, default_lifetime interval, ttl_column text,
    modified_column text, column_name text, expiration_offset interval, path text[], time_zone text, epoch_unit text,
    hide_expired boolean, use_index boolean, max_rows_per_second bigint, batch_size bigint, yield_to_load boolean,
    max_delay interval, active_hours text, archive_table regclass, notify_channel text, drop_partitions boolean,
    keep_expired interval
) LANGUAGE c STABLE ROWS 1 AS 'MODULE_PATHNAME', 'pg_ttl_policy_of';
COMMENT ON FUNCTION ttl._policy_of IS 'Internal: a row of ttl.policies.';

CREATE VIEW ttl.policies AS SELECT table_name, p.* FROM ttl._tables() AS table_name, ttl._policy_of(table_name) AS p;
COMMENT ON VIEW ttl.policies IS 'Each policy with its state, arguments and options.';

CREATE FUNCTION ttl._stats_of(regclass) RETURNS TABLE (
    deleted_rows bigint, blocked_rows bigint, delay_p50 interval, delay_p99 interval, delay_max interval,
    wal_bytes bigint, busy_time interval, dropped_partitions bigint, throttled_by text, last_run timestamptz,
    last_error text
) LANGUAGE c STABLE ROWS 1 AS 'MODULE_PATHNAME', 'pg_ttl_stats_of';
COMMENT ON FUNCTION ttl._stats_of IS 'Internal: the counters in ttl.stats.';

CREATE FUNCTION ttl._oldest_overdue(regclass)
RETURNS interval LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'pg_ttl_oldest_overdue';
COMMENT ON FUNCTION ttl._oldest_overdue IS 'Internal: how long ago the oldest stored row became due.';

CREATE VIEW ttl.stats AS
SELECT table_name, deleted_rows, blocked_rows, ttl._oldest_overdue(table_name) AS oldest_overdue, delay_p50, delay_p99,
       delay_max, wal_bytes, busy_time, dropped_partitions, throttled_by, last_run, last_error
FROM ttl._tables() AS table_name, ttl._stats_of(table_name);
COMMENT ON VIEW ttl.stats IS 'What deletion has done and cost for each policy. Alert on oldest_overdue.';

CREATE FUNCTION ttl._delays_of(regclass) RETURNS TABLE (le interval, rows bigint)
LANGUAGE c STABLE ROWS 21 AS 'MODULE_PATHNAME', 'pg_ttl_delays_of';
COMMENT ON FUNCTION ttl._delays_of IS 'Internal: rows of ttl.deletion_delays.';

CREATE VIEW ttl.deletion_delays AS
SELECT table_name, le, rows FROM ttl._tables() AS table_name, ttl._delays_of(table_name);
COMMENT ON VIEW ttl.deletion_delays IS 'Rows deleted within le of their expiry, cumulative. A null le has no bound.';

CREATE FUNCTION ttl._operations_of(regclass) RETURNS TABLE (
    id bigint, action text, state text, started_at timestamptz, finished_at timestamptz, rows_done bigint,
    rows_total bigint, error text
) LANGUAGE c STABLE ROWS 2 AS 'MODULE_PATHNAME', 'pg_ttl_operations_of';
COMMENT ON FUNCTION ttl._operations_of IS 'Internal: rows of ttl.operations.';

CREATE VIEW ttl.operations AS
SELECT id, table_name, action, state, started_at, finished_at, rows_done, rows_total, error
FROM ttl._tables() AS table_name, ttl._operations_of(table_name);
COMMENT ON VIEW ttl.operations IS 'Running and recent index builds, counts and ttl.reap calls.';

CREATE FUNCTION ttl._workers() RETURNS TABLE (
    pid integer, role text, database_oid oid, activity text, table_oid oid, started_at timestamptz, heartbeat timestamptz
) LANGUAGE c ROWS 3 AS 'MODULE_PATHNAME', 'pg_ttl_workers';
COMMENT ON FUNCTION ttl._workers IS 'Internal: rows of ttl.workers.';

CREATE VIEW ttl.workers AS
SELECT pid, role, d.datname AS database, activity, table_oid,
       CASE WHEN d.datname = current_database() THEN table_oid::regclass END AS table_name, started_at, heartbeat
FROM ttl._workers() AS w LEFT JOIN pg_database AS d ON d.oid = w.database_oid;
COMMENT ON VIEW ttl.workers IS 'What the launcher and each of its processes is doing.';

CREATE FUNCTION ttl._history_rows() RETURNS TABLE (
    at timestamptz, table_name regclass, event text, role_name text, deleted_rows bigint, detail text
) LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'pg_ttl_history_rows';
COMMENT ON FUNCTION ttl._history_rows IS 'Internal: rows of ttl.history.';

CREATE VIEW ttl.history AS SELECT * FROM ttl._history_rows();
COMMENT ON VIEW ttl.history IS 'Changes of policy, pauses, holds, dropped partitions, and the rows deleted in each hour.';

CREATE FUNCTION ttl._displacing_tables()
RETURNS SETOF regclass LANGUAGE c STABLE ROWS 2 AS 'MODULE_PATHNAME', 'pg_ttl_displacing_tables';
COMMENT ON FUNCTION ttl._displacing_tables IS 'Internal: the caller''s tables that have saved rows.';

CREATE FUNCTION ttl._displaced_from(regclass) RETURNS TABLE (displaced_at timestamptz, data text)
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'pg_ttl_displaced_from';
COMMENT ON FUNCTION ttl._displaced_from IS 'Internal: rows of ttl.displaced.';

CREATE VIEW ttl.displaced AS
SELECT table_name, displaced_at, data::jsonb FROM ttl._displacing_tables() AS table_name, ttl._displaced_from(table_name);
COMMENT ON VIEW ttl.displaced IS 'Protected rows that have made way for a write, in the tables that the caller owns.';
