//! What happens around the reaper neither stops it, nor makes it spin, nor fails a user's statement.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use pg_ttl_tests::{checked, heavy, timed, Conn};

use super::{backlog, cluster, stat, trigger, WORKER};
use crate::operations::await_reaper;

/// Too large to be set up at once.
fn large(db: &mut Conn, table: &str) {
    db.run(&format!(
        "CREATE TABLE {table} (id int, at timestamptz, pad text) WITH (fillfactor = 10);
         INSERT INTO {table} SELECT g, now(), repeat('x', 500) FROM generate_series(1, 2200) g"
    ));
}

#[test]
fn maintenance_and_ddl_lose_no_deadlock_to_an_index_build() {
    let _quiet = timed();
    let cluster = cluster(&["deadlock_timeout = 500ms"]);
    let (mut db, mut user) = (cluster.connect(), cluster.connect());
    // The last has met the build so often that it would be left to wait.
    for statements in [
        &["ANALYZE t"][..],
        &["ALTER TABLE t SET (fillfactor = 20)"],
        &["ALTER TABLE t ADD extra int"],
        &["ANALYZE t"; 5],
    ] {
        large(&mut db, "t");
        user.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
        db.run("SELECT ttl.expire_at('t', 'at')");
        for statement in statements {
            db.eventually(
                "SELECT wait_event FROM pg_stat_activity WHERE backend_type = 'pg_ttl builder'",
                "virtualxid",
            );
            // By then the builder has looked for a deadlock and found none.
            user.run(&format!("SELECT pg_sleep(0.55); SAVEPOINT s; {statement}; ROLLBACK TO s"));
        }
        user.run("COMMIT");
        db.run("CALL ttl.wait('t', '1 minute')");
        db.eventually_stores("t", 0);
        db.run("DROP TABLE t");
    }

    large(&mut db, "t");
    user.run("BEGIN; INSERT INTO t VALUES (0); ROLLBACK; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    db.run("SELECT ttl.expire_at('t', 'at')");
    db.eventually("SELECT phase FROM pg_stat_progress_create_index", "waiting for old snapshots");
    let building = cluster.connect().spawn("CREATE INDEX CONCURRENTLY ON t (id)");
    building.await_blocked(&mut db);
    user.run("COMMIT");
    building.finish().1.unwrap();
    db.run("CALL ttl.wait('t', '1 minute')");
}

#[test]
fn an_index_build_that_waits_is_named_and_holds_up_no_count() {
    let cluster = cluster(&["ttl.hold_period = '1s'"]);
    let (mut db, mut old) = (cluster.connect(), cluster.connect());
    ["indexed", "counted"].iter().for_each(|table| large(&mut db, table));
    let pid = old.one("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_backend_pid()");
    db.run("SELECT ttl.expire_at('indexed', 'at')");
    db.eventually(
        &format!("SELECT table_name, problem, detail LIKE '% {pid},%' FROM ttl.check() WHERE problem <> 'hold'"),
        "indexed|setup_waiting|t",
    );
    db.run("SELECT ttl.expire_after('counted', 1)");
    db.eventually_stores("counted", 0);
    old.run("COMMIT");
    db.eventually_stores("indexed", 0);
}

#[test]
fn the_servers_settings_for_its_clients_stop_no_process() {
    let cluster = cluster(&[]);
    let (mut db, mut writer) = (cluster.connect(), cluster.connect());
    backlog(&mut db, "t", 100);
    trigger(&mut db, "t", "AFTER DELETE", "IF OLD.id = 50 THEN RAISE 'no'; END IF");
    db.run("ALTER DATABASE postgres SET exit_on_error = on");
    writer.run("BEGIN ISOLATION LEVEL SERIALIZABLE; CREATE TABLE open ()");
    db.run("SET default_transaction_read_only = off; SET default_transaction_isolation = 'read committed'");
    cluster.append_settings(&[
        "default_transaction_isolation = serializable",
        "default_transaction_read_only = on",
        "default_transaction_deferrable = on",
    ]);
    db.run("SELECT pg_reload_conf(); SELECT pg_terminate_backend(pid, 10000) FROM ttl.workers");
    db.run("SELECT ttl.resume('t')");
    db.eventually(&stat("t", "deleted_rows, blocked_rows"), "99|1");
    assert!(!cluster.log().contains("FATAL:  no"));
}

#[test]
fn a_partition_that_is_dropped_or_needed_causes_no_retries_and_no_lock() {
    let _quiet = timed();
    let cluster = cluster(&["log_lock_waits = on", "deadlock_timeout = 5ms"]);
    let (mut db, mut reader) = (cluster.connect(), cluster.connect());
    db.run(
        "CREATE TABLE t (at timestamptz) PARTITION BY RANGE (at); CREATE TABLE old PARTITION OF t FOR VALUES FROM (MINVALUE) TO ('2020-01-01');
         CREATE TABLE new PARTITION OF t FOR VALUES FROM ('2020-01-01') TO (MAXVALUE); CREATE VIEW v AS TABLE old;
         SELECT ttl.expire_at('t', 'at'), ttl.pause('t'), ttl.configure('t', drop_partitions => true);
         INSERT INTO t VALUES ('2019-01-01'), (now() + '2 s')",
    );
    reader.run("BEGIN; SELECT FROM ONLY t");
    db.run("SELECT ttl.resume('t')");
    db.eventually_stores("old", 0);
    assert!(!cluster.log().contains("AccessExclusiveLock"));
    reader.run("COMMIT");

    db.run("DROP TABLE new");
    db.run("SELECT pg_sleep(3)");
    let last_run = db.one(&stat("t", "last_run, last_error"));
    db.run("SELECT pg_sleep(2)");
    db.expect(&stat("t", "last_run, last_error"), &last_run);
    assert!(last_run.ends_with("NULL"), "{last_run}");
}

#[test]
fn a_database_that_takes_no_worker_is_tried_ever_more_rarely() {
    let _quiet = timed();
    let cluster = cluster(&[]);
    let mut db = cluster.create_database("damaged");
    backlog(&mut db, "t", 10);
    let version = cluster
        .data_dir()
        .join(db.one("SELECT 'base/' || oid || '/PG_VERSION' FROM pg_database WHERE datname = 'damaged'"));
    fs::rename(&version, version.with_extension("away")).unwrap();
    db.run(&format!("SELECT pg_terminate_backend(pid, 10000) FROM ({WORKER}) w"));
    db.run("SELECT ttl.resume('t')");
    db.eventually("SELECT problem FROM ttl.check()", "reaper_failing");
    db.run("SELECT pg_sleep(3)");
    assert!(cluster.log().matches("not a valid data directory").count() <= 3);
    fs::rename(version.with_extension("away"), &version).unwrap();
    db.eventually_stores("t", 0);
    db.expect("SELECT problem FROM ttl.check()", "");
}

#[test]
fn without_shared_memory_every_table_is_reaped_and_no_write_fails() {
    let _load = heavy();
    let cluster = cluster(&["dynamic_shared_memory_type = mmap", "max_locks_per_transaction = 512"]);
    let mut db = cluster.connect();
    let for_each = |statement: &str| {
        format!("DO $$ BEGIN FOR i IN 1..600 LOOP EXECUTE format($s${statement}$s$, i); END LOOP; END $$")
    };
    cluster.reload("ttl.reaper_enabled", "off");
    db.run(&for_each("CREATE TABLE s%1$s (id int PRIMARY KEY, at timestamptz); SELECT ttl.expire_at('s%1$s', 'at', hide_expired => true)"));
    db.run(&for_each("INSERT INTO s%s VALUES (1, now()), (2, now())"));
    db.run("CREATE TABLE total (); SELECT pg_stat_force_next_flush()");
    // No file for a new segment can be made there.
    fs::set_permissions(cluster.data_dir().join("pg_dynshmem"), Permissions::from_mode(0o500)).unwrap();
    db.run(&for_each("INSERT INTO s%s VALUES (1)"));
    cluster.reload("ttl.reaper_enabled", "on");
    db.eventually("SELECT sum(deleted_rows) FROM ttl.history", "1200");
    db.expect("SELECT DISTINCT problem FROM ttl.check()", "no_shared_memory");
    fs::set_permissions(cluster.data_dir().join("pg_dynshmem"), Permissions::from_mode(0o700)).unwrap();
}

#[test]
fn a_reaper_that_is_stopped_is_reported_and_overdue_rows_are_found_without_it() {
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    large(&mut db, "t");
    db.run("UPDATE t SET at = CASE id WHEN 1001 THEN now() + '5 s' END");
    db.run("SELECT ttl.expire_at('t', 'at', use_index => false)");
    await_reaper(&mut db);
    db.eventually("SELECT activity FROM ttl.workers WHERE role = 'worker'", "sleeping");
    let pid = db.one(WORKER);
    let signal = |name: &str| checked(cluster.program("sh").args(["-c", &format!("kill -{name} {pid}")]));
    signal("STOP");
    db.eventually("SELECT problem FROM ttl.check(), pg_sleep(0.5)", "reaper_stalled");
    db.expect(&stat("t", "oldest_overdue > '5 s'"), "t");
    signal("CONT");
    db.eventually_stores("t", 2199);
}

#[test]
fn write_skew_through_a_function_that_reads_rows_does_not_commit() {
    let cluster = cluster(&[]);
    let (mut first, mut second) = (cluster.connect(), cluster.connect());
    backlog(&mut first, "t", 1);
    for (read, is_read_first) in [("ttl.preview('t')", true), ("ttl.forecast('t')", true), ("ttl.preview('t')", false)]
    {
        let mut steps =
            [format!("SELECT FROM {read}"), "INSERT INTO t SELECT pg_current_xact_id()::text::int".to_owned()];
        steps.rotate_left(usize::from(!is_read_first));
        [&mut first, &mut second]
            .iter_mut()
            .for_each(|db| db.run(&format!("BEGIN ISOLATION LEVEL SERIALIZABLE; {}", steps[0])));
        first.run(&format!("{}; COMMIT", steps[1]));
        second.fails(&format!("{}; COMMIT", steps[1]), "40001");
        second.run("ROLLBACK");
    }
}

#[test]
fn a_locked_partition_is_not_taken_for_one_with_nothing_overdue() {
    let cluster = cluster(&[]);
    let (mut db, mut holder) = (cluster.connect(), cluster.connect());
    db.run(
        "CREATE TABLE t (id int, at timestamptz) PARTITION BY LIST (id); CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
         CREATE TABLE t2 PARTITION OF t DEFAULT; SELECT ttl.expire_at('t', 'at'), ttl.pause('t'); INSERT INTO t VALUES (1, '2000-01-01')",
    );
    for (locked, overdue) in [("t1", "NULL"), ("t2", "t")] {
        holder.run(&format!("BEGIN; LOCK {locked}"));
        db.expect(&stat("t", "oldest_overdue > '1 day'"), overdue);
        holder.run("COMMIT");
    }
}
