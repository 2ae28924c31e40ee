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
