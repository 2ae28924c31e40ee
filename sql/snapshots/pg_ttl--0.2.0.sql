-- CREATE EXTENSION accepts a schema that exists already. Whoever can put a function there could stand in for ours.
DO $$
BEGIN
    IF EXISTS (
        SELECT FROM pg_namespace n, aclexplode(coalesce(n.nspacl, '{}') || acldefault('n', n.nspowner)) a
        WHERE n.nspname = 'ttl' AND a.privilege_type = 'CREATE'
          AND NOT EXISTS (SELECT FROM pg_roles r WHERE r.oid = a.grantee AND r.rolsuper)
    ) OR EXISTS (SELECT FROM pg_proc WHERE pronamespace = 'ttl'::regnamespace) THEN
        RAISE EXCEPTION 'schema "ttl" exists and is not fit for pg_ttl'
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  DETAIL = 'It has functions in it, or a role that is not a superuser can create objects there.',
                  HINT = 'Rename or drop that schema first.';
    END IF;
END
$$;

GRANT USAGE ON SCHEMA ttl TO PUBLIC;

-- Each policy's status, which the library writes directly. It is a materialized view because a table would join
-- publications FOR ALL TABLES, and an unlogged one would not reach standbys.
CREATE MATERIALIZED VIEW ttl._status AS SELECT 0::oid AS table_oid, ''::text AS status WHERE false;
CREATE UNIQUE INDEX _status_key ON ttl._status (table_oid);
COMMENT ON MATERIALIZED VIEW ttl._status IS 'Internal: pauses and operations. Dumps leave it out.';

-- The same kind of store. WITH NO DATA keeps SQL from reading these, whatever is granted, and the library does not mind.
-- Truncation by VACUUM would make a committing writer wait.
CREATE MATERIALIZED VIEW ttl._holds WITH (vacuum_truncate = false) AS SELECT 0::oid AS table_oid, ''::text AS hold
WITH NO DATA;
CREATE INDEX _holds_key ON ttl._holds (table_oid);
COMMENT ON MATERIALIZED VIEW ttl._holds IS 'Internal: holds, and when the server was last seen running.';

CREATE MATERIALIZED VIEW ttl._saved WITH (vacuum_truncate = false) AS
SELECT 0::oid AS table_oid, ''::text AS data, NULL::timestamptz AS displaced_at, 0::bigint AS expiry, 0::oid AS leaf_oid,
       ''::text AS hold_cause, 0::bigint AS hold_began
WITH NO DATA;
CREATE INDEX _saved_key ON ttl._saved (table_oid, expiry);
ALTER MATERIALIZED VIEW ttl._saved ALTER data SET STATISTICS 0, ALTER expiry SET STATISTICS 0;
COMMENT ON MATERIALIZED VIEW ttl._saved IS 'Internal: the rows of ttl.displaced.';

CREATE MATERIALIZED VIEW ttl._events WITH (vacuum_truncate = false) AS
SELECT 0::oid AS table_oid, ''::text AS event, NULL::timestamptz AS at, 0::bigint AS deleted_rows, ''::text AS role_name,
       ''::text AS detail
WITH NO DATA;
COMMENT ON MATERIALIZED VIEW ttl._events IS 'Internal: the rows of ttl.history.';

CREATE FUNCTION ttl._require_preloaded() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pg_ttl_require_preloaded';
SELECT ttl._require_preloaded();
DROP FUNCTION ttl._require_preloaded();
-- Policies. A duration is anycompatible, so that a number, an interval, text and a driver's untyped parameter all fit.

