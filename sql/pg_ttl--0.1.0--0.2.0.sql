-- Users' views on those of 0.1.0 stay, and so do grants. Policies and statuses are read as they are.
COMMENT ON MATERIALIZED VIEW ttl._status IS 'Internal: pauses and operations. Dumps leave it out.';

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

DROP FUNCTION ttl.configure;
CREATE FUNCTION ttl.configure(
    table_name regclass, max_rows_per_second bigint DEFAULT NULL, batch_size bigint DEFAULT NULL,
    yield_to_load boolean DEFAULT NULL, max_delay anycompatible DEFAULT NULL, active_hours text DEFAULT NULL,
    archive_table regclass DEFAULT NULL, notify_channel text DEFAULT NULL, drop_partitions boolean DEFAULT NULL,
    keep_expired anycompatible DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pg_ttl_configure';
COMMENT ON FUNCTION ttl.configure IS 'Sets how a table''s expired rows are deleted. Options left out keep their values.';
COMMENT ON FUNCTION ttl.resume IS 'Starts background deletion, ends holds and retries a repair.';

CREATE FUNCTION ttl._hidden(regclass, rule text, VARIADIC columns "any")
RETURNS boolean LANGUAGE c STABLE SUPPORT ttl._planner_support AS 'MODULE_PATHNAME', 'pg_ttl_hidden';
COMMENT ON FUNCTION ttl._hidden IS 'Internal: finds the hidden rows that a DELETE''s condition matches.';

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

ALTER FUNCTION ttl._policy_of RENAME TO _old_policy_of;
CREATE FUNCTION ttl._policy_of(regclass) RETURNS TABLE (
    kind text, state text, state_reason text, default_ttl bigint, default_lifetime interval, ttl_column text,
    modified_column text, column_name text, expiration_offset interval, path text[], time_zone text, epoch_unit text,
    hide_expired boolean, use_index boolean, max_rows_per_second bigint, batch_size bigint, yield_to_load boolean,
    max_delay interval, active_hours text, archive_table regclass, notify_channel text, drop_partitions boolean,
    keep_expired interval
) LANGUAGE c STABLE ROWS 1 AS 'MODULE_PATHNAME', 'pg_ttl_policy_of';
CREATE OR REPLACE VIEW ttl.policies AS
SELECT table_name, p.* FROM ttl._tables() AS table_name, ttl._policy_of(table_name) AS p;
DROP FUNCTION ttl._old_policy_of;
COMMENT ON FUNCTION ttl._policy_of IS 'Internal: a row of ttl.policies.';
COMMENT ON FUNCTION ttl._oldest_overdue IS 'Internal: how long ago the oldest stored row became due.';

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

CREATE FUNCTION ttl._problems_of(regclass) RETURNS TABLE (problem text, detail text, fix text)
LANGUAGE c STABLE ROWS 1 AS 'MODULE_PATHNAME', 'pg_ttl_problems_of';
COMMENT ON FUNCTION ttl._problems_of IS 'Internal: what a policy''s state adds to ttl.check().';

CREATE OR REPLACE FUNCTION ttl.check() RETURNS TABLE (table_name regclass, problem text, detail text, fix text)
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

GRANT EXECUTE ON FUNCTION ttl.configure, ttl._hidden, ttl._mergeable_at, ttl._updated, ttl._deletes,
    ttl._deletes_matching, ttl._policy_of, ttl._history_rows, ttl._displacing_tables, ttl._displaced_from,
    ttl._problems_of TO PUBLIC;

GRANT SELECT ON ttl.history, ttl.displaced TO PUBLIC;
