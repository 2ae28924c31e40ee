use pg_ttl_tests::{heavy, timed};

use super::{backlog, cluster, rate, stat, trigger};

const DELETED: &str = "SELECT sum(deleted_rows) FROM ttl.stats";

#[track_caller]
fn assert_near(measured: f64, wanted: f64) {
    assert!((measured / wanted - 1.0).abs() < 0.1, "measured {measured}, wanted {wanted}");
}

#[test]
fn a_tables_cap_holds_within_a_tenth_in_small_even_batches() {
    let _quiet = timed();
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    backlog(&mut db, "t", 50_000);
    db.run("CREATE TABLE gone (id int, batch xid8 DEFAULT pg_current_xact_id())");
    db.run("SELECT ttl.configure('t', 2000, yield_to_load => false, archive_table => 'gone'), ttl.resume('t')");
    db.eventually(&stat("t", "throttled_by"), "max_rows_per_second");
    assert_near(rate(&mut db, DELETED, 4.0), 2000.0);
    db.expect("SELECT max(count) FROM (SELECT count(*) FROM gone GROUP BY batch) s", "100");
}

#[test]
fn the_clusters_caps_are_shared_and_follow_a_reload() {
    let _quiet = timed();
    let cluster = cluster(&["ttl.max_rows_per_second = 1000"]);
    let (mut db, mut other) = (cluster.connect(), cluster.create_database("other"));
    for db in [&mut db, &mut other] {
        backlog(db, "t", 80_000);
        db.run("SELECT ttl.configure('t', yield_to_load => false), ttl.resume('t')");
    }
    let mut total = |figure: &'static str, limit: &str| {
        db.eventually(&stat("t", "throttled_by"), limit);
        std::thread::scope(|scope| {
            let second = scope.spawn(|| rate(&mut other, figure, 4.0));
            let rates = [rate(&mut db, figure, 4.0), second.join().unwrap()];
            assert!(rates.iter().all(|&rate| rate > 0.0), "{rates:?}");
            rates.iter().sum()
        })
    };
    assert_near(total(DELETED, "ttl.max_rows_per_second"), 1000.0);
    cluster.reload("ttl.max_wal_rate", "256kB");
    cluster.reload("ttl.max_rows_per_second", "0");
    assert_near(total("SELECT sum(wal_bytes) FROM ttl.stats", "ttl.max_wal_rate"), 256.0 * 1024.0);
}

#[test]
fn it_yields_to_busy_backends_until_they_stop_or_rows_are_late() {
    let _load = heavy();
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    for table in ["patient", "urgent"] {
        backlog(&mut db, table, 3_000);
        trigger(&mut db, table, "AFTER DELETE", "PERFORM count(*) FROM generate_series(1, 2000)");
    }
    let cores = std::thread::available_parallelism().unwrap().get();
    let burners: Vec<_> = (0..cores).map(|_| cluster.connect().spawn("DO $$ BEGIN LOOP END LOOP; END $$")).collect();

    db.run("SELECT ttl.resume('patient')");
    db.eventually(&stat("patient", "throttled_by, deleted_rows > 0"), "busy_backends|t");
    db.run("SELECT ttl.configure('urgent', max_delay => 1), ttl.resume('urgent')");
    db.eventually_stores("urgent", 0);
    assert!(db.stored("patient") > 2_000);

    for burner in burners {
        db.run(&format!("SELECT pg_cancel_backend({})", burner.pid()));
        assert_eq!(burner.finish().1, Err("57014".to_owned()));
    }
    db.eventually_stores("patient", 0);
    db.eventually(&stat("patient", "throttled_by"), "NULL");
}

#[test]
fn it_yields_to_many_short_queries_and_still_gets_on() {
    let _load = heavy();
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    backlog(&mut db, "t", 300_000);
    std::fs::write(cluster.path().join("short.sql"), "SELECT 1;\n").unwrap();
    let cores = std::thread::available_parallelism().unwrap().get();
    let options = format!("-n -f short.sql -T 120 -c {} -j {cores}", cores * 8);
    let mut pgbench = cluster.tool("pgbench").args(options.split(' ')).spawn().unwrap();
    db.eventually("SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'SELECT 1%'", &(cores * 8).to_string());
    db.run("SELECT ttl.resume('t')");
    db.eventually(&stat("t", "throttled_by, deleted_rows BETWEEN 1 AND 100000"), "busy_backends|t");
    let yielding = rate(&mut db, DELETED, 2.0);
    pgbench.kill().and_then(|()| pgbench.wait()).unwrap();
    assert!(yielding < 50_000.0, "{yielding}");
    db.eventually_stores("t", 0);
}

