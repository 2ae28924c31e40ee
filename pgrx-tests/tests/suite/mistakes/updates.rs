//! Writes that begin a hold, and those that must not.

use pg_ttl_tests::Cluster;

use super::{await_pass, live_rows, PAST, PROBLEMS};
use crate::operations::{assert_mentions, state_of};

#[test]
fn every_way_of_making_a_thousand_rows_expired_is_held_and_can_be_undone() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    let ways = [
        format!("UPDATE t SET at = {PAST} WHERE id <= 1000"),
        format!("WITH u AS (UPDATE t SET at = {PAST} WHERE id <= 1000) SELECT"),
        format!("INSERT INTO t SELECT generate_series(1, 1000), now() + '1 day' ON CONFLICT (id) DO UPDATE SET at = {PAST}"),
        format!("MERGE INTO t USING generate_series(1, 1000) g ON id = g WHEN MATCHED THEN UPDATE SET at = {PAST}"),
        format!("DO $$ BEGIN FOR g IN 1..1000 LOOP BEGIN UPDATE t SET at = {PAST} WHERE id = g; EXCEPTION WHEN others THEN END; END LOOP; END $$"),
    ];
    for arguments in ["", ", hide_expired => true", ", use_index => false"] {
        live_rows(&mut db, 1500, arguments);
        db.run("CREATE TABLE copy AS TABLE t");
        for way in &ways {
            db.run(way);
            assert_mentions(&db.notices(), &["1000 rows", "held"]);
            db.run(&format!("UPDATE t SET at = {PAST} WHERE id = 1500"));
            db.eventually_stores("t", 1499);
            await_pass(&mut db);
            db.expect(PROBLEMS, "unexpected_hold");
            db.expect("SELECT oldest_overdue FROM ttl.stats", "00:00:00");
            db.run(
                "BEGIN; SET LOCAL ttl.include_expired = on; UPDATE t SET at = copy.at FROM copy WHERE t.id = copy.id;
                 INSERT INTO t SELECT * FROM copy WHERE id = 1500; SELECT ttl.resume('t'); COMMIT",
            );
            db.expect("SELECT count(*) FROM t NATURAL JOIN copy", "1500");
        }
        db.run("DROP TABLE t, copy");
    }
    assert!(cluster.log().contains("pg_ttl: hold on public.t"));
}

#[test]
fn rows_are_held_that_move_between_partitions_or_get_their_time_from_a_trigger_or_an_expression() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    for (table, update) in [
        (
            "CREATE TABLE t (id int, at timestamptz) PARTITION BY RANGE (at); CREATE TABLE rest PARTITION OF t DEFAULT;
             CREATE TABLE old (at timestamptz, id int); ALTER TABLE t ATTACH PARTITION old FOR VALUES FROM (MINVALUE) TO ('2010-01-01')",
            "at = '2000-01-01'",
        ),
        (
            "CREATE TABLE t (id int, at timestamptz);
             CREATE FUNCTION age() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.at = now(); RETURN NEW; END';
             CREATE TRIGGER age BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION age()",
            "id = id",
        ),
    ] {
        db.run(&format!(
            "{table}; SELECT ttl.expire_at('t', 'at'); INSERT INTO t SELECT generate_series(1, 1000), now() + '1 day'"
        ));
        db.run(&format!("UPDATE t SET {update}"));
        await_pass(&mut db);
        assert_eq!(db.stored("t"), 1000);
        db.run("DROP TABLE t");
    }
    db.run(
        "CREATE TABLE t (id int, s float8, at timestamptz GENERATED ALWAYS AS (to_timestamp(s)) STORED);
         SELECT ttl.expire_at('t', 'at'); INSERT INTO t SELECT generate_series(1, 1000), 1e10",
    );
    db.run("UPDATE t SET s = 1e9");
    db.expect(&state_of("t"), "held");
}

#[test]
fn ordinary_traffic_begins_no_hold() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    live_rows(&mut db, 3000, "");
    for statement in [
        "SELECT ttl.pause('t'); UPDATE t SET at = at + '1 hour'".to_owned(),
        format!("UPDATE t SET at = {PAST} WHERE id < 1000"),
        format!("BEGIN; SAVEPOINT s; UPDATE t SET at = {PAST}; ROLLBACK TO s; UPDATE t SET at = {PAST} WHERE id = 1000; COMMIT"),
        format!("INSERT INTO t SELECT generate_series(5000, 7000), {PAST}; INSERT INTO t VALUES (0, '-infinity')"),
        "UPDATE t SET at = at - interval '1 second' WHERE at < now()".to_owned(),
        format!("BEGIN; SET LOCAL ttl.hold_period = 0; UPDATE t SET at = {PAST}; COMMIT"),
    ] {
        db.run(&statement);
        db.expect(PROBLEMS, "paused");
    }
    db.expect("SELECT count(*) FROM ttl.history WHERE event = 'hold'", "0");
}

