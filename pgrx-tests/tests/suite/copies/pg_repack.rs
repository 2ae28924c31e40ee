//! pg_repack copies a table with an INSERT, replays what its trigger has logged meanwhile, and swaps the files.

use std::process::Command;
use std::thread;

use pg_ttl_tests::{checked, Cluster, Conn};

use super::ledger::{self, Workload};
use super::{create_carts, dump_and_restore, fill_carts, lacks_extension, stored_carts, tool, POLICY, TABLES};
use crate::operations::{await_reaper, backdated, state_of, stored_rows};

fn start() -> Option<(Cluster, Conn)> {
    if lacks_extension("pg_repack") {
        return None;
    }
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    db.run("CREATE EXTENSION pg_repack");
    Some((cluster, db))
}

fn pg_repack(cluster: &Cluster, options: &[&str]) -> Command {
    let mut command = tool(cluster, "pg_repack");
    command.arg("--dbname=postgres").args(options);
    command
}

/// Runs pg_repack, and asserts that it has given a relation a new file. It can skip a table and still succeed.
#[track_caller]
fn rewrite(db: &mut Conn, relation: &str, repack: &mut Command) {
    let file = db.one(&format!("SELECT pg_relation_filenode('{relation}')"));
    checked(repack);
    db.expect(&format!("SELECT pg_relation_filenode('{relation}') <> {file}"), "t");
}

/// Runs `meanwhile` between pg_repack's copy of a table and its swap, which waits for older transactions.
fn rewrite_around(cluster: &Cluster, table: &str, repack: &mut Command, meanwhile: impl FnOnce()) {
    let (mut db, mut observer) = (cluster.connect(), cluster.connect());
    thread::scope(|scope| {
        let mut older = cluster.connect();
        older.run("BEGIN; SELECT pg_current_xact_id()");
        scope.spawn(|| rewrite(&mut db, table, repack));
        observer.eventually(&format!("SELECT to_regclass('repack.table_' || '{table}'::regclass::oid) IS NULL"), "f");
        meanwhile();
        observer.expect("SELECT count(*) FROM pg_trigger WHERE tgname = 'repack_trigger'", "1");
        older.run("COMMIT");
    });
}

/// Asserts that a repack changes nothing about the carts, and that their expiry then takes its usual course.
#[track_caller]
fn assert_keeps_carts(cluster: &Cluster, state: &str, repack: &mut Command) {
    let mut db = cluster.connect();
    db.run("CREATE TABLE old_carts (LIKE carts); SELECT ttl.configure('carts', archive_table => 'old_carts')");
    db.expect(&state_of("carts"), state);
    let before = stored_carts(&mut db);

    rewrite(&mut db, "carts", repack);
    await_reaper(&mut db);
    assert_eq!(stored_carts(&mut db), before);
    db.expect(&state_of("carts"), state);
    db.expect("SELECT id FROM carts ORDER BY id", "4,5,6");
    assert_eq!(stored_carts(&mut dump_and_restore(cluster)), before);

    db.run("SELECT ttl.resume('carts')");
    db.eventually("SELECT id FROM old_carts ORDER BY id", "1,2,3");
    db.expect("SELECT cart FROM lines ORDER BY cart", "4,5,6");
}

#[test]
fn a_paused_policys_hidden_rows_survive() {
    let Some((cluster, mut db)) = start() else { return };
    create_carts(&mut db);
    assert_keeps_carts(&cluster, "paused", &mut pg_repack(&cluster, &["--table=carts"]));
}

#[test]
fn a_held_policys_hidden_rows_survive_under_another_application_name() {
    let Some((cluster, mut db)) = start() else { return };
    db.run(&format!("{TABLES}; SELECT ttl.expire_after('carts', '1 day')"));
    fill_carts(&mut db);
    db.run(POLICY);
    assert_keeps_carts(&cluster, "held", pg_repack(&cluster, &["--table=carts"]).env("PGAPPNAME", "nightly"));
}

