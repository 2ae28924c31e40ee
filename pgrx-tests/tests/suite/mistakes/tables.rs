//! Commands that begin a hold, what a hold outlasts, and `keep_expired`.

use std::time::{Duration, Instant};

use pg_ttl_tests::{heavy, server_major, skipped, timed, Cluster};

use super::{await_pass, live_rows, PAST, PROBLEMS};
use crate::operations::{assert_mentions, await_reaper, backdated, state_of};

#[test]
fn a_new_policy_protects_the_existing_rows_alone_through_a_rewrite() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    db.run(&format!("CREATE TABLE t AS SELECT generate_series(1, 5) AS id, {PAST} AS at"));
    db.run("SELECT ttl.expire_at('t', 'at')");
    for step in ["SELECT", "ALTER TABLE t ALTER id TYPE bigint", "ALTER TABLE t ADD r float8 DEFAULT random()"] {
        db.run(step);
        await_pass(&mut db);
        assert_eq!(db.stored("t"), 5);
    }
    db.expect(PROBLEMS, "hold");
}

#[test]
fn rows_that_were_written_unstamped_are_held_when_they_come_back() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    db.run("CREATE TABLE s (id int) PARTITION BY LIST (id); CREATE TABLE s1 PARTITION OF s DEFAULT; SELECT ttl.expire_after('s', '1 hour')");
    for (leave, come_back) in [
        ("ALTER TABLE s DETACH PARTITION s1", "ALTER TABLE s ATTACH PARTITION s1 DEFAULT"),
        ("ALTER TABLE s1 DISABLE TRIGGER ALL", "ALTER TABLE s1 ENABLE TRIGGER ALL"),
        ("ALTER TABLE s DISABLE TRIGGER ALL", "SELECT ttl.resume('s')"),
        ("DROP TRIGGER \"~ttl_write\" ON s", "SELECT ttl.expire_after('s', '1 hour')"),
    ] {
        db.run(&format!("{leave}; INSERT INTO s1 VALUES (1, now() - interval '2 hours')"));
        db.notices();
        db.run(come_back);
        assert_mentions(&db.notices(), &["held"]);
        backdated(&mut db, "2 hours", "INSERT INTO s VALUES (2)");
        db.eventually_stores("s", 1);
        await_reaper(&mut db);
        assert_eq!(db.stored("s"), 1, "{come_back}");
        db.run("SELECT ttl.resume('s')");
        db.eventually_stores("s", 0);
    }
}

#[test]
fn a_new_expression_is_held_and_its_index_goes_with_the_policy() {
    if server_major() < 17 {
        return skipped("PostgreSQL 17");
    }
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    db.run(
        "CREATE TABLE g (s float8, at timestamptz GENERATED ALWAYS AS (to_timestamp(s)) STORED);
         SELECT ttl.expire_at('g', 'at'); INSERT INTO g VALUES (1e10)",
    );
    db.run("ALTER TABLE g ALTER at SET EXPRESSION AS (to_timestamp(s / 10))");
    await_reaper(&mut db);
    db.expect(&state_of("g"), "held");
    db.run("SELECT ttl.disable('g')");
    db.expect("SELECT count(*) FROM g UNION ALL SELECT count(*) FROM pg_indexes WHERE tablename = 'g'", "1,0");
}

#[test]
fn a_hold_counts_only_the_time_that_the_server_runs() {
    let _quiet = timed();
    let cluster = Cluster::with(&["ttl.hold_period = '5s'"]);
    cluster.connect().run(&format!("CREATE TABLE t AS SELECT 1 AS id, {PAST} AS at; SELECT ttl.expire_at('t', 'at')"));
    cluster.stop("immediate");
    std::thread::sleep(Duration::from_secs(5));
    cluster.boot();
    let mut db = cluster.connect();
    await_pass(&mut db);
    assert_eq!(db.stored("t"), 1);
    db.eventually_stores("t", 0);
    db.eventually("SELECT event FROM ttl.history WHERE event ~ 'hold'", "hold,hold_ended");
    db.expect("SELECT delay_max BETWEEN '59 min' AND '61 min', delay_p50 IS NOT NULL FROM ttl.stats", "t|t");
}

