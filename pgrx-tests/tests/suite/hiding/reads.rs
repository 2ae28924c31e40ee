//! Every way of reading a table leaves out its expired rows.

use pg_ttl_tests::{checked, Conn};

use super::{assert_contains, copy_out, create_hiding, expire, hide, move_clock, start};

/// Created twice: once with policies, and once with the expired rows deleted.
const TWIN: &str = "
    CREATE TABLE a (id int PRIMARY KEY, next int, expires_at timestamptz);
    CREATE TABLE b (dropped int, id int PRIMARY KEY, a_id int, expires_at timestamptz);
    ALTER TABLE b DROP dropped;
    INSERT INTO a SELECT i, i + 1, CASE WHEN i IN (1, 5, 8, 12) THEN timestamptz '2000-01-01'
                                        WHEN i % 2 = 0 THEN '2999-01-01' END
    FROM generate_series(1, 12) i;
    INSERT INTO b SELECT i, i % 10, CASE WHEN i % 3 = 0 THEN timestamptz '2000-01-01' END
    FROM generate_series(1, 12) i;
    CREATE TABLE sink (id int);
    CREATE TABLE inbox (id int);
    CREATE RULE forward AS ON INSERT TO inbox DO INSTEAD INSERT INTO sink SELECT id FROM a RETURNING id;
    CREATE VIEW plain_view AS SELECT * FROM a;
    CREATE VIEW nested_view AS SELECT v.id FROM plain_view v JOIN b ON b.a_id = v.id;
    CREATE VIEW barrier_view WITH (security_barrier) AS SELECT id FROM a;
    CREATE VIEW invoker_view WITH (security_invoker) AS SELECT id FROM a;
    CREATE MATERIALIZED VIEW snapshot AS SELECT id FROM a;
    CREATE UNIQUE INDEX ON snapshot (id);
    CREATE FUNCTION inlined(low int) RETURNS SETOF a LANGUAGE sql STABLE AS 'SELECT * FROM a WHERE id >= low';
    CREATE FUNCTION not_inlined() RETURNS SETOF a LANGUAGE sql VOLATILE AS 'SELECT * FROM a';
    CREATE FUNCTION atomic() RETURNS SETOF int LANGUAGE sql STABLE BEGIN ATOMIC SELECT id FROM nested_view; END;
    CREATE FUNCTION scalar() RETURNS bigint LANGUAGE sql STABLE RETURN (SELECT count(*) FROM a);
    CREATE FUNCTION procedural() RETURNS SETOF bigint LANGUAGE plpgsql AS $$
    DECLARE r record; n bigint := (SELECT count(*) FROM a);
    BEGIN
        RETURN NEXT n;
        FOR r IN SELECT id FROM a LOOP RETURN NEXT r.id; END LOOP;
        RETURN QUERY SELECT sum(id) FROM b;
        RETURN QUERY EXECUTE 'SELECT max(id)::bigint FROM a';
    END $$";

