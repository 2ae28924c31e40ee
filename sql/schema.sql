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
