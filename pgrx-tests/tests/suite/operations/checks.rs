//! `ttl.check()` lists each problem with its fix, and the extension documents itself.

use pg_ttl_tests::{Cluster, Conn};

use super::assert_mentions;

const PROBLEMS: &str = "SELECT table_name, problem FROM ttl.check() ORDER BY 2, 1";

#[track_caller]
fn fix_for(db: &mut Conn, problem: &str) -> String {
    db.one(&format!("SELECT DISTINCT fix FROM ttl.check() WHERE problem = '{problem}' AND detail <> ''"))
}

#[test]
fn check_reports_a_stopped_reaper_and_the_backlog_that_follows() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    db.run("CREATE TABLE invites (at timestamptz); SELECT ttl.expire_at('invites', 'at')");
    db.expect(PROBLEMS, "");

    db.run("SELECT ttl.pause('invites')");
    db.expect(PROBLEMS, "invites|paused");
    assert_mentions(&fix_for(&mut db, "paused"), &["ttl.resume", "invites"]);

    cluster.reload("ttl.reaper_enabled", "off");
    db.eventually("SELECT count(*) FROM ttl.workers WHERE database IS NOT NULL", "0");
    db.run("SELECT ttl.resume('invites'); INSERT INTO invites VALUES (now() - interval '3 days')");
    db.eventually(PROBLEMS, "invites|overdue,NULL|reaper_off");
    assert_mentions(&fix_for(&mut db, "reaper_off"), &["ttl.reaper_enabled"]);
    assert_ne!(fix_for(&mut db, "overdue"), "NULL");

    cluster.reload("ttl.reaper_enabled", "on");
    db.eventually(PROBLEMS, "");
}

#[test]
fn check_reports_a_lack_of_worker_slots() {
    // The launcher takes the only slot.
    let cluster = Cluster::with(&["max_worker_processes = 1", "max_logical_replication_workers = 0"]);
    let mut db = cluster.connect();
    db.run("CREATE TABLE invites (at timestamptz); SELECT ttl.expire_at('invites', 'at')");
    db.run("INSERT INTO invites VALUES (now())");
    db.eventually(PROBLEMS, "NULL|no_worker_slot");
    assert_mentions(&fix_for(&mut db, "no_worker_slot"), &["max_worker_processes"]);
}

#[test]
fn check_reports_foreign_keys_that_block_or_slow_deletion() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    db.run(
        "CREATE TABLE carts (id int PRIMARY KEY, at timestamptz); SELECT ttl.expire_at('carts', 'at');
         CREATE TABLE lines (n int, cart int REFERENCES carts ON DELETE CASCADE, PRIMARY KEY (n, cart));
         CREATE TABLE orders (cart int PRIMARY KEY REFERENCES carts ON DELETE RESTRICT)",
    );
    db.expect(PROBLEMS, "carts|unindexed_foreign_key");
    let fix = fix_for(&mut db, "unindexed_foreign_key");
    db.run(&fix);
    db.expect(PROBLEMS, "");

    db.run("INSERT INTO carts VALUES (1, now()); INSERT INTO orders VALUES (1)");
    db.eventually(PROBLEMS, "carts|blocked_rows");
    assert_mentions(&db.one("SELECT detail FROM ttl.check()"), &["orders_cart_fkey"]);
    db.run("DELETE FROM orders");
    db.eventually(PROBLEMS, "");
}

#[test]
fn check_reports_times_that_look_like_another_unit() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    for (table, unit, scale) in
        [("fine", "milliseconds", 1000), ("early", "milliseconds", 1), ("late", "seconds", 1000)]
    {
        db.run(&format!(
            "CREATE TABLE {table} AS
                 SELECT (extract(epoch FROM now())::bigint + 3600 * n) * {scale} AS exp FROM generate_series(1, 100) n;
             SELECT ttl.expire_at('{table}', 'exp', epoch_unit => '{unit}')"
        ));
    }
    db.expect(
        "SELECT table_name, fix ~ 'epoch_unit' FROM ttl.check() WHERE problem ~ 'epoch' ORDER BY 1",
        "early|t,late|t",
    );
}

#[test]
fn every_function_and_view_has_a_comment() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    let objects = "SELECT oid::regprocedure::text AS name, obj_description(oid, 'pg_proc') AS comment
                   FROM pg_proc WHERE pronamespace = 'ttl'::regnamespace
                   UNION ALL
                   SELECT oid::regclass::text, obj_description(oid, 'pg_class')
                   FROM pg_class WHERE relnamespace = 'ttl'::regnamespace AND relkind = 'v'";
    db.expect(&format!("SELECT count(*) FROM ({objects}) o WHERE name IN ('ttl.now()', 'ttl.policies')"), "2");
    db.expect(&format!("SELECT name FROM ({objects}) o WHERE comment IS NULL"), "");
}
