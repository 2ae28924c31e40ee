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
