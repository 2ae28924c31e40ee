\echo '== Two tables: 100,000 logins and 120,000 invitations'
CREATE TABLE logins (
    token      uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    user_id    bigint NOT NULL,
    user_agent text NOT NULL,
    ttl        integer
);
INSERT INTO logins (user_id, user_agent, ttl)
SELECT n, (ARRAY['Firefox', 'Safari', 'Chrome'])[1 + n % 3], CASE WHEN n % 100 = 0 THEN 30 * 86400 END
FROM generate_series(1, 100000) AS n;

CREATE TABLE invitations (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    email      text NOT NULL,
    expires_at timestamptz
);
INSERT INTO invitations (email, expires_at)
SELECT 'user' || n || '@example.com', now() + (n % 12 - 3.5) * interval '1 day' FROM generate_series(1, 120000) AS n;

\set ECHO queries
\echo
\echo '== A login lasts 4 seconds after its last write. 1,000 of them have a ttl of their own, 30 days.'
SELECT ttl.expire_after('logins', '4 seconds', ttl_column => 'ttl') \g /dev/null
\echo
\echo '== An invitation lasts until expires_at. A third of them are past it.'
SELECT ttl.expire_at('invitations', 'expires_at', hide_expired => true) \g /dev/null
CALL ttl.wait('invitations');
SELECT table_name, kind, state FROM ttl.policies;

\echo '== Rows vanish at the instant they expire. Both policies are held, so nothing has been deleted.'
SELECT count(*) AS logins FROM logins;
SELECT pg_sleep(2) \g /dev/null
UPDATE logins SET user_agent = user_agent WHERE user_id = 42;
SELECT pg_sleep(2.2) \g /dev/null
SELECT count(*) AS logins, bool_or(user_id = 42) AS the_renewed_one_is_there FROM logins;
SELECT * FROM ttl.preview('logins');
SELECT period_end::date, rows, bar FROM ttl.forecast('invitations', '2 days', 4);

\echo '== Now the reaper may delete, at a capped rate.'
SELECT ttl.configure('logins', max_rows_per_second => 20000), ttl.resume('logins') \g /dev/null
SELECT ttl.configure('invitations', max_rows_per_second => 10000), ttl.resume('invitations') \g /dev/null
\set ECHO none
DO $$
BEGIN
    FOR second IN 1..60 LOOP
        PERFORM pg_sleep(1);
        COMMIT;
        RAISE NOTICE 'after % s: %', second, (
            SELECT string_agg(format('%s %s deleted', deleted_rows, table_name), ', ' ORDER BY table_name) FROM ttl.stats);
        IF NOT EXISTS (SELECT FROM ttl.stats WHERE oldest_overdue > '0') THEN
            RETURN;
        END IF;
    END LOOP;
    RAISE EXCEPTION 'the backlog has not drained';
END
$$;
\echo
\set ECHO queries
SELECT table_name, deleted_rows, oldest_overdue, pg_size_pretty(wal_bytes) AS wal, busy_time FROM ttl.stats;