#[test]
fn one_hold_after_another_keeps_no_row_past_max_delay() {
    let _quiet = timed();
    let cluster = Cluster::with(&["ttl.hold_period = '2s'"]);
    let mut db = cluster.connect();
    db.run(&format!("CREATE TABLE t AS SELECT 1 AS id, {PAST} AS at"));
    let started = Instant::now();
    db.run("SELECT ttl.expire_at('t', 'at', 1000), ttl.configure('t', max_delay => 4)");
    for offset in (900..1000).rev() {
        db.run(&format!("SELECT ttl.expire_at('t', 'at', {offset}); SELECT pg_sleep(0.3)"));
        if db.stored("t") == 0 {
            break;
        }
    }
    assert!((4.0..12.0).contains(&started.elapsed().as_secs_f64()), "{:?}", started.elapsed());
}

#[test]
fn keep_expired_delays_deletion_and_the_figures_count_from_its_end() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    for arguments in ["", ", use_index => false"] {
        live_rows(&mut db, 0, arguments);
        for given in ["'2 hours'", "7200", "interval '2 hours'"] {
            db.run(&format!("SELECT ttl.configure('t', keep_expired => {given})"));
            db.expect("SELECT keep_expired FROM ttl.policies", "02:00:00");
        }
        db.run(&format!("INSERT INTO t VALUES (1, {PAST}), (2, {PAST}), (3, now() - interval '1:59:59.5')"));
        db.eventually_stores("t", 2);
        db.eventually("SELECT oldest_overdue, delay_max < '1 min' FROM ttl.stats", "00:00:00|t");
        db.expect("SELECT ttl.reap('t', 1)", "1");
        db.run("SELECT ttl.reset('t', 'keep_expired')");
        db.eventually_stores("t", 0);
        db.run("DROP TABLE t");
    }
}

#[test]
fn a_partition_is_not_dropped_while_a_row_of_it_is_protected() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    db.run(
        "CREATE TABLE t (id int, at timestamptz) PARTITION BY RANGE (at); CREATE TABLE rest PARTITION OF t DEFAULT;
         CREATE TABLE old PARTITION OF t FOR VALUES FROM ('2000-01-01') TO ('2001-01-01'); INSERT INTO t VALUES (1, '2000-06-01');
         SELECT ttl.expire_at('t', 'at'), ttl.configure('t', drop_partitions => true)",
    );
    await_pass(&mut db);
    db.run("SELECT ttl.configure('t', keep_expired => '60 years'), ttl.resume('t')");
    await_reaper(&mut db);
    assert_eq!(db.stored("old"), 1);
    db.run("SELECT ttl.reset('t', 'keep_expired')");
    db.eventually("SELECT detail, deleted_rows FROM ttl.history WHERE event = 'partition_dropped'", "public.old|1");
}

#[test]
fn a_hold_begins_when_its_transaction_commits() {
    let _quiet = timed();
    let cluster = Cluster::with(&["ttl.hold_period = '3s'", "max_prepared_transactions = 1"]);
    let (mut db, mut migration) = (cluster.connect(), cluster.connect());
    live_rows(&mut db, 1000, "");
    db.run(&format!("CREATE TABLE old AS SELECT {PAST} AS at"));
    db.run("BEGIN; UPDATE t SET at = at - interval '1 year'; PREPARE TRANSACTION 'late'");
    migration.run("BEGIN; SELECT ttl.expire_at('old', 'at'); SELECT pg_sleep(3.2); COMMIT");
    db.run("COMMIT PREPARED 'late'");
    await_pass(&mut db);
    assert_eq!([db.stored("old"), db.stored("t")], [1, 1000]);
    db.eventually_stores("old", 0);
    db.eventually_stores("t", 0);
}

#[test]
fn many_held_tables_do_not_use_up_the_servers_locks() {
    let _load = heavy();
    let cluster = Cluster::with(&["max_locks_per_transaction = 10", "max_connections = 10", "autovacuum = off"]);
    let mut db = cluster.connect();
    db.run(
        "DO $$ BEGIN FOR i IN 1..1000 LOOP
             EXECUTE format('CREATE TABLE s%s AS SELECT now() AS at', i);
             PERFORM ttl.expire_at(('s' || i)::regclass, 'at', use_index => false); COMMIT;
         END LOOP; END $$",
    );
    await_reaper(&mut db);
    assert!(!cluster.log().contains("out of shared memory"));
}