#[test]
fn a_held_row_stays_held_through_an_update_a_freeze_and_a_rewrite() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    live_rows(&mut db, 1000, "");
    db.run(&format!("UPDATE t SET at = {PAST}"));
    for step in [
        "UPDATE t SET note = 'x' WHERE id = 1",
        "UPDATE t SET note = 'y' WHERE id < 500",
        "VACUUM FREEZE t",
        "ALTER TABLE t ALTER id TYPE bigint",
        "VACUUM FULL t",
    ] {
        db.run(step);
        await_pass(&mut db);
        assert_eq!(db.stored("t"), 1000, "{step}");
    }
    db.run("SELECT ttl.resume('t')");
    db.eventually_stores("t", 0);
}

#[test]
fn the_first_rows_from_before_1971_are_held_until_they_are_accepted() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    for arguments in ["", ", hide_expired => true"] {
        live_rows(&mut db, 1, arguments);
        db.run("INSERT INTO t VALUES (2, '0001-01-01')");
        assert_mentions(&db.notices(), &["1971"]);
        db.run("INSERT INTO t VALUES (3, '1970-01-21')");
        assert_eq!(db.notices(), "");
        await_pass(&mut db);
        assert_eq!(db.stored("t"), 3);
        db.expect(PROBLEMS, "unexpected_hold");
        db.run("SELECT ttl.resume('t')");
        db.run("INSERT INTO t VALUES (4, '0001-01-01')");
        db.eventually_stores("t", 1);
        db.expect(PROBLEMS, "");
        db.run("DROP TABLE t");
    }

    // Only the reaper sees these.
    db.run("CREATE TABLE s (exp bigint); SELECT ttl.expire_at('s', 'exp', epoch_unit => 'ms')");
    db.run("COPY s FROM PROGRAM 'echo 4000000000'");
    db.eventually(&state_of("s"), "held");
    db.run("SELECT ttl.expire_at('s', 'exp', epoch_unit => 's')");
    db.expect(&state_of("s"), "active");
    assert_eq!(db.stored("s"), 1);
}

#[test]
fn rows_that_move_between_partitions_are_held_and_stay_so() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    for arguments in ["", ", hide_expired => true"] {
        db.run(&format!(
            "CREATE TABLE t (id int, at timestamptz, k int DEFAULT 0) PARTITION BY LIST (k);
             CREATE TABLE t0 PARTITION OF t FOR VALUES IN (0); CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
             CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2);
             SELECT ttl.expire_at('t', 'at'{arguments}); INSERT INTO t SELECT generate_series(1, 1000), now() + '1 day'"
        ));
        db.run("UPDATE t SET at = now() - interval '1 year', k = 1");
        await_pass(&mut db);
        assert_eq!(db.stored("t"), 1000);
        db.run("BEGIN; SET LOCAL ttl.include_expired = on; UPDATE t SET k = 2 WHERE id <= 50; COMMIT");
        await_pass(&mut db);
        assert_eq!(db.stored("t"), 1000);
        db.run("DROP TABLE t");
    }
}

#[test]
fn no_later_statement_takes_a_rows_protection_from_it() {
    let cluster = Cluster::start();
    let (mut db, mut other) = (cluster.connect(), cluster.connect());
    let mistake = "UPDATE t SET at = at - interval '1 year'";
    for after in [
        "SAVEPOINT s; UPDATE t SET note = ''; RELEASE s",
        "SAVEPOINT s; SELECT ttl.resume('t'); ROLLBACK TO s",
        "COMMIT; BEGIN; SET LOCAL ttl.hold_period = 0; UPDATE t SET note = ''",
    ] {
        live_rows(&mut db, 1000, "");
        db.run(&format!("BEGIN; {mistake}; {after}; COMMIT"));
        await_pass(&mut db);
        assert_eq!(db.stored("t"), 1000, "{after}");
        db.run("DROP TABLE t");
    }

    live_rows(&mut db, 1000, "");
    other.run(&format!("BEGIN; {mistake}"));
    let waiting = cluster.connect().spawn("UPDATE t SET note = '' WHERE id <= 10");
    waiting.await_blocked(&mut db);
    other.run("COMMIT");
    waiting.finish().1.unwrap();
    await_pass(&mut db);
    assert_eq!(db.stored("t"), 1000);
}

#[test]
fn correcting_ancient_rows_to_times_that_have_passed_is_held_as_any_update() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    live_rows(&mut db, 0, "");
    db.run("INSERT INTO t SELECT generate_series(1, 5000), '1970-01-21'");
    db.run("UPDATE t SET at = '2000-01-01'");
    await_pass(&mut db);
    assert_eq!(db.stored("t"), 5000);
    db.expect("SELECT pg_relation_size('ttl._holds') < 50000", "t");
}

#[test]
fn an_insert_whose_last_row_is_changed_and_not_stored_reads_no_freed_memory() {
    let cluster = Cluster::start();
    cluster.connect().run(
        "CREATE TABLE t (id int PRIMARY KEY, body text, at timestamptz) PARTITION BY HASH (id);
         CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0); INSERT INTO t VALUES (40000000);
         CREATE FUNCTION pad() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.body = repeat('x', NEW.id); RETURN NEW; END $$;
         CREATE TRIGGER pad BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION pad(); SELECT ttl.expire_at('t', 'at');
         CREATE TABLE source (LIKE t); INSERT INTO source VALUES (1), (40000000)",
    );
    cluster.connect().expect("INSERT INTO t TABLE source ON CONFLICT DO NOTHING; SELECT count(*) FROM t", "2");
}
