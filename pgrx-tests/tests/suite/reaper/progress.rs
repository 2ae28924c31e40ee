//! No value, failed step, dead index entry, clock step or load keeps an expired row for ever.

use std::time::{Duration, Instant};

use pg_ttl_tests::{heavy, skipped, timed, Cluster, Conn};

use super::{backlog, cluster, stat, trigger};
use crate::mistakes::{clock_reaches_workers, set_clock, start_with_clock};

/// Keeps every core busy until it is dropped with its cluster, or stopped.
fn burn(cluster: &Cluster) -> impl FnOnce(&mut Conn) {
    let cores = std::thread::available_parallelism().unwrap().get();
    let burners: Vec<_> = (0..cores).map(|_| cluster.connect().spawn("DO $$ BEGIN LOOP END LOOP; END $$")).collect();
    |db| burners.into_iter().for_each(|burner| db.run(&format!("SELECT pg_cancel_backend({})", burner.pid())))
}

/// A table `t` whose rows each take a child with them, under `policy`.
fn with_cascade(db: &mut Conn, policy: &str) {
    db.run(&format!(
        "CREATE TABLE t (id serial PRIMARY KEY, at timestamptz DEFAULT clock_timestamp() + '1 s');
         CREATE TABLE child (id int PRIMARY KEY REFERENCES t ON DELETE CASCADE); SELECT ttl.{policy}"
    ));
}

#[test]
fn under_load_the_share_rises_until_the_backlog_stops_growing() {
    let _load = heavy();
    let cluster = cluster(&[]);
    let (mut indexed, mut swept) = (cluster.connect(), cluster.create_database("swept"));
    with_cascade(&mut indexed, "expire_at('t', 'at')");
    with_cascade(&mut swept, "expire_after('t', 1)");
    let write = "DO $$ BEGIN LOOP
        WITH new AS (INSERT INTO t SELECT FROM generate_series(1, 200) RETURNING id) INSERT INTO child TABLE new;
        COMMIT; PERFORM pg_sleep(0.05); END LOOP; END $$";
    let _writers = ["postgres", "swept"].map(|database| cluster.connect_as(database, "postgres").spawn(write));
    let _burning = burn(&cluster);
    indexed.eventually(&stat("t", "throttled_by"), "busy_backends");
    indexed.run("SELECT pg_sleep(15)");
    for db in [&mut indexed, &mut swept] {
        db.eventually(&stat("t", "oldest_overdue < '4 s'"), "t");
    }
}

#[test]
fn queries_that_pass_over_hidden_rows_are_not_yielded_to() {
    let _load = heavy();
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    with_cascade(&mut db, "expire_at('t', 'at', hide_expired => true), ttl.pause('t')");
    db.run("INSERT INTO t (at) SELECT now() FROM generate_series(1, 100000); ANALYZE t");
    let read = "DO $$ BEGIN LOOP PERFORM FROM t ORDER BY id LIMIT 10; COMMIT; END LOOP; END $$";
    let cores = std::thread::available_parallelism().unwrap().get();
    let _readers: Vec<_> = (0..cores).map(|_| cluster.connect().spawn(read)).collect();
    let started = Instant::now();
    db.run("SELECT ttl.resume('t')");
    db.eventually(&stat("t", "deleted_rows > 95000"), "t");
    assert!(started.elapsed() < Duration::from_secs(20));
}

#[test]
fn a_count_that_rounds_to_nothing_does_not_end_the_walk() {
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    for kind in ["float8", "float4", "numeric"] {
        db.run(&format!(
            "CREATE TABLE t (exp {kind}, pad text); SELECT ttl.expire_at('t', 'exp', epoch_unit => 's'), ttl.pause('t');
             INSERT INTO t VALUES (1e-9), (-1), (0), ('NaN'); INSERT INTO t SELECT 1e9, repeat('x', 500) FROM generate_series(1, 300)"
        ));
        db.expect(&stat("t", "oldest_overdue > '1 year'"), "t");
        db.run("SELECT ttl.resume('t')");
        db.eventually_stores("t", 4);
        db.run("DROP TABLE t");
    }
}