#[test]
fn it_yields_to_the_wal_that_users_write() {
    let _quiet = timed();
    let cluster = cluster(&["ttl.max_wal_rate = 1MB"]);
    let mut db = cluster.connect();
    backlog(&mut db, "t", 100_000);
    let write = "DO $$ BEGIN LOOP PERFORM pg_logical_emit_message(false, 'x', repeat('x', 100000)), pg_sleep(0.02); END LOOP; END $$";
    let writer = cluster.connect().spawn(write);
    trigger(&mut db, "t", "AFTER DELETE", "NULL");
    db.run("SELECT ttl.resume('t'), pg_sleep(1)");
    db.eventually(&stat("t", "throttled_by"), "ttl.max_wal_rate");
    let yielding = rate(&mut db, DELETED, 2.0);
    db.run(&format!("SELECT pg_cancel_backend({})", writer.pid()));
    let _cancelled = writer.finish();
    pg_ttl_tests::eventually("deletion speeds up", || rate(&mut db, DELETED, 0.5) > yielding * 2.0);
}

#[test]
fn it_backs_off_while_a_replica_lags() {
    let _quiet = timed();
    let cluster = cluster(&["ttl.max_replica_lag = '200ms'"]);
    let standby = cluster.standby(&["wal_receiver_status_interval = 1s"]);
    let (mut db, mut replica) = (cluster.connect(), standby.connect());
    replica.run("SELECT pg_wal_replay_pause()");
    backlog(&mut db, "t", 20_000);
    db.eventually("SELECT replay_lag > '1s' FROM pg_stat_replication", "t");
    db.run("SELECT ttl.resume('t')");
    db.eventually(&stat("t", "throttled_by"), "ttl.max_replica_lag");
    assert!(rate(&mut db, DELETED, 2.0) < 200.0);
    assert!(db.stored("t") > 10_000);
    replica.run("SELECT pg_wal_replay_resume()");
    db.eventually_stores("t", 0);
}

#[test]
fn active_hours_confine_deletion_to_their_window() {
    let _quiet = timed();
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    backlog(&mut db, "t", 10);
    let opens = db.one("SELECT date_trunc('second', now()) + interval '4 s'");
    let clock = |after: &str| {
        format!("to_char((timestamptz '{opens}' + interval '{after}') AT TIME ZONE 'Asia/Kolkata', 'HH24:MI:SS')")
    };
    let hours = format!("{} || '-' || {} || ' Asia/Kolkata'", clock("0"), clock("1 hour"));
    db.run(&format!("SELECT ttl.configure('t', active_hours => {hours}, max_delay => 1), ttl.resume('t')"));
    db.eventually(&stat("t", "throttled_by, deleted_rows"), "active_hours|0");
    db.eventually_stores("t", 0);
    db.expect(&stat("t", "delay_max > '3 s'"), "t");
}

#[test]
fn batches_are_sized_by_what_their_triggers_cost() {
    let _quiet = timed();
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    backlog(&mut db, "t", 300);
    db.run("CREATE TABLE gone (batch xid8)");
    trigger(&mut db, "t", "AFTER DELETE", "INSERT INTO gone SELECT pg_current_xact_id() FROM pg_sleep(0.004)");
    db.run("SELECT ttl.configure('t', yield_to_load => false), ttl.resume('t')");
    db.eventually_stores("t", 0);
    let largest = db.number("SELECT max(count) FROM (SELECT count(*) FROM gone GROUP BY batch) s");
    assert!((3.0..=13.0).contains(&largest), "{largest} rows of 4 ms each");
}

#[test]
fn an_old_snapshot_does_not_make_batches_read_more() {
    let cluster = cluster(&["autovacuum = off"]);
    let (mut db, mut old) = (cluster.connect(), cluster.connect());
    backlog(&mut db, "t", 100_000);
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t");
    db.run("SELECT ttl.configure('t', batch_size => 200, yield_to_load => false), ttl.resume('t')");
    db.eventually("SELECT n_tup_del FROM pg_stat_user_tables WHERE relname = 't'", "100000");
    // Starting each of the 500 batches from the head of the index would read 25 million entries.
    let entries = db.number("SELECT idx_tup_read FROM pg_stat_user_indexes WHERE indexrelname = 't_ttl_idx'");
    // A walk that has chosen most blocks stops early, but not before 16,384 entries.
    assert!((16_384.0..400_000.0).contains(&entries), "{entries}");
    old.expect("SELECT count(*) FROM t", "100000");
}

#[test]
fn under_steady_churn_autovacuum_follows_and_the_table_stops_growing() {
    let _quiet = timed();
    let cluster = cluster(&[
        "autovacuum_naptime = 1s",
        "autovacuum_vacuum_cost_delay = 0",
        "autovacuum_vacuum_insert_threshold = -1",
    ]);
    let mut db = cluster.connect();
    db.run("CREATE TABLE t (id serial PRIMARY KEY, pad text); SELECT ttl.expire_after('t', 1)");
    let mut churn = || {
        let insert = "INSERT INTO t (pad) SELECT repeat('x', 100) FROM generate_series(1, 200)";
        db.run(&format!("DO $$ BEGIN FOR i IN 1..120 LOOP {insert}; COMMIT; PERFORM pg_sleep(0.05); END LOOP; END $$"));
        db.number("SELECT pg_relation_size('t')")
    };
    let sizes = [churn(), churn(), churn()];
    // Each round writes about 3.5 MB.
    assert!(sizes[2] - sizes[0] < 2e6, "{sizes:?}");
    db.expect("SELECT autovacuum_count > 1 FROM pg_stat_user_tables WHERE relname = 't'", "t");
}