const SHAPES: &[&str] = &[
    "TABLE a",
    "SELECT a FROM ONLY a",
    "SELECT x FROM b AS renamed (x, expires_at, z)",
    "SELECT id FROM a WHERE id IN (1, 2, 5) OR expires_at < now()",
    "SELECT count(*) FROM a",
    "SELECT min(id), max(id) FROM a",
    "SELECT min(expires_at) FROM a",
    "SELECT id FROM a ORDER BY id LIMIT 3 OFFSET 1",
    "SELECT DISTINCT ON (id % 2) id FROM a ORDER BY id % 2, id",
    "SELECT id % 2, count(*) FROM a GROUP BY ROLLUP (1)",
    "SELECT id, lag(id) OVER (ORDER BY id) FROM a",
    "SELECT id FROM a WHERE ctid = '(0,1)' OR ctid = '(0,2)'",
    "SELECT id FROM a WHERE ctid < '(0,7)'",
    "SELECT id FROM a TABLESAMPLE SYSTEM (100)",
    "SELECT id FROM a TABLESAMPLE BERNOULLI (100) REPEATABLE (1)",
    "SELECT id FROM a FOR UPDATE",
    "SELECT id FROM a FOR KEY SHARE SKIP LOCKED",
    // Joins.
    "SELECT a.id, b.id FROM a JOIN b ON b.a_id = a.id",
    "SELECT a.id, b.id FROM a LEFT JOIN b ON b.a_id = a.id",
    "SELECT a.id, b.id FROM a RIGHT JOIN b ON b.a_id = a.id",
    "SELECT a.id, b.id FROM a FULL JOIN b ON b.a_id = a.id",
    "SELECT * FROM a FULL JOIN b USING (id)",
    "SELECT j.id FROM (a FULL JOIN b USING (id)) j",
    "SELECT a.id FROM a LEFT JOIN b ON b.id = a.next",
    "SELECT a.id FROM a LEFT JOIN b ON b.a_id = a.id WHERE b.id IS NULL",
    "SELECT i, a, a IS NULL FROM generate_series(1, 13) i LEFT JOIN a ON a.id = i",
    "SELECT x.id, y.id, b.id FROM a x LEFT JOIN (a y FULL JOIN b ON b.a_id = y.id) ON y.id = x.next",
    "SELECT x.id FROM a x JOIN a y USING (id)",
    "SELECT count(*) FROM a, b",
    "SELECT a.id, l.id FROM a LEFT JOIN LATERAL (SELECT id FROM b WHERE id > a.id ORDER BY id LIMIT 1) l ON true",
    "SELECT id FROM a WHERE EXISTS (SELECT FROM b WHERE a_id = a.id)",
    "SELECT id FROM a WHERE NOT EXISTS (SELECT FROM b WHERE a_id = a.id)",
    "SELECT id FROM b WHERE a_id IN (SELECT id FROM a)",
    "SELECT id FROM b WHERE a_id NOT IN (SELECT id FROM a)",
    // Subqueries in each clause.
    "SELECT id, (SELECT next FROM a WHERE a.id = b.a_id) FROM b",
    "SELECT ARRAY(SELECT id FROM a ORDER BY id)",
    "SELECT i FROM generate_series(1, 13) i WHERE i > ALL (SELECT id FROM a)",
    "SELECT i FROM generate_series(1, 13) i GROUP BY i HAVING EXISTS (SELECT FROM a WHERE id = i)",
    "SELECT i FROM generate_series(1, 13) i ORDER BY i LIMIT (SELECT count(*) FROM a)",
    "SELECT * FROM generate_series(1, (SELECT max(id) FROM a))",
    "VALUES ((SELECT count(*) FROM a)), ((SELECT count(*) FROM b))",
    "SELECT * FROM (SELECT id FROM a OFFSET 0) s",
    // CTEs and set operations.
    "WITH c AS (SELECT id FROM a) TABLE c",
    "WITH c AS MATERIALIZED (SELECT id FROM a) SELECT * FROM c, c d WHERE c.id = d.id + 1",
    "WITH RECURSIVE r AS (SELECT id, next FROM a WHERE id IN (1, 2)
                          UNION ALL SELECT a.id, a.next FROM r JOIN a ON a.id = r.next) SELECT id FROM r",
    "WITH w AS (UPDATE a SET next = 0 RETURNING id) TABLE w",
    "WITH w AS (DELETE FROM b USING a WHERE a.id = a_id RETURNING b.id) INSERT INTO sink TABLE w RETURNING id",
    "SELECT id FROM a UNION SELECT id FROM b",
    "SELECT id FROM a UNION ALL SELECT id FROM b",
    "SELECT min(id) FROM (SELECT id FROM a UNION ALL SELECT id + 5 FROM b) u",
    "SELECT id FROM a INTERSECT SELECT id FROM b",
    "SELECT id FROM a EXCEPT SELECT id FROM b",
    // Views, rules and functions.
    "TABLE plain_view",
    "TABLE nested_view",
    "TABLE barrier_view",
    "TABLE invoker_view",
    "INSERT INTO inbox VALUES (0) RETURNING id",
    "REFRESH MATERIALIZED VIEW snapshot; TABLE snapshot",
    "REFRESH MATERIALIZED VIEW CONCURRENTLY snapshot; TABLE snapshot",
    "SELECT id FROM inlined(2)",
    "SELECT i, f.id FROM generate_series(1, 12) i LEFT JOIN inlined(1) f ON f.id = i",
    "SELECT id FROM b WHERE EXISTS (SELECT FROM inlined(1) f WHERE f.id = b.a_id)",
    "SELECT id FROM not_inlined()",
    "SELECT * FROM atomic()",
    "SELECT scalar()",
    "SELECT * FROM procedural()",
    "SELECT query_to_xml('SELECT id FROM a ORDER BY id', false, true, '')",
    // Utility statements that hold a query.
    "CREATE TABLE made AS SELECT id FROM a; TABLE made",
    "SELECT id INTO made FROM a; TABLE made",
    "CREATE MATERIALIZED VIEW made AS SELECT id FROM a; TABLE made",
    "DECLARE c SCROLL CURSOR FOR SELECT id FROM a ORDER BY id; FETCH LAST c; FETCH BACKWARD ALL c",
    // The tables that a write only reads.
    "INSERT INTO sink SELECT id FROM a RETURNING id",
    "INSERT INTO sink VALUES (0) RETURNING (SELECT count(*) FROM a)",
    "UPDATE b SET a_id = a.next FROM a WHERE a.id = a_id RETURNING b.id, a_id",
    "INSERT INTO b VALUES (1) ON CONFLICT (id) DO UPDATE SET a_id = (SELECT max(id) FROM a) RETURNING a_id",
    "MERGE INTO sink USING a ON a.id = sink.id WHEN NOT MATCHED THEN INSERT VALUES (a.id); TABLE sink",
];