#[test]
fn a_batch_waits_its_turn_among_those_who_notify() {
    let cluster = cluster(&["fsync = on", "commit_delay = 20000", "commit_siblings = 0"]);
    let mut db = cluster.connect();
    backlog(&mut db, "t", 1000);
    db.run("CREATE TABLE other ()");
    let notify = "DO $$ BEGIN LOOP INSERT INTO other DEFAULT VALUES; NOTIFY news; COMMIT; END LOOP; END $$";
    let _clients: Vec<_> = (0..4).map(|_| cluster.connect().spawn(notify)).collect();
    db.run("SELECT ttl.configure('t', notify_channel => 'gone', yield_to_load => false), ttl.resume('t')");
    db.eventually(&stat("t", "deleted_rows, last_error"), "1000|NULL");
}

#[test]
fn dead_index_entries_hold_up_no_row_of_a_written_table_under_load() {
    let _load = heavy();
    let cluster = cluster(&["autovacuum = off"]);
    let (mut db, mut old) = (cluster.connect(), cluster.connect());
    backlog(&mut db, "t", 0);
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    db.run(
        "INSERT INTO t SELECT g, now() + interval '4 s' + g * interval '1 us' FROM generate_series(1, 800000) g; SELECT ttl.resume('t')",
    );
    db.eventually(&stat("t", "deleted_rows"), "800000");
    let _burning = burn(&cluster);
    let write = "DO $$ BEGIN FOR g IN 1..1e6 LOOP INSERT INTO t VALUES (-g, now() + '0.5 s'); COMMIT; PERFORM pg_sleep(0.02); END LOOP; END $$";
    let _writer = cluster.connect().spawn(write);
    let started = Instant::now();
    db.eventually("SELECT deleted_rows > 800200 FROM ttl._stats_of('t'), pg_sleep(0.2)", "t");
    assert!(started.elapsed() < Duration::from_secs(40));
}

#[test]
fn a_pass_whose_first_step_fails_loses_no_row_and_the_reports_say_so() {
    let _quiet = timed();
    let cluster = cluster(&[]);
    let (mut db, mut holder) = (cluster.connect(), cluster.connect());
    for use_index in [true, false] {
        backlog(&mut db, "t", 20_000);
        db.run(&format!("SELECT ttl.expire_at('t', 'at', use_index => {use_index}), ttl.resume('t')"));
        db.eventually_stores("t", 0);
        db.run("VACUUM t");
        db.run("CREATE TABLE child (id int REFERENCES t); INSERT INTO t SELECT generate_series(1, 10), now() + '1 s'");
        holder.run("BEGIN; LOCK child");
        db.eventually(
            "SELECT problem, detail LIKE '%child%locked%' FROM ttl.check() WHERE problem ~ 'reaper'",
            "reaper_failing|t",
        );
        db.expect(&stat("t", "oldest_overdue > '0.5 s'"), "t");
        holder.run("COMMIT");
        db.eventually_stores("t", 0);
        db.run("DROP TABLE t, child");
    }
}

#[test]
fn deletion_goes_on_when_the_clock_is_set_back() {
    if !clock_reaches_workers() {
        return skipped("PostgreSQL 16");
    }
    let _quiet = timed();
    let cluster = start_with_clock(&["ttl.hold_period = 0"]);
    let mut db = cluster.connect();
    backlog(&mut db, "t", 10);
    db.run("SELECT ttl.configure('t', 100), ttl.resume('t')");
    for offset in ["-25", "-1d"] {
        db.eventually_stores("t", 0);
        set_clock(&cluster, offset);
        let started = Instant::now();
        db.run("INSERT INTO t SELECT generate_series(1, 10), clock_timestamp() + '0.5 s'");
        db.eventually_stores("t", 0);
        assert!(started.elapsed() < Duration::from_secs(10), "{offset}");
    }
}

#[test]
fn a_table_that_does_not_yield_starves_none_that_do() {
    let _load = heavy();
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    for table in ["first", "eager", "second", "third"] {
        backlog(&mut db, table, if table == "eager" { 100_000 } else { 1000 });
        trigger(&mut db, table, "AFTER DELETE", "PERFORM pg_sleep(0.001)");
    }
    let _burning = burn(&cluster);
    db.run("SELECT ttl.configure('eager', yield_to_load => false), ttl.resume('eager'), pg_sleep(0.5)");
    db.run("SELECT ttl.resume(table_name) FROM ttl.policies");
    db.eventually("SELECT bool_and(deleted_rows > 5) FROM ttl.stats, pg_sleep(0.1)", "t");
}
