use pg_ttl_tests::timed;

use super::{backlog, cluster, stat, WORKER};

#[test]
fn a_scattered_backlog_drains_under_each_kind_of_policy_and_no_live_row_goes() {
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    let policies = [
        "expire_at('t', 'at')",
        "expire_at('t', 'at', use_index => false)",
        "expire_at('t', 'doc', path => '{at}')",
        "expire_after('t', '1h', modified_column => 'at')",
        "expire_after('t', '1h', modified_column => 'at', use_index => true)",
    ];
    for policy in policies {
        db.run(
            "CREATE TABLE t AS SELECT id, at, jsonb_build_object('at', at) AS doc FROM generate_series(1, 60000) id,
             LATERAL (SELECT now() + (hashint4(id) % 1000 + sign(hashint4(id)) * 9000) * interval '1 s' AS at) s",
        );
        let live = db.one("SELECT count(*), sum(id) FROM t WHERE at > now()");
        let expired = db.one("SELECT count(*) FROM t WHERE at <= now()");
        db.run(&format!("SELECT ttl.{policy}"));
        db.eventually(&stat("t", "deleted_rows, oldest_overdue"), &format!("{expired}|00:00:00"));
        db.run("SELECT ttl.disable('t')");
        db.expect("SELECT count(*), sum(id) FROM t", &live);
        db.eventually("SELECT n_tup_del FROM pg_stat_user_tables WHERE relname = 't'", &expired);
        db.run("DROP TABLE t");
    }
}

#[test]
fn a_write_wakes_the_reaper_by_whatever_route_it_comes() {
    let cluster = cluster(&["max_prepared_transactions = 2"]);
    let mut db = cluster.connect();
    for (table, use_index) in [("indexed", true), ("swept", false)] {
        db.run(&format!(
            "CREATE TABLE {table} (at timestamptz); INSERT INTO {table} VALUES (now() + interval '1 day')"
        ));
        db.run(&format!("SELECT ttl.expire_at('{table}', 'at', use_index => {use_index})"));
        for write in [
            "INSERT INTO T VALUES (now() + interval '0.3 s')",
            "INSERT INTO T VALUES ('2001-01-01')",
            "INSERT INTO T VALUES ('infinity'); UPDATE T SET at = now() WHERE at = 'infinity'",
            "COPY T FROM PROGRAM 'echo 2002-01-01'",
            "SET LOCAL track_counts = off; INSERT INTO T VALUES (now())",
        ] {
            db.run(&write.replace(" T ", &format!(" {table} ")));
            db.eventually_stores(table, 1);
        }
        db.run(&format!("BEGIN; INSERT INTO {table} VALUES (now()); PREPARE TRANSACTION 'late'"));
        db.run("SELECT pg_sleep(0.6)");
        db.run("COMMIT PREPARED 'late'");
        db.eventually_stores(table, 1);
    }

    // With nothing due the worker gives its process back, and a write brings another.
    db.eventually(WORKER, "");
    db.run("INSERT INTO swept VALUES (now())");
    db.eventually_stores("swept", 1);
}

#[test]
fn a_row_renewed_in_an_open_transaction_survives_and_is_not_waited_for() {
    let cluster = cluster(&[]);
    let (mut db, mut renewer) = (cluster.connect(), cluster.connect());
    backlog(&mut db, "t", 100);
    renewer.run(
        "BEGIN; UPDATE t SET at = 'infinity' WHERE id = 1; SAVEPOINT s; UPDATE t SET at = 'infinity' WHERE id = 2",
    );
    db.run("SELECT ttl.resume('t')");
    db.eventually("SELECT id FROM t ORDER BY id", "1,2");
    renewer.run("ROLLBACK TO s; COMMIT");
    db.eventually("SELECT id, at FROM t", "1|infinity");
    db.eventually(&stat("t", "deleted_rows, blocked_rows"), "99|0");
}

#[test]
fn a_sliding_lifetime_is_counted_from_the_last_write() {
    let _quiet = timed();
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    db.run("CREATE TABLE t (id int); SELECT ttl.expire_after('t', 2); INSERT INTO t VALUES (1), (2)");
    db.eventually(&format!("UPDATE t SET id = id WHERE id = 1 RETURNING ({})", stat("t", "deleted_rows")), "1");
    db.expect("SELECT id FROM t", "1");
    db.eventually_stores("t", 0);
}

#[test]
fn pausing_and_the_switch_stop_deletion_and_the_clock_offset_does_not_reach_it() {
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    db.run("ALTER DATABASE postgres SET ttl.clock_offset = '1 year'; ALTER DATABASE postgres SET default_transaction_read_only = on");
    db.run("SELECT pg_terminate_backend(pid) FROM ttl.workers WHERE role = 'worker'");
    backlog(&mut db, "paused", 10);
    backlog(&mut db, "t", 10);
    db.run("INSERT INTO t VALUES (0, now() + interval '1 day'); SELECT ttl.resume('t')");
    db.eventually_stores("t", 1);
    assert_eq!(db.stored("paused"), 10);

    db.run("ALTER DATABASE postgres RESET ALL");
    cluster.reload("ttl.reaper_enabled", "off");
    db.eventually(WORKER, "");
    db.run("SELECT ttl.resume('paused')");
    db.run("SELECT pg_sleep(0.5)");
    assert_eq!(db.stored("paused"), 10);
    cluster.reload("ttl.reaper_enabled", "on");
    db.eventually_stores("paused", 0);
    assert_eq!(db.stored("t"), 1);
}

#[test]
fn a_rewrite_in_the_middle_of_a_backlog_loses_no_live_row_and_leaves_no_expired_one() {
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    backlog(&mut db, "t", 6000);
    db.run("UPDATE t SET at = 'infinity' WHERE id % 2 = 0; SELECT ttl.configure('t', 2000), ttl.resume('t')");
    db.eventually(&stat("t", "deleted_rows > 200"), "t");
    db.run("CLUSTER t USING t_pkey");
    db.eventually("SELECT count(*), count(*) FILTER (WHERE id % 2 = 0) FROM t", "3000|3000");
}

#[test]
fn a_running_worker_never_misses_a_change_of_policy() {
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    db.run("CREATE TABLE t (_ts timestamptz); SET ttl.preserve_modified = on");
    db.run("CREATE TABLE keeps_the_worker (id int); SELECT ttl.expire_after('keeps_the_worker', 50); INSERT INTO keeps_the_worker VALUES (1)");
    for _ in 0..25 {
        db.run("SELECT ttl.expire_after('t', NULL); INSERT INTO t VALUES ('2001-01-01')");
        db.run("SELECT pg_sleep(0.05)");
        db.run("SELECT ttl.expire_after('t', 10)");
        db.eventually_stores("t", 0);
    }
}