CREATE FUNCTION ttl.expire_after(
    table_name regclass, default_ttl anycompatible, ttl_column name DEFAULT NULL, path text[] DEFAULT NULL,
    modified_column name DEFAULT NULL, time_zone text DEFAULT NULL, hide_expired boolean DEFAULT NULL,
    use_index boolean DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pg_ttl_expire_after';
COMMENT ON FUNCTION ttl.expire_after IS 'Expires rows a lifetime after their last write.';

CREATE FUNCTION ttl.expire_at(
    table_name regclass, column_name name, expiration_offset anycompatible DEFAULT NULL::text, path text[] DEFAULT NULL,
    time_zone text DEFAULT NULL, epoch_unit text DEFAULT NULL, hide_expired boolean DEFAULT NULL,
    use_index boolean DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pg_ttl_expire_at';
COMMENT ON FUNCTION ttl.expire_at IS 'Expires rows at the time in a column, plus an offset.';

CREATE FUNCTION ttl.configure(
    table_name regclass, max_rows_per_second bigint DEFAULT NULL, batch_size bigint DEFAULT NULL,
    yield_to_load boolean DEFAULT NULL, max_delay anycompatible DEFAULT NULL, active_hours text DEFAULT NULL,
    archive_table regclass DEFAULT NULL, notify_channel text DEFAULT NULL, drop_partitions boolean DEFAULT NULL,
    keep_expired anycompatible DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pg_ttl_configure';
COMMENT ON FUNCTION ttl.configure IS 'Sets how a table''s expired rows are deleted. Options left out keep their values.';

CREATE FUNCTION ttl.reset(table_name regclass, VARIADIC names text[])
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pg_ttl_reset';
COMMENT ON FUNCTION ttl.reset IS 'Returns the named arguments and options of a policy to their defaults.';

CREATE FUNCTION ttl.disable(table_name regclass) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pg_ttl_disable';
COMMENT ON FUNCTION ttl.disable IS 'Removes a policy with its triggers and indexes. Rows and columns stay.';

CREATE FUNCTION ttl.pause(table_name regclass) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pg_ttl_pause';
COMMENT ON FUNCTION ttl.pause IS 'Stops background deletion. Hiding goes on.';

CREATE FUNCTION ttl.resume(table_name regclass) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pg_ttl_resume';
COMMENT ON FUNCTION ttl.resume IS 'Starts background deletion, ends holds and retries a repair.';

CREATE FUNCTION ttl.reap(table_name regclass, max_rows bigint DEFAULT NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'pg_ttl_reap';
COMMENT ON FUNCTION ttl.reap IS 'Deletes expired rows now, in this transaction, and returns how many.';

CREATE FUNCTION ttl.reset_stats(table_name regclass DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pg_ttl_reset_stats';
COMMENT ON FUNCTION ttl.reset_stats IS 'Zeroes the statistics of one table, or of all that the caller owns.';

-- Looking ahead.

CREATE FUNCTION ttl.preview(table_name regclass)
RETURNS TABLE (total_rows bigint, expired_rows bigint, never_rows bigint, unreadable_rows bigint, next_expiry timestamptz)
LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'pg_ttl_preview';
COMMENT ON FUNCTION ttl.preview IS 'Counts what the policy makes of a table''s stored rows.';

CREATE FUNCTION ttl.forecast(table_name regclass, period anycompatible DEFAULT '1 hour'::text, periods integer DEFAULT 24)
RETURNS TABLE (period_start timestamptz, period_end timestamptz, rows bigint, bytes bigint, bar text)
LANGUAGE c ROWS 25 AS 'MODULE_PATHNAME', 'pg_ttl_forecast';
COMMENT ON FUNCTION ttl.forecast IS 'Rows and bytes that expire in each period. The first row is what has expired.';

-- Time and rows.

CREATE FUNCTION ttl.now() RETURNS timestamptz LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'pg_ttl_now';
COMMENT ON FUNCTION ttl.now IS 'The time by which this statement judges expiry.';

CREATE FUNCTION ttl.in_expiry() RETURNS boolean LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'pg_ttl_in_expiry';
COMMENT ON FUNCTION ttl.in_expiry IS 'True inside a trigger that an expiry has fired, cascades included.';

CREATE FUNCTION ttl.is_visible("row" record)
RETURNS boolean LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'pg_ttl_is_visible';
COMMENT ON FUNCTION ttl.is_visible IS 'False if the row has expired and its policy hides expired rows.';

CREATE FUNCTION ttl.is_expired("row" record)
RETURNS boolean LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'pg_ttl_is_expired';
COMMENT ON FUNCTION ttl.is_expired IS 'True if the row has expired.';

CREATE FUNCTION ttl.expires_at("row" record)
RETURNS timestamptz LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'pg_ttl_expires_at';
COMMENT ON FUNCTION ttl.expires_at IS 'When the row expires, or NULL for never.';

CREATE FUNCTION ttl.remaining("row" record)
RETURNS interval LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'pg_ttl_remaining';
COMMENT ON FUNCTION ttl.remaining IS 'How long the row has left: zero once it has expired, NULL if it never will.';

-- What plans, triggers and indexes call. Dumps name _policy, _write and _expiry, so those three never change.

CREATE FUNCTION ttl._policy() RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'pg_ttl_policy';
COMMENT ON FUNCTION ttl._policy IS 'Internal: the trigger whose argument is a policy.';

CREATE FUNCTION ttl._write() RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'pg_ttl_write';
COMMENT ON FUNCTION ttl._write IS 'Internal: stamps a written row, checks its lifetime and frees its keys.';

CREATE FUNCTION ttl._expiry(rule text, VARIADIC columns "any")
RETURNS timestamptz LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'pg_ttl_expiry';
COMMENT ON FUNCTION ttl._expiry IS 'Internal: the key of an expiry index.';

CREATE FUNCTION ttl._planner_support(internal)
RETURNS internal LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pg_ttl_planner_support';
COMMENT ON FUNCTION ttl._planner_support IS 'Internal: tells the planner that few rows are hidden.';

CREATE FUNCTION ttl.unexpired(regclass, rule text, VARIADIC columns "any")
RETURNS boolean LANGUAGE c STABLE PARALLEL SAFE SUPPORT ttl._planner_support AS 'MODULE_PATHNAME', 'pg_ttl_unexpired';
COMMENT ON FUNCTION ttl.unexpired IS 'Internal: the condition that hides expired rows, as EXPLAIN shows it.';

CREATE FUNCTION ttl._referable(regclass, rule text, VARIADIC columns "any")
RETURNS boolean LANGUAGE c STABLE SUPPORT ttl._planner_support AS 'MODULE_PATHNAME', 'pg_ttl_referable';
COMMENT ON FUNCTION ttl._referable IS 'Internal: hides an expired parent from a foreign key''s check.';

CREATE FUNCTION ttl._mergeable(regclass, rule text, VARIADIC columns "any")
RETURNS boolean LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'pg_ttl_mergeable';
COMMENT ON FUNCTION ttl._mergeable IS 'Internal: keeps ON CONFLICT DO UPDATE from updating a hidden row.';

CREATE FUNCTION ttl._hidden(regclass, rule text, VARIADIC columns "any")
RETURNS boolean LANGUAGE c STABLE SUPPORT ttl._planner_support AS 'MODULE_PATHNAME', 'pg_ttl_hidden';
COMMENT ON FUNCTION ttl._hidden IS 'Internal: finds the hidden rows that a DELETE''s condition matches.';

-- These go by a row's place, and all but the first two delete rows.
-- An argument of type internal keeps SQL from calling them.
CREATE FUNCTION ttl._mergeable_at(oid, text, internal, tid)
RETURNS boolean LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'pg_ttl_mergeable_at';
COMMENT ON FUNCTION ttl._mergeable_at IS 'Internal: the same as _mergeable, for a partition with a policy of its own.';

CREATE FUNCTION ttl._updated(internal) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'pg_ttl_updated';
COMMENT ON FUNCTION ttl._updated IS 'Internal: notes the rows that an UPDATE makes expired, for a hold.';

CREATE FUNCTION ttl._deletes(regclass, rule text, internal, tid, VARIADIC columns "any")
RETURNS boolean LANGUAGE c SUPPORT ttl._planner_support AS 'MODULE_PATHNAME', 'pg_ttl_deletes';
COMMENT ON FUNCTION ttl._deletes IS 'Internal: keeps a hidden row from a DELETE, and expires it.';

CREATE FUNCTION ttl._deletes_matching(regclass, rule text, internal, tid, VARIADIC columns "any")
RETURNS boolean LANGUAGE c SUPPORT ttl._planner_support AS 'MODULE_PATHNAME', 'pg_ttl_deletes_matching';
COMMENT ON FUNCTION ttl._deletes_matching IS 'Internal: the same, if the DELETE''s condition would match the row.';

CREATE FUNCTION ttl._still_refers(regclass, rule text, internal, tid, VARIADIC columns "any")
RETURNS boolean LANGUAGE c SUPPORT ttl._planner_support AS 'MODULE_PATHNAME', 'pg_ttl_still_refers';
COMMENT ON FUNCTION ttl._still_refers IS 'Internal: expires a hidden child that a foreign key would check or update.';

CREATE FUNCTION ttl._still_cascades(regclass, rule text, internal, tid, VARIADIC columns "any")
RETURNS boolean LANGUAGE c SUPPORT ttl._planner_support AS 'MODULE_PATHNAME', 'pg_ttl_still_cascades';
COMMENT ON FUNCTION ttl._still_cascades IS 'Internal: expires a hidden child that a foreign key would delete.';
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
CREATE FUNCTION ttl._reaper_problem() RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'pg_ttl_reaper_problem';
COMMENT ON FUNCTION ttl._reaper_problem IS 'Internal: what keeps the reaper from running.';

CREATE FUNCTION ttl._has_implausible_times(regclass)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'pg_ttl_has_implausible_times';
COMMENT ON FUNCTION ttl._has_implausible_times IS 'Internal: whether a sample of rows suggests another epoch_unit.';

CREATE FUNCTION ttl._problems_of(regclass) RETURNS TABLE (problem text, detail text, fix text)
LANGUAGE c STABLE ROWS 1 AS 'MODULE_PATHNAME', 'pg_ttl_problems_of';
COMMENT ON FUNCTION ttl._problems_of IS 'Internal: what a policy''s state adds to ttl.check().';

CREATE FUNCTION ttl.check() RETURNS TABLE (table_name regclass, problem text, detail text, fix text)
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH p AS MATERIALIZED (SELECT * FROM ttl.policies)
    SELECT NULL::regclass, problem, detail, fix
    FROM (VALUES
        ('reaper_off', 'ttl.reaper_enabled is off, so no expired row is deleted',
         'ALTER SYSTEM RESET ttl.reaper_enabled; SELECT pg_reload_conf();'),
        ('no_worker_slot', 'no background process of pg_ttl can run',
         'Raise max_worker_processes and restart the server.')
    ) AS known (problem, detail, fix)
    WHERE problem = ttl._reaper_problem()
UNION ALL
    SELECT table_name, problem, detail, fix FROM p, ttl._problems_of(table_name)
UNION ALL
    SELECT table_name, 'blocked_rows', format('%s expired rows cannot be deleted: %s', blocked_rows, last_error),
           'Remove the cause. The rows are tried again by themselves, or at once after ttl.resume().'
    FROM p, ttl._stats_of(table_name) WHERE blocked_rows > 0 AND last_error IS NOT NULL
UNION ALL
    SELECT table_name, 'overdue', format('a row became due %s ago, which is more than max_delay', overdue),
           'See throttled_by and last_error in ttl.stats, and raise the limit that holds deletion back.'
    FROM p, ttl._oldest_overdue(table_name) AS overdue WHERE state IN ('active', 'held') AND overdue > max_delay
UNION ALL
    SELECT table_name, 'unindexed_foreign_key',
           format('each deleted row makes foreign key %I read all of %s', k.conname, k.conrelid::regclass),
           format('CREATE INDEX ON %s (%s);', k.conrelid::regclass, (
               SELECT string_agg(quote_ident(attname), ', ' ORDER BY array_position(k.conkey, attnum))
               FROM pg_attribute WHERE attrelid = k.conrelid AND attnum = ANY (k.conkey)))
    FROM p JOIN pg_constraint AS k ON k.confrelid = table_name AND k.contype = 'f' AND k.conparentid = 0
    WHERE NOT EXISTS (SELECT FROM pg_index WHERE indrelid = k.conrelid AND indisvalid AND indkey[0] = ANY (k.conkey))
UNION ALL
    SELECT table_name, 'suspect_epoch_unit',
           format('read as %s, most times in column %I fall before 1990 or after 2500', epoch_unit, column_name),
           format('SELECT ttl.expire_at(%L, %L, epoch_unit => ...);', table_name, column_name)
    FROM p WHERE epoch_unit IS NOT NULL AND ttl._has_implausible_times(table_name)
$$;
COMMENT ON FUNCTION ttl.check IS 'Lists what is wrong with the policies that the caller may see, each with its fix.';

-- A procedure, because a concurrent index build waits for every older snapshot and a function would keep one. One that
-- commits cannot have a SET clause, so names and operators are qualified.
CREATE PROCEDURE ttl.wait(table_name regclass, timeout interval DEFAULT NULL) LANGUAGE plpgsql AS $$
DECLARE
    deadline pg_catalog.timestamptz := pg_catalog.clock_timestamp() OPERATOR(pg_catalog.+) timeout;
    work record;
    policy record;
BEGIN
    FOR tick IN 0..2147483646 LOOP
        SELECT * INTO policy FROM ttl._policy_of(table_name);
        IF NOT FOUND THEN
            RAISE EXCEPTION 'table % has no TTL policy', table_name USING ERRCODE = 'undefined_object';
        ELSIF policy.state OPERATOR(pg_catalog.=) 'needs_repair' THEN
            RAISE EXCEPTION 'the TTL policy of % needs repair', table_name
                USING ERRCODE = 'object_not_in_prerequisite_state', DETAIL = policy.state_reason;
        END IF;
        SELECT * INTO work FROM ttl._operations_of(table_name)
        WHERE finished_at IS NULL AND action OPERATOR(pg_catalog.<>) 'reap' ORDER BY id LIMIT 1;
        EXIT WHEN NOT FOUND;
        IF pg_catalog.clock_timestamp() OPERATOR(pg_catalog.>=) deadline THEN
            RAISE EXCEPTION 'the TTL policy of % was not ready within %', table_name, timeout
                USING ERRCODE = 'query_canceled', HINT = 'The work goes on; see ttl.operations.';
        ELSIF pg_catalog.mod(tick, 20) OPERATOR(pg_catalog.=) 0 THEN
            RAISE NOTICE '% of %: %, % of about % rows', work.action, table_name, work.state, work.rows_done, work.rows_total;
        END IF;
        COMMIT;
        PERFORM pg_catalog.pg_sleep(0.05);
    END LOOP;
END
$$;
COMMENT ON PROCEDURE ttl.wait IS 'Waits, outside a transaction block, until a policy''s background set-up has ended.';

-- Functions check for themselves who may do what, and queries on a table with a policy cannot run without some of them.
GRANT EXECUTE ON ALL ROUTINES IN SCHEMA ttl TO PUBLIC;
GRANT SELECT ON ttl.policies, ttl.stats, ttl.deletion_delays, ttl.operations, ttl.workers TO PUBLIC;
GRANT SELECT ON ttl.history, ttl.displaced TO PUBLIC;