/// The sorted rows of a statement, which is rolled back.
fn outcome(db: &mut Conn, settings: &str, sql: &str) -> Vec<String> {
    let mut rows = db.rows(&format!("BEGIN; {settings}; {sql}; ROLLBACK"));
    rows.sort();
    rows
}

#[test]
fn every_query_shape_reads_as_if_expired_rows_were_deleted() {
    let (cluster, mut hidden) = start();
    hidden.run("SET jit = off");
    hidden.run(TWIN);
    hide(&mut hidden, "a");
    hide(&mut hidden, "b");
    let mut deleted = cluster.connect();
    deleted.run("CREATE SCHEMA twin; SET search_path = twin");
    deleted.run(TWIN);
    deleted.run("DELETE FROM a WHERE expires_at < now(); DELETE FROM b WHERE expires_at < now()");
    deleted.run("VACUUM ANALYZE a, b, public.a, public.b");

    let planners = [
        "",
        "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_hashjoin = off",
        "SET LOCAL enable_seqscan = off; SET LOCAL enable_indexscan = off; SET LOCAL enable_nestloop = off",
        "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SET LOCAL row_security = off",
    ];
    for sql in SHAPES {
        let expected = outcome(&mut deleted, "", sql);
        for settings in planners {
            assert_eq!(outcome(&mut hidden, settings, sql), expected, "{settings}\n{sql}");
        }
        let stored = outcome(&mut hidden, "SET LOCAL ttl.include_expired = on", sql);
        assert_ne!(stored, expected, "expired rows make no difference to {sql}");
    }
    assert_eq!((hidden.stored("a"), hidden.stored("b")), (12, 12));
}

#[test]
fn both_kinds_of_policy_hide_from_the_instant_of_expiry() {
    let (_cluster, mut db) = start();
    create_hiding(&mut db, "invites", "id int");
    // Under REPEATABLE READ the clock stands still.
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ");
    db.run("INSERT INTO invites SELECT i, ttl.now() + i * interval '1 microsecond' FROM generate_series(-1, 1) i");
    db.expect("SELECT id FROM invites", "1");
    db.run("COMMIT");

    db.run("CREATE TABLE carts (id int, ttl int); SELECT ttl.expire_after('carts', '1 hour', ttl_column => 'ttl')");
    db.run("INSERT INTO carts VALUES (1, NULL), (2, -1), (3, 10800), (4, NULL)");
    move_clock(&mut db, "50 minutes");
    db.run("UPDATE carts SET id = id WHERE id = 4");
    for (offset, ids) in [("59 minutes", "1,2,3,4"), ("61 minutes", "2,3,4"), ("2 hours", "2,3"), ("4 hours", "2")] {
        move_clock(&mut db, offset);
        db.expect("SELECT id FROM carts ORDER BY id", ids);
    }

    db.run("CREATE TABLE shown (id int, expires_at timestamptz); SELECT ttl.expire_at('shown', 'expires_at')");
    db.run("INSERT INTO shown VALUES (1, '2000-01-01')");
    db.expect("SELECT id, ttl.is_expired(s), ttl.is_visible(s) FROM shown s", "1|t|t");
}