#[test]
fn hidden_rows_survive_being_put_in_order() {
    let Some((cluster, mut db)) = start() else { return };
    create_carts(&mut db);
    assert_keeps_carts(&cluster, "paused", &mut pg_repack(&cluster, &["--table=carts", "--order-by=id DESC"]));
}

#[test]
fn hidden_rows_survive_in_each_partition() {
    let Some((cluster, mut db)) = start() else { return };
    db.run(
        "CREATE TABLE events (id int PRIMARY KEY, at timestamptz) PARTITION BY RANGE (id);
         CREATE TABLE events_1 PARTITION OF events FOR VALUES FROM (1) TO (3);
         CREATE TABLE events_2 PARTITION OF events DEFAULT;
         SELECT ttl.expire_at('events', 'at', hide_expired => true); SELECT ttl.pause('events');
         INSERT INTO events VALUES (1, '2000-01-01'), (2, NULL), (3, '2000-01-01'), (4, '2999-01-01')",
    );
    rewrite(&mut db, "events_2", &mut pg_repack(&cluster, &["--parent-table=events"]));
    assert_eq!(stored_rows(&mut db, "SELECT id FROM events ORDER BY id"), ["1", "2", "3", "4"]);
    db.run("SELECT ttl.resume('events')");
    db.eventually_stores("events", 2);
}

#[test]
fn rebuilt_indexes_still_lead_to_hidden_rows_and_the_policy_still_owns_its_own() {
    let Some((cluster, mut db)) = start() else { return };
    create_carts(&mut db);
    db.run("SELECT ttl.expire_after('carts', '1 hour', use_index => true)");
    rewrite(&mut db, "carts_ttl_idx", &mut pg_repack(&cluster, &["--table=carts", "--only-indexes"]));

    db.run("INSERT INTO carts VALUES (1)");
    db.expect("SELECT cart FROM lines ORDER BY cart", "2,3,4,5,6");
    db.run("SELECT ttl.resume('carts')");
    db.eventually_stores("carts", 4);
    db.expect(&state_of("carts"), "active");
    db.run("SELECT ttl.disable('carts')");
    db.expect("SELECT indexname FROM pg_indexes WHERE tablename = 'carts'", "carts_pkey");
}

#[test]
fn a_row_that_is_hidden_during_the_copy_and_renewed_before_the_swap_lives() {
    let Some((cluster, mut db)) = start() else { return };
    create_carts(&mut db);
    rewrite_around(&cluster, "carts", &mut pg_repack(&cluster, &["--table=carts"]), || {
        // By its own clock, each of these renewals is in time.
        backdated(&mut db, "90 minutes", "UPDATE carts SET note = 'in time' WHERE id = 1");
        backdated(&mut db, "45 minutes", "UPDATE carts SET note = 'renewed' WHERE id = 1");
        db.expect("SELECT note FROM carts WHERE id = 1", "renewed");
    });
    db.expect("SELECT note FROM carts WHERE id = 1", "renewed");
}

#[test]
fn nothing_goes_missing_beside_writers_and_the_reaper() {
    let Some((cluster, mut db)) = start() else { return };
    db.run(ledger::TABLES);
    let mut workload = Workload::start(&cluster);

    rewrite_around(&cluster, "logins", &mut pg_repack(&cluster, &["--table=logins"]), || workload.await_progress());
    ledger::audit(&mut db);
    let mut ordered = pg_repack(&cluster, &["--table=logins", "--order-by=name"]);
    rewrite_around(&cluster, "logins", ordered.env("PGAPPNAME", "nightly"), || workload.await_progress());
    rewrite(&mut db, "logins_ttl_idx", &mut pg_repack(&cluster, &["--table=logins", "--only-indexes"]));

    workload.await_progress();
    workload.stop();
    ledger::drain_and_audit(&cluster);
}
