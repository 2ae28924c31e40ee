//! `ttl.history`

use pg_ttl_tests::{skipped, Cluster};

use super::{boot_with_clock, clock_reaches_workers, live_rows, PAST};
use crate::operations::assert_mentions;

#[test]
fn changes_and_counts_survive_a_crash_and_the_policy() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    live_rows(&mut db, 0, ", hide_expired => true");
    db.run("SELECT ttl.expire_at('t', 'at', 60); SELECT ttl.pause('t')");
    db.run("BEGIN; SELECT ttl.configure('t', batch_size => 77); ROLLBACK");
    db.run(&format!("INSERT INTO t SELECT generate_series(1, 500), {PAST}"));
    db.run("BEGIN; INSERT INTO t VALUES (1); SAVEPOINT s; SELECT ttl.reap('t'); ROLLBACK TO s; DELETE FROM t WHERE id = 2; COMMIT");
    db.run("SELECT ttl.resume('t')");
    db.eventually_stores("t", 1);
    db.run("SELECT ttl.disable('t'); CREATE ROLE guest LOGIN");
    cluster.restart("immediate");

    let mut db = cluster.connect();
    db.expect(
        "SELECT event FROM ttl.history WHERE role_name = 'postgres' AND table_name = 't'::regclass",
        "policy_set,policy_changed,paused,resumed,policy_disabled",
    );
    db.expect(
        "SELECT sum(deleted_rows), bool_and(at = date_trunc('hour', at)) FROM ttl.history WHERE event = 'deleted'",
        "500|t",
    );
    assert_mentions(&db.one("SELECT detail FROM ttl.history WHERE event = 'policy_changed'"), &[":60", "it was"]);
    assert!(cluster.log().contains("policy_changed on public.t") && !cluster.log().contains(":77"));
    cluster.connect_as("postgres", "guest").expect("TABLE ttl.history", "");
}

#[test]
fn it_keeps_ninety_days() {
    if !clock_reaches_workers() {
        return skipped("PostgreSQL 16");
    }
    let cluster = Cluster::start();
    live_rows(&mut cluster.connect(), 0, "");
    cluster.connect().run("SELECT ttl.disable('t')");
    cluster.connect().expect("SELECT count(*) FROM ttl.history", "2");
    cluster.stop("fast");
    boot_with_clock(&cluster, "+91d");
    cluster.connect().eventually("SELECT count(*) FROM ttl.history", "0");
}

#[test]
fn writers_do_not_wait_for_each_other_and_their_counts_are_added_up() {
    let cluster =
        Cluster::with(&["ttl.reaper_enabled = off", "max_prepared_transactions = 1", "synchronous_commit = off"]);
    let (mut db, mut other) = (cluster.connect(), cluster.connect());
    live_rows(&mut db, 0, ", hide_expired => true");
    db.run(&format!("INSERT INTO t SELECT generate_series(1, 25002), {PAST}"));
    other.run("BEGIN; INSERT INTO t VALUES (25001); PREPARE TRANSACTION 'open'");
    db.run("SET lock_timeout = '5s'; INSERT INTO t VALUES (25002)");
    other.run("COMMIT PREPARED 'open'");
    db.run("DO 'BEGIN FOR g IN 1..25000 LOOP INSERT INTO t VALUES (g); COMMIT; END LOOP; END'");
    db.run("SELECT ttl.pause('t')");
    db.eventually("SELECT n_tup_del >= 15000 FROM pg_stat_all_tables WHERE relname = '_events'", "t");
    db.expect("SELECT sum(deleted_rows) FROM ttl.history", "25002");
}
