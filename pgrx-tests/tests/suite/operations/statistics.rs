//! What `ttl.stats` and `ttl.deletion_delays` count, and for how long they remember it.

use pg_ttl_tests::{Cluster, Conn};

/// Has the reaper delete 90 rows that are a minute overdue and 10 that are a day overdue.
fn reaped(db: &mut Conn, table: &str) {
    db.run(&format!(
        "CREATE TABLE {table} (at timestamptz); SELECT ttl.expire_at('{table}', 'at');
         INSERT INTO {table} SELECT now() - CASE WHEN n <= 90 THEN interval '1 minute' ELSE interval '1 day' END
         FROM generate_series(1, 100) n"
    ));
    db.eventually(&format!("SELECT deleted_rows FROM ttl.stats WHERE table_name = '{table}'::regclass"), "100");
}

#[test]
fn deletions_are_counted_with_their_delay_and_their_cost() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    reaped(&mut db, "invites");
    db.eventually(
        "SELECT blocked_rows, wal_bytes >= 100 * 24, busy_time > '0', last_run <= now(), last_error,
                coalesce(oldest_overdue, '0') FROM ttl.stats",
        "0|t|t|t|NULL|00:00:00",
    );
    db.expect(
        "SELECT delay_p50 BETWEEN '30 seconds' AND '5 minutes', delay_p99 BETWEEN '12 hours' AND delay_max,
                delay_max BETWEEN '24 hours' AND '25 hours' FROM ttl.stats",
        "t|t|t",
    );
    db.expect("SELECT DISTINCT rows FROM ttl.deletion_delays WHERE le < '1 minute'", "0");
    db.expect("SELECT DISTINCT rows FROM ttl.deletion_delays WHERE le BETWEEN '5 minutes' AND '1 day'", "90");
    db.expect("SELECT rows FROM ttl.deletion_delays ORDER BY le DESC LIMIT 1", "100");

    // Expiry counts by whatever route, once it commits. A user's DELETE does not count.
    db.run("SELECT ttl.pause('invites'); INSERT INTO invites SELECT now() FROM generate_series(1, 10)");
    db.run("BEGIN; SELECT ttl.reap('invites'); ROLLBACK");
    db.run("SELECT ttl.reap('invites', max_rows => 3); DELETE FROM invites");
    db.expect("SELECT deleted_rows FROM ttl.stats", "103");
    db.expect("SELECT max(rows) FROM ttl.deletion_delays", "103");
}

#[test]
fn counts_outlast_a_clean_restart_until_they_are_reset() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    reaped(&mut db, "invites");
    reaped(&mut db, "tokens");
    reaped(&mut cluster.create_database("other"), "invites");
    let counts = "SELECT table_name, deleted_rows, wal_bytes > 0, delay_max FROM ttl.stats ORDER BY 1";
    let histogram = "SELECT table_name, le, rows FROM ttl.deletion_delays ORDER BY 1, 2";
    let before = (db.rows(counts), db.rows(histogram));

    cluster.restart("fast");
    let mut db = cluster.connect();
    assert_eq!((db.rows(counts), db.rows(histogram)), before);

    db.run("SELECT ttl.reset_stats('invites')");
    db.expect("SELECT table_name, deleted_rows FROM ttl.stats ORDER BY 1", "invites|0,tokens|100");
    db.run("SELECT ttl.reset_stats()");
    db.expect("SELECT DISTINCT deleted_rows, wal_bytes, delay_max FROM ttl.stats", "0|0|NULL");
    db.expect("SELECT count(*) FROM ttl.deletion_delays WHERE rows > 0", "0");
    cluster.connect_as("other", "postgres").expect("SELECT deleted_rows FROM ttl.stats", "100");

    // A crash may lose the counts, but must not bring back the ones from before the reset.
    cluster.restart("immediate");
    cluster.connect().expect("SELECT DISTINCT deleted_rows FROM ttl.stats", "0");
}

#[test]
fn oldest_overdue_grows_while_the_reaper_is_dead() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    db.run(
        "CREATE TABLE indexed (at timestamptz); SELECT ttl.expire_at('indexed', 'at');
         CREATE TABLE swept (id int); SELECT ttl.expire_after('swept', 1);
         INSERT INTO indexed VALUES (now()); INSERT INTO swept VALUES (1)",
    );
    db.eventually("SELECT deleted_rows FROM ttl.stats", "1,1");
    cluster.reload("ttl.reaper_enabled", "off");
    db.eventually("SELECT count(*) FROM ttl.workers WHERE database IS NOT NULL", "0");

    // The reaper has never seen these rows.
    db.run("INSERT INTO indexed VALUES (now()); INSERT INTO swept VALUES (2)");
    db.eventually("SELECT oldest_overdue > '1 second' FROM ttl.stats", "t,t");
    let seen = db.one("SELECT max(oldest_overdue) FROM ttl.stats");
    db.eventually(&format!("SELECT oldest_overdue > '{seen}' FROM ttl.stats"), "t,t");

    cluster.reload("ttl.reaper_enabled", "on");
    db.eventually("SELECT deleted_rows, coalesce(oldest_overdue, '0') FROM ttl.stats", "2|00:00:00,2|00:00:00");
}