#[test]
fn a_condition_that_would_fail_on_a_hidden_row_never_sees_it() {
    let (_cluster, mut db) = start();
    create_hiding(&mut db, "t", "id int PRIMARY KEY, divisor int, digits text");
    db.run("INSERT INTO t VALUES (1, 1, '1'), (2, 0, 'two'), (3, 1, '3'); CREATE VIEW v AS TABLE t");
    db.run(
        "CREATE FUNCTION cheap(id int) RETURNS boolean LANGUAGE plpgsql COST 0.0001
         AS $$ BEGIN ASSERT id <> 2, 'saw a hidden row'; RETURN true; END $$",
    );
    expire(&mut db, "t", "id = 2");
    for scans in ["on", "off"] {
        db.run(&format!("SET enable_seqscan = {scans}"));
        for condition in ["1 / divisor = 1", "digits::int > 0", "cheap(id)", "id > 0 AND cheap(id)"] {
            db.expect(&format!("SELECT id FROM t WHERE {condition} ORDER BY id"), "1,3");
            db.expect(&format!("SELECT id FROM v WHERE {condition} ORDER BY id"), "1,3");
            db.expect(&format!("SELECT count(id) FROM (VALUES (0)) one LEFT JOIN t ON {condition}"), "2");
            db.expect(&format!("UPDATE t SET id = id WHERE {condition} RETURNING divisor"), "1,1");
        }
    }
}

#[test]
fn copy_to_leaves_out_hidden_rows_and_pg_dump_keeps_them() {
    let (cluster, mut db) = start();
    create_hiding(&mut db, "t", "id int, dropped int, name text, twice int GENERATED ALWAYS AS (id * 2) STORED");
    db.run("ALTER TABLE t DROP dropped; INSERT INTO t VALUES (1, 'live'), (2, 'lapsed')");
    expire(&mut db, "t", "id = 2");
    // This setting lingers after a dump script has been loaded, so it is no sign of a dump.
    db.run("SET row_security = off");
    for (sql, expected) in [
        ("COPY t TO STDOUT", "1\tlive\t2999-01-01 00:00:00+00\n"),
        ("COPY t (name, id) TO STDOUT (FORMAT csv, HEADER, FORCE_QUOTE (id))", "name,id\nlive,\"1\"\n"),
        ("COPY (SELECT name FROM t) TO STDOUT", "live\n"),
        ("COPY (UPDATE t SET id = id RETURNING name) TO STDOUT", "live\n"),
    ] {
        assert_eq!(String::from_utf8(copy_out(&mut db, sql)).unwrap(), expected, "{sql}");
    }
    assert_eq!(
        copy_out(&mut db, "COPY t (id) TO STDOUT (FORMAT binary)"),
        copy_out(&mut db, "COPY (SELECT 1) TO STDOUT (FORMAT binary)")
    );
    let file = cluster.path().join("t.copy");
    assert_eq!(db.client.execute(&format!("COPY t TO '{}'", file.display()), &[]).unwrap(), 1);
    db.fails("COPY t (missing) TO STDOUT", "42703");
    db.fails("COPY t (twice) TO STDOUT", "42P10");
    db.expect("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT name FROM t; COMMIT", "live");

    db.run("CREATE ROLE reader LOGIN; GRANT SELECT ON t TO reader");
    for flags in [&[][..], &["--inserts"], &["--enable-row-security"], &["--username=reader"]] {
        assert_contains(&checked(cluster.tool("pg_dump").args(["--data-only", "--table=t"]).args(flags)), "lapsed");
    }
}

#[test]
fn a_hot_standby_hides_by_its_own_clock_and_follows_policy_changes() {
    let (cluster, mut primary) = start();
    create_hiding(&mut primary, "t", "id int PRIMARY KEY");
    primary.run("INSERT INTO t VALUES (1, '2000-01-01'), (2, now() + '1 hour'), (3, NULL)");
    let standby = cluster.standby(&[]);
    let mut db = standby.connect();
    db.run("PREPARE ids AS SELECT id FROM t ORDER BY id");
    db.expect("EXECUTE ids", "2,3");
    assert_eq!(copy_out(&mut db, "COPY t (id) TO STDOUT"), b"2\n3\n");
    assert_eq!(db.stored("t"), 3);
    move_clock(&mut db, "2 hours");
    db.expect("EXECUTE ids", "3");

    primary.run("SELECT ttl.disable('t')");
    db.eventually("EXECUTE ids", "1,2,3");
    hide(&mut primary, "t");
    db.eventually("EXECUTE ids", "3");
}
