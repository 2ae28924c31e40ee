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
COMMENT ON MATERIALIZED VIEW ttl._status IS 'Internal: pauses, holds and operations. Dumps leave it out.';

CREATE FUNCTION ttl._require_preloaded() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pg_ttl_require_preloaded';
SELECT ttl._require_preloaded();
DROP FUNCTION ttl._require_preloaded();
