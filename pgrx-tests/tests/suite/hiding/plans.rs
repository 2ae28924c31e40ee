//! Hiding and the planner: cached plans, cursors, indexes and parallel workers.

use pg_ttl_tests::Conn;

use super::{assert_contains, create_hiding, explain, hide, move_clock, start};

#[test]
fn cached_plans_follow_the_clock_the_policy_and_include_expired() {
    let (cluster, mut db) = start();
    let mut other = cluster.connect();
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, expires_at timestamptz);
         INSERT INTO t VALUES (1, '2000-01-01'), (2, now() + '1 hour'), (3, NULL);
         SET plan_cache_mode = force_generic_plan;
         CREATE VIEW v AS TABLE t;
         CREATE FUNCTION inlined() RETURNS SETOF t LANGUAGE sql STABLE AS 'TABLE t';
         CREATE FUNCTION procedural() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT count(*) FROM t); END';
         PREPARE direct (int) AS SELECT count(*) FROM t WHERE id > $1;
         PREPARE through_view AS SELECT count(*) FROM v;
         PREPARE through_function AS SELECT count(*) FROM inlined();
         PREPARE write AS WITH w AS (UPDATE t SET id = id RETURNING 1) SELECT count(*) FROM w",
    );
    let statement = db.client.prepare("SELECT count(*) FROM t WHERE id > $1").unwrap();
    let all_count = |db: &mut Conn, rows: i64, when: &str| {
        for name in ["direct (0)", "through_view", "through_function", "write"] {
            assert_eq!(db.one(&format!("EXECUTE {name}")), rows.to_string(), "{name} {when}");
        }
        assert_eq!(db.one("SELECT procedural()"), rows.to_string(), "PL/pgSQL {when}");
        assert_eq!(db.client.query_one(&statement, &[&0]).unwrap().get::<_, i64>(0), rows, "the driver's {when}");
    };

    all_count(&mut db, 3, "before there is a policy");
    hide(&mut other, "t");
    all_count(&mut db, 2, "under a new policy");
    move_clock(&mut db, "2 hours");
    all_count(&mut db, 1, "two hours on");
    db.run("SET ttl.include_expired = on");
    all_count(&mut db, 3, "with include_expired");
    db.run("RESET ttl.include_expired");
    all_count(&mut db, 1, "without include_expired");
    db.run("BEGIN; SET LOCAL ttl.include_expired = on; DISCARD PLANS");
    all_count(&mut db, 3, "planned with include_expired");
    db.run("COMMIT");
    all_count(&mut db, 1, "after SET LOCAL has ended");
    other.run("SELECT ttl.expire_at('t', 'expires_at', expiration_offset => '1 day')");
    all_count(&mut db, 2, "under a longer policy");
    db.run("BEGIN; SELECT ttl.disable('t')");
    all_count(&mut db, 3, "after disabling it");
    db.run("ROLLBACK");
    all_count(&mut db, 2, "after rolling that back");
    other.run("SELECT ttl.expire_at('t', 'expires_at', hide_expired => false)");
    all_count(&mut db, 3, "under a policy that does not hide");
}

/// Opens a transaction in which the row 2 of `t` is about to expire. Every statement of one query string has the same
/// start time, so `then` sees that row however slow the machine is.
fn begin_just_before_expiry(db: &mut Conn, isolation: &str, then: &str) -> Vec<String> {
    db.rows(&format!(
        "BEGIN ISOLATION LEVEL {isolation};
         INSERT INTO t VALUES (1, NULL), (2, ttl.now() + '100 ms'), (3, NULL);
         {then}"
    ))
}

#[test]
fn cursors_and_repeatable_transactions_keep_the_time_they_opened_with() {
    let (_cluster, mut db) = start();
    create_hiding(&mut db, "t", "id int PRIMARY KEY");
    let ids = "SELECT id FROM t";

    let declare = format!(
        "DECLARE begun SCROLL CURSOR FOR {ids}; DECLARE untouched CURSOR FOR {ids};
         DECLARE held CURSOR WITH HOLD FOR {ids}; FETCH begun"
    );
    assert_eq!(begin_just_before_expiry(&mut db, "READ COMMITTED", &declare), ["1"]);
    db.eventually(ids, "1,3");
    db.expect("FETCH ALL begun", "2,3");
    db.expect("FETCH BACKWARD ALL begun", "3,2,1");
    db.expect("FETCH ALL untouched", "1,2,3");
    db.expect(&format!("DECLARE later CURSOR FOR {ids}; FETCH ALL later"), "1,3");
    db.run("COMMIT");
    db.expect("FETCH ALL held; CLOSE held", "1,2,3");
    db.run("TRUNCATE t");

    for isolation in ["REPEATABLE READ", "SERIALIZABLE"] {
        begin_just_before_expiry(&mut db, isolation, "");
        db.eventually("SELECT statement_timestamp() > now() + '100 ms'", "t");
        db.expect(ids, "1,2,3");
        db.fails("INSERT INTO t VALUES (2)", "23505");
        db.run("ROLLBACK");
    }

    // A driver that fetches in pieces uses a portal, which is a cursor too.
    db.run("INSERT INTO t SELECT i, now() + '1 hour' FROM generate_series(1, 3) i");
    let mut transaction = db.client.transaction().unwrap();
    let portal = transaction.bind(ids, &[]).unwrap();
    assert_eq!(transaction.query_portal(&portal, 1).unwrap().len(), 1);
    transaction.batch_execute("SET LOCAL ttl.clock_offset = '2 hours'").unwrap();
    assert_eq!(transaction.query(ids, &[]).unwrap().len(), 0);
    assert_eq!(transaction.query_portal(&portal, 0).unwrap().len(), 2);
}

