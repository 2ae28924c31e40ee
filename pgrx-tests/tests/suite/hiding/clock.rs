//! `ttl.now()` moves on with each of the client's statements, also within one message.

use super::{create_hiding, start};

#[test]
fn a_row_expires_between_two_statements_of_one_message() {
    let (_cluster, mut db) = start();
    db.expect(
        "CREATE TABLE carts (id int PRIMARY KEY);
         SELECT ttl.expire_after('carts', 1) IS NULL; INSERT INTO carts VALUES (1); SELECT count(*) FROM carts;
         DO 'BEGIN PERFORM pg_sleep(1); END';
         UPDATE carts SET id = id RETURNING 'revived'; SELECT count(*) FROM carts; INSERT INTO carts VALUES (1) RETURNING 'reused'",
        "f,1,0,reused",
    );
    db.expect("SELECT 1; SELECT statement_timestamp() = now(), ttl.now() > now()", "1,t|t");
}

#[test]
fn cursors_functions_and_repeatable_transactions_keep_their_instant() {
    let (_cluster, mut db) = start();
    db.run(
        "CREATE FUNCTION inner_now() RETURNS timestamptz LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT ttl.now()); END'",
    );
    let times = db.rows(
        "BEGIN; SELECT 'first'; DECLARE c CURSOR FOR SELECT ttl.now() FROM generate_series(1, 3); FETCH c; FETCH c;
         SELECT ttl.now() = inner_now()",
    );
    assert_eq!((&times[1], times[3].as_str()), (&times[2], "t"));
    db.expect("SELECT 0; FETCH c; COMMIT", &format!("0,{}", times[1]));

    let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT ttl.now(); SELECT ttl.now()";
    let times = db.rows(&format!("{begin}; COMMIT; {begin}"));
    assert!(times[0] == times[1] && times[1] != times[2] && times[2] == times[3], "{times:?}");
    db.expect("SELECT ttl.now()", &times[2]);
}

#[test]
fn parallel_workers_use_their_leaders_statement() {
    let (_cluster, mut db) = start();
    create_hiding(&mut db, "t", "id int");
    db.run(
        "SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0;
         SET parallel_leader_participation = off",
    );
    let rows = db.rows(
        "INSERT INTO t SELECT generate_series(1, 1000), clock_timestamp();
         SELECT count(*) FROM t; EXPLAIN (ANALYZE) SELECT count(*) FROM t",
    );
    assert!(rows[0] == "0" && rows.iter().any(|line| line.contains("Workers Launched: 2")), "{rows:?}");
}

#[test]
fn a_cursor_declared_late_in_a_message_keeps_that_instant() {
    let (_cluster, mut db) = start();
    let before = db
        .one("BEGIN; DO 'BEGIN PERFORM pg_sleep(0.01); END'; SELECT ttl.now(); DECLARE c CURSOR FOR SELECT ttl.now()");
    let fetched = db.one("FETCH c");
    db.expect(&format!("SELECT timestamptz '{fetched}' >= '{before}'"), "t");
}
