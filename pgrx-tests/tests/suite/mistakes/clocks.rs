//! A wrong clock, an old backup, and recovery to a target.

use pg_ttl_tests::{skipped, Cluster, Conn};

use super::{await_pass, boot_with_clock, clock_reaches_workers, live_rows, set_clock, start_with_clock, PROBLEMS};
use crate::operations::assert_mentions;

fn hundred_rows(cluster: &Cluster) -> Conn {
    let mut db = cluster.connect();
    live_rows(&mut db, 100, ", hide_expired => true");
    await_pass(&mut db);
    db.run("CREATE TABLE copy AS TABLE t");
    db
}

#[test]
fn a_clock_that_steps_forward_and_back_loses_no_row() {
    if !clock_reaches_workers() {
        return skipped("PostgreSQL 16");
    }
    let cluster = start_with_clock(&[]);
    let mut db = hundred_rows(&cluster);
    set_clock(&cluster, "+365d");
    db.expect("SELECT count(*) FROM t", "0");
    db.expect(PROBLEMS, "unexpected_hold");
    await_pass(&mut db);
    db.run("INSERT INTO t VALUES (1, now() + '1 day')");
    assert_eq!(db.stored("t"), 100);

    set_clock(&cluster, "+0");
    db.run("DELETE FROM t WHERE id = 1; INSERT INTO t SELECT r.* FROM ttl.displaced, jsonb_populate_record(NULL::t, data) r");
    db.run("SELECT ttl.resume('t')");
    await_pass(&mut db);
    db.expect("SELECT count(*) FROM t NATURAL JOIN copy", "100");
    db.expect(PROBLEMS, "");
    db.expect("SELECT count(*) FROM ttl.history WHERE event = 'policy_set'", "1");
}

#[test]
fn an_old_backup_is_held_for_the_gap_and_a_recent_one_is_not() {
    if !clock_reaches_workers() {
        return skipped("PostgreSQL 16");
    }
    let cluster = Cluster::start();
    hundred_rows(&cluster);
    let recent = cluster.base_backup(&[], &[]);
    boot_with_clock(&recent, "+50m");
    let mut db = recent.connect();
    await_pass(&mut db);
    db.expect(PROBLEMS, "");

    let old = cluster.base_backup(&[], &[]);
    boot_with_clock(&old, "+30d");
    await_pass(&mut old.connect());
    old.stop("immediate");
    boot_with_clock(&old, "+30d");
    let mut db = old.connect();
    await_pass(&mut db);
    assert_mentions(&db.one("SELECT state_reason FROM ttl.policies"), &["clock", " 86"]);
    db.expect("SET ttl.include_expired = on; SELECT count(*) FROM t NATURAL JOIN copy", "100");
    assert!(old.log().contains("pg_ttl: hold on public.t"));
    db.run("SELECT ttl.resume('t')");
    db.eventually_stores("t", 0);
}

#[test]
fn recovery_to_a_target_is_held_and_a_failover_is_not() {
    let cluster = Cluster::with(&["wal_keep_size = 128MB"]);
    let mut db = hundred_rows(&cluster);
    let copy = cluster
        .base_backup(&["--write-recovery-conf"], &["recovery_target_name = here", "recovery_target_action = promote"]);
    let standby = cluster.standby(&[]);
    db.run("SELECT ttl.pause('t'); UPDATE t SET at = now(); BEGIN; SELECT ttl.resume('t'); SELECT ttl.configure('t', keep_expired => 3); COMMIT");
    db.run("SELECT pg_create_restore_point('here'); SELECT pg_switch_wal()");
    copy.boot();
    let mut restored = copy.connect();
    restored.eventually("SELECT pg_is_in_recovery()", "f");
    restored.run("SELECT ttl.reset('t', 'keep_expired')");
    await_pass(&mut restored);
    assert_eq!(restored.stored("t"), 100);
    assert_mentions(&restored.one("SELECT state_reason FROM ttl.policies"), &["recovery"]);

    let mut promoted = standby.connect();
    promoted.eventually("SELECT keep_expired FROM ttl.policies", "00:00:03");
    standby.promote();
    promoted.eventually_stores("t", 0);
    promoted.expect(PROBLEMS, "");
    promoted.expect("SELECT count(*) FROM ttl.history WHERE event = 'resumed'", "1");
}