/// 20,000 rows, of which those whose id ends in 0 or 1 have expired, and those that end in 2 have an hour left.
fn load_documents(db: &mut Conn) {
    create_hiding(db, "docs", "id int PRIMARY KEY, name text, body jsonb");
    db.run(
        "INSERT INTO docs
         SELECT i, 'Name' || i / 10 || 'x', jsonb_build_object('group', i / 10),
                CASE WHEN i % 10 < 2 THEN '2000-01-01' WHEN i % 10 = 2 THEN now() + '1 hour' END
         FROM generate_series(1, 20000) i",
    );
}

#[test]
fn indexes_stay_in_use_and_explain_shows_the_condition() {
    let (_cluster, mut db) = start();
    load_documents(&mut db);
    db.run(
        "CREATE EXTENSION pg_trgm;
         CREATE INDEX by_body ON docs USING gin (body jsonb_path_ops);
         CREATE INDEX by_trigram ON docs USING gin (name gin_trgm_ops);
         CREATE INDEX by_lower ON docs (lower(name));
         CREATE ROLE reader; GRANT SELECT ON docs TO reader",
    );
    db.run("VACUUM ANALYZE docs");

    for role in ["postgres", "reader"] {
        db.run(&format!("SET ROLE {role}"));
        for (sql, node, result) in [
            ("SELECT count(*) FROM docs WHERE id BETWEEN 10 AND 19", "docs_pkey", "8"),
            ("SELECT count(*) FROM docs WHERE body @> '{\"group\": 77}'", "Bitmap Index Scan on by_body", "8"),
            ("SELECT count(*) FROM docs WHERE name LIKE '%1234x%'", "Bitmap Index Scan on by_trigram", "8"),
            ("SELECT count(*) FROM docs WHERE lower(name) = 'name77x'", "by_lower", "8"),
            ("SELECT min(id), max(id) FROM docs", "Backward using docs_pkey", "2|19999"),
            ("SELECT id FROM docs ORDER BY id LIMIT 2", "using docs_pkey", "2,3"),
        ] {
            let plan = explain(&mut db, sql);
            assert_contains(&plan, node);
            assert!(plan.lines().any(|line| line.contains("Filter:") && line.contains("ttl.unexpired(")), "{plan}");
            db.expect(sql, result);
        }
    }

    // The condition reads the expiry column alone, so an index that holds it answers without the heap.
    db.run("RESET ROLE; CREATE INDEX covering ON docs (id) INCLUDE (expires_at); SET enable_seqscan = off");
    let sql = "SELECT count(*), min(id), max(id) FROM docs WHERE id <= 1000";
    assert_contains(&explain(&mut db, sql), "Index Only Scan using covering");
    db.expect(sql, "800|2|999");

    // A bitmap scan that needs no column may skip the heap, and must not here.
    db.run("SET enable_indexscan = off; SET enable_indexonlyscan = off");
    let sql = "SELECT count(*) FROM docs WHERE id <= 1000";
    assert_contains(&explain(&mut db, sql), "Bitmap Heap Scan");
    db.expect(sql, "800");
}

#[test]
fn parallel_workers_hide_the_same_rows_as_their_leader() {
    let (_cluster, mut db) = start();
    load_documents(&mut db);
    db.run("ANALYZE docs; CREATE ROLE reader; GRANT SELECT ON docs TO reader");
    db.run(
        "CREATE FUNCTION count_as_owner() RETURNS bigint LANGUAGE sql SECURITY DEFINER AS 'SELECT count(*) FROM docs';
         SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET parallel_leader_participation = off;
         SET min_parallel_table_scan_size = 0; SET min_parallel_index_scan_size = 0",
    );
    let in_parallel = |db: &mut Conn, expected: &str| {
        for sql in [
            "SELECT count(*), min(id), max(id) FROM docs",
            "SELECT count(*), min(a.id), max(b.id) FROM docs a JOIN docs b USING (id)",
        ] {
            let plan = db.rows(&format!("EXPLAIN (ANALYZE, COSTS OFF, TIMING OFF) {sql}")).join("\n");
            assert!(plan.contains("Workers Launched") && !plan.contains("Workers Launched: 0"), "{plan}");
            db.expect(sql, expected);
        }
    };

    in_parallel(&mut db, "16000|2|19999");
    move_clock(&mut db, "2 hours");
    in_parallel(&mut db, "14000|3|19999");
    db.run("SET ttl.include_expired = on");
    in_parallel(&mut db, "20000|1|20000");
    db.run("SET ROLE reader");
    in_parallel(&mut db, "14000|3|19999");
    db.expect("SELECT count_as_owner()", "14000");

    db.run("RESET ROLE; RESET ttl.include_expired; BEGIN ISOLATION LEVEL REPEATABLE READ");
    db.run("INSERT INTO docs (id, expires_at) VALUES (0, ttl.now()), (30000, ttl.now() + '1 microsecond')");
    in_parallel(&mut db, "14001|3|30000");
}
