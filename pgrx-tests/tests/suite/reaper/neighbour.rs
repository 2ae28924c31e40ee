use std::time::{Duration, Instant};

use pg_ttl_tests::{timed, Cluster, Conn};

use super::{backlog, cluster, stat, trigger, WORKER, WORKER_IS_IN_A_TRIGGER};

/// Gives the worker a row whose trigger never returns.
fn keep_the_worker_busy(db: &mut Conn) {
    backlog(db, "t", 1_000);
    let body =
        "BEGIN PERFORM pg_sleep(3600); EXCEPTION WHEN query_canceled THEN RAISE LOG 'woken: %', SQLERRM; RAISE; END";
    trigger(db, "t", "BEFORE DELETE", body);
    db.run("SELECT ttl.resume('t')");
    db.eventually(WORKER_IS_IN_A_TRIGGER, "1");
}

#[test]
fn statements_that_need_a_database_alone_succeed_while_it_works() {
    let _quiet = timed();
    let cluster = cluster(&[]);
    keep_the_worker_busy(&mut cluster.create_database("a"));
    let mut db = cluster.connect();
    // Each of these fails if another process is still there after five seconds.
    for (statement, busy) in [
        ("ALTER DATABASE a RENAME TO b", "1"),
        ("CREATE DATABASE c TEMPLATE b", "2"),
        ("DROP DATABASE b", "1"),
        ("DROP DATABASE c", "0"),
    ] {
        db.run(statement);
        db.eventually(WORKER_IS_IN_A_TRIGGER, busy);
    }
    assert!(!cluster.log().contains("FATAL"), "{}", cluster.log());
}

#[test]
fn a_users_ddl_and_row_locks_do_not_wait_for_a_slow_batch() {
    let _quiet = timed();
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    keep_the_worker_busy(&mut db);
    for statement in
        ["UPDATE t SET id = id", "ALTER TABLE t ADD COLUMN note text", "SELECT ttl.pause('t'), ttl.resume('t')"]
    {
        db.eventually(WORKER_IS_IN_A_TRIGGER, "1");
        // By the launcher, and not at the batch's own time limit.
        let cancelled = || cluster.log().matches("woken: canceling statement due to user request").count();
        let before = cancelled();
        db.run(statement);
        assert!(cancelled() > before, "{statement}");
    }
    db.eventually(WORKER_IS_IN_A_TRIGGER, "1");
    db.run("DROP EXTENSION pg_ttl CASCADE");
    db.eventually("SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'pg_ttl worker'", "0");
    db.expect("SELECT count(*) FROM t", "1000");
}

fn assert_stops_quickly(cluster: &Cluster) {
    let started = Instant::now();
    cluster.stop("fast");
    assert!(started.elapsed() < Duration::from_secs(2), "{:?}", started.elapsed());
}

#[test]
fn fast_shutdown_takes_under_two_seconds_inside_a_slow_trigger() {
    let _quiet = timed();
    let cluster = cluster(&[]);
    keep_the_worker_busy(&mut cluster.connect());
    assert_stops_quickly(&cluster);
}

#[test]
fn a_missing_synchronous_standby_holds_up_neither_deletion_nor_shutdown() {
    let _quiet = timed();
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    backlog(&mut db, "t", 10_000);
    db.run("SELECT ttl.configure('t', 500), ttl.resume('t')");
    cluster.reload("synchronous_standby_names", "absent");
    let before = db.number(&stat("t", "deleted_rows"));
    db.eventually(&stat("t", &format!("deleted_rows > {before} + 200")), "t");
    assert_stops_quickly(&cluster);
}

#[test]
fn it_carries_on_after_terminations_a_crash_and_a_restart() {
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    backlog(&mut db, "t", 100_000);
    db.run("SELECT ttl.configure('t', 200), ttl.resume('t')");
    let terminate = |role: &str| {
        cluster
            .connect()
            .eventually(&format!("SELECT pg_terminate_backend(pid, 5000) FROM ttl.workers WHERE role = '{role}'"), "t")
    };
    let faults: [&dyn Fn(); 4] =
        [&|| terminate("worker"), &|| terminate("launcher"), &|| cluster.restart("immediate"), &|| {
            cluster.restart("fast")
        }];
    for fault in faults {
        fault();
        let mut db = cluster.connect();
        let left = db.stored("t");
        db.eventually(&format!("SELECT count(*) < {left} - 20 FROM t"), "t");
    }
}

#[test]
fn a_standby_deletes_nothing_until_it_is_promoted() {
    let cluster = cluster(&["ttl.reaper_enabled = off"]);
    let mut db = cluster.connect();
    backlog(&mut db, "t", 100);
    db.run("SELECT ttl.resume('t'); CREATE UNLOGGED TABLE u (at timestamptz); SELECT ttl.expire_at('u', 'at')");
    let standby = cluster.standby(&["ttl.reaper_enabled = on"]);
    let mut replica = standby.connect();
    replica.expect(
        "SELECT DISTINCT state, (SELECT count(*) FROM ttl.workers), (SELECT count(*) FROM t) FROM ttl.policies",
        "active|0|100",
    );
    replica.expect("SELECT table_name FROM ttl.stats WHERE oldest_overdue > '0'", "t");
    replica.fails("SELECT ttl.reap('t')", "25006");
    standby.promote();
    replica.eventually_stores("t", 0);
}

#[test]
fn idle_it_takes_no_transaction_ids_writes_no_wal_and_holds_nothing() {
    let cluster = cluster(&["autovacuum = off", "wal_level = minimal", "max_wal_senders = 0"]);
    let mut db = cluster.connect();
    backlog(&mut db, "t", 10);
    db.run("CREATE TABLE swept (id int); SELECT ttl.expire_after('swept', 50), ttl.resume('t'); INSERT INTO swept VALUES (1)");
    db.eventually_stores("t", 0);
    // A new worker goes through its start-up and looks at both tables again.
    let position = "SELECT pg_current_wal_insert_lsn(), pg_snapshot_xmax(pg_current_snapshot())";
    // The first reading of a view may prune the catalogs, which writes WAL.
    db.run("TABLE ttl.workers; SELECT pg_sleep(1)");
    let before = db.one(position);
    let first = db.one(WORKER);
    db.run(&format!("SELECT pg_terminate_backend({first}, 5000)"));
    db.eventually(&format!("SELECT activity FROM ttl.workers WHERE pid IN ({WORKER}) AND pid <> {first}"), "sleeping");
    db.run("SELECT pg_sleep(2)");
    db.expect(position, &before);
    db.expect(&format!("SELECT backend_xmin, (SELECT count(*) FROM pg_locks l WHERE l.pid = a.pid) FROM pg_stat_activity a WHERE pid IN ({WORKER})"), "NULL|0");
}
