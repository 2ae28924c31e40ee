-- Adds to 0.1.0 and drops nothing, so that users' views and grants stay. Policies and statuses are read as they are.

CREATE FUNCTION ttl._hidden(regclass, rule text, VARIADIC columns "any")
RETURNS boolean LANGUAGE c STABLE SUPPORT ttl._planner_support AS 'MODULE_PATHNAME', 'pg_ttl_hidden';
COMMENT ON FUNCTION ttl._hidden IS 'Internal: finds the hidden rows that a DELETE''s condition matches.';

CREATE FUNCTION ttl._mergeable_at(oid, text, internal, tid)
RETURNS boolean LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'pg_ttl_mergeable_at';
COMMENT ON FUNCTION ttl._mergeable_at IS 'Internal: the same as _mergeable, for a partition with a policy of its own.';

CREATE FUNCTION ttl._deletes(regclass, rule text, internal, tid, VARIADIC columns "any")
RETURNS boolean LANGUAGE c SUPPORT ttl._planner_support AS 'MODULE_PATHNAME', 'pg_ttl_deletes';
COMMENT ON FUNCTION ttl._deletes IS 'Internal: keeps a hidden row from a DELETE, and expires it.';

CREATE FUNCTION ttl._deletes_matching(regclass, rule text, internal, tid, VARIADIC columns "any")
RETURNS boolean LANGUAGE c SUPPORT ttl._planner_support AS 'MODULE_PATHNAME', 'pg_ttl_deletes_matching';
COMMENT ON FUNCTION ttl._deletes_matching IS 'Internal: the same, if the DELETE''s condition would match the row.';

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
    SELECT table_name, 'overdue', format('a row expired %s ago, which is more than max_delay', overdue),
           'See throttled_by and last_error in ttl.stats, and raise the limit that holds deletion back.'
    FROM p, ttl._oldest_overdue(table_name) AS overdue WHERE state = 'active' AND overdue > max_delay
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

GRANT EXECUTE ON FUNCTION ttl._hidden, ttl._mergeable_at, ttl._deletes, ttl._deletes_matching, ttl._problems_of TO
    PUBLIC;
